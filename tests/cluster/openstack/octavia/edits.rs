//! No edit costs an address, opens a port, or leaves a load balancer behind.

use super::*;

impl Site {
    async fn allocate(&self, network: &Value) -> Value {
        self.call(Method::POST, "floatingips", json!({"floatingip": {"floating_network_id": network}})).await
    }

    async fn release(&self, ip: &Value) {
        self.call(Method::DELETE, &format!("floatingips/{}", ip["id"].as_str().unwrap()), Value::Null).await;
    }

    async fn floating_ip(&self, address: &str) -> Option<Value> {
        self.list(&format!("floatingips?floating_ip_address={address}")).await.pop()
    }

    async fn call_as_administrator(&self, method: Method, path: &str, body: Value) -> Value {
        let token = self.lab.token_of("admin").await;
        self.lab.call_with(&token, method, "network", &format!("/v2.0/{path}"), body).await
    }

    /// As `kubectl replace` does, this drops the finalizer and the annotations with the type.
    async fn replace_with_a_node_port(&self, name: &str) {
        let service =
            json!({"metadata": {"name": name}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
        let replaced =
            self.cluster.send("PUT", &service_path(name), "application/json", service).await.unwrap();
        assert_eq!(
            [&replaced["metadata"]["finalizers"], &replaced["metadata"]["annotations"]],
            [&Value::Null; 2]
        );
    }

    async fn ports_of(&self, id: &str) -> Vec<Value> {
        let listeners = self.list(&format!("lbaas/listeners?loadbalancer_id={id}&sort=protocol_port")).await;
        listeners.iter().map(|listener| listener["protocol_port"].clone()).collect()
    }
}

pub async fn a_service_that_is_replaced_whole_is_cleaned_up(site: &Site) {
    let controller = site.run("manage-security-groups=true", &[]);
    for name in ["seen", "unseen"] {
        site.cluster.create_service(name, json!({})).await;
    }
    site.address("seen").await;
    let id = site.balancer_id("unseen").await;
    site.replace_with_a_node_port("seen").await;
    site.cluster.event("seen", "DeletedLoadBalancer", "Nothing in the cloud").await;
    assert_eq!(site.list("lbaas/loadbalancers").await.len(), 1);

    drop(controller);
    site.replace_with_a_node_port("unseen").await;
    let planned = site.diagnose(&["plan"]).1;
    assert!(planned.contains(&format!("would delete the load balancer {id}")), "{planned}");
    let _controller = site.run("manage-security-groups=true", &[]);
    site.cluster.event("unseen", "DeletedLoadBalancer", "Nothing in the cloud").await;
    site.assert_empty().await;
}

pub async fn a_move_that_fails_keeps_the_address(site: &Site) {
    site.cluster.create_service("mover", json!({})).await;
    let old = site.address("mover").await;
    let network = json!({"network": {"name": "elsewhere", "router:external": true}});
    let network = site.call_as_administrator(Method::POST, "networks", network).await["network"]["id"].take();
    let subnet = json!({"subnet": {"network_id": network, "ip_version": 4, "cidr": "198.51.100.0/24"}});
    site.call_as_administrator(Method::POST, "subnets", subnet).await;
    let move_to = async |ip: &Value| {
        let patch = json!({"spec": {"loadBalancerIP": ip["floating_ip_address"]}});
        site.cluster.merge(&service_path("mover"), patch).await;
    };

    let unreachable = site.allocate(&network).await;
    move_to(&unreachable).await;
    site.cluster.event("mover", "LoadBalancerDiffers", "is not reachable from subnet").await;
    assert_eq!(site.address("mover").await, old);
    assert!(site.floating_ip(&old).await.unwrap()["port_id"].is_string());

    let reachable = site.allocate(&site.lab.facts["public_network"]).await;
    move_to(&reachable).await;
    until("the old address is released", async || site.floating_ip(&old).await.is_none()).await;
    assert_eq!(site.address("mover").await, reachable["floating_ip_address"]);

    site.cluster.delete_service("mover").await;
    site.release(&reachable).await;
    site.release(&unreachable).await;
    site.call_as_administrator(
        Method::DELETE,
        &format!("networks/{}", network.as_str().unwrap()),
        Value::Null,
    )
    .await;
}

pub async fn a_named_address_stays_until_it_is_released(site: &Site) {
    site.cluster.create_service("pinned", json!({})).await;
    let address = site.address("pinned").await;
    let naming_it = json!({"spec": {"loadBalancerIP": address}});
    site.edit("pinned", naming_it.clone()).await;
    site.replace_with_a_node_port("pinned").await;
    site.cluster.event("pinned", "DeletedLoadBalancer", &format!("The floating IP {address} is kept")).await;
    site.cluster.delete_service("pinned").await;

    // As the Go controller would have left it.
    let path = format!("floatingips/{}", site.floating_ip(&address).await.unwrap()["id"].as_str().unwrap());
    let description = "Floating IP for Kubernetes external service default/pinned from cluster kubernetes";
    site.cluster.create_service("pinned", naming_it.clone()).await;
    assert_eq!(site.address("pinned").await, address);
    site.call(Method::PUT, &path, json!({"floatingip": {"description": description}})).await;
    site.cluster
        .merge(&service_path("pinned"), json!({"spec": {"type": "NodePort", "loadBalancerIP": null}}))
        .await;
    site.cluster.event("pinned", "DeletedLoadBalancer", "is older than the Service").await;
    site.cluster.delete_service("pinned").await;

    site.cluster.create_service("later", naming_it).await;
    assert_eq!(site.address("later").await, address);
    assert_eq!(site.get(&path).await["description"], "Reserved for the Kubernetes Service default/later");
    site.cluster.merge(&service_path("later"), annotated(&[("keep-floatingip", "false")])).await;
    site.cluster.delete_service("later").await;
    site.assert_empty().await;
}

pub async fn one_of_two_services_gets_the_address_that_both_name(site: &Site) {
    let free = site.allocate(&site.lab.facts["public_network"]).await;
    let naming_it = json!({"spec": {"loadBalancerIP": free["floating_ip_address"]}});
    let names = ["rival-a", "rival-b"];
    futures::future::join_all(names.map(|name| site.cluster.create_service(name, naming_it.clone()))).await;
    let has_address = async |name| {
        site.cluster.get(&service_path(name)).await.unwrap()["status"]["loadBalancer"]["ingress"].is_array()
    };
    until("one has the address", async || has_address(names[0]).await || has_address(names[1]).await).await;
    let [winner, loser] = if has_address(names[0]).await { names } else { [names[1], names[0]] };
    site.cluster.event(loser, "LoadBalancerRefused", "is in use").await;
    assert!(!has_address(loser).await);
    let balancer = site.get(&format!("lbaas/loadbalancers/{}", site.balancer_id(winner).await)).await;
    let path = format!("floatingips/{}", free["id"].as_str().unwrap());
    assert_eq!(site.get(&path).await["port_id"], balancer["vip_port_id"]);

    // What guards a deletion, and a write from another cluster.
    let url = format!("{}/v2.0/{path}", site.lab.url("network"));
    for request in
        [http_client().delete(&url), http_client().put(&url).json(&json!({"floatingip": {"port_id": null}}))]
    {
        let stale = format!("revision_number={}", free["revision_number"]);
        let response = request.header("X-Auth-Token", &site.lab.token).header("If-Match", stale).send().await;
        assert_eq!(response.unwrap().status(), 412);
    }
    site.cluster.delete_service(loser).await;
    site.cluster.delete_service(winner).await;
    site.release(&free).await;
}

pub async fn a_listener_that_was_added_by_hand_stays(site: &Site) {
    site.cluster.create_service("host", json!({})).await;
    let id = site.balancer_id("host").await;
    for (name, port) in [("ssh", 22), ("listener_1_kube_service_kubernetes_default_host", 23)] {
        let listener = json!({"name": name, "loadbalancer_id": id, "protocol": "TCP", "protocol_port": port});
        site.rest().await;
        site.call(Method::POST, "lbaas/listeners", json!({"listener": listener})).await;
    }
    site.edit("host", annotated(&[("connection-limit", "9")])).await;
    site.cluster.event("host", "LoadBalancerDiffers", "on port 22 is no Service's").await;
    assert_eq!(site.ports_of(&id).await, [22, 80]);

    site.cluster.delete_service("host").await;
    site.cluster.event("host", "DeletedLoadBalancer", &format!("The load balancer {id} is kept")).await;
    assert_eq!(site.ports_of(&id).await, [22]);
    site.release(&site.get("floatingips").await[0]).await;
    site.delete_by_hand(&id).await;
}

pub async fn sharing_takes_consent_and_exposes_no_guest(site: &Site) {
    const GUEST: &str = "/api/v1/namespaces/other/services/database";
    let internal = |value: &str| json!({"metadata": {"annotations": {INTERNAL: value}}});
    site.cluster.create_service("owner", internal("true")).await;
    let id = site.balancer_id("owner").await;
    site.cluster.create("/api/v1/namespaces", json!({"metadata": {"name": "other"}})).await;
    let annotations = json!({INTERNAL: "true", format!("{PREFIX}load-balancer-id"): id});
    let guest = json!({"metadata": {"name": "database", "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 5432}]}});
    site.cluster.create("/api/v1/namespaces/other/services", guest).await;
    site.cluster.event("database", "LoadBalancerRefused", "does not name other").await;
    assert_eq!(site.ports_of(&id).await, [80]);

    let consent = json!({"metadata": {"annotations": {"ccm-rs/share-with-namespaces": "other"}}});
    site.cluster.merge(&service_path("owner"), consent).await;
    site.cluster.event("database", "EnsuredLoadBalancer", "ready, at 10.0.0.").await;
    let mut patch = internal("false");
    patch["spec"] =
        json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 5432}, {"name": "c", "port": 81}]});
    site.edit("owner", patch).await;
    site.cluster.event("owner", "LoadBalancerRefused", "would also expose the Service other/database").await;
    site.cluster.event("owner", "LoadBalancerRefused", "TCP port 5432 of the load balancer").await;
    site.cluster.event("database", "LoadBalancerDiffers", "asks for a floating IP").await;
    assert_eq!(
        (site.ports_of(&id).await, site.get("floatingips").await),
        ([80, 81, 5432].map(Value::from).into(), json!([]))
    );

    site.cluster.merge(GUEST, json!({"metadata": {"annotations": null}})).await;
    site.cluster.event("database", "LoadBalancerDiffers", "is still its guest").await;
    until("the guest has the owner's floating IP", async || {
        let status = site.cluster.get(GUEST).await.unwrap()["status"].take();
        status["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap().starts_with("203.0.113.")
    })
    .await;
    site.cluster.delete_service("owner").await;
    site.cluster.delete(GUEST).await;
    until("the guest is gone", async || site.cluster.get(GUEST).await.is_none()).await;
    site.assert_empty().await;
}

pub async fn another_projects_credentials_prove_nothing_gone(site: &Site, controller: &Controller) {
    site.cluster.create_service("far", json!({})).await;
    site.address("far").await;
    let config = site.lab.config("");
    replace_file(&site.cluster.file("cloud.conf"), &config.replace("=edits", "=other"));
    controller.logs("the changed cloud config is in use").await;
    site.cluster.delete(&service_path("far")).await;
    site.cluster.event("far", "DeleteLoadBalancerFailed", "Restore the old credentials").await;
    replace_file(&site.cluster.file("cloud.conf"), &config);
    site.cluster.event("far", "DeletedLoadBalancer", "Nothing in the cloud").await;
}
