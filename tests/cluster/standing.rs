//! The controller's Warnings are findings for as long as their causes last, with or without credentials.

use serde_json::json;

use crate::support::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Returns once the controller's writes to nodes are refused.
async fn refuse_writes(cluster: &Cluster) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE", "DELETE"], "resources": ["nodes"]});
    let policy = json!({"metadata": {"name": "freeze"}, "spec": {"matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "request.userInfo.username != 'controller'", "message": "nodes are frozen"}]}});
    cluster.create(&format!("{ADMISSION}/validatingadmissionpolicies"), policy).await;
    let binding = json!({"metadata": {"name": "freeze"}, "spec": {"policyName": "freeze", "validationActions": ["Deny"]}});
    cluster.create(&format!("{ADMISSION}/validatingadmissionpolicybindings"), binding).await;
    let try_write = "kubectl --as=controller label node new a=b --dry-run=server 2>&1 || true";
    until("the policy is in force", async || cluster.paste(try_write).contains("frozen")).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn writes_that_a_policy_refuses_are_counted_and_shown_and_a_prediction_is_worded_as_one() {
    let cluster = Cluster::start().await;
    cluster.set_inventory(json!({"instances": [{"name": "dead", "state": "terminated"}]}));
    cluster
        .register([joining("new").node_ip("10.0.0.1"), member("dead").ready("Unknown"), member("old")])
        .await;
    refuse_writes(&cluster).await;
    let controller = cluster.run_with_metrics(&[]);
    let inventory = cluster.flag("cloud-config", "inventory.yaml");
    let with_cloud = ["--cloud-provider=fake", &inventory];
    for flags in [&[][..], &with_cloud] {
        let report = cluster.reports(flags, &["held-deletions", "stale-nodes", "stuck-nodes"]).await;
        let fix = finding(&report, "stuck-nodes")["fix"].as_str().unwrap();
        let explained = cluster.paste(fix.split('`').nth(1).unwrap());
        assert!(
            explained.contains("InitializationFailed: Cannot initialize")
                && explained.contains("nodes are frozen"),
            "{explained}"
        );
        assert_eq!(explained.contains("the node would be initialized"), !flags.is_empty(), "{explained}");
        assert!(!explained.contains("successfully"), "{explained}");
    }
    for (verb, has_failed) in [("patch", true), ("delete", true), ("create", false)] {
        let failures =
            controller.metric(&format!("ccm_kubernetes_write_failures_total{{verb={verb:?}}}")).await;
        assert_eq!(failures > 0, has_failed, "{verb}");
    }

    cluster.delete(&format!("{ADMISSION}/validatingadmissionpolicybindings/freeze")).await;
    cluster.reports(&[], &[]).await;
    // The inventory still lists the machine of the Node that was deleted.
    cluster.reports(&with_cloud, &["cloud-config"]).await;
    cluster.set_inventory(json!({"instances": []}));
    cluster.reports(&with_cloud, &[]).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_warning_is_a_finding_until_its_cause_ends_and_credentials_change_no_verdict() {
    let cluster = Cluster::reuse().await;
    let kept = json!({"name": "kept", "state": "terminated"});
    cluster.set_inventory(
        json!({"instances": [kept, {"name": "moved", "zone": "b"}, {"name": "lost", "state": "absent"}]}),
    );
    let nodes = [
        member("kept").ready("Unknown").annotation("ccm-rs/keep", "true"),
        member("moved").label(ZONE, "a"),
        member("lost"),
    ];
    cluster.register(nodes).await;
    let _controller = cluster.run(&[]);
    cluster.reports(&[], &["held-deletions", "instance-gone", "stale-nodes"]).await;
    replace_file(&cluster.file("inventory.yaml"), "instancez: []");
    cluster.reports(&[], &["config-not-in-use", "held-deletions", "instance-gone", "stale-nodes"]).await;
    let explained = cluster.diagnose(&["explain", "node/moved"]).1;
    assert!(explained.contains("ZoneChanged: ") && explained.contains("CloudConfigInvalid: "), "{explained}");

    cluster.set_inventory(json!({"instances": [kept, {"name": "moved", "zone": "a"}]}));
    cluster.reports(&[], &["held-deletions"]).await;
    assert_eq!((cluster.diagnose(&["doctor"]).0, cluster.diagnose_with_cloud(&["doctor"]).0), (0, 0));

    let mut narrow = binary();
    let narrow = narrow.env("COLUMNS", "60").args([
        "doctor",
        "--context=lab",
        &cluster.flag("kubeconfig", "admin.kubeconfig"),
    ]);
    let text = output_of(narrow);
    assert!(
        text.lines().all(|line| line.len() <= 60 || !line.trim().contains(' ') || line.contains('`')),
        "{text}"
    );
    let (status, text) = cluster.diagnose(&["explain", "kept", "--context=elsewhere"]);
    assert!(status == 2 && text.contains("\"elsewhere\" does not exist; choose one of [lab]"), "{text}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_without_labels_is_skipped_only_if_its_provider_has_some_to_give() {
    let cluster = Cluster::reuse().await;
    cluster.register([joining("bare").untainted().provider_id("fake:///bare")]).await;
    let controller = cluster.run(&["--controllers=cloud-node-lifecycle"]);
    controller.logs("became leader").await;
    assert_eq!(kinds(&cluster.report(&[])), [""; 0]);
    assert_eq!(kinds(&cluster.report(&["--cloud-provider=fake"])), ["skipped-nodes"]);
}
