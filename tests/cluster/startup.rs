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
