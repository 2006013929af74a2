//! A fault in the API server, or on the way to it, costs only what it touches.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Simulation, for_ever, is_initialized, machine::Ailment, running, seconds, world::ELECTION_LEASES,
};

#[tokio::test(start_paused = true)]
async fn a_webhook_that_hangs_for_one_pool_delays_another_by_one_write_at_most() {
    for (count, joins_after, bound) in [(150, 1, 10), (150, 25, 10), (1000, 1, 11), (150, 120, 1)] {
        let (simulation, _leader) = running(0, "").await;
        simulation.launch(count, |machine| machine.afflict(Ailment::WritesTake(10)));
        simulation.run_for(seconds(joins_after)).await;
        simulation.world().launch("other");
        let taken = simulation.time_until(is_initialized("other")).await;
        assert!(taken <= seconds(bound), "{count} nodes, after {joins_after} s: {taken:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_refused_or_undone_backs_off_until_the_node_changes() {
    for (ailment, reason) in
        [(Ailment::TaintsRestored, "NodeUpdateFailed"), (Ailment::WritesRefused, "InitializationFailed")]
    {
        let (simulation, _leader) = running(0, "").await;
        simulation.launch(5, |machine| machine.afflict(ailment));
        simulation.run_for(seconds(90)).await;
        simulation.world().counts.node_writes = 0;
        simulation.run_for(seconds(300)).await;
        {
            let world = simulation.world();
            assert!((5 * 5..=5 * 7).contains(&world.counts.node_writes), "{:?}", world.counts);
            assert_eq!(world.count_events("Synced"), 0);
            assert!((5..=10).contains(&world.count_events(reason)), "{:?}", world.events);
        }

        simulation.change(0..1, |machine| machine.ailment = None);
        simulation.world().edit_node("0", |node| node["metadata"]["labels"]["pool"] = "exempt".into());
        assert!(simulation.time_until(is_initialized("0")).await <= seconds(1));
    }
}

#[tokio::test(start_paused = true)]
async fn concurrency_adapts_to_the_seats_that_there_are() {
    let (simulation, _leader) = running(0, "").await;
    simulation.world().faults.seats = Some(10);
    simulation.launch(200, |_| {});
    let taken = simulation.time_until(|world| world.count_initialized() == 200).await;
    let world = simulation.world();
    let counts = &world.counts;
    assert!(taken <= seconds(10) && counts.throttled_requests <= 30, "{taken:?} {counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_page_is_retried_and_a_throttled_watch_resumes() {
    let simulation = Simulation::new(0);
    simulation.world().faults.api_throttles = for_ever();
    simulation.launch(1000, |_| {});
    let _leader = simulation.start_replica("");
    assert!(simulation.time_until(|world| world.count_initialized() == 1000).await <= seconds(120));
    for _ in 0..10 {
        simulation.world().storage.end_watches();
        simulation.run_for(seconds(10)).await;
    }
    simulation.world().launch("next");
    simulation.time_until(is_initialized("next")).await;
    let world = simulation.world();
    let counts = &world.counts;
    assert!(
        counts.throttled_requests > 500 && counts.node_lists == 1 && counts.early_retries == 0,
        "{counts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_see_nodes_gives_way_and_stays_out() {
    for phase in 0..5 {
        let (simulation, leader) = running(1, "").await;
        let standby = simulation.start_replica("");
        simulation.run_for(seconds(5 + 3 * phase)).await;
        simulation.world().faults.nodes_blocked = (leader.number, for_ever());
        assert!(simulation.time_until(|world| world.leader == Some(standby.number)).await <= seconds(31));

        standby.stop.cancel();
        simulation.run_for(seconds(60)).await;
        assert_eq!(simulation.world().leader, None);
        simulation.world().faults.nodes_blocked.1 = Instant::now();
        assert!(simulation.time_until(|world| world.leader == Some(leader.number)).await <= seconds(5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_stops_seeing_nodes_does_not_take_the_lease() {
    let (simulation, leader) = running(1, "").await;
    let standby = simulation.start_replica("");
    simulation.run_for(seconds(5)).await;
    simulation.world().faults.nodes_blocked = (standby.number, for_ever());
    simulation.run_for(seconds(20)).await;
    leader.stop.cancel();
    simulation.run_for(seconds(5)).await;
    assert_eq!(simulation.world().leader, None);
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_noticed_within_a_minute() {
    // Where little was lost, the revision soon passes the old one, and only the nodes themselves differ.
    for lost_writes in [3, 1000] {
        let (simulation, _leader) = running(3, "").await;
        let backup = simulation.world().storage.back_up();
        for _ in 0..lost_writes {
            simulation.world().edit_node("2", |_| {});
        }
        simulation.run_for(Duration::from_millis(100)).await;
        simulation.world().storage.restore(backup);
        simulation.world().launch("next").booting_until = for_ever();
        assert!(simulation.time_until(is_initialized("next")).await <= seconds(31));
        assert_eq!(simulation.world().counts.node_lists, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_delivers_nothing_is_noticed_and_a_quiet_cluster_is_listed_once() {
    let (simulation, _leader) = running(3, "").await;
    simulation.run_for(seconds(600)).await;
    assert_eq!(simulation.world().counts.node_lists, 1);

    simulation.world().faults.watches_stuck = for_ever();
    simulation.run_for(seconds(20)).await;
    simulation.world().launch("next");
    assert!(simulation.time_until(is_initialized("next")).await <= seconds(31));
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_is_cleared_writes_nothing_until_it_holds_it_again() {
    let (simulation, _leader) = running(1, "").await;
    simulation.run_for(Duration::from_millis(100)).await;
    {
        let mut world = simulation.world();
        let path = format!("{ELECTION_LEASES}/cloud-controller-manager");
        let mut lease = world.storage.objects[&path].clone();
        lease["spec"]["holderIdentity"] = "".into();
        world.store(&path, Some(lease));
        world.leader = None;
        world.launch("next");
    }
    assert!(simulation.time_until(is_initialized("next")).await <= seconds(1));
    assert_eq!(simulation.world().count_events("LeaderElection"), 2, "its term ended");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_arrives_late_replaces_nothing_newer() {
    let flags = "--node-status-update-frequency=1s";
    let (simulation, leader) = running(5, flags).await;
    let _standby = simulation.start_replica(flags);
    simulation.world().faults.link_stalled = (leader.number, Instant::now() + seconds(25));
    simulation.change(0..5, |machine| machine.network = 1);
    simulation.run_for(seconds(5)).await;
    simulation.change(0..5, |machine| machine.network = 2);
    simulation.run_for(seconds(19)).await;

    let nodes = simulation.world().nodes();
    simulation.world().counts.node_writes = 0;
    simulation.run_for(seconds(5)).await;
    let world = simulation.world();
    assert!(world.counts.node_writes >= 5, "the late writes did arrive");
    assert_eq!(world.nodes(), nodes);
}
