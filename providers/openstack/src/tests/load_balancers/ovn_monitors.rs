//! Monitors that come, change and go on OVN.

use std::time::Duration;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use mock_clouds::octavia::UNPROBED;
use tokio::time::{Instant, timeout};

use super::{ovn::OVN, *};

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
