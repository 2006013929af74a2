//! The real controllers and election, on a paused clock, in a simulated cluster and cloud.
//!
//! `SIMULATION_SEEDS=first..end` chooses the random histories, and `hack/simulate.sh` runs many in an
//! optimized build. `hack/mutate.sh` switches off each guard in turn, to show that they would catch it.

mod api_server;
mod cloud;
mod promises;
mod random;
mod timing;
mod world;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use world::World;

use crate::{
    cli::{self, Request},
    cloud::{Cloud, CloudOptions},
    manager,
};

#[derive(Clone)]
struct Simulation(Arc<Mutex<World>>);

/// Dropping it is a SIGKILL.
struct Replica {
    number: usize,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Simulation {
    fn new(seed: u64) -> Self {
        // For the controller's own jitter.
        fastrand::seed(seed);
        Self(Arc::new(Mutex::new(World::new(seed))))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn start_replica(&self, flags: &str) -> Replica {
        let arguments = format!("--cloud-provider=simulated {flags}");
        let Ok(Request::Work(options)) = cli::parse(arguments.split(' ').map(Into::into), &["simulated"])
        else {
            panic!("bad flags: {flags}")
        };
        let number = self.world().next_number();
        let (client, stop) = (self.client(number), CancellationToken::new());
        let (cloud, stopped) =
            (Arc::new(Cloud::new(Arc::new(self.clone()), CloudOptions::default())), stop.clone());
        let task = tokio::spawn(async move {
            cloud.provider.send_replace(Some(cloud.factory.build(&mut Default::default()).await.unwrap()));
            manager::operate(&manager::Replica::new(&options, client, cloud), &options, &[], &stopped).await;
        });
        Replica { number, stop, task: AbortOnDropHandle::new(task) }
    }

    /// Lets time pass, with kubelets and the node controller doing their work.
    async fn run_for(&self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            self.world().tick();
            sleep(seconds(1).min(end - Instant::now())).await;
        }
    }

    /// How long it takes, to a tenth of a second.
    async fn time_until(&self, holds: impl Fn(&World) -> bool) -> Duration {
        let start = Instant::now();
        while !holds(&self.world()) {
            assert!(start.elapsed() < seconds(900), "it never happened");
            self.run_for(Duration::from_millis(100)).await;
        }
        start.elapsed()
    }
}
