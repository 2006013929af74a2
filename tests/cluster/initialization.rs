use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};

use crate::support::*;

fn machine(name: &str, ips: &[&str]) -> Value {
    let addresses: Vec<_> = ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect();
    json!({"name": name, "addresses": addresses})
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn no_version_is_untainted_and_incomplete_and_other_writers_taints_survive() {
    let cluster = Cluster::reuse().await;
    let names: Vec<_> = (0..20).map(|index| format!("node-{index}")).collect();
    let instances: Vec<_> = (names.iter().zip(1..))
        .map(|(name, index)| {
            json!({"name": name, "type": "big", "zone": "z1", "labels": {"example.com/rack": "r1", "x.k8s.io/no": "1"},
                "addresses": [{"type": "InternalIP", "address": format!("10.0.0.{index}")}]})
        })
        .collect();
    cluster.set_inventory(json!({"instances": instances, "latencyMs": 50}));
    let controller = cluster.run(&[]);
    controller.logs("became leader").await;
    let start = cluster.get("/api/v1/nodes").await.unwrap()["metadata"]["resourceVersion"].clone();
    let watch = http::Request::get(format!(
        "/api/v1/nodes?watch=1&timeoutSeconds=150&resourceVersion={}",
        start.as_str().unwrap()
    ));
    let versions = cluster.client.request_events::<Value>(watch.body(Vec::new()).unwrap()).await.unwrap();

    // Each node gets taints from before its initialization until after it.
    let added = join_all(names.iter().map(async |name| {
        cluster.register([joining(name)]).await;
        for count in 1..1000 {
            let taint = json!({"key": format!("other-{count}"), "effect": "NoSchedule"});
            let patch = json!([{"op": "add", "path": "/spec/taints/-", "value": taint}]);
            let node =
                cluster.send("PATCH", &node_path(name), "application/json-patch+json", patch).await.unwrap();
            if !has_taint(&node, UNINITIALIZED) || count == 12 {
                return count;
            }
        }
        unreachable!()
    }))
    .await;

    for (name, added) in names.iter().zip(added) {
        let node = cluster.initialized(name).await;
        assert!((1..=added).all(|count| has_taint(&node, &format!("other-{count}"))), "{node}");
        assert_eq!(
            cluster.event(name, "Synced", "matched by name").await["source"]["component"],
            "cloud-node-controller"
        );
    }
    cluster.register([joining("last").provider_id("other:///1")]).await;
    let versions = versions.map(|event| serde_json::to_value(event.unwrap()).unwrap()["object"].take());
    let versions: Vec<_> =
        versions.take_while(|node| std::future::ready(node["metadata"]["name"] != "last")).collect().await;
    let untainted: Vec<_> = versions.iter().filter(|node| !has_taint(node, UNINITIALIZED)).collect();
    assert!(untainted.len() >= names.len());
    for node in untainted {
        let name = node["metadata"]["name"].as_str().unwrap();
        let index = names.iter().position(|known| known == name).unwrap() + 1;
        assert_eq!(node["spec"]["providerID"], format!("fake:///{name}"));
        assert_eq!(addresses(node), [format!("InternalIP 10.0.0.{index}"), format!("Hostname {name}")]);
        let labels = json!({
            INSTANCE_TYPE: "big", "beta.kubernetes.io/instance-type": "big",
            ZONE: "z1", "failure-domain.beta.kubernetes.io/zone": "z1",
            "topology.kubernetes.io/region": "fake-1", "failure-domain.beta.kubernetes.io/region": "fake-1",
            "example.com/rack": "r1",
        });
        assert_eq!(node["metadata"]["labels"], labels);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_stuck_node_says_why_once_and_delays_no_other() {
    let cluster = Cluster::reuse().await;
    let mut instances = vec![
        machine("dual", &["10.0.0.9", "10.0.0.1", "fd00::1"]),
        machine("wrong-ip", &["10.0.0.2"]),
        json!({"name": "twin", "id": "twin-a"}),
        json!({"name": "twin", "id": "twin-b"}),
        json!({"name": "denied", "error": "403 from the cloud"}),
        json!({"name": "no-ip"}),
        machine("old-name", &["10.0.0.3"]),
    ];
    cluster.set_inventory(json!({"unlisted": "absent", "instances": instances}));
    let stuck = [
        (
            joining("wrong-ip").node_ip("10.9.9.9"),
            "10.9.9.9 is not among the IPs that the cloud gives it (10.0.0.2)",
        ),
        (joining("twin"), "twin-a, twin-b"),
        (joining("no-ip"), "give its kubelet --node-ip"),
        (joining("denied"), "403 from the cloud"),
        (joining("old-name.example"), "node old-name holds that instance"),
        (joining("late"), "tried the name \"late\""),
    ];
    cluster.register([member("old-name")]).await;
    cluster.register(stuck.iter().map(|(node, _)| node.clone())).await;
    let controller = cluster.run_with_metrics(&[]);

    cluster.register([joining("dual").node_ip("fd00:0::1,10.0.0.1")]).await;
    let dual = cluster.initialized("dual").await;
    assert_eq!(addresses(&dual), ["InternalIP fd00::1", "InternalIP 10.0.0.1", "Hostname dual"]);

    controller.gets_answers("absent", 4).await;
    for (node, cause) in &stuck {
        let name = node.0["metadata"]["name"].as_str().unwrap();
        let event = cluster.event(name, "InitializationFailed", cause).await;
        assert_eq!((&event["type"], &event["count"]), (&json!("Warning"), &json!(1)));
        assert_eq!(cluster.events(name).await.len(), 1, "{name}");
        let node = cluster.node(name).await;
        assert!(has_taint(&node, UNINITIALIZED) && node["spec"]["providerID"].is_null(), "{node}");
    }

    instances.push(machine("late", &["10.0.0.4"]));
    cluster.set_inventory(json!({"unlisted": "absent", "instances": instances}));
    cluster.initialized("late").await;
    cluster.delete(&node_path("old-name")).await;
    assert_eq!(cluster.initialized("old-name.example").await["spec"]["providerID"], "fake:///old-name");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn kind_nodes_need_no_config_and_nodes_of_others_are_untouched() {
    let cluster = Cluster::reuse().await;
    let others = [
        joining("other-cloud").provider_id("aws:///us-east-1a/i-1").ready("Unknown"),
        joining("edge").label("edge", "yes").node_ip("172.18.0.4"),
    ];
    cluster.register(others).await;
    let before = [cluster.node("other-cloud").await, cluster.node("edge").await];
    let id = "kind://docker/kind/kind-worker";
    cluster.register([joining("kind-worker").provider_id(id).node_ip("172.18.0.3")]).await;
    let controller =
        cluster.run_with_metrics(&["--node-selector=!edge", "--node-status-update-frequency=1s"]);

    let node = cluster.initialized("kind-worker").await;
    assert_eq!(node["spec"]["providerID"], id);
    assert_eq!(addresses(&node), ["InternalIP 172.18.0.3", "Hostname kind-worker"]);
    assert!(node["metadata"]["labels"][ZONE].as_str().unwrap().starts_with("fake-1"));

    controller.gets_answers("found", 3).await;
    assert_eq!(cluster.node("kind-worker").await, node, "a refresh with nothing new must not write");
    for (name, before) in ["other-cloud", "edge"].into_iter().zip(before) {
        assert_eq!(cluster.node(name).await, before);
        assert_eq!((cluster.events(name).await.len(), controller.count(&format!("node={name:?}"))), (0, 1));
    }

    cluster.merge(&node_path("edge"), json!({"metadata": {"labels": {"edge": null}}})).await;
    cluster.initialized("edge").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn addresses_and_labels_stay_true_and_a_broken_inventory_changes_nothing() {
    let cluster = Cluster::reuse().await;
    let inventory = |ip, size, zone| json!({"instances": [{"name": "a", "type": size, "zone": zone, "addresses": [{"type": "InternalIP", "address": ip}]}]});
    cluster.set_inventory(inventory("10.0.0.1", "small", "z1"));
    cluster.register([joining("a")]).await;
    let controller = cluster.run(&["--node-status-update-frequency=1s"]);
    cluster.initialized("a").await;

    cluster.set_inventory(inventory("10.0.0.2", "large", "z2"));
    cluster.event("a", "ZoneChanged", "is z1, but the cloud says z2").await;
    let node = cluster.node("a").await;
    assert_eq!(addresses(&node), ["InternalIP 10.0.0.2", "Hostname a"]);
    let labels = &node["metadata"]["labels"];
    assert_eq!(
        [&labels[INSTANCE_TYPE], &labels["beta.kubernetes.io/instance-type"], &labels[ZONE]],
        ["large", "large", "z1"]
    );

    cluster.set_inventory(json!({"instances": "oops"}));
    cluster.event("cloud-controller-manager", "CloudConfigInvalid", "inventory.yaml").await;
    let removal = json!({"metadata": {"labels": {ZONE: null, INSTANCE_TYPE: null, "beta.kubernetes.io/instance-type": null}}});
    cluster.merge(&node_path("a"), removal).await;
    cluster.node_once("a", "has its labels back", |node| node["metadata"]["labels"] == *labels).await;
    assert_eq!(controller.count("is not in use"), 1);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_replaced_or_recovered_in_mid_lookup_is_not_mistaken_for_the_old_one() {
    let cluster = Cluster::reuse().await;
    let instances = json!([
        {"name": "joining", "id": "old", "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]},
        {"name": "joining", "id": "new", "addresses": [{"type": "InternalIP", "address": "10.0.0.2"}]},
        {"name": "replaced", "state": "terminated"},
        {"name": "recovered", "state": "terminated"},
        {"name": "dead", "state": "terminated"},
    ]);
    cluster.set_inventory(json!({"instances": instances, "latencyMs": 15000}));
    cluster.register([joining("joining").node_ip("10.0.0.1")]).await;
    cluster.register(["replaced", "recovered", "dead"].map(|name| member(name).ready("Unknown"))).await;
    let controller = cluster.run_with_metrics(&[]);
    // A leader starts its lookups at once, and so before it first renews the Lease.
    cluster.renewals(2).await;

    for name in ["joining", "replaced"] {
        cluster.delete(&node_path(name)).await;
    }
    cluster
        .register([
            joining("joining").node_ip("10.0.0.2"),
            member("replaced").provider_id("fake:///new-2").ready("Unknown"),
        ])
        .await;
    cluster.set_ready("recovered", "True").await;
    let answers = [controller.answers("found").await, controller.answers("terminated").await];
    assert_eq!(answers, [0, 0], "the lookups ended too early to show anything");

    cluster.deleted("dead").await;
    assert_eq!(cluster.initialized("joining").await["spec"]["providerID"], "fake:///new");
    cluster.event("recovered", "InstanceGone", "terminated").await;
    cluster.node("recovered").await;
    assert_eq!(cluster.node("replaced").await["spec"]["providerID"], "fake:///new-2");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_taint_from_the_year_9999_stops_nothing_and_survives_our_write() {
    let cluster = Cluster::reuse().await;
    let odd = json!({"key": "odd", "effect": "NoExecute", "timeAdded": "9999-12-31T23:59:59Z"});
    let mut nodes = [joining("foreign").provider_id("other:///1"), joining("ours").node_ip("10.0.0.1")];
    for node in &mut nodes {
        node.0["spec"]["taints"].as_array_mut().unwrap().push(odd.clone());
    }
    cluster.register(nodes).await;
    let _controller = cluster.run(&[]);
    let node = cluster.initialized("ours").await;
    assert!(node["spec"]["taints"].as_array().unwrap().contains(&odd), "{node}");

    let report = binary().args(["doctor", &cluster.flag("kubeconfig", "admin.kubeconfig")]).output().unwrap();
    assert!(String::from_utf8(report.stdout).unwrap().contains("2, of which 0 in the control plane"));
}
