//! The evidence for a deletion, and the record of it.

use tokio::time::Instant;

use super::{
    Replica, Simulation, for_ever,
    machine::Ailment,
    running, seconds,
    world::{NODE_LEASES, World},
};
use crate::kubernetes::nodes::Ready;

/// Five nodes in zone 0, and so many in zone 1.
async fn two_zones(count: usize, flags: &str) -> (Simulation, Replica) {
    let (simulation, leader) = running(5, flags).await;
    simulation.launch(count, |machine| machine.zone = 1);
    simulation.run_for(seconds(30)).await;
    (simulation, leader)
}

fn is_unknown(name: &str) -> impl Fn(&World) -> bool {
    move |world| world.node(name).is_some_and(|node| node.ready == Ready::Unknown)
}

#[tokio::test(start_paused = true)]
async fn witnesses_that_died_too_are_replaced_at_once() {
    for (count, seed) in [8, 100].into_iter().flat_map(|count| (0..10).map(move |seed| (count, seed))) {
        let (simulation, _leader) = running(count, "").await;
        fastrand::seed(seed);
        // The first falls silent before the others, which look like good witnesses until then.
        simulation.change(0..1, |machine| machine.stop());
        simulation.run_for(seconds(60)).await;
        simulation.change(0..count * 3 / 8, |machine| machine.forget());
        simulation.change(count * 3 / 8..count * 6 / 8, |machine| machine.terminate());
        assert!(simulation.time_until(|world| world.node("0").is_none()).await <= seconds(20));
        simulation.time_until(is_unknown("1")).await;
        assert!(simulation.time_until(|world| world.counts.deletions == count * 6 / 8).await <= seconds(20));
        assert_eq!(simulation.world().count_events("DeletionHeld"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_witness_that_fails_or_hangs_every_call_does_not_hold_a_deletion() {
    for (ailment, seed) in
        [Ailment::Poisons, Ailment::Slows(100)].into_iter().flat_map(|a| (0..8).map(move |seed| (a, seed)))
    {
        let (simulation, _leader) = running(3, "").await;
        fastrand::seed(seed);
        simulation.change(0..1, |machine| machine.afflict(ailment));
        simulation.change(2..3, |machine| machine.forget());
        simulation.time_until(is_unknown("2")).await;
        let taken = simulation.time_until(|world| world.node("2").is_none()).await;
        assert!(taken <= seconds(45), "{ailment:?}: {taken:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_that_the_cloud_leaves_out_keeps_its_nodes() {
    let (simulation, leader) = two_zones(20, "").await;
    let back = Instant::now() + seconds(29 * 60);
    simulation.change(5..25, |machine| {
        (machine.hidden, machine.cut_off_until) = (Instant::now()..back, for_ever())
    });
    // When the zone is back, one of its nodes is left out of one more answer.
    simulation.change(5..6, |machine| machine.hidden.end += seconds(11));
    simulation.run_for(seconds(120)).await;
    assert_eq!(simulation.world().count_events("DeletionHeld"), 20);
    assert!(leader.metrics().contains("ccm_held_deletions{reason=\"zone_vanished\"} 20"));

    simulation.run_for(seconds(40 * 60)).await;
    assert_eq!(simulation.world().counts.deletions, 0);
    assert!(leader.metrics().contains("ccm_held_deletions{reason=\"zone_vanished\"} 0"));
}

#[tokio::test(start_paused = true)]
async fn a_zone_that_was_emptied_cleans_up_and_proof_or_a_lone_node_is_not_held() {
    for (count, is_forgotten, flags, expected) in [
        (20, true, "", 1800..1815),
        (2, true, "--vanished-zone-grace=5m", 300..315),
        (20, true, "--vanished-zone-grace=0", 12..20),
        (1, true, "", 12..20),
        (20, false, "", 0..6),
    ] {
        let (simulation, _leader) = two_zones(count, flags).await;
        simulation.change(5..5 + count, |machine| machine.stop());
        simulation.run_for(seconds(64)).await;
        simulation.change(
            5..5 + count,
            |machine| if is_forgotten { machine.forget() } else { machine.terminate() },
        );
        let taken = simulation.time_until(|world| world.counts.deletions > 0).await;
        let rest = simulation.time_until(|world| world.counts.deletions == count).await;
        assert!(
            expected.contains(&taken.as_secs()) && rest < seconds(1),
            "{count} {flags}: {taken:?} {rest:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn time_with_the_wrong_credentials_does_not_use_up_a_zones_grace() {
    let (simulation, _leader) = two_zones(2, "--vanished-zone-grace=5m").await;
    simulation.world().faults.wrong_credentials = Instant::now() + seconds(600);
    simulation.change(5..7, |machine| machine.forget());
    assert!(simulation.time_until(|world| world.counts.deletions > 0).await >= seconds(900));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_come_back_while_their_deletions_queue_are_kept() {
    // A kubelet that is back renews its Lease first, and reports its status within ten seconds. Until it does,
    // the deletions under way are made, and so are those that get their turn within 5 s of their evidence.
    for (reports_status, most_late) in [(true, 0), (false, 2 * 32)] {
        // After this delay the silence is long enough even for a node that is not Ready, so only the version can save it.
        let (simulation, _leader) = running(151, "--node-deletion-delay=60s").await;
        simulation.change(1..151, |machine| {
            machine.afflict(Ailment::WritesTake(2));
            machine.forget();
        });
        simulation.time_until(|world| world.counts.deletions > 0).await;
        simulation.run_for(seconds(1)).await;
        let before = simulation.world().counts.deletions;
        for second in 0..30 {
            for name in (1..151).map(|number| number.to_string()) {
                let mut world = simulation.world();
                world.storage.objects.get_mut(&format!("{NODE_LEASES}/{name}")).unwrap()["spec"]["renewTime"] =
                    format!("again {second}").into();
                if reports_status {
                    world.set_ready(&name, Ready::False);
                }
            }
            tokio::time::sleep(seconds(1)).await;
        }
        let late = simulation.world().counts.deletions - before;
        assert!(before == 32 && late <= most_late, "{before} and then {late}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_deletions_that_outlasts_their_evidence_still_drains() {
    let (simulation, _leader) = running(151, "").await;
    simulation.change(1..151, |machine| {
        machine.afflict(Ailment::WritesTake(8));
        machine.forget();
    });
    simulation.time_until(|world| world.counts.deletions > 0).await;
    assert!(simulation.time_until(|world| world.counts.deletions == 150).await <= seconds(4 * 8 + 5));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_whose_reply_is_lost_is_still_recorded() {
    let (simulation, leader) = running(2, "").await;
    simulation.world().faults.deletion_replies_lost = true;
    simulation.change(1..2, |machine| machine.terminate());
    simulation.time_until(|world| world.count_events("DeletingNode") == 1).await;
    assert!(leader.metrics().contains("ccm_node_deletions_total 1"));
}

#[tokio::test(start_paused = true)]
async fn queued_events_are_sent_on_sigterm() {
    let (simulation, leader) = running(301, "").await;
    simulation.world().faults.seats = Some(100);
    simulation.change(1..301, |machine| machine.terminate());
    simulation.time_until(|world| world.counts.deletions == 300).await;
    assert!(simulation.world().count_events("DeletingNode") < 300);
    leader.stop.cancel();
    simulation.time_until(|_| leader.task.is_finished()).await;
    assert_eq!(simulation.world().count_events("DeletingNode"), 300);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_only_its_name_finds_is_no_witness() {
    let (simulation, _leader) = running(1, "").await;
    // This node has no providerID and is about to fall silent, so the two share their lookups.
    simulation.launch(1, |machine| machine.kubelet.omits_taint = true);
    simulation.change(0..1, |machine| {
        (machine.hidden, machine.cut_off_until) = (Instant::now()..for_ever(), for_ever())
    });
    simulation.run_for(seconds(2)).await;
    simulation.change(1..2, |machine| machine.cut_off_until = for_ever());
    simulation.run_for(seconds(120)).await;
    assert!(simulation.world().events.contains(&("0".into(), "DeletionHeld".into())));
}
