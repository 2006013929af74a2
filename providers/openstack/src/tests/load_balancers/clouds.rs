//! Clouds that are old, or lack something, and settings that are empty.

use mock_clouds::neutron::PUBLIC;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_old_api_is_sent_nothing_that_it_lacks() {
    let rig = Rig::start("availability-zone=a").await;
    rig.octavia_with(|it| it.version = Some(13));
    let mut dns = service("dns", &[("proxy-protocol", "v2")]);
    dns.ports =
        [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].map(|it| Port::new(it, 53, Some(30053))).into();
    dns.health_check_node_port = Some(32000);
    let Outcome { plan, errors, .. } = rig.settle(&mut dns).await.unwrap();

    let monitors: Vec<_> =
        rig.balancers()[0].pools.iter().map(|pool| pool.monitor.as_ref().unwrap()["type"].clone()).collect();
    assert_eq!((monitors, errors), (vec![json!("HTTP"), json!("UDP-CONNECT")], Vec::new()));
    assert_eq!(plan.refusals, ["SCTP port 53 needs Octavia's API 2.23, and this cloud has 2.13"]);
    for lack in ["v2 needs Octavia's API 2.22", "UDP needs Octavia's API 2.16"] {
        assert!(plan.warnings.concat().contains(lack), "{plan:?}");
    }
    let reads =
        rig.mock.calls("GET /load-balancer/").into_iter().filter(|call| call.path == "/load-balancer/");
    assert_eq!((rig.mock.calls("POST /load").len(), reads.count()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_hides_its_version_counts_as_new() {
    for status in [200, 300, 404] {
        let rig = Rig::start("").await;
        rig.mock.inject("GET /load-balancer/", 1, Reply::new(status, "<html></html>"));
        rig.serve(service("web", &[("proxy-protocol", "v2")])).await;
        assert_eq!(rig.pool().fields["protocol"], "PROXYV2");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_annotation_switches_off_the_keys_that_it_does_for_go() {
    let keys = [
        "default-tls-container-ref",
        "flavor-id",
        "availability-zone",
        "floating-network-id",
        "node-selector",
    ];
    let settings = keys.map(|key| format!("{key}=none\n")).concat();
    let rig = Rig::start(&format!("{settings}lb-method=SOURCE_IP\ncreate-monitor=true")).await;
    let mut web = service("web", &keys.map(|key| (key, "")));
    annotate(&mut web, &[("lb-method", ""), ("enable-health-monitor", ""), ("subnet-id", ""), ("class", "")]);
    rig.changes(&mut web).await;
    let fields = rig.balancers().remove(0).fields;
    assert!(fields["flavor_id"].is_null() && fields["availability_zone"].is_null());
    assert_eq!([&rig.listener()["protocol"], &rig.pool().fields["lb_algorithm"]], ["TCP", "SOURCE_IP"]);
    assert_eq!((rig.members().len(), rig.pool().monitor.is_some(), rig.floating_ips().len()), (2, true, 1));
}

#[tokio::test(start_paused = true)]
async fn an_empty_key_has_no_default_and_an_empty_label_value_matches_any() {
    let mut rig = Rig::start("lb-provider=\ncontainer-store=").await;
    rig.cluster.backends[1].labels.insert("pool".into(), "edge".into());
    rig.serve(service("web", &[("node-selector", "pool="), ("default-tls-container-ref", "elsewhere")]))
        .await;
    assert_eq!(rig.members(), ["10.0.0.2:30080"]);
    assert!(!rig.mock.calls("POST /load")[0].body.contains("provider"));
}

#[tokio::test(start_paused = true)]
async fn the_floating_ip_comes_from_the_network_that_the_router_leads_to() {
    let rig = Rig::start("").await;
    let other = json!({"id": "elsewhere", "router:external": true, "subnets": ["its-own"]});
    rig.mock.with(|project| project.neutron.networks.insert(0, other));
    rig.serve(service("web", &[])).await;
    rig.serve(service("other", &[("network-id", "net-private")])).await;
    assert!(
        rig.floating_ips().len() == 2
            && rig.floating_ips().iter().all(|ip| ip["floating_network_id"] == PUBLIC)
    );

    let mut wrong = service("wrong", &[("floating-network-id", "elsewhere")]);
    assert!(rig.failure(&mut wrong).await.contains("Set floating-network-id"));
}

#[tokio::test(start_paused = true)]
async fn a_cloud_without_security_groups_or_filters_is_served() {
    for lack in ["groups", "filters"] {
        let rig = Rig::start("").await;
        rig.mock.with(|project| {
            project.neutron.has_security_groups = lack != "groups";
            project.octavia.ignores_filters = lack == "filters";
            project.octavia.change_time = std::time::Duration::from_secs(2);
        });
        let mut both = [rig.serve(service("a", &[])).await, rig.serve(service("b", &[])).await];
        assert_ne!(both[0].ingress, both[1].ingress);
        assert_eq!(rig.octavia().await.inventory(&[]).await.unwrap().orphans.len(), 2);
        for service in &mut both {
            rig.delete(service).await;
        }
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_with_groups_of_its_own_takes_guests_that_have_no_source_ranges() {
    let rig = Rig::start("").await;
    let id = rig.octavia_with(|it| it.add(json!({"vip_sg_ids": ["a"]})).unwrap().id().to_owned());
    assert!(!rig.serve(guest("open", 81, &id)).await.ingress.is_empty());
    let mut restricted = guest("restricted", 82, &id);
    restricted.source_ranges = vec!["192.0.2.0/24".into()];
    rig.refuses(&restricted, "vip_sg_ids does not support source ranges").await;
}
