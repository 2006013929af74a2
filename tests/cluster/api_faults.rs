//! Partial faults of a real API server. Their time limits are checked in the simulation.

use base64::{Engine, prelude::BASE64_STANDARD};
use mock_clouds::{Call, Cloud, Fault, Mock, Reply, tls};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A mutating webhook that keeps a Node's taints as they were.
struct TaintKeeper;

impl Cloud for TaintKeeper {
    fn answer(&mut self, call: &Call) -> Reply {
        let mut review: Value = serde_json::from_str(&call.body).unwrap();
        let request = review["request"].take();
        let patch =
            json!([{"op": "add", "path": "/spec/taints", "value": request["oldObject"]["spec"]["taints"]}]);
        review["response"] = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch",
            "patch": BASE64_STANDARD.encode(patch.to_string())});
        Reply::new(200, review).with_header("content-type", "application/json")
    }
}

/// Returns once the webhook sees updates of the nodes with the label `pool=hooked`, of which n0 must be one.
async fn install_webhook(cluster: &Cluster) -> Mock<TaintKeeper> {
    let pki = tls::self_signed();
    let webhook = Mock::start_with_tls(TaintKeeper, Some(pki.acceptor)).await;
    let configuration = json!({"metadata": {"name": "hook"}, "webhooks": [{
        "name": "hook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 10,
        "clientConfig": {"url": webhook.url, "caBundle": BASE64_STANDARD.encode(pki.ca_pem)},
        "objectSelector": {"matchLabels": {"pool": "hooked"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"]}],
    }]});
    cluster
        .create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", configuration)
        .await;
    until("the webhook is called", async || {
        cluster.merge(&node_path("n0"), json!({})).await;
        webhook.take_count() > 0
    })
    .await;
    webhook
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_does_not_queue_behind_a_pool_whose_webhook_hangs() {
    let cluster = Cluster::start().await;
    cluster.register(many_joining(150).map(|node| node.label("pool", "hooked"))).await;
    let webhook = install_webhook(&cluster).await;
    webhook.inject("", usize::MAX, Fault::Hang);
    let _controller = cluster.run(&[]);
    until("every writer hangs", async || webhook.calls("").len() >= 32).await;

    cluster.register([joining("other").node_ip("10.0.0.2")]).await;
    cluster.initialized("other").await;
    assert!(webhook.calls("").len() < 150, "it waited for each of the others to try");
    webhook.heal();
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_write_that_a_webhook_undoes_is_no_success() {
    let cluster = Cluster::start().await;
    cluster.register(many_joining(1).map(|node| node.label("pool", "hooked"))).await;
    let _webhook = install_webhook(&cluster).await;
    let controller = cluster.run(&[]);
    cluster.event("n0", "NodeUpdateFailed", "mutating webhook").await;
    controller.assert_never_logged("synced successfully");

    cluster.merge(&node_path("n0"), json!({"metadata": {"labels": {"pool": "free"}}})).await;
    cluster.event("n0", "Synced", "").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_priority_level_of_ten_seats_rejects_few_writes() {
    let cluster = Cluster::start().await;
    let flow_control = "/apis/flowcontrol.apiserver.k8s.io/v1";
    let limited = json!({"nominalConcurrencyShares": 4, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": {"name": "narrow"}, "spec": {"type": "Limited", "limited": limited}});
    cluster.create(&format!("{flow_control}/prioritylevelconfigurations"), level).await;
    let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]});
    let schema = json!({"metadata": {"name": "narrow"}, "spec": {
        "priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 100,
        "rules": [{"subjects": [{"kind": "User", "user": {"name": "controller"}}], "resourceRules": [everything]}],
    }});
    cluster.create(&format!("{flow_control}/flowschemas"), schema).await;
    cluster.register(many_joining(200)).await;
    let metric = async |name: &str| {
        let text = cluster
            .client
            .request_text(http::Request::get("/metrics").body(Vec::new()).unwrap())
            .await
            .unwrap();
        let is_wanted = |line: &&str| line.starts_with(name) && line.contains("priority_level=\"narrow\"");
        text.lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>()
    };
    until("the level has ten seats", async || {
        metric("apiserver_flowcontrol_current_limit_seats").await == 10
    })
    .await;

    let _controller = cluster.run(&[]);
    cluster.uninitialized_count_is(0).await;
    let rejected = metric("apiserver_flowcontrol_rejected_requests_total").await;
    assert!((1..200).contains(&rejected), "{rejected}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_etcd_that_is_restored_behind_our_back_is_noticed() {
    let cluster = Cluster::start().await;
    cluster.register([joining("old").node_ip("10.0.0.1")]).await;
    output_of(&mut cluster.script("back-up"));
    let controller = cluster.run(&[]);
    cluster.register(many_joining(100)).await;
    cluster.uninitialized_count_is(0).await;

    // It sees no outage, which would by itself make it list again.
    controller.signal(Signal::STOP);
    output_of(&mut cluster.script("restore"));
    cluster.register([joining("new").node_ip("10.0.0.2")]).await;
    assert!(has_taint(&cluster.node("old").await, UNINITIALIZED));
    controller.signal(Signal::CONT);
    cluster.uninitialized_count_is(0).await;
    controller.logs("the watch has missed changes").await;
}
