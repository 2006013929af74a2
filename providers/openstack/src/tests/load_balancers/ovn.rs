//! What OVN does differently.

use std::time::Duration;

use tokio::time::Instant;

use super::*;

pub const OVN: &str = "lb-provider=ovn\nmanage-security-groups=true";

fn local(protocol: Protocol) -> Service {
    let mut web = service("web", &[]);
    web.ports[0].protocol = protocol;
    web.health_check_node_port = Some(32000);
    web
}

#[tokio::test(start_paused = true)]
async fn affinity_that_cannot_be_taken_off_gets_a_warning() {
    let rig = Rig::start(OVN).await;
    let mut web = service("web", &[]);
    web.has_client_ip_affinity = true;
    let mut web = rig.serve(web).await;
    web.has_client_ip_affinity = false;
    rig.warns(&mut web, "sessionAffinity has no effect on TCP port 80").await;
}

#[tokio::test(start_paused = true)]
async fn a_port_that_cannot_be_probed_for_pods_is_served_with_a_warning() {
    for (protocol, has_monitor, warning) in [
        (Protocol::Sctp, false, "SCTP port 80 has no monitor, since OVN"),
        (Protocol::Udp, true, "the probe of UDP port 80 cannot see which nodes have a pod"),
    ] {
        let rig = Rig::start(OVN).await;
        rig.warns(&mut local(protocol), warning).await;
        assert_eq!((rig.pool().monitor.is_some(), rig.octavia_with(|it| it.leaked_ports)), (has_monitor, 0));
    }
    let rig = Rig::start(OVN).await;
    assert_eq!(rig.settle(&mut local(Protocol::Tcp)).await.unwrap().plan.warnings, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_was_rejected_is_not_repeated_by_a_later_session() {
    let rig = Rig::start(OVN).await;
    rig.reject("kube_service");
    let octavia = rig.octavia().await;
    let mut web = service("web", &[]);
    for _ in 0..3 {
        settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap();
    }
    let creations = rig.mock.calls("POST /load-balancer");
    let with_ports = creations.iter().filter(|call| call.body.contains("listeners")).count();
    assert_eq!((creations.len(), with_ports), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn another_group_that_opens_a_node_port_holds_a_new_service_and_is_named_to_an_old_one() {
    let rule = |protocol: Value, first: Value, prefix: Value| {
        json!({"id": "r", "direction": "ingress", "ethertype": "IPv4", "protocol": protocol, "port_range_min": first,
            "port_range_max": first.as_u64().map(|_| 32767), "remote_ip_prefix": prefix})
    };
    let mut from_a_group = rule(Value::Null, Value::Null, Value::Null);
    from_a_group["remote_group_id"] = "default".into();
    for (rule, is_open) in [
        (rule("tcp".into(), 30000.into(), "0.0.0.0/0".into()), true),
        (rule("6".into(), 30000.into(), "198.51.100.0/24".into()), true),
        (rule(Value::Null, Value::Null, Value::Null), true),
        (rule("udp".into(), 30000.into(), "0.0.0.0/0".into()), false),
        (rule("tcp".into(), 31000.into(), "0.0.0.0/0".into()), false),
        (rule("tcp".into(), 30000.into(), "192.0.2.0/25".into()), false),
        (rule("tcp".into(), 30000.into(), "10.0.0.0/16".into()), false),
        (from_a_group, false),
    ] {
        let rig = Rig::start(OVN).await;
        let restricted = |name| {
            let mut restricted = service(name, &[]);
            restricted.source_ranges = vec!["192.0.2.0/24".into()];
            restricted
        };
        let mut old = rig.serve(restricted("old")).await;
        let group = json!({"id": "default", "name": "nodes", "security_group_rules": [rule]});
        rig.mock.with(|project| project.neutron.security_groups.push(group));

        let mut new = restricted("new");
        for service in [&mut old, &mut new] {
            let refusals = rig.settle(service).await.unwrap().plan.refusals.concat();
            assert_eq!(refusals.contains("security group nodes (default)"), is_open, "{rule}: {refusals}");
        }
        assert_eq!((old.ingress.is_empty(), new.ingress.is_empty()), (false, is_open), "{rule}");
        assert!(!rig.serve(service("open", &[])).await.ingress.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn affinity_is_the_method_of_a_new_pool_and_a_warning_on_an_old_one() {
    let rig = Rig::start(OVN).await;
    let mut web = rig.serve(service("web", &[])).await;
    web.has_client_ip_affinity = true;
    let before = rig.contents();
    rig.warns(&mut web, &format!("its pool {} made anew", rig.pool().fields["id"].as_str().unwrap())).await;
    assert_eq!(rig.contents(), before);

    rig.octavia_with(|it| {
        it.balancers[0].pools.clear();
        it.balancers[0].listeners[0]["default_pool_id"] = Value::Null;
    });
    assert_eq!(rig.settle(&mut web).await.unwrap().plan.warnings, [""; 0]);
    // The guest's pool would otherwise set the method for the owner's too.
    rig.serve(guest("guest", 81, &web.annotations[ID])).await;
    let methods: Vec<_> =
        rig.balancers()[0].pools.iter().map(|pool| pool.fields["lb_algorithm"].clone()).collect();
    assert_eq!(methods, ["SOURCE_IP", "SOURCE_IP"]);
}

#[tokio::test(start_paused = true)]
async fn a_users_own_port_gets_no_floating_ip() {
    let rig = Rig::start(OVN).await;
    let mut web = service("web", &[("port-id", "22222222-0000-4000-8000-000000000000")]);
    rig.refuses(&web, "a floating IP on the port in port-id").await;
    annotate(&mut web, &[(INTERNAL, "true")]);
    rig.changes(&mut web).await;
    annotate(&mut web, &[(INTERNAL, "false")]);
    rig.refuses(&web, "a floating IP on the port in port-id").await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_or_published_while_a_change_is_unfinished() {
    let mut rig = Rig::start(OVN).await;
    rig.octavia_with(|it| it.change_time = Duration::from_secs(8));
    let mut session = rig.octavia().await.open();
    let mut web = service("web", &[]);
    for step in ["create", "join", "leave", "delete"] {
        match step {
            "join" => rig.cluster.backends.push(node(3)),
            "leave" => drop(rig.cluster.backends.remove(0)),
            "delete" => (web.is_wanted, session) = (false, rig.octavia().await.open()),
            _ => {}
        }
        rig.mock.take_count();
        let Outcome { errors, plan, .. } = settle(&mut session, &mut web, &rig.cluster).await.unwrap();
        let writes = ["POST", "PUT", "DELETE"].map(|method| rig.mock.calls(&format!("{method} /load")).len());
        assert_eq!((errors, plan.warnings, writes.iter().sum()), (Vec::new(), Vec::new(), 1), "{step}");
        assert!(rig.balancers().iter().all(|balancer| balancer.ending.is_none()), "{step}");
    }
    rig.assert_empty();
}

#[tokio::test(start_paused = true)]
async fn a_part_that_stays_pending_is_waited_for_once() {
    let mut rig = Rig::start(OVN).await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.octavia_with(|it| it.balancers[0].pools[0].fields["provisioning_status"] = "PENDING_CREATE".into());
    let octavia = rig.octavia().await;
    for (number, waits) in [(3, true), (4, false)] {
        rig.cluster.backends.push(node(number));
        let started = Instant::now();
        let plan = settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap().plan;
        assert_eq!((rig.members().len(), started.elapsed().as_secs() >= 60), (number as usize, waits));
        assert!(plan.warnings[0].contains("is PENDING_CREATE"), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_provider_that_has_failover_is_advised_to_use_it() {
    for (settings, advice) in [(OVN, "how to have it made anew"), ("", "loadbalancer failover")] {
        let rig = Rig::start(settings).await;
        let mut web = rig.serve(service("web", &[])).await;
        rig.octavia_with(|it| it.balancers[0].fields["provisioning_status"] = "ERROR".into());
        assert!(rig.failure(&mut web).await.contains(advice), "{advice}");
    }
}
