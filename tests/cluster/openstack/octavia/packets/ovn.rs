//! What OVN does differently.

use std::time::Duration;

use super::*;

pub async fn no_request_fails_while_nodes_change_faster_than_the_provider_works(network: &Network) {
    let client = network.client(FRIEND, "web", 80).await;
    let stream = Stream::start(client.clone());
    for excluded in [&SERVERS[..1], &SERVERS[1..], &SERVERS[..2], &SERVERS[2..], &SERVERS[1..2]] {
        network.exclude(excluded).await;
        // The pace of the input, and no wait for a result.
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    client.reaches(&["node-1", "node-3"]).await;
    network.exclude(&[]).await;
    client.reaches(FIRST_NODES).await;
    network.site.settled("web").await;
    network.assert_no_gap(stream, 4).await;
}

/// The edit costs `web` its monitor, and a new one calls every member `ONLINE`.
pub async fn a_drained_node_stays_out_when_the_node_port_is_edited(network: &Network) {
    let cluster = &network.site.cluster;
    let client = network.client(FRIEND, "web", 80).await;
    cluster.register([joining("node-4")]).await;
    client.reaches(&SERVERS).await;
    network.exclude(&["node-4"]).await;
    client.reaches(FIRST_NODES).await;

    both::an_edited_node_port_keeps_its_traffic(network).await;
    cluster.delete(&node_path("node-4")).await;
}

/// The port from which OVN probes. The controller waits for it, so the project must see it by this name.
async fn probe_port(network: &Network) -> Value {
    let subnet = network.site.lab.facts["subnet_v4"].as_str().unwrap();
    let mut ports = network.site.list(&format!("ports?name=ovn-lb-hm-{subnet}")).await;
    assert_eq!(ports.len(), 1, "{ports:?}");
    ports.remove(0)
}

/// `web` has just got its monitor. The nodes learn what they would if its first probes came too early.
pub async fn a_new_monitor_outlasts_a_wrong_mac_address_on_every_node(network: &Network) {
    let port = probe_port(network).await;
    let source = port["fixed_ips"][0]["ip_address"].as_str().unwrap();
    let wrong_mac = port["mac_address"].as_str().unwrap();
    let nodes = &network.servers[..FIRST_NODES.len()];
    let stream = Stream::start(network.client(FRIEND, "web", 80).await);
    for node in nodes {
        // One that has it already would keep it twice as long.
        if node.arp_entry(source)["lladdr"] != wrong_mac {
            node.learn_mac(source, wrong_mac);
        }
    }
    for node in nodes {
        let read = async || node.arp_entry(source);
        poll("the node has asked again", read, |entry| entry["lladdr"] != wrong_mac).await;
    }
    stream.assert_none_failed().await;
}

/// `web` got its monitor when its node port was edited.
pub async fn a_new_monitor_gets_its_own_settings_in_the_end(network: &Network) {
    let site = &network.site;
    let balancer = site.balancer_id("web").await;
    let read = async || site.listeners(&balancer).await.remove(0);
    let is_done = |listener: &Value| {
        let monitor = &listener["pool"]["monitor"];
        monitor["tags"] == json!([])
            && monitor["delay"] == 3
            && monitor["max_retries_down"] == 2
            && listener["provisioning_status"] == "ACTIVE"
    };
    poll("the monitor has its own settings", read, is_done).await;
}

/// `web` has a monitor.
pub async fn a_port_whose_monitor_has_gone_outlives_the_next_change(network: &Network) {
    let site = &network.site;
    let ports = [port("TCP", 80, 30005), port("TCP", 81, 30001), port("TCP", 82, 30002)];
    site.edit("web", json!({"spec": {"ports": ports[..2]}})).await;
    let client = network.client(FRIEND, "web", 80).await;
    client.reaches(FIRST_NODES).await;
    let stream = Stream::start(client.clone());
    site.edit("web", annotated(&[("enable-health-monitor", "false")])).await;
    network.edit("web", json!({"spec": {"ports": ports}})).await;
    for port in [82, 81, 80] {
        network.client(FRIEND, "web", port).await.reaches(FIRST_NODES).await;
    }
    stream.assert_none_failed().await;
}

/// `web` has had monitors on two ports, and has none now. Only a probe that is answered brings a member back.
pub async fn monitors_that_come_back_are_answered(network: &mut Network) {
    let client = network.client(FRIEND, "web", 80).await;
    let ports = [port("TCP", 80, 30005)];
    // Under this policy a new monitor takes a member down without delay.
    let spec = json!({"ports": ports, "externalTrafficPolicy": "Local"});
    network.site.edit("web", service(&[("enable-health-monitor", "true")], spec)).await;
    network.servers[0].stop_responding().await;
    network.servers[0].forget_neighbours();
    client.reaches(&["node-2", "node-3"]).await;
    answer_on_node_ports(&mut network.servers[0]);
    client.reaches(FIRST_NODES).await;
    probe_port(network).await;
}

/// `web` admits only the friend.
pub async fn a_group_that_admits_strangers_is_named(network: &Network) {
    let Site { cluster, .. } = &network.site;
    let rule = network.open_node_ports("0.0.0.0/0").await;
    network.client(STRANGER, "web", 80).await.reaches(FIRST_NODES).await;
    network.edit("web", json!({"spec": {"loadBalancerSourceRanges": [format!("{FRIEND}/31")]}})).await;
    cluster.event("web", "LoadBalancerRefused", "security group default").await;

    let spec =
        json!({"ports": [port("TCP", 80, 30009)], "loadBalancerSourceRanges": [format!("{FRIEND}/32")]});
    cluster.create_service("new", json!({"spec": spec})).await;
    cluster.event("new", "LoadBalancerRefused", "security group default").await;
    assert_eq!(network.site.list("lbaas/loadbalancers").await.len(), 1);
    cluster.delete_service("new").await;
    network.site.call(Method::DELETE, &rule, Value::Null).await;
}

pub async fn udp_reaches_every_node(network: &Network) {
    let cluster = &network.site.cluster;
    let ports = [port("TCP", 80, 30000), port("UDP", 53, 30001)];
    cluster.create_service("four", json!({"spec": {"ports": ports}})).await;
    let client = network.client(FRIEND, "four", 53).await.udp();
    client.reaches(FIRST_NODES).await;
    assert_eq!(client.ask().await.unwrap().peer, client.source);
}

/// `dual` has IPv6 first.
pub async fn ipv6_goes_on_alone_when_the_service_drops_ipv4(network: &Network) {
    let client = network.client(FRIEND_V6, "dual", 80).await;
    let stream = Stream::start(client.clone());
    let spec = json!({"ipFamilyPolicy": "SingleStack"});
    let service = network.site.edit("dual", json!({"spec": spec})).await;
    assert_eq!(service["status"]["loadBalancer"]["ingress"].as_array().unwrap().len(), 1);
    client.reaches(FIRST_NODES).await;
    stream.assert_none_failed().await;
    network.site.cluster.delete_service("dual").await;
}

/// `four` has no affinity.
pub async fn affinity_holds_on_a_new_pool_and_is_a_warning_on_an_old_one(network: &Network) {
    let site = &network.site;
    let client = network.client(FRIEND, "four", 80).await;
    network.edit("four", json!({"spec": {"sessionAffinity": "ClientIP"}})).await;
    site.cluster.event("four", "LoadBalancerDiffers", "sessionAffinity").await;
    client.reaches(FIRST_NODES).await;
    let pools = site.get(&format!("lbaas/pools?loadbalancer_id={}", site.balancer_id("four").await)).await;
    assert_eq!(texts(&pools, "provisioning_status"), ["ACTIVE"].into());
    site.cluster.delete_service("four").await;

    let spec = json!({"ports": [port("TCP", 80, 30000)], "sessionAffinity": "ClientIP"});
    site.cluster.create_service("sticky", json!({"spec": spec})).await;
    let client = network.client(FRIEND, "sticky", 80).await;
    both::floating_ip_answers(&client).await;
    let first = client.survey_within(both::TIME_FOR_A_FLOATING_IP).await;
    let node = client.ask().await.unwrap().host;
    assert_eq!(first, [node].into());
    site.cluster.delete_service("sticky").await;
}

pub async fn a_users_own_port_gets_no_floating_ip(network: &Network) {
    let site = &network.site;
    let facts = &site.lab.facts;
    let own =
        json!({"network_id": facts["private_network"], "fixed_ips": [{"subnet_id": facts["subnet_v4"]}]});
    let own = site.call(Method::POST, "ports", json!({"port": own})).await;
    let id = own["id"].as_str().unwrap();
    site.cluster
        .create_service("own", service(&[("port-id", id)], json!({"ports": [port("TCP", 80, 30000)]})))
        .await;
    site.cluster.event("own", "LoadBalancerRefused", "port-id").await;
    assert_eq!(site.get("floatingips").await, json!([]));

    network.edit("own", json!({"metadata": {"annotations": {INTERNAL: "true"}}})).await;
    let address = site.address("own").await;
    assert_eq!(address, own["fixed_ips"][0]["ip_address"]);
    Client::new(&network.servers[3], "0.0.0.0", &address, 80).reaches(FIRST_NODES).await;
    site.cluster.delete_service("own").await;
    site.call(Method::DELETE, &format!("ports/{id}"), Value::Null).await;
}

pub async fn policy_local_works_for_tcp_and_is_a_warning_for_the_rest(network: &mut Network) {
    let ports = json!([port("TCP", 80, 31000), port("UDP", 53, 31001), port("SCTP", 90, 31002)]);
    let _proxies = network.run_pod("local", &ports).await;
    let cluster = &network.site.cluster;
    cluster
        .create_service("local", json!({"spec": {"ports": ports, "externalTrafficPolicy": "Local"}}))
        .await;
    network.client(FRIEND, "local", 80).await.reaches(&["node-1"]).await;

    cluster.event("local", "LoadBalancerDiffers", "SCTP port 90 has no monitor").await;
    cluster.event("local", "LoadBalancerDiffers", "the probe of UDP port 53 cannot see").await;
    // The Warning is true. Once the provider can probe for pods, it must go.
    network.client(FRIEND, "local", 53).await.udp().reaches(&["nobody", "node-1"]).await;
    cluster.delete_service("local").await;
}

pub async fn without_managed_groups_the_nodes_must_admit_the_clients(network: &Network) {
    let _controller = network.run("lb-provider=ovn").await;
    network.open_node_ports("10.0.1.0/24").await;
    network.site.cluster.create_service("plain", json!({"spec": {"ports": [port("TCP", 80, 30000)]}})).await;
    let client = network.client(FRIEND, "plain", 80).await;
    client.reaches_nobody().await;
    network.open_node_ports(&format!("{FRIEND}/32")).await;
    client.reaches(FIRST_NODES).await;
    network.site.cluster.delete_service("plain").await;
}
