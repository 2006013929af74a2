use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const LEADS: &str = "became leader";
const STANDS_BY: &str = "standing by";
const SHORT: [&str; 3] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=500ms",
];
/// Longer than a test's deadline, so that only a release can explain a takeover.
const LONG: [&str; 3] = [
    "--leader-elect-lease-duration=1h",
    "--leader-elect-renew-deadline=30m",
    "--leader-elect-retry-period=1s",
];

async fn leader_and_standby(cluster: &Cluster, flags: &[&str]) -> (Controller, Controller) {
    let leader = cluster.run(flags);
    leader.logs(LEADS).await;
    let standby = cluster.run(flags);
    standby.logs(STANDS_BY).await;
    (leader, standby)
}

async fn initializes(cluster: &Cluster, controller: &Controller, name: &str) {
    cluster.register([joining(name).node_ip("10.0.0.1")]).await;
    controller.logs(&format!("synced successfully with fake:///{name}")).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn of_racing_candidates_one_wins_each_time_the_lease_is_released() {
    let cluster = Cluster::start().await;
    let mut candidates: Vec<_> = (0..8).map(|_| cluster.run(&LONG)).collect();
    for round in 0..7 {
        // The first rounds poll the Lease, and the others watch it.
        if round == 3 {
            cluster.grant("controller", "coordination.k8s.io", "leases", &["list", "watch"]).await;
        }
        let has_settled =
            |candidate: &Controller| candidate.count(LEADS) > 0 || candidate.count(STANDS_BY) > 0;
        until("all have settled", async || {
            candidates.iter().all(has_settled) && candidates.iter().any(|c| c.count(LEADS) > 0)
        })
        .await;
        cluster.renewals(1).await;
        let (mut leaders, others): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|c| c.count(LEADS) > 0);
        candidates = others;
        assert_eq!(leaders.len(), 1);
        assert_eq!(cluster.lease().await["leaseTransitions"], round);
        initializes(&cluster, &leaders[0], &format!("node-{round}")).await;

        leaders[0].signal(Signal::TERM);
        assert!(leaders[0].exit().await.success());
        assert_eq!(leaders[0].count("released the Lease"), 1);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_killed_leader_is_replaced_only_after_its_lease() {
    let cluster = Cluster::reuse().await;
    let (mut leader, standby) = leader_and_standby(&cluster, &SHORT).await;
    leader.signal(Signal::KILL);
    leader.exit().await;
    let last = cluster.lease().await;

    initializes(&cluster, &standby, "a").await;
    let time = |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let gap = time(&cluster.lease().await["acquireTime"]).duration_since(time(&last["renewTime"]));
    assert!(gap.as_secs() >= 8, "taken over after {gap:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_frozen_leader_writes_nothing_when_it_wakes_and_campaigns_again() {
    let cluster = Cluster::reuse().await;
    cluster.set_inventory(json!({"latencyMs": 3000, "instances": []}));
    let leader = cluster.run(&SHORT);
    leader.logs(LEADS).await;
    // This standby leaves every node alone, so any write would be the old leader's.
    let mut standby = cluster.run(&[&SHORT[..], &["--node-selector=none"]].concat());
    standby.logs(STANDS_BY).await;

    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    // The lookup starts as soon as the leader sees the node, and takes six renewals.
    cluster.renewals(2).await;
    leader.signal(Signal::STOP);
    standby.logs(LEADS).await;
    let before = cluster.node("a").await;
    assert!(has_taint(&before, UNINITIALIZED), "the leader was frozen too late to show anything");

    leader.signal(Signal::CONT);
    leader.logs("no longer the leader").await;
    leader.logs(STANDS_BY).await;
    cluster.renewals(2).await;
    assert_eq!(cluster.node("a").await, before);

    standby.signal(Signal::TERM);
    standby.exit().await;
    cluster.initialized("a").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_leader_outlives_an_api_server_restart() {
    let cluster = Cluster::start().await;
    let mut leader = cluster.run(&SHORT);
    initializes(&cluster, &leader, "before").await;

    output_of(&mut cluster.script("stop-apiserver"));
    leader.logs("no longer the leader").await;
    leader.logs("cannot reach the API server").await;
    output_of(&mut cluster.script("start-apiserver"));

    until("the test's own connection is new", async || cluster.client.apiserver_version().await.is_ok())
        .await;
    initializes(&cluster, &leader, "after").await;
    assert!(leader.is_running());
    assert_eq!(cluster.lease().await["leaseTransitions"], 0);
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn client_go_and_this_controller_exclude_each_other() {
    const ACQUIRED: &str = "uccessfully acquired lease";
    let cluster = Cluster::start().await;
    let scheduler = || {
        let mut command = Command::new("kube-scheduler");
        command.arg(cluster.flag("kubeconfig", "admin.kubeconfig")).args(SHORT);
        Controller::spawn(
            command.args(["--secure-port=0", "--leader-elect-resource-name=cloud-controller-manager"]),
        )
    };
    // Twenty renewals span more than a whole lease.
    let a_whole_lease = || cluster.renewals(20);

    let mut first_go = scheduler();
    first_go.logs(ACQUIRED).await;
    let ours = cluster.run(&SHORT);
    ours.logs(STANDS_BY).await;
    a_whole_lease().await;
    assert_eq!(ours.count(LEADS), 0);

    // The Go controllers never release the Lease.
    first_go.signal(Signal::KILL);
    first_go.exit().await;
    ours.logs(LEADS).await;
    let second_go = scheduler();
    second_go.logs("ttempting to acquire leader lease").await;
    a_whole_lease().await;
    assert_eq!(second_go.count(ACQUIRED), 0);

    ours.signal(Signal::TERM);
    second_go.logs(ACQUIRED).await;
    assert_eq!(cluster.lease().await["leaseTransitions"], 2);
}
