//! What OVN does differently.

use std::time::Duration;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use mock_clouds::octavia::{LEFT_OFFLINE, UNPROBED};
use tokio::time::{Instant, sleep, timeout};

use super::*;

const OVN: &str = "lb-provider=ovn\nmanage-security-groups=true";

fn local(protocol: Protocol) -> Service {
    let mut web = service("web", &[]);
    web.ports[0].protocol = protocol;
    web.health_check_node_port = Some(32000);
    web
}

#[tokio::test(start_paused = true)]
async fn an_edited_node_port_leaves_every_member_probed() {
    for is_serial in [false, true] {
        let rig = Rig::start(&format!(
            "{OVN}\ncreate-monitor=true\nprovider-requires-serial-api-calls={is_serial}"
        ))
        .await;
        let mut web = rig.serve(service("web", &[])).await;
        web.ports[0].node_port = Some(30081);
        rig.changes(&mut web).await;
        let pool = rig.pool();
        assert_eq!(rig.members(), ["10.0.0.1:30081", "10.0.0.2:30081"]);
        assert!(pool.monitor.is_some() && pool.members.iter().all(|member| member[UNPROBED].is_null()));
    }
}

#[tokio::test(start_paused = true)]
async fn monitors_that_come_back_probe_every_member() {
    type Edit = fn(&mut Service);
    let off: Edit = |web| annotate(web, &[("enable-health-monitor", "false")]);
    let on: Edit = |web| annotate(web, &[("enable-health-monitor", "true")]);
    let one_port: Edit = |web| web.ports.truncate(1);
    let other_node_ports: Edit = |web| {
        web.ports[0].node_port = Some(31080);
        web.ports[1].node_port = Some(31443);
    };
    for edits in [vec![off, on], vec![off, one_port, on], vec![other_node_ports]] {
        let rig = Rig::start(&format!("{OVN}\ncreate-monitor=true")).await;
        let mut web = service("web", &[]);
        web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
        let mut web = rig.serve(web).await;
        for edit in edits {
            edit(&mut web);
            rig.changes(&mut web).await;
        }
        let pools = rig.balancers().remove(0).pools;
        assert_eq!(pools.len(), web.ports.len());
        for pool in pools {
            assert!(pool.monitor.is_some());
            assert!(pool.members.iter().all(|member| member[UNPROBED].is_null()), "{pool:?}");
        }
    }
}

/// The monitor's delay and timeout, and the failures that take a member down.
fn pace_of_the_monitor(rig: &Rig) -> [u64; 3] {
    let monitor = rig.pool().monitor.unwrap();
    ["delay", "timeout", "max_retries_down"].map(|field| monitor[field].as_u64().unwrap())
}

fn set_the_monitors_age(rig: &Rig, seconds: i64) {
    let created = Timestamp::now() - SignedDuration::from_secs(seconds);
    let created = created.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    rig.octavia_with(|it| it.balancers[0].pools[0].monitor.as_mut().unwrap()["created_at"] = created.into());
}

#[tokio::test(start_paused = true)]
async fn a_monitor_that_is_added_to_a_port_allows_many_failures_at_first() {
    // A negative age is that of a cloud whose clock is far ahead.
    for age in [90, -3600] {
        let rig = Rig::start(&format!("{OVN}\nmonitor-delay=2s\nmonitor-timeout=1s")).await;
        let mut web = rig.serve(service("web", &[])).await;
        annotate(&mut web, &[("enable-health-monitor", "true")]);
        let made = rig.changes(&mut web).await;
        assert!(made.iter().any(|change| change.ends_with("in its first 90 s")), "{made:?}");
        assert_eq!(pace_of_the_monitor(&rig), [5, 3, 10]);

        // A new leader leaves it so, and has it read again.
        let octavia = rig.octavia().await;
        let outcome = settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap();
        assert_eq!(outcome.made, [""; 0]);
        assert_eq!(octavia.changed_services().await.unwrap(), [web.uid.clone()].into());

        set_the_monitors_age(&rig, age);
        let outcome = settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap();
        assert_eq!((outcome.errors, outcome.plan.warnings), (Vec::new(), Vec::new()));
        assert_eq!(pace_of_the_monitor(&rig), [2, 1, 3]);
        assert_eq!(rig.pool().monitor.unwrap()["tags"], json!([]));

        octavia.changed_services().await.unwrap();
        settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap();
        assert_eq!(octavia.changed_services().await.unwrap(), [].into());
    }
}

#[tokio::test(start_paused = true)]
async fn other_monitors_have_their_own_settings_from_the_start() {
    let rig = Rig::start(&format!("{OVN}\ncreate-monitor=true")).await;
    let mut web = rig.serve(service("web", &[])).await;
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    assert_eq!(pace_of_the_monitor(&rig), [5, 3, 3], "on a new load balancer");

    for (settings, protocol, is_local) in
        [("", Protocol::Tcp, false), (OVN, Protocol::Udp, false), (OVN, Protocol::Tcp, true)]
    {
        let rig = Rig::start(settings).await;
        let mut web = service("web", &[]);
        web.ports[0].protocol = protocol;
        let mut web = rig.serve(web).await;
        annotate(&mut web, &[("enable-health-monitor", "true")]);
        if is_local {
            web.health_check_node_port = Some(32000);
        }
        rig.changes(&mut web).await;
        assert_eq!(pace_of_the_monitor(&rig), [5, 3, 3], "{settings:?}, {protocol:?}, local: {is_local}");
    }
}

#[tokio::test(start_paused = true)]
async fn first_settings_and_those_of_a_user_are_not_taken_for_each_other() {
    const FAILURES: &str = "health-monitor-max-retries-down";
    let rig = Rig::start(OVN).await;
    let mut web = rig.serve(service("web", &[])).await;
    annotate(&mut web, &[("enable-health-monitor", "true"), (FAILURES, "99")]);
    rig.changes(&mut web).await;
    set_the_monitors_age(&rig, 90);
    rig.changes(&mut web).await;
    assert_eq!(pace_of_the_monitor(&rig), [5, 3, 3]);

    let rig = Rig::start(&format!("{OVN}\ncreate-monitor=true")).await;
    let mut web = rig.serve(service("web", &[(FAILURES, "10")])).await;
    annotate(&mut web, &[(FAILURES, "2")]);
    rig.changes(&mut web).await;
    assert_eq!(pace_of_the_monitor(&rig), [5, 3, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_monitor_gets_its_own_settings_as_soon_as_the_policy_is_local() {
    let rig = Rig::start(OVN).await;
    let mut web = rig.serve(service("web", &[])).await;
    annotate(&mut web, &[("enable-health-monitor", "true")]);
    rig.changes(&mut web).await;

    web.health_check_node_port = Some(32000);
    rig.changes(&mut web).await;
    assert_eq!(pace_of_the_monitor(&rig), [5, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_edited_monitor_leaves_no_listener_pending_and_holds_up_no_member() {
    let mut rig = Rig::start(&format!("{OVN}\ncreate-monitor=true")).await;
    let mut web = rig.serve(service("web", &[])).await;
    let started = Instant::now();

    annotate(&mut web, &[("health-monitor-delay", "7")]);
    let outcome = rig.settle(&mut web).await.unwrap();
    assert_eq!((outcome.errors, outcome.plan.warnings), (Vec::new(), Vec::new()));
    assert_eq!(rig.pool().monitor.unwrap()["delay"], 7);
    assert_eq!(rig.listener()["provisioning_status"], "ACTIVE");

    rig.cluster.backends.push(node(3));
    rig.changes(&mut web).await;
    assert_eq!(rig.members().len(), 3);
    assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());
}

/// A Service with a monitor, on a load balancer that has another pool.
async fn monitored_beside_a_guest(is_serial: bool) -> (Rig, Service) {
    let rig = Rig::start(&format!("{OVN}\nprovider-requires-serial-api-calls={is_serial}")).await;
    let web = rig.serve(service("web", &[("enable-health-monitor", "true")])).await;
    rig.serve(guest("guest", 81, &web.annotations[ID])).await;
    (rig, web)
}

fn count_left_offline(rig: &Rig) -> usize {
    rig.pool().members.iter().filter(|member| member[LEFT_OFFLINE] == true).count()
}

fn mark_a_member_offline(rig: &Rig) {
    rig.octavia_with(|it| {
        let member = &mut it.balancers[0].pools[0].members[0];
        member[LEFT_OFFLINE] = true.into();
        member["operating_status"] = "OFFLINE".into();
    });
}

#[tokio::test(start_paused = true)]
async fn members_are_sent_again_once_their_monitor_has_gone_beside_another_pool() {
    for is_serial in [false, true] {
        let (rig, mut web) = monitored_beside_a_guest(is_serial).await;

        annotate(&mut web, &[("enable-health-monitor", "false")]);
        let outcome = rig.settle(&mut web).await.unwrap();
        assert_eq!((outcome.errors, outcome.plan.warnings), (Vec::new(), Vec::new()));
        assert_eq!(count_left_offline(&rig), 0);
        assert!(rig.pool().monitor.is_none());

        // As a leader that was killed in between leaves them.
        mark_a_member_offline(&rig);
        rig.changes(&mut web).await;
        assert_eq!(count_left_offline(&rig), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_a_busy_ovn_marks_offline_late_is_sent_again_with_no_failure() {
    let (rig, mut web) = monitored_beside_a_guest(false).await;
    let all_are_sent = async {
        while rig.pool().monitor.is_some() || count_left_offline(&rig) > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let mark_late = async {
        timeout(Duration::from_secs(60), all_are_sent).await.expect("the members are sent again");
        mark_a_member_offline(&rig);
    };

    annotate(&mut web, &[("enable-health-monitor", "false")]);
    let (made, ()) = tokio::join!(rig.changes(&mut web), mark_late);
    assert_eq!(made.iter().filter(|change| change.ends_with("send them again")).count(), 2, "{made:?}");
    assert_eq!(count_left_offline(&rig), 0);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_ovn_keeps_offline_counts_as_a_failure() {
    for is_serial in [false, true] {
        let (rig, mut web) = monitored_beside_a_guest(is_serial).await;
        let keep_offline = async {
            loop {
                mark_a_member_offline(&rig);
                sleep(Duration::from_millis(1)).await;
            }
        };

        annotate(&mut web, &[("enable-health-monitor", "false")]);
        let outcome = tokio::select! {
            outcome = timeout(Duration::from_secs(60), rig.settle(&mut web)) => outcome,
            () = keep_offline => unreachable!(),
        };
        let errors = outcome.expect("the sending ends").unwrap().errors;
        assert!(format!("{errors:?}").contains("keeps failing"), "{errors:?}");
    }
}

/// The statuses that OVN has set on the members of this pool since they were last sent.
fn overwritten_statuses(rig: &Rig, pool: usize) -> Vec<Value> {
    let members = rig.balancers().remove(0).pools.remove(pool).members;
    members.iter().map(|member| member["operating_status"].clone()).collect()
}

fn drain_the_first_node(rig: &mut Rig) {
    let first = rig.cluster.backends.remove(0);
    rig.cluster.excluded.push(first);
}

#[tokio::test(start_paused = true)]
async fn a_drained_member_is_sent_again_once_a_monitor_has_come_or_gone() {
    for is_serial in [false, true] {
        let mut rig = Rig::start(&format!("{OVN}\nprovider-requires-serial-api-calls={is_serial}")).await;
        let mut web = rig.serve(service("web", &[])).await;
        drain_the_first_node(&mut rig);
        rig.changes(&mut web).await;

        for (value, status) in [("true", "ONLINE"), ("false", "NO_MONITOR")] {
            annotate(&mut web, &[("enable-health-monitor", value)]);
            rig.changes(&mut web).await;
            assert_eq!(overwritten_statuses(&rig, 0), [Value::Null, status.into()], "serial: {is_serial}");
            assert_eq!(rig.pool().members[0]["admin_state_up"], false);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_status_is_corrected_as_soon_as_another_change_has_put_it_into_effect() {
    for (member, status) in [(0, "ONLINE"), (0, "ERROR"), (1, "OFFLINE")] {
        let mut rig = Rig::start(&format!("{OVN}\ncreate-monitor=true")).await;
        rig.cluster.backends.push(node(3));
        let mut web = service("web", &[]);
        web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
        let mut web = rig.serve(web).await;
        drain_the_first_node(&mut rig);
        let octavia = rig.octavia().await;
        let mut session = octavia.clone().open();
        settle(&mut session, &mut web, &rig.cluster).await.unwrap();
        assert_eq!(octavia.changed_services().await.unwrap(), [web.uid.clone()].into());

        for number in 4..7 {
            rig.octavia_with(|it| {
                it.balancers[0].pools[1].members[member]["operating_status"] = status.into()
            });
            rig.cluster.backends.push(node(number));
            let outcome = settle(&mut session, &mut web, &rig.cluster).await.unwrap();
            assert!(outcome.errors.is_empty(), "{outcome:?}");
            assert_eq!(overwritten_statuses(&rig, 1)[member], Value::Null, "{status}");
        }
    }
}

/// Sets the monitors of these Services at once, as one leader does.
async fn set_monitors_together(rig: &Rig, services: &mut [Service], value: &str) {
    let octavia = rig.octavia().await;
    let set = async |service: &mut Service| {
        annotate(service, &[("enable-health-monitor", value)]);
        let outcome = settle(&mut octavia.clone().open(), service, &rig.cluster).await.unwrap();
        assert!(outcome.plan.is_settled() && outcome.errors.is_empty(), "{outcome:?}");
    };
    join_all(services.iter_mut().map(set)).await;
}

#[tokio::test(start_paused = true)]
async fn services_that_get_their_monitors_at_once_share_one_probe_port() {
    for is_serial in [false, true] {
        let rig = Rig::start(&format!("{OVN}\nprovider-requires-serial-api-calls={is_serial}")).await;
        rig.octavia_with(|it| it.change_time = Duration::from_secs(5));
        let mut services = ["a", "b", "c"].map(|name| service(name, &[]));

        for (value, ports) in [("true", 1), ("false", 0), ("true", 1)] {
            set_monitors_together(&rig, &mut services, value).await;
            assert_eq!(rig.octavia_with(|it| it.probe_ports.ports.len()), ports, "serial: {is_serial}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn monitors_do_not_wait_long_for_a_probe_port_that_never_comes() {
    let rig = Rig::start(OVN).await;
    rig.octavia_with(|it| it.probe_ports.are_never_made = true);
    let mut services = ["a", "b", "c", "d", "e", "f"].map(|name| service(name, &[]));

    let all_are_served = set_monitors_together(&rig, &mut services, "true");
    timeout(Duration::from_secs(60), all_are_served).await.expect("no write waits for its whole minute");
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
