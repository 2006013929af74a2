//! The real controllers and election, on a paused clock, in a simulated cluster and cloud.
//!
//! `SIMULATION_SEEDS=first..end` chooses the random histories, and `hack/simulate.sh` runs many in an
//! optimized build. `SIMULATION_LOG=1` shows the controllers' log of a test that fails.
//! `hack/mutate.sh` switches off each guard in turn, to show that they would catch it.

mod api_faults;
mod api_server;
mod cloud;
mod cloud_faults;
mod deletions;
mod evictions;
mod faults;
mod log;
mod machine;
mod matching;
mod mishaps;
mod promises;
mod random;
#[cfg(all(feature = "routes", feature = "openstack"))]
mod routes;
#[cfg(all(any(feature = "load-balancers", feature = "routes"), feature = "openstack"))]
mod scene;
#[cfg(all(feature = "load-balancers", feature = "openstack"))]
mod services;
mod storage;
mod timing;
mod world;

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ccm_provider::Provider;
use machine::Machine;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use world::World;

use crate::{
    cli::{self, Request},
    cloud::{Cloud, CloudOptions, Credentials},
    manager,
    serving::Status,
};

#[derive(Clone)]
struct Simulation(Arc<Mutex<World>>);

/// Dropping it is a SIGKILL.
struct Replica {
    number: usize,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
    cloud: Arc<Cloud>,
    status: Arc<dyn Status>,
}

impl Replica {
    fn metrics(&self) -> String {
        self.status.metrics()
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn lasts(until: Instant) -> bool {
    Instant::now() < until
}

/// For a fault that outlasts the test.
fn for_ever() -> Instant {
    Instant::now() + seconds(100_000)
}

fn is_initialized(name: &str) -> impl Fn(&World) -> bool {
    move |world| world.node(name).is_some_and(|node| !node.is_uninitialized())
}

/// A leader, and so many Ready nodes named by their numbers.
async fn running(nodes: usize, flags: &str) -> (Simulation, Replica) {
    let simulation = Simulation::new(0);
    for number in 0..nodes {
        simulation.world().launch(&number.to_string());
    }
    let leader = simulation.start_replica(flags);
    simulation.run_for(seconds(30)).await;
    (simulation, leader)
}

impl Simulation {
    fn new(seed: u64) -> Self {
        // For the controller's own jitter.
        fastrand::seed(seed);
        log::start();
        Self(Arc::new(Mutex::new(World::new(seed))))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(|poisoned| {
            poisoned.get_ref().assert_no_promise_broken();
            panic!("a task panicked while it held the world");
        })
    }

    fn start_replica(&self, flags: &str) -> Replica {
        let number = self.world().next_number();
        self.start_replica_on(Arc::new(self.clone()), number, flags)
    }

    fn start_replica_on(&self, provider: Arc<dyn Provider>, number: usize, flags: &str) -> Replica {
        let arguments = format!("--cloud-provider=simulated {flags}");
        let Ok(Request::Work(options)) = cli::parse(arguments.split(' ').map(Into::into), &["simulated"])
        else {
            panic!("bad flags: {flags}")
        };
        self.world().policy = options.policy.clone();
        self.world().has_election = options.election.is_some();
        let client = self.client(number);
        let stop = CancellationToken::new();
        let cloud = Arc::new(Cloud::new(Arc::new(self.clone()), CloudOptions::default()));
        cloud.put_into_use(provider, Credentials::Accepted);
        let replica = Arc::new(manager::Replica::new(&options, client, cloud.clone()));
        let status = replica.clone();
        let stopped = stop.clone();
        let task = tokio::spawn(async move { manager::operate(&replica, &options, &[], &stopped).await });
        Replica { number, stop, task: AbortOnDropHandle::new(task), cloud, status }
    }

    /// Lets time pass, with kubelets and the node controller doing their work.
    async fn run_for(&self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.world().tick();
            sleep(seconds(1).min(end - Instant::now())).await;
            self.world().assert_no_promise_broken();
        }
    }

    /// Changes the machines with these numbers.
    fn change(&self, numbers: Range<usize>, change: impl Fn(&mut Machine)) {
        self.world().machines[numbers].iter_mut().for_each(change);
    }

    /// Launches so many machines, named by their numbers.
    fn launch(&self, count: usize, prepare: impl Fn(&mut Machine)) {
        let mut world = self.world();
        for _ in 0..count {
            let name = world.machines.len().to_string();
            prepare(world.launch(&name));
        }
    }

    /// How long it takes, to a tenth of a second.
    async fn time_until(&self, holds: impl Fn(&World) -> bool) -> Duration {
        let start = Instant::now();
        while !holds(&self.world()) {
            assert!(start.elapsed() < seconds(2000), "it never happened");
            self.run_for(Duration::from_millis(100)).await;
        }
        start.elapsed()
    }
}
