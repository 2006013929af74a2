//! A new kubeadm cluster, on which nothing can start before the controller has.

use serde_json::{Value, json};

use crate::{commands::*, host::*};

const IMAGE: &str = concat!("localhost/ccm-rs:", env!("CARGO_PKG_VERSION"));
const PACKAGE: &str = concat!("~/cloud-controller-manager-", env!("CARGO_PKG_VERSION"), ".tgz");

fn upgrade(host: &Host, values: &str) {
    host.run(&format!("helm upgrade ccm-rs {PACKAGE} -n kube-system --reset-then-reuse-values {values}"));
}

fn set_inventory(host: &Host, more: Option<Value>) {
    let address = json!({"type": "InternalIP", "address": host.address_of("bare-control-plane")});
    let mut instances = vec![json!({"name": "bare-control-plane", "addresses": [address]})];
    instances.extend(more);
    upgrade(host, &format!("--set-literal 'cloudConfigContents={}'", json!({"instances": instances})));
    sync_pods(host);
}

/// Makes the kubelets fetch the Secret and the node's address now, and not at their next round.
fn sync_pods(host: &Host) {
    host.run(
        "kubectl -n kube-system annotate pods -l app.kubernetes.io/instance=ccm-rs --overwrite at=$RANDOM",
    );
}

#[tokio::test]
#[ignore = "needs root, Podman and cgroup v1"]
async fn on_kind_the_packaged_chart_bootstraps_kubeadm_and_outlives_its_leaders_machine() {
    let host = Host::start().await;
    host.run(&format!(
        "hack/image.sh {IMAGE} --build-arg PROFILE=kind
         kind create cluster --config tests/kind/bare.yaml --image $KIND_NODE_IMAGE
         podman save --quiet {IMAGE} >~/image.tar
         kind load image-archive --name bare ~/image.tar
         helm package {CHART} --destination ~"
    ));
    let node = host.get("node bare-control-plane");
    assert_eq!(node["status"]["addresses"], json!([{"type": "Hostname", "address": "bare-control-plane"}]));
    assert!(has_taint(&node, UNINITIALIZED) && has_taint(&node, "node.kubernetes.io/not-ready"), "{node}");
    // This node has a providerID from the start, which must not pass for initialization.
    let check = from_manual("docs/install.md", "kubectl wait");
    assert!(host.refused(&format!("{} --timeout=1s", check.trim())).contains("nodes/bare-worker\n"));

    host.run(&format!("helm install ccm-rs {PACKAGE} -n kube-system --set provider=fake"));
    let first_pod = host.ready_pods(1, |_| true).await;
    host.once("node bare-worker", |node| !has_taint(node, UNINITIALIZED)).await;
    let advice = host.event("bare-control-plane", "InitializationFailed").await;
    assert!(advice.contains("--node-ip") && advice.contains("inventory"), "{advice}");
    assert!(has_taint(&host.get("node bare-control-plane"), UNINITIALIZED));

    set_inventory(&host, Some(json!({"name": "bare-wroker", "state": "stopped"})));
    let node = host.once("node bare-control-plane", |node| !has_taint(node, UNINITIALIZED)).await;
    assert_eq!(node["spec"]["providerID"], "fake:///bare-control-plane");
    sync_pods(&host);
    assert_eq!(host.ready_pods(1, |pod| pod["status"]["podIP"].is_string()).await, first_pod);
    let log = host.run("kubectl -n kube-system logs daemonset/ccm-rs");
    assert!(log.contains("using the API server at https://127.0.0.1:6443"), "{log}");
    assert!(log.contains(r#""bare-wroker" is no node's machine"#), "{log}");

    a_kubelet_without_the_flag_is_named_and_its_remedy_works(&host).await;
    host.run(&check);
    a_bad_flag_shows_in_the_pods_status(&host).await;
    the_chart_upgrades_and_works_after_its_leaders_machine_died(&host).await;
}

async fn a_kubelet_without_the_flag_is_named_and_its_remedy_works(host: &Host) {
    const NODE: &str = "node bare-worker2";
    let advice = host.event("bare-worker2", "NodeSkipped").await;
    let findings = host.findings();
    assert_eq!((&findings[0]["kind"], &findings[1]), (&json!("skipped-nodes"), &Value::Null));
    let command = findings[0]["command"].as_str().unwrap();
    assert!(advice.contains(&format!("`{command}`")), "{advice}");

    // The flag alone does not help.
    host.run(
        "podman exec bare-worker2 sed -i 's/=\"/=\"--cloud-provider=external /' /var/lib/kubelet/kubeadm-flags.env
         podman exec bare-worker2 systemctl restart kubelet",
    );
    let has_flag =
        |node: &Value| node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"].is_string();
    let restarted = host.once(NODE, has_flag).await;
    assert!(!has_taint(&restarted, UNINITIALIZED) && restarted["spec"]["providerID"].is_null());

    host.run(command);
    host.once(NODE, |node| node["spec"]["providerID"] == "fake:///bare-worker2").await;
}

async fn a_bad_flag_shows_in_the_pods_status(host: &Host) {
    // As the upstream OpenStack chart starts it.
    let arguments = "/bin/openstack-cloud-controller-manager --cloud-provider=external";
    let overrides = json!({"spec": {"nodeName": "bare-worker", "hostNetwork": true}});
    for (pod, option) in [("by-argument", "--command=false"), ("by-command", "--command=true")] {
        host.run(&format!("kubectl run {pod} --image={IMAGE} --restart=Never --overrides='{overrides}' {option} -- {arguments}"));
        let pod = host.once(&format!("pod {pod}"), |pod| pod["status"]["phase"] == "Failed").await;
        let message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"].as_str();
        assert!(
            message.is_some_and(|text| text.contains("belongs on the kubelet") && text.lines().count() == 1),
            "{pod}"
        );
    }
}

/// The workers stand in for two more control-plane nodes.
async fn the_chart_upgrades_and_works_after_its_leaders_machine_died(host: &Host) {
    let has_argument = |text: &'static str| {
        move |pod: &Value| pod["spec"]["containers"][0]["args"].to_string().contains(text)
    };
    let leader = || {
        let lease = host.get("lease cloud-controller-manager -n kube-system");
        lease["spec"]["holderIdentity"].as_str().unwrap_or_default().split('_').next().unwrap().to_owned()
    };
    upgrade(host, "--set apiServer.url=https://bare-control-plane:6443");
    host.run("kubectl label nodes bare-worker bare-worker2 node-role.kubernetes.io/control-plane=");
    host.ready_pods(3, has_argument("--master")).await;
    let doomed = until_some("a worker leads", async || {
        host.run("kubectl -n kube-system delete pods -l app.kubernetes.io/instance=ccm-rs --field-selector spec.nodeName=bare-control-plane");
        host.ready_pods(3, |_| true).await;
        Some(leader()).filter(|leader| leader.starts_with("bare-worker"))
    })
    .await;

    host.run(&format!("podman kill {doomed}"));
    host.once(&format!("node {doomed}"), |node| has_taint(node, "node.kubernetes.io/unreachable")).await;
    until("another replica leads", async || leader() != doomed).await;
    upgrade(host, "--set logVerbosityLevel=3");
    host.ready_pods(2, has_argument("--v=3")).await;

    set_inventory(host, Some(json!({"name": doomed, "state": "terminated"})));
    host.once(&format!("node {doomed}"), Value::is_null).await;
    assert_eq!(host.get("nodes")["items"].as_array().unwrap().len(), 2);
}
