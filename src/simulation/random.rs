//! Random histories. What they leave out are the assumptions listed in docs/safety.md.

use std::{ops::Range, thread};

use serde_json::json;
use tokio::time::Instant;

use super::{
    Replica, Simulation, seconds,
    world::{NODES, Power, World, lasts},
};

const FLAGS: &str = "--node-status-update-frequency=60s";
const STEPS: usize = 40;
/// Machine 0 is never touched, so that there is always a witness to be had.
const ANCHOR: &str = "anchor";

impl World {
    /// Something happens to a node just before the controller's write to it lands.
    pub fn race(&mut self, name: &str) {
        let Some(node) = self.node(name) else { return };
        let owner = self.owner(&node).id;
        let is_newest = self.machines[owner + 1..].iter().all(|later| later.name != name);
        if self.random.bool()
            || !is_newest
            || name.starts_with(ANCHOR)
            || self.machines[owner].in_other_account
        {
            let taint = json!({"key": format!("foreign-{}", self.next_number()), "effect": "NoSchedule"});
            return self.edit_node(name, |node| node["spec"]["taints"].as_array_mut().unwrap().push(taint));
        }
        // Another machine takes the name, and either takes the Node over or registers its own.
        let takes_over =
            self.machines[owner].is_terminated() && node.provider_id.is_some() && self.random.bool();
        self.terminate(owner);
        if !takes_over {
            self.store(&format!("{NODES}/{name}"), None);
        }
        let machine = self.launch(name);
        machine.booting_until = Instant::now();
        let successor = machine.id;
        self.heartbeat(successor);
    }

    fn terminate(&mut self, index: usize) {
        let remembered_for = if self.random.bool() { seconds(3600) } else { seconds(0) };
        self.machines[index].power = Power::Terminated(Instant::now() + remembered_for);
    }

    fn join(&mut self) {
        let is_free = |name: &String| {
            self.machines.iter().all(|machine| machine.name != *name || machine.is_terminated())
        };
        let names: Vec<_> = (0..10).map(|number| format!("node-{number}")).filter(is_free).collect();
        let Some(name) = self.random.choice(names) else { return };
        if self.node(&name).is_some() {
            self.store(&format!("{NODES}/{name}"), None);
        }
        let (kind, presets, late_by, slow_by) =
            (self.random.u8(..8), self.random.bool(), self.up_to(90), self.up_to(60));
        // This one's name is the anchor's in another domain, so it matches the anchor until it shows up.
        let lookalike = format!("{ANCHOR}.example");
        let is_lookalike = kind == 0 && self.machines.iter().all(|machine| machine.name != lookalike);
        let machine = self.launch(if is_lookalike { &lookalike } else { &name });
        machine.booting_until += slow_by;
        machine.in_other_account = kind == 1;
        machine.presets_provider_id = kind == 1 || (presets && !is_lookalike);
        if kind < 4 {
            machine.hidden.end += late_by;
            machine.has_flickered = true;
        }
    }

    fn join_slowly(&mut self) {
        self.faults.writes_crawl = Instant::now() + seconds(5);
        self.join();
    }

    fn disturb_a_machine(&mut self) {
        let now = Instant::now();
        let has_node = |index: &usize| {
            self.node(&self.machines[*index].name).is_some_and(|node| self.owner(&node).id == *index)
        };
        let live: Vec<_> = (1..self.machines.len())
            .filter(|&index| !self.machines[index].is_terminated())
            .filter(has_node)
            .collect();
        let Some(index) = self.random.choice(live) else { return };
        let is_marked = self.node(&self.machines[index].name).is_some_and(|node| node.alive_while_absent);
        let (kind, long, short) = (self.random.u8(..8), self.up_to(150), self.up_to(11));
        let machine = &mut self.machines[index];
        match kind {
            _ if machine.in_other_account && is_marked => machine.cut_off_until = now + long,
            // An instance that is not listed yet is assumed to have a kubelet that is still reporting.
            _ if machine.in_other_account || lasts(machine.hidden.end + seconds(20)) => {}
            0 => machine.power = if machine.power == Power::On { Power::Off } else { Power::On },
            1 | 2 => self.terminate(index),
            3 | 4 => machine.cut_off_until = now + long,
            5 => machine.failing_until = now + long,
            _ if !machine.has_flickered => (machine.hidden, machine.has_flickered) = (now..now + short, true),
            _ => {}
        }
    }

    fn start_a_fault(&mut self) {
        let (kind, long, short) =
            (self.random.u8(..8), Instant::now() + self.up_to(90), Instant::now() + self.up_to(30));
        let faults = &mut self.faults;
        match kind {
            0 => faults.api_down = short,
            1 => faults.api_slow = long,
            2 => faults.api_flaky = long,
            3 | 4 => faults.races = long,
            5 => faults.cloud_down = short,
            6 => faults.cloud_slow = long,
            _ => faults.wrong_credentials = long,
        }
    }
}

/// Returns how many nodes were deleted, and the promises that were broken.
async fn live_through(seed: u64) -> (usize, Vec<String>) {
    let simulation = Simulation::new(seed);
    simulation.world().launch(ANCHOR);
    let mut replicas = [(); 2].map(|()| simulation.start_replica(FLAGS));
    let mut stopping: Vec<Replica> = Vec::new();
    simulation.run_for(seconds(2)).await;

    for _ in 0..STEPS {
        let (kind, pause) = {
            let mut world = simulation.world();
            (world.random.u8(..20), world.up_to(10))
        };
        match kind {
            0..5 => simulation.world().join(),
            5..13 => simulation.world().disturb_a_machine(),
            13..17 => simulation.world().start_a_fault(),
            // The leader is cut off from its Lease, and starts a slow write just before its deadline.
            17 => {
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
                let old = std::mem::replace(&mut replicas[place], simulation.start_replica(FLAGS));
                old.stop.cancel();
                stopping.extend((kind == 18).then_some(old));
            }
        }
        simulation.run_for(pause).await;
    }

    // No fault lasts longer than the first wait, and the rest covers a mark, a refresh and a second look.
    simulation.run_for(seconds(150 + 150)).await;
    assert!(replicas.iter().all(|replica| !replica.task.is_finished()), "a replica ended in seed {seed}");
    assert!(
        stopping.iter().all(|replica| replica.task.is_finished()),
        "a replica did not stop in seed {seed}"
    );
    let mut world = simulation.world();
    world.check_convergence();
    (world.deletions, world.broken_promises.clone())
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("SIMULATION_SEEDS").unwrap_or("0..20".into());
    let (first, end) = chosen.split_once("..").expect("SIMULATION_SEEDS is first..end");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_history_breaks_a_promise() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share: usize| {
        let run = |seed| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap();
            let (deletions, broken) = runtime.block_on(live_through(seed));
            assert!(broken.is_empty(), "seed {seed}: {broken:?}");
            deletions
        };
        seeds().skip(share).step_by(threads).map(run).sum::<usize>()
    };
    let deletions: usize = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|share| scope.spawn(move || run_share(share))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).sum()
    });
    println!("{} histories, with {deletions} deletions", seeds().count());
    assert!(deletions >= seeds().count() / 10, "the histories are too tame to show anything");
}
