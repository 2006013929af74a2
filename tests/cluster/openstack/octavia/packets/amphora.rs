//! What only a proxy can do, and what can fail between Octavia and its amphora.

use super::*;

pub async fn a_member_that_was_given_no_weight_gets_no_traffic_after_a_change_of_nodes(network: &Network) {
    let site = &network.site;
    let client = network.client(FRIEND, "web", 80).await;
    let pool = site.listeners(&site.balancer_id("web").await).await[0]["pool"].take();
    let [pool, member] = [&pool["id"], &pool["members"][0]["id"]].map(|id| id.as_str().unwrap());
    let weigh = async |weight: u8| {
        site.rest().await;
        let path = format!("lbaas/pools/{pool}/members/{member}");
        site.call(Method::PUT, &path, json!({"member": {"weight": weight}})).await;
    };
    weigh(0).await;
    client.reaches(&["node-2", "node-3"]).await;
    network.exclude(&["node-3"]).await;
    client.reaches(&["node-2"]).await;
    weigh(1).await;
    network.exclude(&[]).await;
    client.reaches(FIRST_NODES).await;
}

pub async fn the_clients_address_reaches_the_node(network: &Network) {
    let site = &network.site;
    site.edit("web", annotated(&[("enable-health-monitor", "")])).await;
    let address =
        site.cluster.get(&service_path("web")).await.unwrap()["status"]["loadBalancer"]["ingress"][0].take();
    let client = Client::new(&network.outside, FRIEND, address["ip"].as_str().unwrap(), 80);
    assert!(client.ask().await.unwrap().peer.to_string().starts_with("10.0.0."));

    let stream = Stream::start(client.clone());
    for (version, start) in [("true", &*format!("PROXY TCP4 {FRIEND} ")), ("v2", "\r\n\r\n\0\r\nQUIT\n")] {
        site.edit("web", annotated(&[("proxy-protocol", version)])).await;
        let request = client.ask().await.unwrap().request;
        assert!(request.starts_with(start), "{request:?}");
    }
    stream.assert_none_failed().await;

    let tls =
        [("proxy-protocol", ""), ("x-forwarded-for", "true"), ("default-tls-container-ref", "a-certificate")];
    site.edit("web", annotated(&tls)).await;
    let mut curl = network.outside.command("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--insecure",
        "--noproxy",
        "*",
        "--max-time",
        "30",
        "--interface",
        FRIEND,
    ]);
    let answer = output_of(curl.arg(format!("https://{}", client.target)));
    assert!(answer.to_lowercase().contains(&format!("x-forwarded-for: {FRIEND}")), "{answer}");

    site.edit("web", annotated(&[("x-forwarded-for", ""), ("default-tls-container-ref", "")])).await;
    client.reaches(FIRST_NODES).await;
}

pub async fn policy_local_loses_no_request(network: &mut Network) {
    let ports = json!([port("TCP", 80, 31000)]);
    let proxies = network.run_pod("web", &ports).await;
    let site = &network.site;
    site.edit("web", json!({"spec": {"ports": ports, "externalTrafficPolicy": "Local"}})).await;
    // HAProxy would try another node after one that drops its connection, so only a quick answer shows the monitor.
    let client = network.client(FRIEND, "web", 80).await;
    client.reaches(&["node-1"]).await;
    assert_eq!(client.ask().await.unwrap().local.port(), 8080);
    let explain =
        async || serde_json::from_str(&site.diagnose(&["explain", "svc/web", "-o=json"]).1).unwrap();
    let has_two_down = |said: &Value| said["loadBalancer"]["listeners"][0]["members"][1]["status"] == "ERROR";
    let is_healthy = |said: &Value| said["reasons"] == json!([]) && has_two_down(said);
    poll("the nodes without a pod are down, which is no fault", explain, is_healthy).await;

    drop(proxies);
    let spec = json!({"ports": [port("TCP", 80, 30000)], "externalTrafficPolicy": "Cluster"});
    site.edit("web", json!({"spec": spec})).await;
    client.reaches(FIRST_NODES).await;
}

/// `web` admits only the friend.
pub async fn a_change_that_fails_to_reach_the_amphora_is_sent_again(network: &Network) {
    let site = &network.site;
    let fault = site.lab.file(&format!("fail-next-push-{}", site.balancer_id("web").await));
    let friend = network.client(FRIEND, "web", 80).await;
    let stranger = network.client(STRANGER, "web", 80).await;
    site.settled("web").await;

    std::fs::write(&fault, "").unwrap();
    network.exclude(&["node-1"]).await;
    friend.reaches(&["node-2", "node-3"]).await;
    assert!(!fault.exists());
    site.settled("web").await;

    std::fs::write(&fault, "").unwrap();
    network.edit("web", json!({"spec": {"loadBalancerSourceRanges": [format!("{STRANGER}/32")]}})).await;
    site.cluster.event("web", "SyncLoadBalancerFailed", "failed to make a change to the listener").await;
    friend.reaches_nobody().await;
    stranger.reaches(&["node-2", "node-3"]).await;
    assert!(!fault.exists());
    network.exclude(&[]).await;
}

/// The nodes admit their own subnet.
pub async fn the_vip_and_the_members_can_be_on_other_networks(network: &Network) {
    let site = &network.site;
    let side = site.call(Method::POST, "networks", json!({"network": {"name": "side"}})).await["id"].take();
    let subnet = json!({"subnet": {"network_id": side, "ip_version": 4, "cidr": "10.1.0.0/24"}});
    let subnet = site.call(Method::POST, "subnets", subnet).await["id"].take();
    let router = format!("routers/{}/add_router_interface", site.lab.facts["router"].as_str().unwrap());
    site.call(Method::PUT, &router, json!({"subnet_id": subnet})).await;

    let place = [("network-id", side.as_str().unwrap())];
    site.cluster.create_service("far", service(&place, json!({"ports": [port("TCP", 80, 30000)]}))).await;
    let client = network.client(FRIEND, "far", 80).await;
    client.reaches(FIRST_NODES).await;
    let stream = Stream::start(client.clone());
    network.exclude(&["node-2", "node-3"]).await;
    client.reaches(&["node-1"]).await;
    site.settled("far").await;
    stream.assert_none_failed().await;

    let interfaces = format!("/servers/{}/os-interface", network.servers[3].server);
    site.lab
        .call(Method::POST, "compute", &interfaces, json!({"interfaceAttachment": {"net_id": side}}))
        .await;
    let ports = async || site.get(&format!("ports?device_id={}", network.servers[3].server)).await;
    poll("both ports are active", ports, |ports| texts(ports, "status") == ["ACTIVE"].into()).await;
    site.cluster.register([joining("node-4")]).await;
    site.cluster.initialized("node-4").await;
    network.exclude(FIRST_NODES).await;
    network.open_node_ports("10.1.0.0/24").await;
    site.edit("far", annotated(&[("member-subnet-id", subnet.as_str().unwrap())])).await;
    client.reaches(&["node-4"]).await;
    assert!(client.ask().await.unwrap().local.to_string().starts_with("10.1.0."));

    site.cluster.delete_service("far").await;
    network.exclude(&["node-4"]).await;
}

pub async fn an_ipv6_vip_reaches_ipv4_members(network: &Network) {
    let site = &network.site;
    let [v4, v6] = ["subnet_v4", "subnet_v6"].map(|subnet| site.lab.facts[subnet].as_str().unwrap());
    let spec =
        json!({"ports": [port("TCP", 80, 30000)], "loadBalancerSourceRanges": [format!("{FRIEND_V6}/128")]});
    let mut mixed = service(&[("subnet-id", v6), ("member-subnet-id", v4)], spec);
    mixed["metadata"]["annotations"][INTERNAL] = "true".into();
    site.cluster.create_service("mixed", mixed).await;
    let client = network.client(FRIEND_V6, "mixed", 80).await;
    client.reaches(FIRST_NODES).await;
    assert!(client.ask().await.unwrap().local.is_ipv4());
    network.client(STRANGER_V6, "mixed", 80).await.reaches_nobody().await;
    site.cluster.delete_service("mixed").await;
}
