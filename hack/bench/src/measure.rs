//! The benchmark. Each run of the floor and of the controller gets a fresh control plane.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Options,
    cloud::Cloud,
    cluster::{Cluster, Progress, WRITES_AT_ONCE, ZONE},
    process::Controller,
};

const LONE_JOINS: u32 = 11;
const STOPPED: u32 = 100;

pub async fn run(options: &Options) {
    println!("{}: {} nodes, {} unrelated instances", options.provider, options.nodes, options.unrelated);
    let cloud = Cloud::start(&options.provider, options.nodes + LONE_JOINS + 1 + options.unrelated).await;
    let mut samples: [Vec<f64>; 7] = Default::default();
    for run in 1..=options.runs {
        let floor = floor(options, &cloud).await;
        let (cluster, mut progress) = prepare(options, &cloud).await;
        cloud.take_call_count();
        let start = Instant::now();
        let controller = Controller::start(options, &cluster, &cloud, 0);
        tokio::select! {
            () = progress.reach(options.nodes) => {}
            () = controller.crash() => {}
        }
        let seconds = start.elapsed().as_secs_f64();
        controller.settle().await;
        let (calls, memory) = (cloud.take_call_count() as f64, controller.memory_mib("VmHWM"));
        let figures = [
            floor,
            seconds,
            seconds / floor,
            calls,
            memory,
            controller.memory_mib("RssFile"),
            controller.cpu_seconds(),
        ];
        samples.iter_mut().zip(figures).for_each(|(all, figure)| all.push(figure));

        if run == options.runs {
            let names = [
                "floor, s",
                "start to last initialized, s",
                "× floor",
                "cloud calls",
                "peak memory, MiB",
                "  of which mapped files",
                "CPU, s",
            ];
            names.iter().zip(&mut samples).for_each(|(name, all)| report(name, all));
            steady_state(options, &cluster, &cloud, &controller, &mut progress).await;
        }
    }
}

async fn prepare(options: &Options, cloud: &Cloud) -> (Cluster, Progress) {
    let cluster = Cluster::start().await;
    cluster.register(cloud, 1..=options.nodes).await;
    let progress = cluster.count_initialized();
    // The API server is still collecting garbage from the registration.
    sleep(Duration::from_secs(3)).await;
    (cluster, progress)
}

/// A bare client that reads nothing, and makes only the two writes that each node needs.
async fn floor(options: &Options, cloud: &Cloud) -> f64 {
    let (cluster, mut progress) = prepare(options, cloud).await;
    let initialize = async |number: u32| {
        let name = cloud.node_name(number);
        let addresses =
            json!([{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "Hostname", "address": name}]);
        let labels = json!({ZONE: "z", "topology.kubernetes.io/region": "r", "node.kubernetes.io/instance-type": "t",
            "failure-domain.beta.kubernetes.io/zone": "z", "failure-domain.beta.kubernetes.io/region": "r",
            "beta.kubernetes.io/instance-type": "t"});
        let rest = json!({"metadata": {"labels": labels}, "spec": {"providerID": format!("floor:///{name}"), "taints": []}});
        cluster
            .send(
                "PATCH",
                &format!("/api/v1/nodes/{name}/status"),
                json!({"status": {"addresses": addresses}}),
            )
            .await
            .unwrap();
        cluster.send("PATCH", &format!("/api/v1/nodes/{name}"), rest).await.unwrap();
    };
    let start = Instant::now();
    stream::iter(1..=options.nodes).for_each_concurrent(WRITES_AT_ONCE, initialize).await;
    progress.reach(options.nodes).await;
    start.elapsed().as_secs_f64()
}

async fn steady_state(
    options: &Options,
    cluster: &Cluster,
    cloud: &Cloud,
    leader: &Controller,
    progress: &mut Progress,
) {
    let mut join = async |number| {
        let start = Instant::now();
        cluster.register(cloud, number..=number).await;
        progress.reach(number).await;
        start.elapsed().as_secs_f64() * 1000.0
    };
    let mut times = Vec::new();
    for number in options.nodes + 1..=options.nodes + LONE_JOINS {
        times.push(join(number).await);
        sleep(Duration::from_millis(300)).await;
    }
    report("one node joining, ms", &mut times);

    let stopped = STOPPED.min(options.nodes);
    for number in 1..=stopped {
        cloud.stop(number);
        cluster.lose(&cloud.node_name(number)).await;
    }
    sleep(Duration::from_secs(7)).await;
    cloud.take_call_count();
    sleep(Duration::from_secs(30)).await;
    report(&format!("calls in 30 s, {stopped} stopped"), &mut [cloud.take_call_count() as f64]);

    let standby = Controller::start(options, cluster, cloud, 1);
    standby.settle().await;
    leader.terminate();
    report("one node joining at SIGTERM, ms", &mut [join(options.nodes + LONE_JOINS + 1).await]);
}

fn report(name: &str, samples: &mut [f64]) {
    samples.sort_by(f64::total_cmp);
    let range =
        if let [least, .., most] = samples { format!("({least:.2} to {most:.2})") } else { String::new() };
    println!("  {name:<34}{:>9.2}  {range}", samples[samples.len() / 2]);
}
