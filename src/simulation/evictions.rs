//! Acting on a machine that is down before Kubernetes gives up on its node, and the twins that must be left alone.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{
    Simulation, for_ever,
    machine::{Ailment, Machine, Power},
    running, seconds,
    world::{NODE_LEASES, World},
};
use crate::kubernetes::nodes::{
    Ready,
    keys::{KEEP, OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT, SHUTTING_DOWN_TAINT},
};

type Change<T> = fn(&mut T);

const FLAG: &str = "--out-of-service-taint";

fn is_evicted(world: &World) -> bool {
    world.node("1").unwrap().taints.iter().any(|taint| taint.effect == "NoExecute")
}

fn has_taint(key: &str) -> impl Fn(&World) -> bool {
    move |world| world.node("1").unwrap().has_taint(key)
}

fn is_clean(world: &World) -> bool {
    let node = world.node("1").unwrap();
    node.taints.is_empty() && node.last_heartbeat.is_none()
}

fn attach_a_volume(simulation: &Simulation) {
    let volumes = json!([{"name": "data", "devicePath": ""}]);
    simulation.world().edit_node("1", |node| node["status"]["volumesAttached"] = volumes);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_goes_down_has_its_taint_within_19_s_and_not_before_12() {
    let cases: [(&str, Change<Machine>, &str); 8] = [
        ("", Machine::terminate, OUT_OF_SERVICE_TAINT),
        ("", |machine| machine.power = Power::Terminating(for_ever()), SHUTTING_DOWN_TAINT),
        ("", |machine| machine.power = Power::Terminating(Instant::now() + seconds(9)), SHUTTING_DOWN_TAINT),
        ("", Machine::stop, SHUTDOWN_TAINT),
        (FLAG, Machine::stop, OUT_OF_SERVICE_TAINT),
        (FLAG, |machine| machine.power = Power::Stopping(for_ever()), SHUTTING_DOWN_TAINT),
        (FLAG, |machine| machine.power = Power::Stopping(Instant::now() + seconds(9)), SHUTTING_DOWN_TAINT),
        ("--node-monitor-period=5m", Machine::terminate, OUT_OF_SERVICE_TAINT),
    ];
    for (flags, change, taint) in cases {
        for phase in 0..10 {
            let (simulation, _leader) = running(2, flags).await;
            simulation.run_for(Duration::from_millis(phase * 1037)).await;
            simulation.change(1..2, change);
            let taken = simulation.time_until(has_taint(taint)).await;
            assert!((seconds(12)..=seconds(19)).contains(&taken), "{taint} {flags}: {taken:?}");
            simulation.run_for(seconds(5)).await;
            let world = simulation.world();
            assert!(has_taint(taint)(&world) && world.node("1").unwrap().ready == Ready::True);
            assert_eq!(world.count_events("InstanceGone") + world.count_events("NodeRecovered"), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn volumes_are_forced_off_only_once_two_answers_say_that_the_machine_is_off() {
    let (simulation, _leader) = running(2, FLAG).await;
    simulation.world().heartbeat(1);
    simulation.change(1..2, |machine| machine.power = Power::Stopping(Instant::now() + seconds(15)));
    simulation.time_until(|world| world.machines[1].power == Power::Off).await;
    let taken = simulation.time_until(has_taint(OUT_OF_SERVICE_TAINT)).await;
    assert!((seconds(12)..=seconds(19)).contains(&taken), "{taken:?}");
}

#[tokio::test(start_paused = true)]
async fn pods_stay_on_a_machine_that_is_cut_off_unlisted_flickering_rebooting_or_wrongly_called_stopped() {
    let cases: [Change<Machine>; 6] = [
        |machine| machine.cut_off_until = for_ever(),
        |machine| machine.hidden.end = for_ever(),
        |machine| {
            machine.cut_off_until = for_ever();
            machine.hidden.end = Instant::now() + seconds(11);
        },
        // Long enough for two answers, and over before Kubernetes gives up on the node.
        |machine| {
            machine.cut_off_until = for_ever();
            machine.hidden.end = Instant::now() + seconds(30);
        },
        |machine| machine.cut_off_until = Instant::now() + seconds(30),
        |machine| machine.called_stopped_until = Some(for_ever()),
    ];
    for change in cases {
        let (simulation, _leader) = running(2, &format!("{FLAG} --node-status-update-frequency=5s")).await;
        simulation.change(1..2, change);
        simulation.run_for(seconds(400)).await;
        assert!(is_clean(&simulation.world()) && simulation.world().counts.evictions == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_is_over_before_the_second_look_evicts_nothing() {
    let (simulation, _leader) = running(2, FLAG).await;
    simulation.change(1..2, |machine| {
        machine.stop();
        machine.cut_off_until = Instant::now() + seconds(35);
    });
    simulation.run_for(seconds(11)).await;
    simulation.change(1..2, |machine| machine.power = Power::On);
    simulation.run_for(seconds(60)).await;
    assert_eq!(simulation.world().counts.evictions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_exempt_or_has_no_lease_is_not_evicted_early() {
    let cases: [(&str, Change<World>); 4] = [
        ("", |world| world.edit_node("1", |node| node["metadata"]["annotations"][KEEP] = "true".into())),
        ("", |world| drop(world.storage.objects.remove(&format!("{NODE_LEASES}/1")))),
        ("--node-deletion-delay=1m", |_| {}),
        ("--cloud-poll-period=0 --node-status-update-frequency=5s", |_| {}),
    ];
    for (flags, prepare) in cases {
        let (simulation, _leader) = running(2, flags).await;
        simulation.change(1..2, Machine::terminate);
        prepare(&mut simulation.world());
        simulation.time_until(|world| world.node("1").is_none_or(|node| node.ready == Ready::Unknown)).await;
        assert_eq!(simulation.world().counts.evictions, 0, "{flags}");
    }
}

#[tokio::test(start_paused = true)]
async fn when_over_a_fifth_of_a_large_cluster_goes_at_once_kubernetes_keeps_its_own_pace() {
    for (nodes, gone, evicted) in [(100, 20, 20), (100, 21, 0), (12, 10, 10)] {
        let (simulation, _leader) = running(nodes, "").await;
        simulation.change(0..gone, Machine::terminate);
        simulation.time_until(|world| world.counts.deletions == gone).await;
        assert_eq!(simulation.world().counts.evictions, evicted, "{gone} of {nodes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mass_shutdown_is_left_to_kubernetes_after_an_outage_a_change_of_leader_or_a_long_time() {
    for has_outage in [false, true] {
        let (simulation, leader) = running(40, "").await;
        if has_outage {
            simulation.world().faults.cloud_down = Instant::now() + seconds(50);
        }
        simulation.change(10..40, |machine| machine.power = Power::Terminating(for_ever()));
        simulation.run_for(seconds(400)).await;
        drop(leader);
        let _leader = simulation.start_replica("");
        simulation.run_for(seconds(100)).await;
        assert_eq!(simulation.world().counts.evictions, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exemption_that_comes_late_lifts_an_early_taint() {
    let (simulation, _leader) = running(2, "").await;
    simulation.change(1..2, Machine::terminate);
    simulation.time_until(is_evicted).await;
    simulation.world().edit_node("1", |node| node["metadata"]["annotations"][KEEP] = "true".into());
    assert!(simulation.time_until(|world| !is_evicted(world)).await <= seconds(1));
    simulation.run_for(seconds(100)).await;
    assert!(is_clean(&simulation.world()));
}

#[tokio::test(start_paused = true)]
async fn machines_that_were_stopped_long_ago_are_no_mass_shutdown_to_a_new_leader() {
    let (simulation, leader) = running(40, "").await;
    simulation.change(10..40, Machine::stop);
    simulation.run_for(seconds(100)).await;
    drop(leader);
    let _leader = simulation.start_replica("");
    simulation.run_for(seconds(30)).await;
    simulation.change(1..2, Machine::terminate);
    assert!(simulation.time_until(is_evicted).await <= seconds(19));
}

#[tokio::test(start_paused = true)]
async fn early_taints_outlast_a_change_of_leader_and_go_when_the_machine_or_its_kubelet_returns() {
    let returns: [Change<World>; 3] = [
        |world| {
            world.machines[1].power = Power::On;
            world.machines[1].cut_off_until = for_ever();
        },
        |world| {
            world.machines[1].power = Power::On;
            world.faults.cloud_down = for_ever();
        },
        |world| {
            world.machines[1].power = Power::On;
            world.machines[1].called_stopped_until = Some(for_ever());
        },
    ];
    for comes_back in returns {
        let (simulation, leader) = running(2, FLAG).await;
        simulation.world().heartbeat(1);
        simulation.change(1..2, Machine::stop);
        simulation.time_until(is_evicted).await;
        leader.stop.cancel();
        let _leader = simulation.start_replica(FLAG);
        simulation.run_for(seconds(8)).await;
        assert!(is_evicted(&simulation.world()) && simulation.world().count_events("NodeRecovered") == 0);

        comes_back(&mut simulation.world());
        assert!(simulation.time_until(is_clean).await <= seconds(7));
        assert_eq!(simulation.world().node("1").unwrap().ready, Ready::True);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_renews_again_gets_its_pods_back_before_it_is_ready() {
    let (simulation, _leader) = running(2, FLAG).await;
    simulation.change(1..2, Machine::stop);
    simulation.run_for(seconds(100)).await;
    simulation.change(1..2, |machine| {
        machine.power = Power::On;
        machine.called_stopped_until = Some(for_ever());
        machine.booting_until = for_ever();
    });
    assert!(simulation.time_until(|world| !is_evicted(world)).await <= seconds(7));
    simulation.run_for(seconds(100)).await;
    assert_eq!(simulation.world().counts.evictions, 1);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_queued_for_long_starts_again_from_new_evidence() {
    let (simulation, _leader) = running(3, &format!("{FLAG} --concurrent-node-syncs=1")).await;
    simulation.change(2..3, |machine| {
        machine.afflict(Ailment::WritesTake(10));
        machine.stop();
    });
    simulation.run_for(seconds(5)).await;
    simulation.world().heartbeat(1);
    simulation.change(1..2, Machine::stop);
    simulation.time_until(|world| world.counts.heartbeat_reads >= 4).await;
    simulation.change(1..2, |machine| machine.power = Power::On);
    simulation.run_for(seconds(60)).await;
    assert!(
        simulation.world().events.iter().all(|(node, reason)| node != "1" || reason != "NodeOutOfService")
    );
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_for_volumes_to_be_detached_and_at_most_a_minute() {
    for flags in ["", "--cloud-poll-period=0"] {
        for (is_detached, expected) in [(true, 20..=21), (false, 60..=66)] {
            let (simulation, _leader) = running(2, flags).await;
            attach_a_volume(&simulation);
            simulation.change(1..2, Machine::terminate);
            simulation.time_until(|world| world.node("1").unwrap().ready == Ready::Unknown).await;
            let start = Instant::now();
            simulation.run_for(seconds(20)).await;
            assert!(has_taint(OUT_OF_SERVICE_TAINT)(&simulation.world()));
            if is_detached {
                simulation.world().edit_node("1", |node| node["status"]["volumesAttached"] = json!([]));
            }
            simulation.time_until(|world| world.node("1").is_none()).await;
            assert!(expected.contains(&start.elapsed().as_secs()), "{flags}: {:?}", start.elapsed());
            assert_eq!(simulation.world().count_events("DeletionHeld"), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn volumes_get_their_minute_after_a_delay_or_an_exemption_too() {
    let (simulation, _leader) = running(2, "--node-deletion-delay=3m").await;
    attach_a_volume(&simulation);
    simulation.world().edit_node("1", |node| node["metadata"]["annotations"][KEEP] = "true".into());
    simulation.change(1..2, Machine::terminate);
    simulation.run_for(seconds(600)).await;
    assert!(is_clean(&simulation.world()));
    simulation.world().edit_node("1", |node| node["metadata"]["annotations"][KEEP] = "false".into());
    assert!(simulation.time_until(has_taint(OUT_OF_SERVICE_TAINT)).await <= seconds(1));
    assert!(simulation.time_until(|world| world.node("1").is_none()).await >= seconds(59));
}

#[tokio::test(start_paused = true)]
async fn a_label_follows_a_change_that_the_poll_shows_within_seconds() {
    let (simulation, _leader) = running(2, "").await;
    for host in [Some("a"), Some("b"), None] {
        simulation.change(1..2, |machine| machine.host = host);
        let follows = |world: &World| world.node("1").unwrap().labels.get("simulated/host") == host;
        assert!(simulation.time_until(follows).await <= seconds(6));
    }
}

#[tokio::test(start_paused = true)]
async fn the_poll_costs_12_calls_a_minute_and_yields_to_throttling_and_failures() {
    let cases: [(&str, Change<World>, _); 4] = [
        ("", |_| {}, 120..=120),
        ("--cloud-poll-period=0", |_| {}, 0..=0),
        ("", |world| world.faults.cloud_throttles = for_ever(), 0..=0),
        ("", |world| world.faults.lists_fail = for_ever(), 5..=14),
    ];
    for (flags, prepare, expected) in cases {
        let (simulation, _leader) = running(2, flags).await;
        let _standby = simulation.start_replica(flags);
        prepare(&mut simulation.world());
        let before = simulation.world().counts.polls;
        simulation.run_for(seconds(600)).await;
        let polls = simulation.world().counts.polls - before;
        assert!(expected.contains(&polls), "{polls} is not in {expected:?}");
    }
}

#[cfg(feature = "load-balancers")]
#[tokio::test(start_paused = true)]
async fn only_with_load_balancers_is_a_dead_machine_tainted_whose_pods_are_left_alone() {
    for flags in ["", "--manage-load-balancers"] {
        for poll in ["5s", "0"] {
            let (simulation, _leader) = running(2, &format!("{flags} --cloud-poll-period={poll}")).await;
            simulation.world().edit_node("1", |node| node["metadata"]["annotations"][KEEP] = "true".into());
            simulation.change(1..2, Machine::terminate);
            simulation.run_for(seconds(if poll == "0" { 80 } else { 19 })).await;
            let world = simulation.world();
            assert_eq!(has_taint(SHUTDOWN_TAINT)(&world), !flags.is_empty(), "{poll}");
            assert_eq!(world.counts.evictions, 0);
        }
    }
}
