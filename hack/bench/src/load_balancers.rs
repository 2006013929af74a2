//! Many load balancers on many nodes, against the stand-in.

use std::time::{Duration, Instant};

use crate::{Options, cloud::Cloud, cluster::Cluster, measure::report, process::Controller};

const CHANGE_TIME: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(options: &Options, services: u32) {
    println!("{services} Services of two ports, on {} nodes", options.nodes);
    let cloud = Cloud::start("openstack", options.nodes + 1).await;
    let Cloud::OpenStack(mock) = &cloud else { unreachable!() };
    mock.with(|project| project.octavia.change_time = CHANGE_TIME);
    let cluster = Cluster::start(options).await;
    cluster.register(&cloud, 1..=options.nodes).await;
    let controller = Controller::start(options, &cluster, &cloud, 0);
    cluster.count_initialized().reach(options.nodes).await.unwrap();
    controller.settle().await;

    let figures = |what: &str, start: Instant, controller: &Controller| {
        report(&format!("{what}, s"), &mut [start.elapsed().as_secs_f64()]);
        report("  cloud calls", &mut [cloud.take_call_count() as f64]);
        report("  peak memory so far, MiB", &mut [controller.memory_mib("VmHWM")]);
    };
    cloud.take_call_count();
    let start = Instant::now();
    cluster.create_services(services).await;
    cluster.await_events("EnsuredLoadBalancer", services.into(), PAUSE).await;
    figures("all are made", start, &controller);

    let start = Instant::now();
    cluster.register(&cloud, options.nodes + 1..=options.nodes + 1).await;
    cluster.await_events("UpdatedLoadBalancer", services.into(), PAUSE).await;
    figures("a node joins all", start, &controller);
    let is_complete = mock.with(|project| {
        let mut pools = project.octavia.balancers.iter().flat_map(|balancer| &balancer.pools);
        pools.all(|pool| pool.members.len() == options.nodes as usize + 1)
    });
    assert!(is_complete, "some pool lacks the new node");

    controller.terminate();
    let (start, successor) = (Instant::now(), Controller::start(options, &cluster, &cloud, 1));
    while mock.calls("/members").len() < 2 * services as usize {
        assert!(start.elapsed() < Duration::from_secs(900), "the new leader does not read every pool");
        tokio::time::sleep(PAUSE).await;
    }
    figures("a new leader reads all", start, &successor);
}
