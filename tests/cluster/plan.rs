use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
#[ignore = "needs a control plane"]
async fn plan_shows_each_change_writes_nothing_and_says_by_its_status_what_it_found() {
    let cluster = Cluster::reuse().await;
    assert_eq!(cluster.diagnose(&["plan", "--cloud-provider=fake"]).0, 1, "there is no node");
    let mut instances = vec![json!({"name": "a", "type": "big"}), json!({"name": "b", "type": "big"})];
    cluster.set_inventory(
        json!({"instances": [instances[0], instances[1], {"name": "dead", "state": "terminated"}]}),
    );
    cluster
        .register([
            member("a"),
            member("b"),
            member("dead").ready("Unknown"),
            joining("new").node_ip("10.0.0.1"),
        ])
        .await;
    cluster.register([member("foreign").provider_id("other:///1")]).await;
    let before = cluster.versions().await;

    let (status, text) = cluster.diagnose_with_cloud(&["plan", "--secure-port=10258", "--leader-elect"]);
    assert_eq!(status, 3, "{text}");
    for part in [
        "label node.kubernetes.io/instance-type, on 3 nodes",
        "  a, b\n    - fake.medium\n    + big\n",
        "Node, on 1 node\n  dead\n    - exists\n    + deleted\n",
        "5 checked, 0 unchanged, 4 would change, 0 no answer, 1 not ours\n",
    ] {
        assert!(text.contains(part), "{part}:\n{text}");
    }
    let pass: Value = serde_json::from_str(&cluster.diagnose_with_cloud(&["plan", "-o", "json"]).1).unwrap();
    assert_eq!(
        pass["counts"],
        json!({"checked": 5, "unchanged": 0, "wouldChange": 4, "noAnswer": 0, "refused": 0, "notOurs": 1})
    );
    let binding = json!({"node": "new", "kind": "providerID", "before": null, "after": "fake:///new"});
    assert!(pass["changes"].as_array().unwrap().contains(&binding), "{pass:#}");
    let dry_run = cluster.run(&["--dry-run"]);
    dry_run
        .logs("the first pass is done: 5 checked, 0 unchanged, 4 would change, 0 no answer, 1 not ours")
        .await;
    assert_eq!((dry_run.count("synced successfully"), cluster.versions().await), (0, before));

    let _controller = cluster.run(&[]);
    until("the controller has made every change", async || cluster.diagnose_with_cloud(&["plan"]).0 == 0)
        .await;
    instances[0]["error"] = "HTTP 500".into();
    for (inventory, flag, cause) in [
        (json!({"instances": instances}), "-v=0", "a: the cloud lookup failed: HTTP 500"),
        (json!({"unlisted": "absent"}), "-v=0", "3 no answer"),
        (json!({"error": "HTTP 401"}), "-v=0", "a, b, new: HTTP 401"),
        (json!({}), "--node-selector=no=such", "No node is this controller's"),
        (json!({}), "--master=https://127.0.0.1:1", "cannot list nodes"),
    ] {
        cluster.set_inventory(inventory);
        let (status, text) = cluster.diagnose_with_cloud(&["plan", flag]);
        assert!(status == 1 && text.contains(cause), "{cause}: {status}\n{text}");
    }
    assert_eq!(cluster.diagnose_with_cloud(&["plan", "--nope"]).0, 2);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn plan_lists_the_services_that_a_swap_would_leave_unserved() {
    let cluster = Cluster::start().await;
    cluster.set_inventory(json!({"instances": []}));
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let _controller = cluster.run(&[]);
    cluster.initialized("a").await;
    cluster.create_service("web", json!({"metadata": {"finalizers": [FINALIZER]}})).await;

    let (status, text) = cluster.diagnose_with_cloud(&["plan"]);
    assert!(status == 1 && text.contains("no longer be served\n  - default/web"), "{text}");
    assert_eq!(cluster.diagnose_with_cloud(&["plan", "--controllers=cloud-node,cloud-node-lifecycle"]).0, 0);
    #[cfg(feature = "load-balancers")]
    assert_eq!(cluster.diagnose_with_cloud(&["plan", "--manage-load-balancers"]).0, 3);
}
