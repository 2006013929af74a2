//! The binary against a real Neutron's router.

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::Lab;
#[cfg(target_os = "linux")]
use super::hosts::{Client, Host, Stream};
use crate::support::*;

struct Site {
    lab: Lab,
    cluster: Cluster,
}

impl Site {
    fn flags(&self) -> [String; 5] {
        let cidrs = "--cluster-cidr=10.244.0.0/16,fd00:244::/48";
        [
            "--cloud-provider=openstack",
            &self.cluster.flag("cloud-config", "cloud.conf"),
            "--manage-routes",
            cidrs,
            &self.lab.user_agent(),
        ]
        .map(Into::into)
    }

    fn diagnose(&self, words: &[&str]) -> (i32, String) {
        self.cluster.diagnose(&[words, &self.flags().each_ref().map(String::as_str)].concat())
    }

    fn router_path(&self) -> String {
        format!("/v2.0/routers/{}", self.lab.facts["router"].as_str().unwrap())
    }

    async fn next_hops(&self, range: &str) -> Vec<Value> {
        let router = self.lab.call(Method::GET, "network", &self.router_path(), Value::Null).await;
        let routes = router["router"]["routes"].as_array().unwrap().iter();
        routes.filter(|route| route["destination"] == range).map(|route| route["nexthop"].clone()).collect()
    }

    fn count(&self, start: &str, text: &str) -> usize {
        self.lab
            .requests()
            .iter()
            .filter(|request| request.starts_with(start) && request.contains(text))
            .count()
    }
}

fn address(port: &Value, mark: char) -> Value {
    let mut addresses = port["fixed_ips"].as_array().unwrap().iter().map(|fixed| &fixed["ip_address"]);
    addresses.find(|address| address.as_str().unwrap().contains(mark)).unwrap().clone()
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn a_real_openstack_routes_pods_and_keeps_a_strangers_route() {
    let site = Site { lab: Lab::with_project("routes").await, cluster: Cluster::start().await };
    let Site { lab, cluster } = &site;
    let names = Vec::from_iter((0..10).map(|number| format!("node-{number}")));
    let servers = join_all(names.iter().map(|name| lab.boot(name))).await;
    let stranger = lab.port(&lab.boot("vpn").await).await;
    let routes = json!([{"destination": "10.244.99.0/24", "nexthop": address(&stranger, '.')},
        {"destination": "10.244.1.0/24", "nexthop": "10.0.0.253"}, {"destination": "192.0.2.0/24", "nexthop": "10.0.0.253"}]);
    lab.call(Method::PUT, "network", &site.router_path(), json!({"router": {"routes": routes}})).await;
    replace_file(
        &cluster.file("cloud.conf"),
        &lab.config(&format!("[Route]\nrouter-id={}", lab.facts["router"])),
    );
    cluster.register(names.iter().map(|name| joining(name))).await;

    let (status, plan) = site.diagnose(&["plan", "-o=json"]);
    let plan = &serde_json::from_str::<Value>(&plan).unwrap()["routes"];
    assert_eq!((status, plan["changes"].as_array().unwrap().len()), (3, 1), "{plan}");
    assert!(
        plan["changes"][0].as_str().unwrap().starts_with("delete the route to 10.244.1.0/24 via 10.0.0.253")
    );
    assert!(plan["foreign"][0].as_str().unwrap().ends_with(stranger["id"].as_str().unwrap()));
    assert_eq!(site.count("PUT", ""), 0);

    let controller = Controller::spawn(cluster.command("openstack").args(site.flags()));
    cluster.uninitialized_count_is(0).await;
    cluster.event("cloud-controller-manager", "ForeignRoutesKept", "10.244.99.0/24").await;
    until("the dead route is deleted", async || site.next_hops("10.244.1.0/24").await.is_empty()).await;

    let writes = site.count("PUT", "/routers/");
    let ranges =
        Vec::from_iter((0..10).map(|n| [format!("10.244.{n}.0/24"), format!("fd00:244:0:{}::/64", n + 1)]));
    join_all(
        names.iter().zip(&ranges).map(async |(name, [v4, v6])| cluster.assign_ranges(name, &[v4, v6]).await),
    )
    .await;
    for ((name, server), [v4, v6]) in names.iter().zip(&servers).zip(&ranges) {
        assert_eq!(cluster.network_condition(name, "RouteCreated").await["status"], "False");
        let port = lab.port(server).await;
        assert_eq!(
            [site.next_hops(v4).await, site.next_hops(v6).await],
            [[address(&port, '.')], [address(&port, ':')]]
        );
        let pairs = port["allowed_address_pairs"].to_string();
        assert!(pairs.contains(v4) && pairs.contains(v6), "{pairs}");
    }
    assert!(site.count("PUT", "/routers/") - writes <= 3, "{:#?}", lab.requests());

    cluster.delete(&node_path("node-0")).await;
    for range in &ranges[0] {
        until("its route is deleted", async || site.next_hops(range).await.is_empty()).await;
    }
    assert_eq!(
        (site.next_hops(&ranges[0][0]).await, &lab.port(&servers[0]).await["allowed_address_pairs"]),
        (vec![], &json!([]))
    );
    assert_eq!(
        [site.next_hops("10.244.99.0/24").await.len(), site.next_hops("192.0.2.0/24").await.len()],
        [1, 1]
    );
    controller.assert_never_logged("Failed");

    let report = serde_json::from_str(&site.diagnose(&["doctor", "-o=json"]).1).unwrap();
    assert_eq!(finding(&report, "foreign-routes")["severity"], "warning");
    assert_eq!(site.diagnose(&["plan"]).0, 0);
    drop(controller);

    // One pass is all that a refresh does, and the simulation shows that there is one in five minutes.
    // It takes three calls, and the check of the router at start takes a fourth.
    let calls = site.count("", "/v2.0/");
    let flags = ["--controllers=route", "--leader-elect=false"];
    let controller = Controller::spawn(cluster.command("openstack").args(site.flags()).args(flags));
    controller.logs("ForeignRoutesKept").await;
    until("Neutron has logged the pass", async || site.count("", "/v2.0/") >= calls + 4).await;
    assert_eq!(site.count("", "/v2.0/"), calls + 4);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a control plane and OpenStack with packets"]
async fn a_real_openstack_carries_packets_between_pods_along_routes() {
    let site = Site { lab: Lab::with_packets("pods", "10.0.3").await, cluster: Cluster::start().await };
    let Site { lab, cluster } = &site;
    let pods = |number: usize| [format!("10.244.{number}.2"), format!("fd00:244:0:{number}::2")];
    let names = ["node-1", "node-2", "node-3"];
    let mut hosts = join_all(names.map(|name| Host::boot(lab, name))).await;
    for (number, host) in (1..).zip(&mut hosts) {
        for pod in pods(number) {
            host.add_address(&pod);
        }
        host.respond_on(8080);
    }
    let group = lab.port(&hosts[0].server).await["security_groups"][0].take();
    for (family, range) in [("IPv4", "10.244.0.0/16"), ("IPv6", "fd00:244::/48")] {
        let rule = json!({"security_group_id": group, "direction": "ingress", "ethertype": family, "remote_ip_prefix": range});
        lab.call(Method::POST, "network", "/v2.0/security-group-rules", json!({"security_group_rule": rule}))
            .await;
    }
    // From the first node's pod to another's, in both families and both protocols.
    let clients_of = |number: usize| {
        let mut clients = Vec::new();
        for (source, target) in pods(1).iter().zip(pods(number)) {
            let client = Client::new(&hosts[0], source, &target, 8080);
            clients.extend([client.clone().udp(), client]);
        }
        clients
    };
    let join = async |number: usize| {
        let name = names[number - 1];
        cluster.register([joining(name)]).await;
        let ranges = [format!("10.244.{number}.0/24"), format!("fd00:244:0:{number}::/64")];
        cluster.assign_ranges(name, &[&ranges[0], &ranges[1]]).await;
    };

    replace_file(
        &cluster.file("cloud.conf"),
        &lab.config(&format!("[Route]\nrouter-id={}", lab.facts["router"])),
    );
    let _controller = Controller::spawn(cluster.command("openstack").args(site.flags()));
    join(1).await;
    join(2).await;
    for client in clients_of(2) {
        client.reaches(&["node-2"]).await;
        assert_eq!(client.ask().await.unwrap().peer, client.source);
    }
    assert!(join_all(clients_of(3).iter().map(Client::ask)).await.iter().all(Option::is_none));

    let streams: Vec<_> = clients_of(2).into_iter().map(Stream::start).collect();
    join(3).await;
    for client in clients_of(3) {
        client.reaches(&["node-3"]).await;
    }
    cluster.delete(&node_path("node-3")).await;
    join_all(clients_of(3).iter().map(Client::reaches_nobody)).await;
    for stream in streams {
        stream.assert_none_failed().await;
    }
}
