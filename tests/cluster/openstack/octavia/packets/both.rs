//! What must hold on every provider. The first story makes the Service `web`, and the others use it.

use std::time::Duration;

use super::*;

/// OVN's provider hears of a floating IP in the background, and no status shows when. TCP tries again meanwhile.
const TIME_FOR_A_FLOATING_IP: Duration = Duration::from_secs(40);

pub async fn every_port_answers_once_the_address_is_published(network: &Network) {
    let ports: Vec<_> = (0..3).map(|index| port("TCP", 80 + index, 30000 + index)).collect();
    let web = service(&[("enable-health-monitor", "true")], json!({"ports": ports}));
    network.site.cluster.create_service("web", web).await;
    let clients = join_all([80, 81, 82].map(|port| network.client(FRIEND, "web", port))).await;
    assert!(clients[0].target.to_string().starts_with("203.0.113."), "{clients:?}");
    let id = network.site.balancer_id("web").await;
    let surveys = join_all(clients.iter().map(|client| client.survey_within(TIME_FOR_A_FLOATING_IP)));
    let path = format!("lbaas/loadbalancers/{id}/status");
    let (surveys, statuses) = tokio::join!(surveys, network.site.get(&path));
    assert!(!statuses.to_string().contains("PENDING"), "{statuses:#}");
    for answered in surveys {
        assert!(answered.iter().all(|host| FIRST_NODES.contains(&host.as_str())), "{answered:?}");
    }
    for (client, node_port) in clients.iter().zip(30000..) {
        client.reaches(FIRST_NODES).await;
        assert_eq!(client.ask().await.unwrap().local.port(), node_port);
    }

    // One port is enough from here on, and it must not notice that the others go.
    let stream = Stream::start(clients[0].clone());
    network.site.edit("web", json!({"spec": {"ports": [ports[0]]}})).await;
    stream.assert_none_failed().await;
}

pub async fn no_request_fails_while_one_node_joins_and_another_leaves(network: &Network) {
    let cluster = &network.site.cluster;
    let client = network.client(FRIEND, "web", 80).await;
    let stream = Stream::start(client.clone());
    cluster.register([joining("node-4")]).await;
    client.reaches(&SERVERS).await;
    cluster.delete(&node_path("node-1")).await;
    client.reaches(&SERVERS[1..]).await;

    // And both at once.
    cluster.register([joining("node-1")]).await;
    cluster.delete(&node_path("node-4")).await;
    client.reaches(FIRST_NODES).await;
    network.site.settled("web").await;
    stream.assert_none_failed().await;
}

pub async fn an_edited_node_port_keeps_its_traffic(network: &Network) {
    let client = network.client(FRIEND, "web", 80).await;
    let stream = Stream::start(client.clone());
    network.site.edit("web", json!({"spec": {"ports": [port("TCP", 80, 30005)]}})).await;
    client.reaches(FIRST_NODES).await;
    assert_eq!(client.ask().await.unwrap().local.port(), 30005);
    assert!(
        network.site.listeners(&network.site.balancer_id("web").await).await[0]["pool"]["monitor"]
            .is_object()
    );
    stream.assert_none_failed().await;
}

pub async fn source_ranges_deny_a_stranger_and_follow_an_edit(network: &Network) {
    let friend = network.client(FRIEND, "web", 80).await;
    let stranger = network.client(STRANGER, "web", 80).await;
    stranger.reaches(FIRST_NODES).await;
    for (allowed, denied) in [(&stranger, &friend), (&friend, &stranger)] {
        network
            .edit("web", json!({"spec": {"loadBalancerSourceRanges": [format!("{}/32", allowed.source)]}}))
            .await;
        denied.reaches_nobody().await;
        allowed.reaches(FIRST_NODES).await;
    }
}
