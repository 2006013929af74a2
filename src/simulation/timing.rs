//! The promised times and budgets, exactly, with default flags.

use std::time::Duration;

use tokio::time::Instant;

use super::{Simulation, for_ever, is_initialized, machine::Power, running, seconds, world::NODE_LEASES};

#[tokio::test(start_paused = true)]
async fn an_unknown_node_whose_instance_vanishes_is_deleted_within_20_s_and_not_before_12() {
    for phase in 0..10 {
        let (simulation, _leader) = running(2, "").await;
        simulation.world().machines[1].power = Power::Off;
        simulation.run_for(seconds(60) + Duration::from_millis(phase * 503)).await;
        simulation.world().machines[1].power = Power::Terminated(Instant::now());
        let taken = simulation.time_until(|world| world.node("1").is_none()).await;
        assert!((seconds(12)..=seconds(20)).contains(&taken), "{taken:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminated_instance_needs_no_second_lookup() {
    let (simulation, _leader) = running(2, "--cloud-poll-period=0").await;
    simulation.world().machines[1].power = Power::Terminated(Instant::now() + seconds(3600));
    simulation.world().lookups.clear();
    simulation.time_until(|world| world.node("1").is_none()).await;
    assert_eq!(simulation.world().lookups.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn silence_is_measured_against_the_leases_own_duration() {
    let (simulation, _leader) = running(2, "").await;
    simulation.world().machines[1].power = Power::Off;
    simulation.run_for(seconds(60)).await;
    {
        let mut world = simulation.world();
        let lease = world.storage.objects.get_mut(&format!("{NODE_LEASES}/1")).unwrap();
        lease["spec"]["leaseDurationSeconds"] = 240.into();
        world.machines[1].power = Power::Terminated(Instant::now());
    }
    // Its kubelet would renew every 60 s.
    let taken = simulation.time_until(|world| world.node("1").is_none()).await;
    assert!((seconds(72)..=seconds(80)).contains(&taken), "{taken:?}");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_delay_is_waited_out_and_no_longer() {
    // It counts from the first answer, which without the poll waits for Kubernetes to give up on the node.
    for (flags, expected) in [("", 600..=611), (" --cloud-poll-period=0", 630..=646)] {
        let (simulation, _leader) = running(2, &format!("--node-deletion-delay=10m{flags}")).await;
        simulation.world().machines[1].power = Power::Terminated(Instant::now() + seconds(3600));
        let taken = simulation.time_until(|world| world.node("1").is_none()).await;
        assert!(expected.contains(&taken.as_secs()), "{taken:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_stays_invisible_is_retried_within_10_s_and_its_node_kept() {
    for presets in [false, true] {
        let (simulation, _leader) = running(1, "--node-monitor-period=5m").await;
        {
            let mut world = simulation.world();
            let machine = world.launch("late");
            (machine.kubelet.presets_provider_id, machine.hidden.end) =
                (presets, Instant::now() + seconds(600));
        }
        assert!(simulation.time_until(is_initialized("late")).await <= seconds(610));
        let world = simulation.world();
        let times: Vec<_> = world
            .lookups
            .iter()
            .filter(|(_, names)| names.contains(&"late".into()))
            .map(|(at, _)| *at)
            .collect();
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= seconds(10)) && times.len() < 150);
        assert!(!world.node("late").unwrap().alive_while_absent);
    }
}

#[tokio::test(start_paused = true)]
async fn an_api_outage_is_not_taken_for_a_kubelets_silence() {
    let (simulation, _leader) = running(1, "--leader-elect=false").await;
    {
        let mut world = simulation.world();
        let machine = world.launch("late");
        (machine.kubelet.presets_provider_id, machine.hidden.end) = (true, Instant::now() + seconds(90));
    }
    simulation.run_for(seconds(3)).await;
    simulation.world().faults.api_down = Instant::now() + seconds(45);
    // The kubelet is slower to come back than the controller.
    simulation.world().machines[1].cut_off_until = Instant::now() + seconds(54);
    simulation.run_for(seconds(120)).await;
    assert!(is_initialized("late")(&simulation.world()));
}

#[tokio::test(start_paused = true)]
async fn answers_from_the_wrong_account_do_not_second_one_wrong_answer() {
    for wrong_for in [42, 100] {
        let (simulation, _leader) = running(2, "").await;
        let corrected = Instant::now() + seconds(wrong_for);
        simulation.world().faults.wrong_credentials = corrected;
        simulation.world().machines[1].cut_off_until = corrected + seconds(60);
        simulation.world().machines[1].hidden = corrected..corrected + seconds(11);
        simulation.run_for(seconds(200)).await;
        assert_eq!(simulation.world().counts.deletions, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_is_working_within_1_s_of_sigterm_with_or_without_a_watch() {
    for (forbidden, phase) in
        [false, true].into_iter().flat_map(|forbidden| (0..5).map(move |phase| (forbidden, phase)))
    {
        let simulation = Simulation::new(0);
        simulation.world().faults.lease_watch_forbidden = forbidden;
        let leader = simulation.start_replica("");
        simulation.run_for(seconds(30)).await;
        let _standby = simulation.start_replica("");
        simulation.run_for(seconds(10) + Duration::from_millis(phase * 430)).await;
        leader.stop.cancel();
        simulation.world().launch("next");
        let taken = simulation.time_until(is_initialized("next")).await;
        assert!(taken <= seconds(1), "{taken:?}");
        assert_eq!(
            simulation.world().counts.forbidden_requests,
            2 * usize::from(forbidden),
            "each asks only once"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_working_within_10_s_of_the_api_servers_return() {
    let long = "--leader-elect-lease-duration=137s --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s";
    for (flags, outage) in
        ["", long].into_iter().flat_map(|flags| [3, 11, 60, 601].map(|outage| (flags, outage)))
    {
        let (simulation, _leader) = running(1, flags).await;
        simulation.world().faults.api_down = Instant::now() + seconds(outage);
        simulation.run_for(seconds(outage)).await;
        simulation.world().launch("next");
        let taken = simulation.time_until(is_initialized("next")).await;
        assert!(taken <= seconds(10), "{taken:?} after {outage} s");
    }
}

#[tokio::test(start_paused = true)]
async fn stopped_nodes_share_one_call_a_period_and_a_joining_node_goes_first() {
    let (simulation, _leader) = running(100, "").await;
    for index in 0..100 {
        simulation.world().machines[index].power = Power::Off;
        simulation.run_for(Duration::from_millis(170)).await;
    }
    simulation.run_for(seconds(60)).await;
    simulation.world().lookups.clear();
    simulation.run_for(seconds(30)).await;
    assert_eq!(simulation.world().lookups.iter().map(|(_, names)| names.len()).collect::<Vec<_>>(), [100; 6]);

    // One slow call for the stopped nodes is under way as the new one joins.
    simulation.world().faults.cloud_slow = Instant::now() + seconds(60);
    simulation.time_until(|world| world.lookups.len() > 6).await;
    simulation.world().faults.cloud_slow = Instant::now();
    simulation.world().launch("next");
    assert!(simulation.time_until(is_initialized("next")).await <= Duration::from_millis(200));
}

#[tokio::test(start_paused = true)]
async fn heartbeats_and_unrelated_changes_cost_no_lookup() {
    let (simulation, _leader) = running(50, "").await;
    simulation.world().lookups.clear();
    for round in 0..20 {
        for number in 0..50 {
            simulation.world().edit_node(&number.to_string(), |node| {
                node["metadata"]["labels"]["round"] = round.to_string().into()
            });
        }
        simulation.run_for(seconds(10)).await;
    }
    assert_eq!(simulation.world().lookups.len(), 0);
    simulation.run_for(seconds(100)).await;
    assert_eq!(simulation.world().lookups.len(), 1, "the periodic refresh is one call");
}

#[tokio::test(start_paused = true)]
async fn ready_nodes_that_the_cloud_does_not_know_cost_one_look_a_minute_soon_after_the_first() {
    for renews_its_lease in [true, false] {
        let (simulation, _leader) = running(2, "").await;
        simulation.world().machines[1].hidden.end = for_ever();
        simulation.time_until(|world| world.count_events("InstanceGone") > 0).await;
        for second in 0..195 {
            // So the Node stays Ready, and no heartbeat is ever due.
            if !renews_its_lease {
                simulation.world().machines[1].last_heartbeat = Some(Instant::now());
            }
            if second == 75 {
                simulation.world().lookups.clear();
            }
            simulation.run_for(seconds(1)).await;
        }
        let looks = simulation.world().lookups.len();
        assert!(looks <= 3, "{looks}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_to_the_lease_that_fails_is_counted() {
    let (simulation, leader) = running(1, "").await;
    let none = "ccm_kubernetes_write_failures_total{verb=\"update\"} 0";
    assert!(leader.metrics().contains(none));
    simulation.world().faults.refused = Some(("PUT /apis/coordination", 403));
    simulation.run_for(seconds(5)).await;
    assert!(!leader.metrics().contains(none));
}
