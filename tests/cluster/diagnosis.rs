use serde_json::{Value, json};

use crate::support::*;

const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn static_pod(component: &str, flags: &[&str]) -> Value {
    let container =
        json!({"name": component, "image": format!("example/{component}:v1.32.1"), "command": flags});
    json!({"metadata": {"name": format!("{component}-cp")}, "spec": {"containers": [container]}})
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn doctor_names_why_a_controller_never_starts_and_its_fixes_work() {
    let cluster = Cluster::start().await;
    let report = |flags: &[&str]| cluster.report(flags);
    cluster.register([member("worker")]).await;
    assert!(finding(&report(&[]), "not-installed")["fix"].as_str().unwrap().ends_with("kind=Deployment"));

    // The upstream AWS chart's defaults.
    let tolerations =
        [json!({"key": UNINITIALIZED, "value": "true"}), json!({"key": CONTROL_PLANE, "operator": "Exists"})];
    let container = json!({"name": "aws-cloud-controller-manager", "image": "example/ccm", "args": ["--cloud-provider=aws"]});
    let pod =
        json!({"nodeSelector": {CONTROL_PLANE: ""}, "tolerations": tolerations, "containers": [container]});
    let template = json!({"metadata": {"labels": {"app": "ccm"}}, "spec": pod});
    cluster.create(DAEMON_SETS, json!({"metadata": {"name": "ccm"}, "spec": {"selector": {"matchLabels": {"app": "ccm"}}, "template": template}})).await;
    assert_eq!(cluster.fix("no-control-plane-nodes", &[])["severity"], "problem");
    cluster.merge(&format!("{DAEMON_SETS}/ccm"), json!({"spec": {"template": template}})).await;

    cluster
        .register([member("cp").label(CONTROL_PLANE, "true").taint(
            "node-role.kubernetes.io/etcd",
            "",
            "NoExecute",
        )])
        .await;
    for (kind, detail) in [
        (
            "not-selected",
            "nodeSelector wants node-role.kubernetes.io/control-plane=\"\", and the node has \"true\"",
        ),
        ("not-tolerated", "node-role.kubernetes.io/etcd:NoExecute"),
        ("cluster-dns", "ClusterFirst"),
        ("pod-network", "hostNetwork"),
        ("rbac", "patch nodes/status, delete nodes"),
    ] {
        let finding = cluster.fix(kind, &[]);
        assert!(finding["subjects"][0]["detail"].as_str().unwrap().contains(detail), "{finding}");
        assert_eq!(finding["fix"], finding["command"]);
    }
    assert_eq!(kinds(&report(&[])), ["no-leader"]);
    for (access, answer) in [
        ("update leases/cloud-controller-manager -n kube-system", "yes"),
        ("update leases/kube-scheduler -n kube-system", "no"),
        ("get leases -n default", "no"),
    ] {
        let ask =
            format!("kubectl auth can-i {access} --as=system:serviceaccount:kube-system:default || true");
        assert_eq!(cluster.paste(&ask).trim(), answer, "{access}");
    }

    let controller = cluster.run(&[]);
    controller.logs("became leader").await;
    let (status, text) = cluster.diagnose(&["doctor", "--cloud-provider=fake"]);
    assert!(
        status == 0 && text.contains("Nothing wrong was found") && text.contains("instances of 2 of the 2"),
        "{text}"
    );

    assert_eq!(kinds(&report(&[])), [""; 0], "nor is there a finding without credentials");

    cluster
        .create("/api/v1/namespaces/kube-system/serviceaccounts", json!({"metadata": {"name": "default"}}))
        .await;
    for pod in [
        static_pod("kube-apiserver", &["kube-apiserver", "--cloud-provider=aws"]),
        static_pod(
            "kube-controller-manager",
            &["sh", "-c", "kcm --cloud-provider aws --cloud-provider=external"],
        ),
    ] {
        cluster.create("/api/v1/namespaces/kube-system/pods", pod).await;
    }
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    cluster.create("/api/v1/namespaces/default/services", service).await;
    cluster.register([member("built-in").provider_id("rke2://built-in")]).await;
    drop(controller);
    let (status, text) = cluster.diagnose(&["doctor"]);
    assert_eq!(status, 1);
    for cause in [
        "kube-apiserver still names a built-in cloud provider",
        "kube-controller-manager is given conflicting --cloud-provider flags",
        "- built-in: rke2://built-in",
        "- default/web",
        "has stopped renewing it",
        "no --cloud-provider was given",
    ] {
        assert!(text.contains(cause), "{cause}:\n{text}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn doctor_explain_and_a_dry_run_say_what_the_controller_then_does_and_write_nothing() {
    let cluster = Cluster::reuse().await;
    let hostile = "\u{1b}[2J\u{9b}\"\n";
    let instances = json!([
        {"name": "Good", "type": "big", "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "InternalDNS", "address": hostile}]},
        {"name": "dead", "state": "terminated"},
        {"name": "failing", "error": hostile},
    ]);
    cluster.set_inventory(json!({"unlisted": "absent", "instances": instances}));
    cluster
        .register([
            joining("good"),
            joining("failing"),
            member("dead").ready("Unknown"),
            member("held").ready("Unknown").annotation("ccm-rs/keep", "1"),
        ])
        .await;
    cluster.register((0..200).map(|index| joining(&format!("skipped-{index}")).untainted())).await;
    let before = cluster.versions().await;

    let dry_run = cluster.run_with_metrics(&["--dry-run", "--node-status-update-frequency=5s"]);
    let (status, text) = cluster.diagnose_with_cloud(&["doctor"]);
    assert!(status == 1 && text.lines().count() < 40 && text.contains("and 197 more"), "{text}");
    let report: Value = serde_json::from_str(&cluster.diagnose_with_cloud(&["doctor", "-o=json"]).1).unwrap();
    let expected = [
        "held-deletions",
        "no-leader",
        "not-installed",
        "skipped-nodes",
        "stuck-nodes",
        "waiting-nodes",
        "wrong-account",
    ];
    assert_eq!(kinds(&report), expected);
    assert_eq!(finding(&report, "skipped-nodes")["subjects"].as_array().unwrap().len(), 200);

    let explained = cluster.diagnose_with_cloud(&["explain", "good"]).1;
    assert!(
        explained.contains("Matched by  altered name")
            && explained.contains("Hostname good  InternalIP 10.0.0.1"),
        "{explained}"
    );
    let changes = |name| {
        serde_json::from_str::<Value>(&cluster.diagnose_with_cloud(&["explain", name, "-o", "json"]).1)
            .unwrap()["changes"]
            .take()
    };
    assert_eq!((changes("dead"), changes("failing")), (json!(["delete the Node"]), json!([])));
    let planned: Vec<String> = serde_json::from_value(changes("good")).unwrap();
    assert!(planned.contains(&"set providerID to fake:///Good".into()), "{planned:?}");
    dry_run.gets_answers("found", 2).await;
    dry_run
        .logs("the first pass is inconclusive: 204 checked, 1 unchanged, 2 would change, 201 no answer")
        .await;
    assert_eq!(
        [dry_run.count(&format!("would {}", planned.join("; "))), dry_run.count("would delete the Node")],
        [1, 1]
    );
    for output in [&text, &explained, &dry_run.log()] {
        assert!(!output.contains(|c: char| c.is_control() && c != '\n'), "{output}");
    }
    assert_eq!(cluster.diagnose_with_cloud(&["explain", "nobody"]).0, 2);
    assert_eq!(cluster.versions().await, before);

    let _controller = cluster.run(&[]);
    assert_eq!(cluster.initialized("good").await["spec"]["providerID"], "fake:///Good");
    cluster.deleted("dead").await;
    let said = cluster.event("failing", "InitializationFailed", "").await["message"].take();
    assert_eq!(said, finding(&report, "stuck-nodes")["subjects"][0]["detail"]);
    cluster.event("held", "DeletionHeld", "").await;

    // Without credentials, the Events stand in for the cloud.
    let report: Value =
        serde_json::from_str(&cluster.diagnose(&["doctor", "--cloud-provider=openstack", "-o", "json"]).1)
            .unwrap();
    assert_eq!(kinds(&report), ["held-deletions", "skipped-nodes", "stuck-nodes"]);
    assert!(report["skipped"].to_string().contains("needs --cloud-config"));

    for (inventory, kind) in
        [(json!({"error": "401"}), "cloud-access"), (json!({"instancez": []}), "cloud-config")]
    {
        cluster.set_inventory(inventory);
        finding(
            &serde_json::from_str(&cluster.diagnose_with_cloud(&["doctor", "-o", "json"]).1).unwrap(),
            kind,
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_skipped_node_is_warned_about_once_and_adopted_without_a_fight_over_addresses() {
    let cluster = Cluster::reuse().await;
    let machine = |name, ip| json!({"name": name, "addresses": [{"type": "InternalIP", "address": ip}, {"type": "ExternalIP", "address": "192.0.2.1"}]});
    cluster
        .set_inventory(json!({"instances": [machine("own-ip", "10.0.0.1"), machine("no-ip", "10.0.0.2")]}));
    let mut own_ip = joining("own-ip").untainted().taint("foreign", "", "NoSchedule");
    own_ip.0["status"]["addresses"] = json!([{"type": "InternalIP", "address": "10.0.0.1"}]);
    cluster
        .register([
            own_ip,
            joining("no-ip").untainted(),
            joining("kind").untainted().provider_id("kind://docker/kind/kind"),
        ])
        .await;
    let flags = ["--leader-elect=false", "--node-status-update-frequency=1s"];

    let controller = cluster.run_with_metrics(&flags);
    controller.gets_answers("found", 3 * 3).await;
    for name in ["own-ip", "no-ip", "kind"] {
        assert_eq!(cluster.event(name, "NodeSkipped", "--cloud-provider=external").await["count"], 1);
        assert!(cluster.node(name).await["metadata"]["labels"].is_null());
    }
    drop(controller);

    let controller = cluster.run(&[&flags[..], &["--adopt-nodes"]].concat());
    for name in ["own-ip", "no-ip", "kind"] {
        cluster.event(name, "NodeAdopted", "").await;
        assert!(cluster.node(name).await["metadata"]["labels"][ZONE].is_string());
    }
    assert_eq!(
        addresses(&cluster.node("no-ip").await),
        ["InternalIP 10.0.0.2", "ExternalIP 192.0.2.1", "Hostname no-ip"]
    );
    drop(controller);

    let controller = cluster.run_with_metrics(&flags);
    controller.gets_answers("found", 3 * 3).await;
    let node = cluster.node("own-ip").await;
    assert_eq!(
        (addresses(&node), &node["spec"]["providerID"]),
        (vec!["InternalIP 10.0.0.1".into()], &json!("fake:///own-ip"))
    );
    assert!(has_taint(&node, "foreign") && controller.count("NodeSkipped") == 0);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn explain_sees_another_node_that_contests_the_instance() {
    let cluster = Cluster::reuse().await;
    cluster.set_inventory(json!({"unlisted": "absent", "instances": [{"name": "web"}]}));
    cluster.register(["web.one", "web.two"].map(|name| joining(name).node_ip("10.0.0.1"))).await;
    let explained = cluster.diagnose_with_cloud(&["explain", "web.one"]).1;
    assert!(explained.contains("node web.two matches fake:///web at least as well"), "{explained}");
}
