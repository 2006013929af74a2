//! Churn with three replicas, while leaders are killed and the API server restarts.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    Options,
    cloud::Cloud,
    cluster::{Cluster, ZONE},
    process::Controller,
};

const REPLACED_PER_SECOND: u32 = 10;

pub async fn run(options: &Options, minutes: u64) {
    let seconds = minutes * 60;
    let cloud = Cloud::start(&options.provider, options.nodes + seconds as u32 * REPLACED_PER_SECOND).await;
    let cluster = Cluster::start(options).await;
    cluster.register(&cloud, 1..=options.nodes).await;
    let start = |replica| Controller::start(options, &cluster, &cloud, replica);
    let mut replicas: Vec<_> = (0..3).map(start).collect();
    cluster.count_initialized().reach(options.nodes).await.unwrap_or_else(|stall| replicas[0].fail(&stall));

    println!(
        "{}: {} nodes, of which {REPLACED_PER_SECOND} are replaced each second",
        options.provider, options.nodes
    );
    let (mut replaced, mut ticks) = (0, interval(Duration::from_secs(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for second in 1..=seconds {
        ticks.tick().await;
        for number in replaced + 1..=replaced + REPLACED_PER_SECOND {
            cloud.terminate(number);
            cluster.lose(&cloud.node_name(number)).await;
        }
        cluster
            .register(&cloud, options.nodes + replaced + 1..=options.nodes + replaced + REPLACED_PER_SECOND)
            .await;
        replaced += REPLACED_PER_SECOND;
        cloud.take_call_count();

        if second % 60 == 0 {
            let leader = leader(&cluster, &replicas).await;
            let memory: Vec<_> =
                replicas.iter().map(|replica| format!("{:.1}", replica.memory_mib("VmRSS"))).collect();
            println!("  minute {:>2}: MiB {}, leader {leader}", second / 60, memory.join(" "));
            match second / 60 {
                minute if minute == minutes => {}
                minute if minute % 4 == 0 => {
                    ["stop-apiserver", "start-apiserver"].into_iter().for_each(|step| cluster.script(step))
                }
                // Later on standbys are killed instead, so that one leader lives long enough to show a leak.
                minute => {
                    let victim = if minute < 4 { leader } else { (leader + 1) % 3 };
                    drop(replicas.remove(victim));
                    replicas.insert(victim, start(victim));
                }
            }
        }
    }

    let expected: BTreeSet<_> =
        (replaced + 1..=replaced + options.nodes).map(|number| cloud.node_name(number)).collect();
    let deadline = Instant::now() + Duration::from_secs(120);
    while initialized(&cluster).await != expected {
        assert!(Instant::now() < deadline, "the nodes are not those of the live machines");
        sleep(Duration::from_secs(2)).await;
    }
    println!("  {replaced} nodes were replaced, and exactly those of live machines remain, initialized");
}

async fn leader(cluster: &Cluster, replicas: &[Controller]) -> usize {
    let lease = cluster
        .get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager")
        .await;
    let announcement = format!("{} became leader", lease["spec"]["holderIdentity"].as_str().unwrap());
    replicas.iter().position(|replica| replica.log().contains(&announcement)).expect("no replica leads")
}

async fn initialized(cluster: &Cluster) -> BTreeSet<String> {
    let nodes = cluster.get(&format!("/api/v1/nodes?labelSelector={ZONE}")).await;
    nodes["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["metadata"]["name"].as_str().unwrap().into())
        .collect()
}
