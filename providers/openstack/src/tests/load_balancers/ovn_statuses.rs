//! Members whose status OVN has overwritten.

use std::time::Duration;

use mock_clouds::octavia::LEFT_OFFLINE;
use tokio::time::{sleep, timeout};

use super::{ovn::OVN, *};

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

#[tokio::test(start_paused = true)]
async fn a_drained_member_is_sent_again_once_a_monitor_has_come_or_gone() {
    for is_serial in [false, true] {
        let mut rig = Rig::start(&format!("{OVN}\nprovider-requires-serial-api-calls={is_serial}")).await;
        let mut web = rig.serve(service("web", &[])).await;
        rig.exclude(1);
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
        rig.exclude(1);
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
