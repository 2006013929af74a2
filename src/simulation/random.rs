//! Random histories, each with a random policy.

use std::{
    any::Any,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use tokio::time::Instant;

use super::{Replica, Simulation, promises::Stage, seconds};

const FLAGS: &str = "--node-status-update-frequency=60s --vanished-zone-grace=200s";
/// Each is given in one history of three.
const OPTIONAL_FLAGS: [&str; 7] = [
    "--adopt-nodes",
    if cfg!(feature = "load-balancers") { "--manage-load-balancers" } else { "" },
    "--cloud-poll-period=0",
    "--node-selector=pool!=other",
    "--node-deletion-delay=20s",
    "--unmatched-node-grace=200s",
    "--out-of-service-taint",
];
const STEPS: usize = 40;
/// Kubernetes takes 40 s to call a node Unknown. The rest is for a second look, the delay, and splitting.
const CONFINED_BOUND: u64 = 100;
/// The longest fault, a call that hangs beyond it, the longest backoff, and a grace period.
const HEALING_TIME: u64 = 150 + 60 + 60 + 200;

/// Returns how many nodes were deleted, or how many had their pods evicted if those are fewer.
async fn live_through(seed: u64) -> usize {
    let simulation = Simulation::new(seed);
    let flags = {
        let mut world = simulation.world();
        world.storage.largest_page = Some(world.random.usize(2..20));
        world.launch("first");
        let chosen = OPTIONAL_FLAGS.into_iter().filter(|_| world.random.u8(..3) == 0);
        [FLAGS].into_iter().chain(chosen).collect::<Vec<_>>().join(" ")
    };
    let mut replicas = [(); 2].map(|()| simulation.start_replica(&flags));
    let mut stopping: Vec<Replica> = Vec::new();
    for _ in 0..6 {
        simulation.world().join_plainly();
    }
    simulation.run_for(seconds(2)).await;

    for _ in 0..STEPS {
        let (kind, pause) = {
            let mut world = simulation.world();
            (world.random.u8(..45), world.up_to(10))
        };
        match kind {
            0..10 => simulation.world().join(),
            10..26 => simulation.world().disturb_a_machine(),
            26..36 => simulation.world().start_a_fault(),
            36..38 => simulation.world().hide_a_zone(),
            38 => simulation.world().scale_down(),
            // The leader is cut off from its Lease, and starts a slow write just before its deadline.
            39..41 => {
                let leader = simulation.world().leader.unwrap_or_default();
                simulation.world().faults.lease_blocked = (leader, Instant::now() + seconds(30));
                simulation.run_for(seconds(7)).await;
                simulation.world().join_slowly();
            }
            // The leader is stopped or killed in mid-write.
            _ => {
                simulation.world().join_slowly();
                simulation.run_for(seconds(2)).await;
                let leader = simulation.world().leader;
                let place = replicas.iter().position(|replica| Some(replica.number) == leader).unwrap_or(0);
                let old = std::mem::replace(&mut replicas[place], simulation.start_replica(&flags));
                old.stop.cancel();
                if kind < 43 {
                    stopping.push(old);
                }
            }
        }
        simulation.run_for(pause).await;
    }
    simulation.run_for(seconds(HEALING_TIME)).await;
    simulation.world().check_convergence(Stage::Healed);

    let start = Instant::now();
    simulation.world().start_a_confined_fault(start + seconds(CONFINED_BOUND + 1));
    simulation.run_for(seconds(CONFINED_BOUND)).await;
    simulation.world().check_convergence(Stage::Confined(start));
    simulation.run_for(seconds(HEALING_TIME - 150)).await;
    simulation.world().check_convergence(Stage::Healed);

    assert!(replicas.iter().all(|replica| !replica.task.is_finished()), "a replica ended in seed {seed}");
    assert!(
        stopping.iter().all(|replica| replica.task.is_finished()),
        "a replica did not stop in seed {seed}"
    );
    let world = simulation.world();
    world.assert_no_promise_broken();
    world.counts.deletions.min(world.counts.evictions)
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SIMULATION_SEEDS").unwrap_or("0..20".into());
    let (first, end) = chosen.split_once("..").expect("SIMULATION_SEEDS is first..end");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Whether a failed history ends the run. hack/mutate.sh goes on until the failure that it expects.
fn ends_the_run(panic: &(dyn Any + Send)) -> bool {
    let Ok(expected) = std::env::var("SIMULATION_UNTIL") else { return true };
    panic.downcast_ref::<String>().is_some_and(|message| message.contains(&expected))
}

/// Runs a history for one in so many of the seeds. Returns how many ran, and the sum of what they returned.
pub fn run_seeds<F: Future<Output = usize>>(one_in: usize, history: fn(u64) -> F) -> (usize, usize) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let has_failed = AtomicBool::new(false);
    let run = |seed| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(history(seed))));
        outcome.unwrap_or_else(|panic| {
            has_failed.fetch_or(ends_the_run(&*panic), Ordering::Relaxed);
            0
        })
    };
    let chosen = || seeds().step_by(one_in);
    let run_share = |share: usize| {
        let seeds = chosen().skip(share).step_by(threads).take_while(|_| !has_failed.load(Ordering::Relaxed));
        seeds.map(run).sum::<usize>()
    };
    let sum = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|share| scope.spawn(move || run_share(share))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    assert!(!has_failed.load(Ordering::Relaxed), "a history failed, as told above");
    (chosen().count(), sum)
}

#[test]
fn no_history_breaks_a_promise() {
    let (histories, deletions) = run_seeds(1, live_through);
    println!("{histories} histories, with at least {deletions} deletions and as many evictions");
    assert!(deletions >= histories / 10, "the histories are too tame to show anything");
}
