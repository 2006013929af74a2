//! Where the Go controller does harm, or nothing.

use super::*;

impl Site {
    /// What the Go controller makes for a Service with one port. Returns the load balancer and the floating IP.
    async fn make_as_go_does(&self, name: &str, node_port: &Value) -> (String, Value) {
        let tag = format!("kube_service_kubernetes_default_{name}");
        let description = format!("Kubernetes external service default/{name} from cluster kubernetes");
        let (subnet, mut members) = (&self.lab.facts["subnet_v4"], Vec::new());
        for node in NODES {
            let addresses = addresses(&self.cluster.node(node).await);
            let address = addresses
                .iter()
                .find_map(|entry| entry.strip_prefix("InternalIP ").filter(|ip| ip.contains('.')));
            members.push(
                json!({"name": node, "address": address, "protocol_port": node_port, "subnet_id": subnet}),
            );
        }
        let pool = json!({"name": format!("pool_0_{tag}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members});
        let listener = json!({"name": format!("listener_0_{tag}"), "protocol": "TCP", "protocol_port": 80, "tags": [tag],
            "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool});
        let body = json!({"name": tag, "description": description, "tags": [tag], "vip_subnet_id": subnet, "listeners": [listener]});
        let balancer = self.call(Method::POST, "lbaas/loadbalancers", json!({"loadbalancer": body})).await;
        let floating_ip = json!({"floating_network_id": self.lab.facts["public_network"], "port_id": balancer["vip_port_id"],
            "description": format!("Floating IP for {description}")});
        let floating_ip = self.call(Method::POST, "floatingips", json!({"floatingip": floating_ip})).await;
        self.rest().await;
        (balancer["id"].as_str().unwrap().into(), floating_ip)
    }

    pub async fn delete_by_hand(&self, id: &str) {
        self.call(Method::DELETE, &format!("lbaas/loadbalancers/{id}?cascade=true"), Value::Null).await;
        self.rest().await;
    }

    fn writes(&self) -> Vec<String> {
        let mut writes = self.lab.requests();
        writes.retain(|request| !request.starts_with("GET") && !request.contains("/auth/tokens"));
        writes
    }
}

pub async fn a_namesake_is_left_alone(site: &Site) {
    let (id, floating_ip) = site.make_as_go_does("twin", &json!(30080)).await;
    let writes = site.writes();
    site.cluster.create_service("twin", json!({})).await;
    site.cluster
        .event("twin", "LoadBalancerRefused", &format!("the load balancer {id} has this Service's name"))
        .await;
    assert_eq!(site.diagnose(&["plan"]).0, 1);
    site.cluster.delete_service("twin").await;
    let report: Value = serde_json::from_str(&site.diagnose(&["doctor", "-o=json"]).1).unwrap();
    assert_eq!(
        finding(&report, "orphaned-cloud-resources")["subjects"][0]["name"],
        format!("load balancer {id}")
    );
    assert_eq!(site.writes(), writes);

    site.call(Method::DELETE, &format!("floatingips/{}", floating_ip["id"].as_str().unwrap()), Value::Null)
        .await;
    site.delete_by_hand(&id).await;
}

pub async fn a_deletion_by_hand_leaks_nothing(site: &Site) {
    site.cluster.create_service("doomed", json!({})).await;
    site.delete_by_hand(&site.balancer_id("doomed").await).await;
    assert_eq!((site.list("floatingips").await.len(), site.managed_groups().await.len()), (1, 1));
    site.cluster.delete_service("doomed").await;
    site.assert_empty().await;
}

pub async fn a_takeover_changes_nothing_and_drift_is_repaired(site: &Site) {
    let service = site.cluster.create_service("old", json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    let (id, floating_ip) = site.make_as_go_does("old", &service["spec"]["ports"][0]["nodePort"]).await;
    let address = floating_ip["floating_ip_address"].as_str().unwrap();
    site.cluster
        .merge(
            &service_path("old"),
            annotated(&[("load-balancer-id", &id), ("load-balancer-address", address)]),
        )
        .await;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
    let status =
        site.cluster.merge(&format!("{}/status", service_path("old")), status).await["status"].take();
    let (before, writes) = (site.listeners(&id).await, site.writes().len());

    let controller = site.run("", &["--node-status-update-frequency=5s"]);
    site.cluster.event("old", "UpdatedLoadBalancer", "tag the load balancer").await;
    assert_eq!((site.writes().len(), site.listeners(&id).await), (writes + 1, before.clone()));
    assert_eq!(site.cluster.get(&service_path("old")).await.unwrap()["status"], status);
    // The Go controller takes it back by these, and keeps any tag of another form.
    let tags = site.get(&format!("lbaas/loadbalancers/{id}")).await["tags"].take();
    assert_eq!(tags.to_string().matches("kube_service_").count(), 1);

    let [pool, member] =
        [&before[0]["pool"], &before[0]["pool"]["members"][0]].map(|object| object["id"].as_str().unwrap());
    site.call(Method::DELETE, &format!("lbaas/pools/{pool}/members/{member}"), Value::Null).await;
    site.cluster.event("old", "UpdatedLoadBalancer", "add node-0").await;
    assert_eq!(texts(&site.listeners(&id).await[0]["pool"]["members"], "name"), NODES.into());
    drop(controller);

    let _controller = site.run("", &["--controllers=service"]);
    site.settled("old").await;
    let moved = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.251"}]}});
    site.cluster.merge(&format!("{}/status", node_path("node-1")), moved).await;
    site.cluster.event("old", "UpdatedLoadBalancer", "add node-1 (10.0.0.251); remove node-1").await;
    assert_eq!(site.listeners(&id).await[0]["pool"]["members"][1]["address"], "10.0.0.251");
    site.cluster.delete_service("old").await;
}

/// The benchmark times this.
pub async fn a_node_joins_ten_services(site: &Site) {
    // No refresh may fall into the count, however slow the machine is.
    let flags = ["--controllers=service", "--node-status-update-frequency=1h"];
    let _controller = site.run("internal-lb=true", &flags);
    let names: Vec<_> = (0..10).map(|number| format!("many-{number}")).collect();
    // Singly, since ten at once keep the lab's Neutron from every other test for over half a minute.
    for name in &names {
        site.cluster
            .create_service(
                name,
                json!({"spec": {"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 443}]}}),
            )
            .await;
        site.cluster.ingress(name).await;
    }
    let (requests, writes) = (site.lab.requests().len(), site.writes().len());
    let mut node = joining("node-2");
    node.0["status"]["addresses"] = json!([{"type": "InternalIP", "address": "10.0.0.252"}]);
    site.cluster.register([node]).await;
    for name in &names {
        site.cluster.event(name, "UpdatedLoadBalancer", "port 443: add node-2").await;
    }
    // How many lists of pending changes and polls of health there are depends on how long Octavia takes.
    let mut others = site.lab.requests().split_off(requests);
    others.retain(|request| !request.contains("provisioning_status=PENDING"));
    others.retain(|request| !request.contains("fields=operating_status&fields=admin_state_up"));
    // Each write is followed by a look for failed members, and a Service's last by one at its load balancer.
    assert_eq!((site.writes().len() - writes, others.len()), (20, 50), "{others:#?}");

    for name in &names {
        site.cluster.delete_service(name).await;
    }
}
