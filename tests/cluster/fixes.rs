//! What `doctor` says of an installation. Each command that it prints is run as printed, and ends its finding.

use serde_json::{Value, json};

use crate::support::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

fn upgrade(cluster: &Cluster, values: &str) {
    cluster.paste(&format!("helm upgrade ccm-rs {CHART} -n kube-system --reset-then-reuse-values {values}"));
}

fn go_controller(name: &str, arguments: &[&str]) -> Value {
    let container = json!({"name": "go", "image": "example/aws-cloud-controller-manager", "args": arguments});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}})
}

#[tokio::test]
#[ignore = "needs a control plane and helm"]
async fn helm_installations_are_fixed_through_their_values_and_still_upgrade() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register([member("worker")]).await;
    let flags = [&*cluster.flag("kubeconfig", "admin.kubeconfig"), "--context=lab"];
    #[cfg(feature = "load-balancers")]
    {
        let report = cluster.report(&["--manage-load-balancers", "--cluster-name=prod"]);
        let command = finding(&report, "not-installed")["command"].as_str().unwrap();
        assert!(cluster.paste(&format!("{command} --dry-run=client")).contains("--cluster-name=prod"));
    }
    cluster.fix("not-installed", &flags);
    upgrade(&cluster, "--set kind=DaemonSet");
    cluster.fix("no-control-plane-nodes", &flags);

    cluster.register([member("cp").label(CONTROL_PLANE, "").taint("etcd", "", "NoExecute")]).await;
    upgrade(
        &cluster,
        "--set kind=DaemonSet,nodeSelector.pool=x,tolerations[0].key=x,dnsPolicy=ClusterFirstWithHostNet",
    );
    cluster.paste("kubectl label namespace kube-system pod-security.kubernetes.io/enforce=baseline");
    for kind in ["not-selected", "not-tolerated", "cluster-dns", "pod-security"] {
        let fixed = cluster.fix(kind, &flags);
        assert_eq!(fixed["command"].as_str().unwrap().starts_with("helm"), kind != "pod-security");
    }
    assert_eq!(kinds(&cluster.report(&[])), ["no-leader"]);

    upgrade(&cluster, "--set secret.create=false,secret.name=absent");
    assert_eq!(finding(&cluster.report(&[]), "missing-secret")["subjects"][0]["name"], "kube-system/absent");
    let refusal = json!({"metadata": {"name": "refusal"}, "type": "Warning", "reason": "FailedCreate", "message": "exceeded quota",
        "involvedObject": {"kind": "DaemonSet", "namespace": "kube-system", "name": "ccm-rs"}});
    cluster.create("/api/v1/namespaces/kube-system/events", refusal).await;
    assert_eq!(finding(&cluster.report(&[]), "pod-refused")["subjects"][0]["detail"], "exceeded quota");

    let pods = "/api/v1/namespaces/kube-system/pods";
    let labels =
        json!({"app.kubernetes.io/name": "cloud-controller-manager", "app.kubernetes.io/instance": "ccm-rs"});
    let spec = json!({"serviceAccountName": "ccm-rs", "containers": [{"name": "a", "image": "a"}]});
    let pod = cluster.create(pods, json!({"metadata": {"name": "a", "labels": labels}, "spec": spec})).await;
    let no_mount = json!({"metadata": {"name": "mount"}, "type": "Warning", "reason": "FailedMount", "message": "secret not found",
        "involvedObject": {"kind": "Pod", "namespace": "kube-system", "name": "a", "uid": pod["metadata"]["uid"]}});
    cluster.create("/api/v1/namespaces/kube-system/events", no_mount).await;
    let report = cluster.report(&[]);
    assert_eq!(kinds(&report), ["missing-secret", "no-leader", "pod-failing"]);
    let describe = finding(&report, "pod-failing")["fix"].as_str().unwrap().split('`').nth(1).unwrap();
    assert!(cluster.paste(describe).contains("secret not found"));

    let container = json!({"name": "a", "image": "a", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"running": {"startedAt": "2020-01-01T00:00:00Z"}}});
    cluster
        .merge(
            &format!("{pods}/a/status"),
            json!({"status": {"phase": "Running", "containerStatuses": [container]}}),
        )
        .await;
    assert_eq!(kinds(&cluster.report(&[])), ["missing-secret", "no-leader", "pod-not-ready"]);
}

#[tokio::test]
#[ignore = "needs a control plane and helm"]
async fn helm_can_let_the_pods_own_account_run_doctor() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register([member("cp").label(CONTROL_PLANE, "")]).await;
    cluster.paste(&format!("helm install ccm-rs {CHART} -n kube-system --set provider=fake"));
    cluster.write_account_kubeconfig("kube-system", "ccm-rs", "pod.kubeconfig");
    let is_forbidden = || {
        cluster.report(&[&cluster.flag("kubeconfig", "pod.kubeconfig")])["skipped"]
            .to_string()
            .contains("forbidden")
    };
    assert!(is_forbidden());

    upgrade(&cluster, "--set 'extraArgs={--manage-load-balancers}'");
    let missing = finding(&cluster.report(&[]), "rbac")["subjects"][0]["detail"].clone();
    assert!(missing.as_str().unwrap().starts_with("list services, watch services"), "{missing}");

    upgrade(&cluster, "--set extraArgs=null,loadBalancers.enabled=true");
    let web = cluster.create_service("web", json!({})).await;
    let refusal = json!({"metadata": {"name": "refusal"}, "type": "Warning", "reason": "LoadBalancerRefused", "message": "why",
        "involvedObject": {"kind": "Service", "namespace": "default", "name": "web", "uid": web["metadata"]["uid"]}});
    let mut from_go = refusal.clone();
    from_go["metadata"]["name"] = "from-go".into();
    from_go["reason"] = "SyncLoadBalancerFailed".into();
    for (event, writer) in
        [(refusal, "cloud-controller-manager"), (from_go, "openstack-cloud-controller-manager")]
    {
        cluster.create(&format!("/api/v1/namespaces/default/events?fieldManager={writer}"), event).await;
    }
    cluster.create_service("new", json!({})).await;
    let as_the_pod = cluster.flag("kubeconfig", "pod.kubeconfig");
    cluster.reports(&[&as_the_pod], &["load-balancer-refused", "no-leader"]).await;

    upgrade(&cluster, "--set diagnosis.enabled=true");
    until("doctor may read all that it needs", async || !is_forbidden()).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn commands_for_nodes_and_for_a_users_rights_run_as_printed() {
    let cluster = Cluster::start_without_rbac().await;
    cluster
        .register([joining("skipped").untainted(), member("built-in").provider_id("k3s://built-in")])
        .await;
    cluster.fix("skipped-nodes", &[]);
    let server =
        member("a-server").provider_id("k3s://a-server").label("node-role.kubernetes.io/etcd", "true");
    cluster.register([server]).await;
    let said = cluster.diagnose(&["doctor"]).1;
    assert!(said.contains("removes its etcd member") && !said.contains("delete node a-server"), "{said}");
    cluster.fix("built-in-controller", &[]);
    assert!(cluster.get(&node_path("a-server")).await.is_some());

    cluster.grant("visitor", "", "nodes", &["list"]).await;
    cluster.grant("visitor", "apps", "daemonsets", &["list"]).await;
    cluster.grant("visitor", "apps", "deployments", &["list"]).await;
    let as_visitor = cluster.flag("kubeconfig", "visitor.kubeconfig");
    until("the visitor may list", async || {
        cluster.diagnose(&["doctor", &as_visitor]).1.contains("RBAC does not allow")
    })
    .await;
    cluster.fix("rbac", &[&as_visitor]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_go_controller_in_the_wrong_place_and_a_service_without_one_are_named() {
    let cluster = Cluster::start().await;
    cluster.register([member("worker")]).await;
    let controller = cluster.run(&[]);
    controller.logs("became leader").await;
    let other_lease = "--leader-elect-resource-name=go";
    for (arguments, expected) in [
        (&["--cloud-provider=fake", "--controllers=service"][..], &["lease-shared"][..]),
        (&["--cloud-provider=fake", other_lease], &["second-controller"]),
        (&["--cloud-provider=another", other_lease], &[]),
        (&["--cloud-provider=fake", other_lease, "--controllers=service"], &[]),
    ] {
        cluster.create(DEPLOYMENTS, go_controller("go", arguments)).await;
        assert_eq!(kinds(&cluster.report(&["--cloud-provider=fake"])), expected, "{arguments:?}");
        cluster.delete(&format!("{DEPLOYMENTS}/go")).await;
    }

    let (services, finalizer) =
        ("/api/v1/namespaces/default/services", "service.kubernetes.io/load-balancer-cleanup");
    let service = json!({"metadata": {"name": "web", "finalizers": [finalizer]}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    cluster.create(services, service).await;
    cluster
        .merge(
            &format!("{services}/web/status"),
            json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}),
        )
        .await;
    assert_eq!(kinds(&cluster.report(&[])), [""; 0], "the leader's flags are unknown");
    let cause = || {
        finding(&cluster.report(&["--cloud-provider=fake"]), "abandoned-load-balancers")["cause"].to_string()
    };
    assert!(cause().contains("is gone"));
    cluster.delete(&format!("{services}/web")).await;
    assert!(cause().contains("hangs"));
    cluster.create(DEPLOYMENTS, go_controller("go", &[other_lease, "--controllers=service"])).await;
    assert_eq!(kinds(&cluster.report(&["--cloud-provider=fake"])), [""; 0]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn taints_that_outlived_their_controller_are_found() {
    const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
    let cluster = Cluster::start().await;
    let off = member("off").ready("Unknown").taint(SHUTDOWN, "", "NoSchedule");
    let back = member("back").taint(OUT_OF_SERVICE, "ccm-rs", "NoExecute");
    cluster.register([off, back, member("by-hand").taint(OUT_OF_SERVICE, "nodeshutdown", "NoExecute")]).await;
    // Both are Ready, but Kubernetes has not had the time to give up on the second.
    let early = |name, last_heartbeat: &str| {
        member(name)
            .taint("ccm-rs/shutting-down", "", "NoExecute")
            .annotation("ccm-rs/last-heartbeat", last_heartbeat)
    };
    cluster
        .register([
            early("long-ago", "2001-01-01T00:00:00Z"),
            early("new", &jiff::Timestamp::now().to_string()),
        ])
        .await;
    let named = |finding: &Value| {
        Vec::from_iter(finding["subjects"].as_array().unwrap().iter().map(|subject| subject["name"].clone()))
    };

    // A Go controller lifts the shutdown taint when its node is back, and never the other.
    cluster.create(DEPLOYMENTS, go_controller("go", &["--cloud-provider=fake"])).await;
    assert_eq!(named(finding(&cluster.report(&[]), "leftover-taints")), ["back", "long-ago"]);
    cluster.delete(&format!("{DEPLOYMENTS}/go")).await;
    assert_eq!(named(&cluster.fix("leftover-taints", &[])), ["back", "long-ago", "new", "off"]);
    assert!(!kinds(&cluster.report(&[])).contains(&"leftover-taints"));
}
