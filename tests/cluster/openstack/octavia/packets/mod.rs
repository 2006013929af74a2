//! Packets through real OVN and real HAProxy, from a client beyond the external network.

mod amphora;
mod both;
mod on_call;
mod ovn;

use futures::future::join_all;

use super::{
    super::{
        hosts::{Client, Host, LongConnections, Stream},
        lab::poll,
    },
    *,
};

/// The first three are registered from the start.
const SERVERS: [&str; 4] = ["node-1", "node-2", "node-3", "node-4"];
const FIRST_NODES: &[&str] = &["node-1", "node-2", "node-3"];
/// Every server answers on these by itself, and kube-proxy takes any other.
const ANSWERED_PORTS: std::ops::Range<u16> = 30000..30010;

const FRIEND: &str = "198.51.100.10";
const STRANGER: &str = "198.51.100.200";
const FRIEND_V6: &str = "2001:db8:1::10";
const STRANGER_V6: &str = "2001:db8:2::200";

/// Monitors that need seconds, and not a quarter of a minute, to take a member down.
const QUICK_MONITORS: &str = "monitor-delay=3s\nmonitor-timeout=3s\nmonitor-max-retries-down=2";

/// A site whose servers answer, and its clients.
struct Network {
    site: Site,
    servers: Vec<Host>,
    outside: Host,
    /// On OVN, a server that is no node.
    neighbour: Option<Host>,
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack with packets"]
async fn a_real_openstack_carries_packets_through_ovn() {
    let mut network = Network::start("ovn", "10.0.1").await;
    let settings = "lb-provider=ovn\nmanage-security-groups=true";
    let controller = network.run(settings).await;
    both::every_port_answers_once_the_address_is_published(&network).await;
    both::every_node_is_replaced_and_no_request_or_connection_fails(&mut network).await;
    ovn::no_request_fails_while_nodes_change_faster_than_the_provider_works(&network).await;
    both::source_ranges_deny_a_stranger_and_follow_an_edit(&network).await;
    ovn::a_drained_node_stays_out_when_the_node_port_is_edited(&network).await;
    // The first of these mostly waits.
    tokio::join!(
        ovn::a_new_monitor_outlasts_a_wrong_mac_address_on_every_node(&network),
        both::a_dual_stack_service_admits_a_friend_and_denies_a_stranger_in_both_families(&network, "IPv6"),
    );
    both::a_machine_that_is_powered_off_gets_no_request_until_it_is_back(&network).await;
    let controller = both::a_rebuilt_cluster_gets_its_addresses_back_with_no_interruption(
        &mut network,
        controller,
        settings,
        "IPv6",
    )
    .await;
    ovn::ipv6_goes_on_alone_when_the_service_drops_ipv4(&network).await;
    ovn::a_new_monitor_gets_its_own_settings_in_the_end(&network).await;
    ovn::a_port_whose_monitor_has_gone_outlives_the_next_change(&network).await;
    ovn::monitors_that_come_back_are_answered(&mut network).await;
    ovn::a_group_that_admits_strangers_is_named(&network).await;
    network.site.cluster.delete_service("web").await;

    ovn::udp_reaches_every_node(&network).await;
    ovn::affinity_holds_on_a_new_pool_and_is_a_warning_on_an_old_one(&network).await;
    ovn::a_users_own_port_gets_no_floating_ip(&network).await;
    ovn::policy_local_works_for_tcp_and_is_a_warning_for_the_rest(&mut network).await;
    controller.assert_never_logged("LoadBalancerFailed");
    drop(controller);
    ovn::without_managed_groups_the_nodes_must_admit_the_clients(&network).await;
    network.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack with packets"]
async fn a_real_openstack_carries_packets_through_haproxy() {
    let mut network = Network::start("amphora", "10.0.0").await;
    let settings = "manage-security-groups=true\ncontainer-store=external";
    let controller = network.run(settings).await;
    both::every_port_answers_once_the_address_is_published(&network).await;
    both::every_node_is_replaced_and_no_request_or_connection_fails(&mut network).await;
    both::an_edited_node_port_keeps_its_traffic(&network).await;
    amphora::a_member_that_was_given_no_weight_gets_no_traffic_after_a_change_of_nodes(&network).await;
    amphora::the_clients_address_reaches_the_node(&network).await;
    amphora::policy_local_loses_no_request(&mut network).await;
    both::source_ranges_deny_a_stranger_and_follow_an_edit(&network).await;
    both::a_dual_stack_service_admits_a_friend_and_denies_a_stranger_in_both_families(&network, "IPv4").await;
    both::a_machine_that_is_powered_off_gets_no_request_until_it_is_back(&network).await;
    let controller = both::a_rebuilt_cluster_gets_its_addresses_back_with_no_interruption(
        &mut network,
        controller,
        settings,
        "IPv4",
    )
    .await;
    network.site.cluster.delete_service("dual").await;
    controller.assert_never_logged("LoadBalancerFailed");
    amphora::a_change_that_fails_to_reach_the_amphora_is_sent_again(&network).await;
    network.site.cluster.delete_service("web").await;
    drop(controller);

    let controller = network.run("").await;
    // What the manual tells those who manage their own groups.
    network.open_node_ports("10.0.0.0/24").await;
    amphora::the_vip_and_the_members_can_be_on_other_networks(&network).await;
    amphora::an_ipv6_vip_reaches_ipv4_members(&network).await;
    controller.assert_never_logged("LoadBalancerFailed");
    network.assert_empty().await;
}

fn answer_on_node_ports(server: &mut Host) {
    for port in ANSWERED_PORTS {
        server.respond_on(port);
    }
}

fn port(protocol: &str, port: u16, node_port: u16) -> Value {
    let name = format!("{}-{port}", protocol.to_lowercase());
    json!({"name": name, "protocol": protocol, "port": port, "nodePort": node_port})
}

/// A merge patch with these annotations, and this as the `spec`.
fn service(annotations: &[(&str, &str)], spec: Value) -> Value {
    let mut patch = annotated(annotations);
    patch["spec"] = spec;
    patch
}

impl Network {
    async fn start(project: &'static str, prefix: &str) -> Self {
        let site = Site::without_nodes(Lab::with_packets(project, prefix).await).await;
        let names = SERVERS.into_iter().chain((project == "ovn").then_some("neighbour"));
        let mut servers = join_all(names.map(|name| Host::boot(&site.lab, name))).await;
        let neighbour = servers.split_off(SERVERS.len()).pop();
        servers.iter_mut().for_each(answer_on_node_ports);
        site.cluster.register(FIRST_NODES.iter().map(|name| joining(name))).await;
        Self { outside: Host::outside(&site.lab), servers, neighbour, site }
    }

    async fn run(&self, settings: &str) -> Controller {
        let controller = self.site.run(&format!("{settings}\n{QUICK_MONITORS}"), &[]);
        self.site.cluster.uninitialized_count_is(0).await;
        controller
    }

    /// From this address beyond the external network, once the Service has its own.
    async fn client(&self, source: &str, service: &str, port: u16) -> Client {
        Client::new(&self.outside, source, &self.site.address(service).await, port)
    }

    /// OVN's router cuts the connections to a member that it takes out, and so a request that is under way just then.
    async fn assert_no_gap(&self, stream_from_outside: Stream, removals: usize) {
        let allowed = if self.site.lab.project == "ovn" { removals } else { 0 };
        stream_from_outside.assert_failed_at_most(allowed).await;
    }

    async fn edit(&self, service: &str, patch: Value) {
        self.site.cluster.merge(&service_path(service), patch).await;
    }

    /// Has these of the registered nodes drained, and the others serve.
    async fn exclude(&self, excluded: &[&str]) {
        let cluster = &self.site.cluster;
        for node in cluster.get("/api/v1/nodes").await.unwrap()["items"].as_array().unwrap() {
            let name = node["metadata"]["name"].as_str().unwrap();
            let value = excluded.contains(&name).then_some("true");
            cluster.merge(&node_path(name), json!({"metadata": {"labels": {EXCLUDED: value}}})).await;
        }
    }

    /// Adds a rule to the group that the servers were booted with, and returns its path.
    async fn open_node_ports(&self, range: &str) -> String {
        let group = self.site.get("security-groups?name=default").await[0]["id"].take();
        let rule = json!({"security_group_id": group, "direction": "ingress", "protocol": "tcp",
            "port_range_min": 30000, "port_range_max": 32767, "remote_ip_prefix": range});
        let rule =
            self.site.call(Method::POST, "security-group-rules", json!({"security_group_rule": rule})).await;
        format!("security-group-rules/{}", rule["id"].as_str().unwrap())
    }

    /// Runs kube-proxy on the first nodes, with one pod for the Service, on node-1.
    async fn run_pod(&mut self, service: &str, ports: &Value) -> Vec<Controller> {
        const POD: &str = "10.244.1.2";
        self.servers[0].add_address(POD);
        self.servers[0].respond_on(8080);
        let to_pod = |port: &Value| json!({"name": port["name"], "protocol": port["protocol"], "port": 8080});
        let ports: Vec<_> = ports.as_array().unwrap().iter().map(to_pod).collect();
        let slice = json!({"metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4", "endpoints": [{"addresses": [POD], "nodeName": "node-1"}], "ports": ports});
        let cluster = &self.site.cluster;
        cluster.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice).await;
        self.servers[..FIRST_NODES.len()].iter_mut().map(|server| server.run_kube_proxy(cluster)).collect()
    }

    /// OVN's provider names its ports, and gives them no owner.
    async fn assert_empty(&self) {
        self.site.assert_empty().await;
        let ports = self.site.get("ports").await;
        assert_eq!(texts(&ports, "name"), [""].into(), "{ports:#}");
    }
}
