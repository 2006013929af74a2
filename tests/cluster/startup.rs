use serde_json::{Value, json};

use crate::support::*;

fn refusal(arguments: &[&str]) -> String {
    let output = binary().args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn bad_flags_and_bad_files_are_each_named_in_one_run() {
    let flags = refusal(&["--cloud-provider=external", "--v=\x1b[2J", "--nope"]);
    assert_eq!(flags.lines().count(), 3, "{flags}");
    assert!(flags.contains("belongs on the kubelet") && !flags.contains('\x1b'), "{flags}");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("--secure-port={}", taken.local_addr().unwrap().port());
    let files = refusal(&[
        "--cloud-provider=fake",
        "--cloud-config=/no/a",
        "--kubeconfig=/no/b",
        "--bind-address=127.0.0.1",
        &port,
    ]);
    for cause in ["/no/a: no such file", "kubeconfig /no/b", "built into k3s", "--secure-port"] {
        assert!(files.contains(cause), "{cause}: {files}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn rbac_that_arrives_late_is_named_and_waited_for() {
    let cluster = Cluster::start_without_rbac().await;
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let mut controller = cluster.run(&["--logging-format=json", "--use-service-account-credentials"]);
    controller.logs("RBAC does not allow: get nodes, list nodes, watch nodes").await;

    cluster.grant_upstream_rights().await;
    cluster.initialized("a").await;
    cluster.event("cloud-controller-manager", "ControllersNotRun", "--controllers=service,route").await;
    controller.logs("RBAC now grants").await;
    assert!(controller.is_running());
    assert_eq!(controller.count("--use-service-account-credentials is accepted"), 1);
    let log = controller.log();
    let complete_lines = log.rsplit_once('\n').unwrap().0.lines();
    let lines: Vec<Value> = complete_lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| (&line["node"], &line["reason"]) == (&json!("a"), &json!("Synced"))),
        "{log}"
    );
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_fallback_address_is_used_only_if_the_clusters_ca_vouches_for_it() {
    let (cluster, stranger) = (Cluster::start().await, Cluster::start_without_rbac().await);
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let nowhere = format!("--master=https://127.0.0.1:{}", free_ports());
    // Neither certificate names localhost.
    let fallback = |cluster: &Cluster| format!("--api-server-fallbacks=https://localhost:{}", cluster.port);

    let misled = cluster.run(&[&nowhere, &fallback(&stranger)]);
    misled.logs("invalid peer certificate").await;
    assert!(misled.log().contains("--api-server-fallbacks names another"));

    let _controller = cluster.run(&[&nowhere, &fallback(&stranger), &fallback(&cluster)]);
    cluster.initialized("a").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn flags_that_ask_for_routes_are_refused_or_warned_about() {
    let refused =
        refusal(&["--cloud-provider=fake", "--master=http://127.0.0.1:1", "--allocate-node-cidrs=true"]);
    assert!(refused.contains("pod networking would break"), "{refused}");

    let cluster = Cluster::start().await;
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let controller = cluster.run(&["--cluster-cidr=10.244.0.0/16"]);
    cluster.initialized("a").await;
    let event =
        cluster.event("cloud-controller-manager", "RoutesNotCreated", "new nodes get no routes").await;
    assert_eq!(event["type"], "Warning");
    cluster.event("cloud-controller-manager", "ControllersNotRun", "service and route").await;

    let doctor = |flags: &[&str]| {
        let output =
            binary().args(["doctor", &cluster.flag("kubeconfig", "admin.kubeconfig")]).args(flags).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert!(doctor(&[]).contains("RoutesNotCreated"));
    // Events tell the time in whole seconds, and the next term must begin in a later one.
    cluster.renewals(2).await;
    controller.signal(rustix::process::Signal::TERM);
    let _corrected = cluster.run(&[]);
    cluster.reports(&[], &[]).await;
    assert!(doctor(&["--cluster-cidr=10.244.0.0/16"]).contains("get no routes"));
    let container =
        json!({"name": "ccm-rs", "image": "example/ccm", "args": ["--cluster-cidr", "10.244.0.0/16"]});
    let template = json!({"metadata": {"labels": {"app": "ccm"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": "ccm"}}, "template": template});
    cluster
        .create(
            "/apis/apps/v1/namespaces/kube-system/daemonsets",
            json!({"metadata": {"name": "ccm"}, "spec": spec}),
        )
        .await;
    assert!(doctor(&[]).contains("get no routes"));
}
