//! Where the real scheduler and workload controllers put the chart's pods.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const OS: &str = "kubernetes.io/os";

fn role(name: &str) -> String {
    format!("node-role.kubernetes.io/{name}")
}

/// As it is before a CNI runs.
fn new_node(name: &str) -> NewNode {
    let mut node = joining(name).ready("False").label(OS, "linux");
    node.0["status"]["allocatable"] = json!({"cpu": "1", "memory": "1Gi", "pods": "10"});
    node
}

fn start_placing(cluster: &Cluster) -> [Controller; 2] {
    let kubeconfig = cluster.flag("kubeconfig", "admin.kubeconfig");
    let common = [&*kubeconfig, "--secure-port=0", "--leader-elect=false"];
    let controllers = "--controllers=daemonset,deployment,replicaset";
    [
        Controller::spawn(Command::new("kube-scheduler").args(common)),
        Controller::spawn(Command::new("kube-controller-manager").args(common).arg(controllers)),
    ]
}

fn install(cluster: &Cluster, values: &str) -> String {
    cluster
        .paste(&format!("helm upgrade --install ccm-rs {CHART} -n kube-system --set provider=aws,{values}"))
}

async fn pods(cluster: &Cluster) -> Vec<Value> {
    cluster.get(PODS).await.unwrap()["items"].as_array().unwrap().clone()
}

/// Waits until the scheduler has placed or refused so many pods, and returns the nodes that have one.
async fn placed(cluster: &Cluster, count: usize) -> Vec<String> {
    until_some("the pods are placed", async || {
        let mut pods = pods(cluster).await;
        pods.retain(|pod| pod["status"]["conditions"][0]["type"] == "PodScheduled");
        let mut nodes =
            Vec::from_iter(pods.iter().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned())));
        nodes.sort();
        (pods.len() >= count).then_some(nodes)
    })
    .await
}

fn control_planes() -> [NewNode; 5] {
    let (control_plane, cilium) = (role("control-plane"), "node.cilium.io/agent-not-ready");
    [
        new_node("cilium").label(&control_plane, "").taint(cilium, "true", "NoExecute"),
        new_node("kubeadm").label(&control_plane, "").taint(&control_plane, "", "NoSchedule"),
        new_node("old").label(&role("master"), "").taint(&role("master"), "", "NoSchedule"),
        new_node("rke1").label(&role("controlplane"), "true").taint(
            &role("controlplane"),
            "true",
            "NoSchedule",
        ),
        new_node("rke2").label(&control_plane, "true").taint(&role("etcd"), "true", "NoExecute"),
    ]
}

#[tokio::test]
#[ignore = "needs helm, kube-controller-manager and kube-scheduler"]
async fn helm_defaults_place_a_pod_on_every_kind_of_new_control_plane_node() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register(control_planes().into_iter().chain([new_node("worker")])).await;
    let _placing = start_placing(&cluster);
    assert!(install(&cluster, "kind=DaemonSet").contains("doctor"));
    assert_eq!(placed(&cluster, 5).await, ["cilium", "kubeadm", "old", "rke1", "rke2"]);
}

#[tokio::test]
#[ignore = "needs helm, kube-controller-manager and kube-scheduler"]
async fn helm_places_a_deployment_only_where_it_can_run() {
    let cluster = Cluster::start_without_rbac().await;
    let mut cordoned = new_node("cordoned");
    cordoned.0["spec"]["unschedulable"] = true.into();
    let unfit = [
        cordoned,
        new_node("dead").ready("Unknown").taint("node.kubernetes.io/unreachable", "", "NoSchedule"),
        new_node("off").taint(SHUTDOWN, "", "NoSchedule"),
        new_node("windows").label(OS, "windows"),
    ];
    cluster.register(control_planes().into_iter().chain(unfit).chain([new_node("worker")])).await;
    let _placing = start_placing(&cluster);
    // A node has room for one pod's port, so these try every node.
    install(&cluster, "kind=Deployment,replicas=10");
    assert_eq!(placed(&cluster, 10).await, ["cilium", "kubeadm", "old", "rke1", "rke2", "worker"]);
}

#[tokio::test]
#[ignore = "needs helm, kube-controller-manager and kube-scheduler"]
async fn helm_upgrades_the_live_control_plane_nodes_while_one_is_dead() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register(["a", "b", "dead"].map(|name| new_node(name).label(&role("control-plane"), ""))).await;
    let _placing = start_placing(&cluster);
    for level in [1, 2] {
        install(&cluster, &format!("logVerbosityLevel={level}"));
        until(&format!("both live nodes run --v={level}"), async || {
            let mut live = pods(&cluster).await;
            live.retain(|pod| pod["spec"]["nodeName"].as_str().is_some_and(|name| name != "dead"));
            for pod in &live {
                act_as_its_kubelet(&cluster, pod).await;
            }
            let is_new = |pod: &&Value| {
                pod["spec"]["containers"][0]["args"].to_string().contains(&format!("--v={level}"))
            };
            live.iter().filter(is_new).count() == 2
        })
        .await;
        placed(&cluster, 3).await;
    }
}

async fn act_as_its_kubelet(cluster: &Cluster, pod: &Value) {
    let path = format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap());
    if pod["metadata"]["deletionTimestamp"].is_string() {
        cluster.delete(&format!("{path}?gracePeriodSeconds=0")).await;
    } else if pod["status"]["phase"] != "Running" {
        let conditions = ["PodScheduled", "Ready"].map(|kind| json!({"type": kind, "status": "True"}));
        cluster
            .merge(
                &format!("{path}/status"),
                json!({"status": {"phase": "Running", "conditions": conditions}}),
            )
            .await;
    }
}
