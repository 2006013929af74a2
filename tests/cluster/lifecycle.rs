use serde_json::{Value, json};

use crate::support::*;

const ALIVE_WHILE_ABSENT: &str = "ccm-rs/alive-while-absent";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Machines that are not listed are absent.
fn inventory(states: &[(&str, &str)]) -> Value {
    let machine = |&(name, state): &(&str, &str)| match state {
        "failing" => json!({"name": name, "error": "HTTP 503"}),
        _ => json!({"name": name, "id": name.trim_end_matches(".example"), "state": state}),
    };
    json!({"unlisted": "absent", "instances": states.iter().map(machine).collect::<Vec<_>>()})
}

fn silent(name: &str) -> NewNode {
    member(name).ready("Unknown")
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_node_that_is_kept_is_deleted_once_its_reason_goes() {
    let cluster = Cluster::reuse().await;
    let mut states = [
        ("witness", "running"),
        ("ready", "terminated"),
        ("stopped", "stopped"),
        ("suspended", "suspended"),
        ("beating", "terminated"),
        ("failing", "failing"),
        ("restorable", "unknown"),
        ("exempt", "terminated"),
        ("terminated", "terminated"),
        ("quiet", "terminated"),
    ];
    cluster.set_inventory(inventory(&states));
    cluster.register(["witness", "ready"].map(member)).await;
    cluster
        .register(["stopped", "suspended", "failing", "restorable", "terminated", "absent"].map(silent))
        .await;
    cluster.register(["beating", "beating-absent", "quiet"].map(|name| member(name).ready("False"))).await;
    cluster.register([silent("exempt").annotation("ccm-rs/keep", "true")]).await;
    let heartbeats = [cluster.heartbeat("beating").await, cluster.heartbeat("beating-absent").await];
    drop(cluster.heartbeat("absent").await);
    let _controller = cluster.run(&[]);

    for name in ["terminated", "absent"] {
        cluster.deleted(name).await;
        cluster.event(name, "DeletingNode", "silent").await;
    }
    for name in ["ready", "beating", "beating-absent"] {
        cluster.event(name, "InstanceGone", "kubectl delete node").await;
    }
    cluster.event("exempt", "DeletionHeld", "ccm-rs/keep").await;
    let [_, stop_early] = heartbeats.each_ref().map(|heartbeat| heartbeat.abort_handle());
    stop_early.abort();

    // This takes the longest wait that there is, so every other node has had its chance to go.
    cluster.deleted("quiet").await;
    for (name, is_shut_down) in
        [("stopped", true), ("suspended", true), ("failing", false), ("restorable", false)]
    {
        assert_eq!(has_taint(&cluster.node(name).await, SHUTDOWN), is_shut_down, "{name}");
    }
    for name in ["ready", "beating", "exempt"] {
        cluster.node(name).await;
    }

    drop(heartbeats);
    states[1..].iter_mut().for_each(|(_, state)| *state = "terminated");
    cluster.set_inventory(inventory(&states));
    cluster.merge(&node_path("exempt"), json!({"metadata": {"annotations": {"ccm-rs/keep": null}}})).await;
    for name in ["ready", "beating"] {
        cluster.set_ready(name, "Unknown").await;
    }
    for name in states[1..].iter().map(|(name, _)| *name).chain(["beating-absent"]) {
        cluster.deleted(name).await;
    }
    cluster.node("witness").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_seen_alive_while_absent_outlasts_a_partition_and_a_new_leader() {
    let cluster = Cluster::reuse().await;
    cluster.set_inventory(inventory(&[("witness", "running")]));
    cluster.register(["witness", "elsewhere", "dead"].map(member)).await;
    let heartbeat = cluster.heartbeat("elsewhere").await;
    let first = cluster.run(&["--leader-elect=false"]);
    let is_marked = |node: &Value| node["metadata"]["annotations"][ALIVE_WHILE_ABSENT] == "true";
    cluster.node_once("elsewhere", "is marked", is_marked).await;
    assert!(!is_marked(&cluster.node("dead").await), "being Ready is no heartbeat");

    drop((first, heartbeat));
    for name in ["elsewhere", "dead"] {
        cluster.set_ready(name, "Unknown").await;
    }
    let _second = cluster.run(&["--leader-elect=false"]);
    cluster.deleted("dead").await;
    cluster.event("elsewhere", "DeletionHeld", "another account").await;

    cluster.set_inventory(inventory(&[("witness", "running"), ("elsewhere", "running")]));
    cluster.node_once("elsewhere", "loses its mark", |node| !is_marked(node)).await;
    cluster.set_inventory(inventory(&[("witness", "running")]));
    cluster.deleted("elsewhere").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn credentials_that_see_no_instance_delete_only_what_is_terminated() {
    let cluster = Cluster::reuse().await;
    let names: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
    cluster.set_inventory(inventory(&[("scaled-down", "terminated")]));
    cluster.register(names.iter().map(|name| silent(name)).chain([silent("scaled-down")])).await;
    let controller = cluster.run_with_metrics(&[]);

    cluster.deleted("scaled-down").await;
    for name in &names {
        cluster.event(name, "DeletionHeld", &format!("run `kubectl delete node {name}`")).await;
    }
    controller.gets_answers("absent", 2 * 20).await;
    assert_eq!(controller.count("DeletingNode"), 1);

    cluster.set_inventory(inventory(&[("node-0", "running")]));
    for name in &names[1..] {
        cluster.deleted(name).await;
    }
    cluster.node("node-0").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_unmatched_node_goes_only_by_opt_in_and_a_delay_is_waited_out() {
    let cluster = Cluster::reuse().await;
    let states =
        [("witness", "running"), ("delayed", "terminated"), ("twin", "running"), ("twin.example", "running")];
    let mut inventory = inventory(&states);
    inventory["instances"][3] = json!({"name": "twin", "id": "twin-2"});
    cluster.set_inventory(inventory);
    cluster
        .register([member("witness"), silent("delayed"), joining("untainted").untainted().ready("Unknown")])
        .await;
    cluster.register(["unmatched", "twin"].map(|name| joining(name).ready("Unknown"))).await;

    let cautious = cluster.run(&["--leader-elect=false", "--node-deletion-delay=10m"]);
    cluster.event("unmatched", "DeletionHeld", "--unmatched-node-grace").await;
    cluster.event("delayed", "DeletionHeld", "--node-deletion-delay").await;
    cautious.assert_never_logged("DeletingNode");
    drop(cautious);

    let _eager =
        cluster.run(&["--leader-elect=false", "--node-deletion-delay=5s", "--unmatched-node-grace=15s"]);
    cluster.deleted("delayed").await;
    cluster.deleted("unmatched").await;
    cluster.node("twin").await;
    cluster.node("untainted").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_unreadable_lease_or_a_missing_verb_holds_a_deletion_and_says_so() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.grant("controller", "", "nodes", &["get", "list", "watch", "patch"]).await;
    cluster.grant("controller", "", "events", &["create", "patch"]).await;
    cluster.set_inventory(inventory(&[("witness", "running")]));
    cluster.register([member("witness"), silent("absent")]).await;
    let controller = cluster.run(&["--leader-elect=false", "--controllers=cloud-node-lifecycle"]);
    controller.logs("RBAC does not allow: get leases in kube-node-lease, delete nodes").await;
    cluster.event("absent", "DeletionHeld", "its Lease cannot be read").await;

    cluster.grant("controller", "coordination.k8s.io", "leases", &["get"]).await;
    cluster.event("absent", "DeletingNodeFailed", "cannot delete resource").await;
    cluster.grant("controller", "", "nodes", &["delete"]).await;
    cluster.deleted("absent").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn only_a_silent_powered_off_node_goes_out_of_service_and_only_our_taints_are_lifted() {
    let cluster = Cluster::reuse().await;
    let mut inventory = inventory(&[
        ("off", "stopped"),
        ("beating", "stopped"),
        ("suspended", "suspended"),
        ("manual", "stopped"),
    ]);
    cluster.set_inventory(inventory.clone());
    cluster.register(["off", "beating", "suspended"].map(silent)).await;
    cluster.register([silent("manual").taint(OUT_OF_SERVICE, "nodeshutdown", "NoExecute")]).await;
    let _heartbeat = cluster.heartbeat("beating").await;
    let controller = cluster.run_with_metrics(&["--out-of-service-taint"]);

    cluster.node_once("off", "is out of service", |node| has_taint(node, OUT_OF_SERVICE)).await;
    controller.gets_answers("found", 3 * 4).await;
    for name in ["beating", "suspended"] {
        assert!(!has_taint(&cluster.shut_down(name).await, OUT_OF_SERVICE), "{name}");
    }

    // Recovery must not depend on the cloud.
    inventory["latencyMs"] = 600_000.into();
    cluster.set_inventory(inventory);
    controller.logs("the changed cloud config is in use").await;
    for (name, stays_out) in [("off", false), ("manual", true)] {
        cluster.set_ready(name, "True").await;
        let node = cluster.node_once(name, "recovers", |node| !has_taint(node, SHUTDOWN)).await;
        assert_eq!(has_taint(&node, OUT_OF_SERVICE), stays_out, "{name}");
    }
    assert_eq!(controller.count("no answer within"), 0, "the taints waited for the lookup");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_warning_carries_its_cause_to_doctor() {
    let cluster = Cluster::reuse().await;
    cluster.set_inventory(inventory(&[("exempt", "terminated")]));
    let exempt = silent("exempt").annotation("ccm-rs/keep", "true");
    cluster.register([exempt, joining("stranger").untainted()]).await;
    let _controller = cluster.run(&["--adopt-nodes"]);

    let held = cluster.event("exempt", "DeletionHeld", "").await;
    assert_eq!(held["metadata"]["annotations"]["ccm-rs/cause"], "exempt");
    let skipped = cluster.event("stranger", "NodeSkipped", "").await;
    assert_eq!(skipped["metadata"]["annotations"]["ccm-rs/cause"], "no_match");

    let report = cluster.report(&[]);
    assert_eq!(finding(&report, "held-deletions")["severity"], "warning");
    assert_eq!(finding(&report, "skipped-nodes")["cause"], "These nodes cannot be adopted");
}
