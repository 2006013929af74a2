//! What must hold on every provider. The first story makes the Service `web`, and the others use it.

use std::time::Duration;

use tokio::time::timeout;

use super::*;

/// The time for a new floating IP to answer, and then for a first burst of requests through it.
pub const TIME_FOR_A_FLOATING_IP: Duration = Duration::from_secs(40);

/// OVN's provider hears of a floating IP in the background, and no status shows when. A connection that was begun
/// before then stays unanswered, so each try is a new one.
pub async fn floating_ip_answers(client: &Client) {
    let answered = async { while client.ask().await.is_none() {} };
    timeout(TIME_FOR_A_FLOATING_IP, answered).await.expect("the floating IP answers");
}

pub async fn every_port_answers_once_the_address_is_published(network: &Network) {
    let ports: Vec<_> = (0..3).map(|index| port("TCP", 80 + index, 30000 + index)).collect();
    let web = service(&[("enable-health-monitor", "true")], json!({"ports": ports}));
    network.site.cluster.create_service("web", web).await;
    let clients = join_all([80, 81, 82].map(|port| network.client(FRIEND, "web", port))).await;
    assert!(clients[0].target.to_string().starts_with("203.0.113."), "{clients:?}");
    let id = network.site.balancer_id("web").await;
    let surveys = async {
        floating_ip_answers(&clients[0]).await;
        join_all(clients.iter().map(|client| client.survey_within(TIME_FOR_A_FLOATING_IP))).await
    };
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

/// The fourth server makes room for the first new node, and each old node's for the next.
pub async fn every_node_is_replaced_and_no_request_or_connection_fails(network: &mut Network) {
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let marks = [
        taint("ToBeDeletedByClusterAutoscaler"),
        taint("karpenter.sh/disrupted"),
        json!({"metadata": {"labels": {EXCLUDED: ""}}}),
    ];
    let outsider = network.client(FRIEND, "web", 80).await;
    let stream_from_outside = Stream::start(outsider.clone());
    let mut client = outsider.clone();
    if let Some(neighbour) = &network.neighbour {
        let balancer =
            network.site.get(&format!("lbaas/loadbalancers/{}", network.site.balancer_id("web").await)).await;
        client = Client::new(neighbour, "0.0.0.0", balancer["vip_address"].as_str().unwrap(), 80);
    }
    let stream = Stream::start(client.clone());
    for (index, mark) in marks.into_iter().enumerate() {
        let cluster = &network.site.cluster;
        let old = SERVERS[index];
        let new = SERVERS[(index + 3) % 4];
        let connections = LongConnections::open(&client).await;
        let connections_from_outside = LongConnections::open(&outsider).await;
        cluster.register([joining(new)]).await;
        cluster.merge(&node_path(old), mark).await;
        let others: Vec<_> = SERVERS.into_iter().filter(|&name| name != old).collect();
        client.reaches(&others).await;
        network.site.settled("web").await;
        let answered = connections.finish().await;
        assert!(answered.iter().eq(SERVERS.iter().filter(|&&name| name != new)), "{answered:?}");
        // The manual says that OVN cuts these. Once it no longer does, that must go.
        let answered = connections_from_outside.finish().await;
        assert_eq!(answered.contains(old), network.neighbour.is_none(), "{answered:?}");

        // The machine ends before its Node does.
        network.servers[index].stop_responding().await;
        client.reaches(&others).await;
        cluster.delete(&node_path(old)).await;
        answer_on_node_ports(&mut network.servers[index]);
    }

    // One more goes without notice.
    let cluster = &network.site.cluster;
    cluster.register([joining("node-3")]).await;
    cluster.delete(&node_path("node-4")).await;
    client.reaches(FIRST_NODES).await;
    network.site.settled("web").await;
    stream.assert_none_failed().await;
    network.assert_no_gap(stream_from_outside, 4).await;
}

/// The Service `dual`, with this family first.
fn dual_stack(first_family: &str, node_port: u16) -> Value {
    let second_family = if first_family == "IPv4" { "IPv6" } else { "IPv4" };
    json!({"spec": {"ports": [port("TCP", 80, node_port)], "ipFamilyPolicy": "RequireDualStack",
        "ipFamilies": [first_family, second_family],
        "loadBalancerSourceRanges": [format!("{FRIEND}/32"), format!("{FRIEND_V6}/128")]}})
}

/// A client of `dual` for each family.
async fn clients_of_dual(network: &Network, sources: [&str; 2]) -> [Client; 2] {
    let cluster = &network.site.cluster;
    cluster.ingress("dual").await;
    let service = cluster.get(&service_path("dual")).await.unwrap();
    let addresses = texts(&service["status"]["loadBalancer"]["ingress"], "ip");
    sources.map(|source| {
        let address = addresses.iter().find(|address| address.contains(':') == source.contains(':'));
        Client::new(&network.outside, source, address.unwrap(), 80)
    })
}

pub async fn a_dual_stack_service_admits_a_friend_and_denies_a_stranger_in_both_families(
    network: &Network,
    first_family: &str,
) {
    network.site.cluster.create_service("dual", dual_stack(first_family, 30006)).await;
    for friend in clients_of_dual(network, [FRIEND, FRIEND_V6]).await {
        friend.reaches(FIRST_NODES).await;
    }
    let strangers = clients_of_dual(network, [STRANGER, STRANGER_V6]).await;
    join_all(strangers.iter().map(Client::reaches_nobody)).await;
    assert_eq!(network.site.address("dual").await.contains(':'), first_family == "IPv6");
}

/// `dual` has no monitor. No controller manager runs, so the Node stays Ready.
pub async fn a_machine_that_is_powered_off_gets_no_request_until_it_is_back(network: &Network) {
    let Site { cluster, lab } = &network.site;
    let [client, _] = clients_of_dual(network, [FRIEND, FRIEND_V6]).await;
    let server = &network.servers[0].server;
    drop(cluster.heartbeat("node-1").await);
    lab.act(server, "os-stop", "SHUTOFF").await;
    client.reaches(&["node-2", "node-3"]).await;
    cluster.shut_down("node-1").await;

    lab.act(server, "os-start", "ACTIVE").await;
    client.reaches(FIRST_NODES).await;
}

/// Returns the new cluster's controller. Its Services have new UIDs, and `dual` has a new node port.
pub async fn a_rebuilt_cluster_gets_its_addresses_back_with_no_interruption(
    network: &mut Network,
    old_controller: Controller,
    settings: &str,
    first_family: &str,
) -> Controller {
    let web = network.site.cluster.get(&service_path("web")).await.unwrap();
    let mut clients = Vec::from(clients_of_dual(network, [FRIEND, FRIEND_V6]).await);
    clients.push(network.client(FRIEND, "web", 80).await);
    network.site.settled("dual").await;
    let groups = network.site.managed_groups().await;
    let streams: Vec<_> = clients.iter().cloned().map(Stream::start).collect();

    old_controller.assert_never_logged("LoadBalancerFailed");
    drop(old_controller);
    network.site.cluster = Cluster::start().await;
    let site = &network.site;
    site.cluster.grant_service_rights().await;
    site.cluster.register(FIRST_NODES.iter().map(|name| joining(name))).await;
    let spec = json!({"ports": web["spec"]["ports"], "loadBalancerSourceRanges": web["spec"]["loadBalancerSourceRanges"]});
    site.cluster.create_service("web", service(&[("enable-health-monitor", "true")], spec)).await;
    site.cluster.create_service("dual", dual_stack(first_family, 30007)).await;

    let refused = network.run(settings).await;
    site.cluster.event("web", "LoadBalancerRefused", "--adopt-load-balancers").await;
    let (_, plan) = site.diagnose(&["plan", "--adopt-load-balancers"]);
    assert_eq!(plan.matches("would adopt the load balancer").count(), 2, "{plan}");
    drop(refused);

    let controller = site.run(&format!("{settings}\n{QUICK_MONITORS}"), &["--adopt-load-balancers"]);
    let mut new_clients = Vec::from(clients_of_dual(network, [FRIEND, FRIEND_V6]).await);
    new_clients.push(network.client(FRIEND, "web", 80).await);
    assert_eq!(format!("{new_clients:?}"), format!("{clients:?}"));
    site.settled("dual").await;
    assert_eq!(clients[1].ask().await.unwrap().local.port(), 30007);
    let new_groups = site.managed_groups().await;
    assert_eq!(texts(&new_groups.into(), "id"), texts(&groups.into(), "id"));
    // The members of `dual` are replaced for its new node port.
    for (stream, removals) in streams.into_iter().zip([1, 1, 0]) {
        network.assert_no_gap(stream, removals).await;
    }

    // An address that is older than its Service would be kept.
    for name in ["web", "dual"] {
        network.edit(name, annotated(&[("keep-floatingip", "false")])).await;
    }
    controller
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
    network.assert_no_gap(stream, 1).await;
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
