//! What docs/fake.md tells a user of kind to do, and then an upgrade and an uninstall.

use serde_json::{Value, json};

use crate::{commands::*, host::*};

const PAGE: &str = "docs/fake.md";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[tokio::test]
#[ignore = "needs root, Podman and cgroup v1"]
async fn on_kind_the_manual_takes_a_worker_through_its_life() {
    let mut host = Host::start().await;
    let printed = host.run(&from_manual(PAGE, "hack/kind.sh\n"));
    assert_eq!(printed.lines().filter(|line| line.contains("fake.medium")).count(), 3, "{printed}");
    let first_pod = host.ready_pods(1, |_| true).await;
    host.run("kubectl -n kube-system rollout status deployment/coredns --timeout=2m");
    assert_eq!(host.findings(), json!([]));
    let in_the_pod = from_manual("docs/troubleshooting.md", "exec daemonset/ccm-rs");
    let said = host.run(&in_the_pod.replace("node/NAME", "node/ccm-rs-worker"));
    assert!(said.contains("sees the instances of 3 of the 3 nodes") && said.contains("Matched by"), "{said}");

    an_inventory_takes_effect_without_a_warning(&host).await;
    an_existing_cluster_is_adopted_from_the_host_and_by_the_chart(&mut host).await;
    // There is now a stopped worker, an inventory, and another cluster that is the current one.
    host.run("hack/kind.sh");
    assert!(host.run("helm get values ccm-rs -n kube-system").contains("fake.large"));
    host.run("kind delete cluster");

    containers_are_followed(&mut host).await;
    assert_eq!(host.ready_pods(1, |_| true).await, first_pod);
    the_released_chart_upgrades(&host).await;

    a_request_to_a_services_address_reaches_its_pod(&host).await;

    host.run(&from_manual("docs/upgrading.md", "helm uninstall"));
    host.once("pods -n kube-system -l app.kubernetes.io/instance=ccm-rs", |pods| pods["items"][0].is_null())
        .await;
    let findings = host.findings();
    let left = findings.as_array().unwrap().iter().find(|finding| finding["kind"] == "leftover-taints");
    assert_eq!(left.unwrap()["subjects"], json!([{"name": "ccm-rs-worker2", "detail": SHUTDOWN}]));
    host.run(left.unwrap()["command"].as_str().unwrap());
    assert!(!has_taint(&host.get("node ccm-rs-worker2"), SHUTDOWN));

    host.run(&from_manual(PAGE, "hack/kind.sh down"));
    assert_eq!(host.run("podman ps --all --quiet"), "");
}

async fn an_inventory_takes_effect_without_a_warning(host: &Host) {
    host.run(&from_manual(PAGE, "manifests/examples/inventory.yaml"));
    host.once("node ccm-rs-worker", |node| has_taint(node, SHUTDOWN)).await;
    host.once("node ccm-rs-worker2", |node| node["metadata"]["labels"][INSTANCE_TYPE] == "fake.large").await;
    let message = host.event("ccm-rs-worker", "NodeShutdown").await;
    assert!(message.contains("kind://podman/ccm-rs/ccm-rs-worker is stopped"), "{message}");
    let log = host.run("kubectl -n kube-system logs daemonset/ccm-rs");
    assert!(
        log.contains("NodeShutdown") && !log.contains("ZoneChanged") && !log.contains("spelling"),
        "{log}"
    );
}

async fn an_existing_cluster_is_adopted_from_the_host_and_by_the_chart(host: &mut Host) {
    const NODE: &str = "node kind-control-plane";
    let is_labelled = |node: &Value| node["metadata"]["labels"][INSTANCE_TYPE] == "fake.medium";
    host.run("kind create cluster --image $KIND_NODE_IMAGE");
    assert!(!is_labelled(&host.get(NODE)));

    let on_the_host = from_manual(PAGE, "cargo run").replace("cargo run --no-default-features --", BINARY);
    host.run_in_background(&on_the_host);
    host.once(NODE, is_labelled).await;
    host.stop_background();

    host.run(&format!("kubectl label {NODE} {INSTANCE_TYPE}- beta.kubernetes.io/instance-type- {{topology.kubernetes.io,failure-domain.beta.kubernetes.io}}/{{zone,region}}-"));
    host.run(&from_manual(PAGE, "adoptNodes=true"));
    host.once(NODE, is_labelled).await;
}

async fn containers_are_followed(host: &mut Host) {
    let refusal = host.refused("hack/kind.sh follow");
    assert!(refusal.contains("an inventory of yours"), "{refusal}");
    host.run(refusal.lines().last().unwrap());
    host.run_in_background(&from_manual(PAGE, "hack/kind.sh follow"));

    let old_address = host.get("node ccm-rs-worker")["status"]["addresses"][0]["address"].take();
    host.run("podman stop ccm-rs-worker2; podman start ccm-rs-worker");
    let address = host.address_of("ccm-rs-worker");
    assert_ne!(old_address, address);
    host.once("node ccm-rs-worker", |node| {
        node["status"]["addresses"][0]["address"] == address && !has_taint(node, SHUTDOWN)
    })
    .await;
    host.once("node ccm-rs-worker2", |node| has_taint(node, SHUTDOWN)).await;
    a_removed_workers_pod_moves_before_kubernetes_gives_up_on_it(host).await;
    host.once("node ccm-rs-worker", Value::is_null).await;
    host.stop_background();
}

/// The control plane is the only other node that works.
async fn a_removed_workers_pod_moves_before_kubernetes_gives_up_on_it(host: &Host) {
    let image =
        host.get("deployment coredns -n kube-system")["spec"]["template"]["spec"]["containers"][0]["image"]
            .take();
    let runs_on = |node: &'static str| {
        move |pods: &Value| {
            let is_there =
                |pod: &Value| pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running";
            pods["items"].as_array().unwrap().iter().any(is_there)
        }
    };
    host.run(&format!("kubectl create deployment mover --image={image}"));
    host.once("pods -l app=mover", runs_on("ccm-rs-worker")).await;
    host.run("kubectl taint node ccm-rs-control-plane node-role.kubernetes.io/control-plane-");

    host.run("podman rm --force --time 0 ccm-rs-worker");
    host.once("pods -l app=mover", runs_on("ccm-rs-control-plane")).await;
    let conditions = host.get("node ccm-rs-worker")["status"]["conditions"].take();
    assert!(
        conditions.as_array().unwrap().iter().all(|condition| condition["status"] != "Unknown"),
        "{conditions}"
    );
    host.run("kubectl delete deployment mover");
}

async fn the_released_chart_upgrades(host: &Host) {
    let tag = env!("CARGO_PKG_VERSION");
    let image = "localhost/ccm-rs";
    host.run(&format!(
        "podman exec ccm-rs-control-plane ctr -n k8s.io images tag {image}:kind {image}:{tag}"
    ));
    host.run("helm uninstall ccm-rs -n kube-system --wait");
    host.run(&format!(
        "helm install ccm-rs tests/released/chart -n kube-system --set provider=fake,image.tag={tag}"
    ));
    let released_pod = host.ready_pods(1, |_| true).await;

    let upgrade = from_manual("docs/upgrading.md", "helm upgrade");
    host.run(&upgrade.replace("NEW_VERSION", "kind"));
    host.ready_pods(1, |pod| pod["metadata"]["uid"] != released_pod[0]).await;
    host.run(&format!("kubectl taint node ccm-rs-control-plane {UNINITIALIZED}=true:NoSchedule"));
    host.once("node ccm-rs-control-plane", |node| !has_taint(node, UNINITIALIZED)).await;
    assert_eq!(host.findings(), json!([]));
}

/// By now the control plane is the only node that works. The lab's pods reach no other node anyway.
async fn a_request_to_a_services_address_reaches_its_pod(host: &Host) {
    host.run(&from_manual(PAGE, "loadBalancers.enabled=true"));
    host.run("kubectl label node ccm-rs-worker2 node.kubernetes.io/exclude-from-external-load-balancers=");
    // The lab's stand-in for CoreDNS is a web server. Its pods may all have been placed on the stopped worker.
    host.run("kubectl -n kube-system delete pods -l k8s-app=kube-dns --field-selector spec.nodeName=ccm-rs-worker2 --wait=false");
    host.run("kubectl -n kube-system expose deployment coredns --name=web --type=LoadBalancer --port=80 --target-port=8080");
    let ingress =
        |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().map(str::to_owned);
    let address =
        ingress(&host.once("service web -n kube-system", |service| ingress(service).is_some()).await)
            .unwrap();
    assert_eq!(address, host.address_of("ccm-rs-control-plane"));
    let request = format!("curl --fail --silent --max-time 2 http://{address}/health");
    until("the pod answers", async || host.shell(&request).status().unwrap().success()).await;

    host.run("kubectl -n kube-system delete service web --timeout=1m");
    until("nothing answers", async || !host.shell(&request).status().unwrap().success()).await;
}
