//! A fault in the cloud costs only the nodes that it touches.

use std::time::Duration;

use tokio::time::Instant;

use super::{for_ever, is_initialized, machine::Ailment, running, seconds, world::World};
use crate::{cloud::Credentials, kubernetes::nodes::keys};

fn count_shut_down(world: &World) -> usize {
    world.nodes().iter().filter(|node| node.has_taint(keys::SHUTDOWN_TAINT)).count()
}

/// How often a node was looked up, on average.
fn looks(world: &World, nodes: usize) -> f64 {
    world.lookups.iter().map(|(_, names)| names.len()).sum::<usize>() as f64 / nodes as f64
}

#[tokio::test(start_paused = true)]
async fn one_instance_that_fails_or_hangs_every_call_holds_up_no_other() {
    for (ailment, count, bound) in
        [(Ailment::Poisons, 20, 1), (Ailment::Poisons, 200, 2), (Ailment::Slows(100), 20, 16)]
    {
        let (simulation, _leader) = running(0, "").await;
        simulation.launch(count, |_| {});
        simulation.change(7..8, |machine| machine.afflict(ailment));
        let taken = simulation.time_until(|world| world.count_initialized() == count - 1).await;
        assert!(taken <= seconds(bound), "{ailment:?}: {taken:?}");
        simulation
            .time_until(|world| world.events.contains(&("7".into(), "InitializationFailed".into())))
            .await;
        assert_eq!(simulation.world().count_events("InitializationFailed"), 1);

        // From now on it is kept out of other nodes' lookups.
        simulation.world().lookups.clear();
        simulation.launch(1, |machine| machine.hidden.end += seconds(60));
        simulation.time_until(is_initialized(&count.to_string())).await;
        assert!(
            simulation
                .world()
                .lookups
                .iter()
                .all(|(_, names)| names.len() == 1 || !names.contains(&"7".into()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cloud_too_slow_for_a_whole_batch_still_makes_steady_progress() {
    let (simulation, leader) = running(201, "").await;
    drop(leader);
    simulation.change(1..201, |machine| machine.terminate());
    simulation.run_for(seconds(50)).await;
    // All 200 would take longer than a lookup may.
    simulation.world().faults.cloud_pace = Duration::from_millis(2500);
    let _leader = simulation.start_replica("--leader-elect=false");
    assert!(simulation.time_until(|world| world.counts.deletions > 0).await <= seconds(10));
    assert!(simulation.time_until(|world| world.counts.deletions == 200).await <= seconds(30));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_handles_the_nodes_outside_a_broken_cell() {
    for ailment in [Ailment::Fails, Ailment::Poisons, Ailment::Slows(100)] {
        let (simulation, leader) = running(45, "").await;
        drop(leader);
        simulation.change(0..30, |machine| {
            machine.afflict(ailment);
            machine.cut_off_until = for_ever();
        });
        simulation.change(30..40, |machine| machine.terminate());
        simulation.change(40..45, |machine| machine.stop());
        simulation.run_for(seconds(50)).await;
        let _leader = simulation.start_replica("");
        let is_handled = |world: &World| world.counts.deletions == 10 && count_shut_down(world) == 5;
        // It first waits 15 s for the old leader's Lease.
        let taken = simulation.time_until(is_handled).await - seconds(15);
        assert!(
            taken <= seconds(if ailment == Ailment::Slows(100) { 120 } else { 5 }),
            "{ailment:?}: {taken:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_join_by_id_while_lists_fail() {
    let (simulation, _leader) = running(0, "").await;
    simulation.world().faults.lists_fail = for_ever();
    simulation.launch(200, |machine| machine.kubelet.reports_system_uuid = true);
    assert!(simulation.time_until(|world| world.count_initialized() == 200).await <= seconds(5));
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_few_calls_and_throttling_costs_none() {
    for (is_throttled, most_calls) in [(false, 10), (true, 1)] {
        let (simulation, _leader) = running(3, "").await;
        simulation.world().faults.cloud_down = for_ever();
        if is_throttled {
            simulation.world().faults.cloud_throttles = for_ever();
        }
        simulation.world().lookups.clear();
        simulation.launch(200, |_| {});
        simulation.time_until(|world| world.count_events("InitializationFailed") > 0).await;
        assert_eq!(simulation.world().lookups.len(), most_calls);
    }
}

#[tokio::test(start_paused = true)]
async fn many_nodes_in_the_wrong_project_back_off_and_a_new_config_is_tried_at_once() {
    for presets in [false, true] {
        let (simulation, leader) = running(0, "").await;
        simulation.world().faults.wrong_credentials = for_ever();
        simulation.launch(200, |machine| machine.kubelet.presets_provider_id = presets);
        simulation.run_for(seconds(120)).await;
        simulation.world().lookups.clear();
        simulation.world().counts.heartbeat_reads = 0;
        simulation.run_for(seconds(300)).await;
        let per_minute = looks(&simulation.world(), 200) / 5.0;
        assert!((0.9..1.5).contains(&per_minute), "{per_minute}");
        assert!(simulation.world().counts.heartbeat_reads <= 200 * 5 * 3 / 2);

        simulation.world().faults.wrong_credentials = Instant::now();
        leader.cloud.put_into_use(std::sync::Arc::new(simulation.clone()), Credentials::Accepted);
        assert!(simulation.time_until(|world| world.count_initialized() == 200).await <= seconds(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_panics_gives_a_counted_failure() {
    let (simulation, leader) = running(0, "").await;
    simulation.world().faults.provider_panics = Instant::now() + seconds(3);
    simulation.launch(1, |_| {});
    simulation.time_until(is_initialized("0")).await;
    assert_eq!(simulation.world().count_events("InitializationFailed"), 1);
    assert!(leader.metrics().contains("ccm_cloud_answers_total{answer=\"failed\"} 1"));
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_refused_credentials_leads_only_if_no_other_will() {
    let (simulation, leader) = running(0, "").await;
    let refused = simulation.start_replica("");
    refused.cloud.put_into_use(std::sync::Arc::new(simulation.clone()), Credentials::Refused("401".into()));
    simulation.run_for(seconds(5)).await;
    assert!(refused.status.readiness_fault().is_some() && refused.status.liveness_fault().is_none());

    leader.stop.cancel();
    let taken = simulation.time_until(|world| world.leader == Some(refused.number)).await;
    assert!((seconds(10)..seconds(11)).contains(&taken), "{taken:?}");
    simulation.time_until(|world| world.count_events("CloudCredentialsRefused") == 1).await;

    let working = simulation.start_replica("");
    assert!(simulation.time_until(|world| world.leader == Some(working.number)).await <= seconds(61));
    simulation.run_for(seconds(300)).await;
    assert_eq!(simulation.world().leader, Some(working.number));
}

#[tokio::test(start_paused = true)]
async fn a_warning_on_the_lease_is_renewed_before_its_event_expires() {
    let (simulation, _leader) = running(1, "--node-selector=no=such").await;
    simulation.run_for(seconds(61 * 60)).await;
    assert_eq!(simulation.world().count_events("NoNodesManaged"), 3);
}
