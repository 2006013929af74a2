//! A setting or a port that is refused holds up nothing else.

use super::*;

impl Site {
    /// Leaves only this node to get traffic, or with `None` both.
    async fn send_traffic_to(&self, only: Option<&str>) {
        for name in NODES {
            let value = only.is_some_and(|only| only != name).then_some("true");
            self.cluster.merge(&node_path(name), json!({"metadata": {"labels": {EXCLUDED: value}}})).await;
        }
    }

    /// Waits until the first port has only this member, and this source range.
    async fn follows(&self, id: &str, node: &str, range: &str) {
        until(&format!("{node} gets the traffic from {range}"), async || {
            self.rest().await;
            let listener = self.listeners(id).await.remove(0);
            texts(&listener["pool"]["members"], "name") == [node].into()
                && listener["allowed_cidrs"] == json!([range])
        })
        .await;
    }
}

pub async fn mistakes_stop_neither_members_nor_restrictions(site: &Site) {
    site.send_traffic_to(Some("node-0")).await;
    site.cluster.create_service("typo", annotated(&[("connection-limit", "9")])).await;
    let id = site.balancer_id("typo").await;

    site.cluster.merge(&service_path("typo"), annotated(&[("health-monitor-max-retry", "3")])).await;
    site.cluster
        .event("typo", "LoadBalancerDiffers", &format!("did you mean {PREFIX}health-monitor-max-retries?"))
        .await;
    site.send_traffic_to(Some("node-1")).await;
    site.cluster
        .merge(&service_path("typo"), json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}))
        .await;
    site.follows(&id, "node-1", "192.0.2.0/24").await;

    // Octavia or the API server would reject each of these.
    let mut patch = annotated(&[
        ("connection-limit", "-5"),
        ("hostname", "Web.Example.com"),
        ("enable-health-monitor", "true"),
        ("health-monitor-max-retries", "11"),
        ("lb-method", "SOURCE_IP_PORT"),
    ]);
    patch["metadata"]["annotations"][INTERNAL] = "true".into();
    site.send_traffic_to(Some("node-0")).await;
    let service = site.edit("typo", patch).await;
    site.follows(&id, "node-0", "192.0.2.0/24").await;
    let listener = site.listeners(&id).await.remove(0);
    assert_eq!([&listener["connection_limit"], &listener["pool"]["monitor"]["max_retries"]], [9, 1]);
    assert_eq!(listener["pool"]["lb_algorithm"], "ROUND_ROBIN");
    assert_eq!(site.get("floatingips").await, json!([]));
    assert!(service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap().starts_with("10.0.0."));

    site.send_traffic_to(None).await;
    site.cluster.delete_service("typo").await;
}

/// How short a UDP monitor's delay may be is a setting of each cloud, which no client can read.
pub async fn a_value_that_octavia_rejects_costs_only_itself(site: &Site) {
    let mut patch = annotated(&[
        ("enable-health-monitor", "true"),
        ("health-monitor-delay", "1"),
        ("health-monitor-timeout", "1"),
    ]);
    patch["spec"] = json!({"ports": [{"protocol": "UDP", "port": 53}]});
    site.cluster.create_service("hasty", patch).await;
    let id = site.balancer_id("hasty").await;
    site.cluster.event("hasty", "SyncLoadBalancerFailed", "cannot set delay to 1").await;

    site.send_traffic_to(Some("node-1")).await;
    site.cluster
        .merge(&service_path("hasty"), json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}))
        .await;
    site.follows(&id, "node-1", "192.0.2.0/24").await;
    let monitor = site.listeners(&id).await[0]["pool"]["monitor"].take();
    assert_eq!([&monitor["delay"], &monitor["timeout"]], [5, 1]);

    site.send_traffic_to(None).await;
    site.cluster.delete_service("hasty").await;
}

pub async fn a_port_with_a_stateless_group_is_skipped(site: &Site) {
    let server = site.cluster.node("node-0").await["spec"]["providerID"].take();
    let server = server.as_str().unwrap().rsplit('/').next().unwrap();
    let port = site.list(&format!("ports?device_id={server}")).await.remove(0);
    let path = format!("ports/{}", port["id"].as_str().unwrap());
    let stateless = json!({"security_group": {"name": "stateless", "stateful": false}});
    let stateless = site.call(Method::POST, "security-groups", stateless).await["id"].take();
    site.call(Method::PUT, &path, json!({"port": {"security_groups": [stateless]}})).await;

    site.cluster.create_service("skips", json!({})).await;
    let id = site.balancer_id("skips").await;
    site.cluster.event("skips", "SyncLoadBalancerFailed", "both stateful and stateless").await;
    assert_eq!(texts(&site.listeners(&id).await[0]["pool"]["members"], "name"), NODES.into());
    site.send_traffic_to(Some("node-0")).await;
    site.follows(&id, "node-0", "0.0.0.0/0").await;

    site.send_traffic_to(None).await;
    site.cluster.delete_service("skips").await;
    site.call(Method::PUT, &path, json!({"port": {"security_groups": port["security_groups"]}})).await;
    site.call(Method::DELETE, &format!("security-groups/{}", stateless.as_str().unwrap()), Value::Null).await;
    site.assert_empty().await;
}

pub async fn tags_and_what_was_set_by_hand_outlast_a_change_of_nodes(site: &Site) {
    let tags = ["load-balancer-tags", "listener-tags", "pool-tags"].map(|name| (name, "team=a"));
    site.cluster.create_service("tuned", annotated(&tags)).await;
    let id = site.balancer_id("tuned").await;
    let pool = site.listeners(&id).await[0]["pool"].take();
    let [pool, member] = [&pool["id"], &pool["members"][0]["id"]].map(|id| id.as_str().unwrap());
    let by_hand = json!({"weight": 0, "backup": true, "admin_state_up": false});
    site.call(Method::PUT, &format!("lbaas/pools/{pool}/members/{member}"), json!({"member": by_hand})).await;
    site.rest().await;

    for (only, change) in [(Some("node-0"), "remove node-1"), (None, "add node-1")] {
        site.send_traffic_to(only).await;
        site.cluster.event("tuned", "UpdatedLoadBalancer", change).await;
        let listener = site.listeners(&id).await.remove(0);
        let members = listener["pool"]["members"].as_array().unwrap();
        assert_eq!(members.len(), if only.is_some() { 1 } else { 2 });
        for (field, value) in by_hand.as_object().unwrap() {
            assert_eq!(members[0][field], *value, "{change}");
        }
    }
    let listener = site.listeners(&id).await.remove(0);
    for object in [&site.get(&format!("lbaas/loadbalancers/{id}")).await, &listener, &listener["pool"]] {
        assert!(object["tags"].as_array().unwrap().contains(&json!("team=a")), "{object}");
    }
    let version_reads = site.lab.requests().into_iter().filter(|request| request.starts_with("GET / "));
    assert_ne!(version_reads.count(), 0);
    site.cluster.delete_service("tuned").await;
}
