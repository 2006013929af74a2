//! The benchmark. Each run of the floor and of the controller gets a fresh control plane.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::{
    Options,
    cloud::Cloud,
    cluster::{Cluster, Progress},
    floor,
    process::{self, Controller},
};

const LONE_JOINS: u32 = 11;
const STOPPED: u32 = 100;
const TERMINATED: u32 = 1000;

pub async fn run(options: &Options) {
    println!("{}: {} nodes, {} unrelated instances", options.provider, options.nodes, options.unrelated);
    let cloud = Cloud::start(&options.provider, options.nodes + LONE_JOINS + 1 + options.unrelated).await;
    let mut runs = Vec::new();
    for run in 1..=options.runs {
        let floor = {
            let (cluster, mut progress) = prepare(options, &cloud).await;
            floor::measure(&cluster, &cloud, options.nodes, &mut progress).await
        };
        let (cluster, mut progress) = prepare(options, &cloud).await;
        cloud.take_call_count();
        let start = Instant::now();
        let controller = Controller::start(options, &cluster, &cloud, 0);
        let mut lease_gap = Duration::ZERO;
        tokio::select! {
            reached = progress.reach(options.nodes) => reached.unwrap_or_else(|stall| controller.fail(&stall)),
            () = controller.crash() => {}
            () = cluster.time_renewals(&mut lease_gap) => {}
        }
        let (seconds, cpu_until_initialized) = (start.elapsed().as_secs_f64(), controller.cpu_seconds());
        controller.settle().await;
        runs.push([
            ("floor, s", floor.seconds),
            ("start to last initialized, s", seconds),
            ("× floor", seconds / floor.seconds),
            ("longest gap in Lease renewals, s", lease_gap.as_secs_f64()),
            ("cloud calls", cloud.take_call_count() as f64),
            ("peak memory, MiB", controller.memory_mib("VmHWM")),
            ("  of which mapped files", controller.memory_mib("RssFile")),
            ("CPU, s", controller.cpu_seconds()),
            ("  until the last is initialized", cpu_until_initialized),
            ("the floor's CPU, s", floor.cpu_seconds),
        ]);

        if run == options.runs {
            for (row, (name, _)) in runs[0].iter().enumerate() {
                report(name, &mut runs.iter().map(|figures| figures[row].1).collect::<Vec<_>>());
            }
            cloud.take_call_count();
            sleep(Duration::from_secs(60)).await;
            report("calls in an idle minute, with polls", &mut [cloud.take_count_with_polls() as f64]);
            if options.plan {
                plan(options, &cluster, &cloud).await;
            }
            if !options.burst_only {
                steady_state(options, &cluster, &cloud, &controller, &mut progress).await;
            }
        }
    }
}

async fn prepare(options: &Options, cloud: &Cloud) -> (Cluster, Progress) {
    let cluster = Cluster::start(options).await;
    cluster.register(cloud, 1..=options.nodes).await;
    let progress = cluster.count_initialized();
    // The API server is still collecting garbage from the registration.
    sleep(Duration::from_secs(3)).await;
    (cluster, progress)
}

async fn plan(options: &Options, cluster: &Cluster, cloud: &Cloud) {
    let mut times = Vec::new();
    for _ in 0..3 {
        let mut command = tokio::process::Command::from(process::command(options, cluster, cloud));
        let start = Instant::now();
        let output = command.arg("plan").output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        times.push(start.elapsed().as_secs_f64());
    }
    report("plan, s", &mut times);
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
        progress.reach(number).await.unwrap_or_else(|stall| leader.fail(&stall));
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
    let cpu_before = leader.cpu_seconds();
    sleep(Duration::from_secs(30)).await;
    report(&format!("calls in 30 s, {stopped} stopped"), &mut [cloud.take_call_count() as f64]);
    report("  CPU meanwhile, millicores", &mut [(leader.cpu_seconds() - cpu_before) / 30.0 * 1000.0]);

    let standby = Controller::start(options, cluster, cloud, 1);
    standby.settle().await;
    leader.terminate();
    report("one node joining at SIGTERM, ms", &mut [join(options.nodes + LONE_JOINS + 1).await]);

    // The machines end together, and Kubernetes calls their nodes Unknown one after another.
    let terminated = TERMINATED.min(options.nodes);
    cloud.take_call_count();
    (1..=terminated).for_each(|number| cloud.terminate(number));
    for number in stopped + 1..=terminated {
        cluster.lose(&cloud.node_name(number)).await;
    }
    let remaining = options.nodes + LONE_JOINS + 1 - terminated;
    let all_deleted = async {
        while cluster.count_nodes().await > remaining {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(Duration::from_secs(120), all_deleted).await.unwrap_or_else(|_| standby.fail("nodes remain"));
    report(&format!("calls to delete {terminated}"), &mut [cloud.take_call_count() as f64]);
}

pub fn report(name: &str, samples: &mut [f64]) {
    samples.sort_by(f64::total_cmp);
    let range =
        if let [least, .., most] = samples { format!("({least:.2} to {most:.2})") } else { String::new() };
    println!("  {name:<34}{:>9.2}  {range}", samples[samples.len() / 2]);
}
