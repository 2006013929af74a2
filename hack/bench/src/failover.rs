//! How long a dead machine keeps its traffic and its volume, under a real kube-controller-manager.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Options,
    cloud::Cloud,
    cluster::Cluster,
    measure::report,
    process::{self, Controller},
    workload::{Kubelet, Workload, controller_manager},
};

/// Each has a controller and nodes of its own, so that all are measured at once.
struct Case {
    name: &'static str,
    flags: &'static [&'static str],
    kill: fn(&Cloud, u32),
}

const CASES: [Case; 4] = [
    Case { name: "terminated", flags: &[], kill: Cloud::terminate },
    Case { name: "terminated, with the poll off", flags: &["--cloud-poll-period=0"], kill: Cloud::terminate },
    Case {
        name: "stopped, under --out-of-service-taint",
        flags: &["--out-of-service-taint"],
        kill: Cloud::stop,
    },
    Case {
        name: "stopped, under --out-of-service-taint, with the poll off",
        flags: &["--out-of-service-taint", "--cloud-poll-period=0"],
        kill: Cloud::stop,
    },
];

/// So that the runs of a case meet the poll and the kubelet's renewals at different moments.
const TIME_BETWEEN_RUNS: Duration = Duration::from_millis(3700);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub async fn run(options: &Options) {
    let runs = options.runs as u32;
    // Every other node stays, or Kubernetes would take the failures for an outage of its own.
    let nodes_in_a_case = 2 * runs + 1;
    let nodes = nodes_in_a_case * CASES.len() as u32;
    let cloud = Cloud::start(&options.provider, nodes).await;
    let cluster = Cluster::start(options).await;
    let client = cluster.connect().await;
    cluster.register(&cloud, 1..=nodes).await;
    let mut kubelets = Vec::new();
    for number in 1..=nodes {
        let name = cloud.node_name(number);
        let labels = json!({"case": ((number - 1) / nodes_in_a_case).to_string()});
        cluster
            .send("PATCH", &format!("/api/v1/nodes/{name}"), json!({"metadata": {"labels": labels}}))
            .await;
        kubelets.push(Some(Kubelet::start(&client, &name).await));
    }
    let mut manager = tokio::process::Command::from(controller_manager(&cluster.file("admin.kubeconfig")));
    let _manager = manager.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut controllers = Vec::new();
    for (index, case) in CASES.iter().enumerate() {
        let mut command = process::command(options, &cluster, &cloud);
        command.args(case.flags).arg(format!("--node-selector=case={index}")).arg("--leader-elect=false");
        controllers.push(Controller::spawn(options, &cluster, command, index));
    }
    cluster.count_initialized().reach(nodes).await.unwrap_or_else(|stall| controllers[0].fail(&stall));

    let mut victims = Vec::new();
    for (index, case) in (0..).zip(&CASES) {
        for run in 0..runs {
            let number = index * nodes_in_a_case + run + 1;
            let workload =
                Workload::start(&client, &format!("app-{number}"), &cloud.node_name(number), json!([])).await;
            victims.push((case, run, number, workload, kubelets[number as usize - 1].take()));
        }
    }
    let times = join_all(victims.into_iter().map(async |(case, run, number, workload, kubelet)| {
        sleep(TIME_BETWEEN_RUNS * run).await;
        drop(kubelet);
        (case.kill)(&cloud, number);
        let killed = Instant::now();
        let traffic = seconds_while(killed, async || workload.gets_traffic().await).await;
        (traffic, seconds_while(killed, async || workload.has_volume().await).await)
    }))
    .await;

    for (case, times) in CASES.iter().zip(times.chunks(options.runs)) {
        println!("{}: {}", options.provider, case.name);
        let (mut traffic, mut volume): (Vec<_>, Vec<_>) = times.iter().copied().unzip();
        report("endpoint unready, s", &mut traffic);
        report("volume released, s", &mut volume);
    }
}

async fn seconds_while(start: Instant, holds: impl AsyncFn() -> bool) -> f64 {
    while holds().await {
        assert!(start.elapsed() < LONGEST_WAIT, "nothing happened within {LONGEST_WAIT:?}");
        sleep(Duration::from_millis(250)).await;
    }
    start.elapsed().as_secs_f64()
}
