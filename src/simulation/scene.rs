//! Replicas with the real OpenStack provider, against the scripted OpenStack.
//!
//! That is reached over loopback, on the paused clock. tokio moves that clock to the next timer whenever
//! it waits for a socket, so a ticker keeps each such move small.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use ccm_provider::{Factory, Provider, Setup};
use mock_clouds::{
    Call, Cloud, Mock, Reply,
    openstack::{OpenStack, PASSWORD, Server},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Replica, Simulation, seconds, world::World};
use crate::cloud::Credentials;

const TICK: Duration = Duration::from_millis(10);
pub const MACHINES: u32 = 6;

/// Makes one write to the project. Returns the reply, and the promises that the write broke.
pub type Judge = fn(&mut OpenStack, &Call, &World) -> (Reply, Vec<&'static str>);

pub struct Scene {
    pub simulation: Simulation,
    pub cloud: Mock<WatchedCloud>,
    pub replicas: Arc<Mutex<Vec<Replica>>>,
    config: tempfile::NamedTempFile,
    flags: &'static str,
    _ticker: AbortOnDropHandle<()>,
}

pub struct WatchedCloud {
    pub project: OpenStack,
    /// The replica that makes so many more writes is killed before it hears of the last.
    pub writes_until_kill: Option<usize>,
    pub writes: usize,
    judge: Judge,
    simulation: Simulation,
    replicas: Arc<Mutex<Vec<Replica>>>,
}

impl Cloud for WatchedCloud {
    fn answer(&mut self, call: &Call) -> Reply {
        if call.method == "GET" || call.path.starts_with("/v3") {
            return self.project.answer(call);
        }
        let (reply, mut broken) = (self.judge)(&mut self.project, call, &self.simulation.world());
        self.writes += 1;

        let replica: usize = call.header("user-agent").split(' ').next().unwrap().parse().unwrap();
        if self.writes_until_kill.take_if(|left| *left <= 1).is_some() {
            self.replicas.lock().unwrap().retain(|other| other.number != replica);
        }
        self.writes_until_kill = self.writes_until_kill.map(|left| left - 1);

        let mut world = self.simulation.world();
        if world.leader != Some(replica) || world.lease_written.elapsed() >= seconds(15) {
            broken.push("only the leader writes to the cloud");
        }
        for promise in broken {
            let broken = format!("{promise} (seed {}): {} {}", world.seed, call.method, call.path);
            world.broken_promises.push(broken);
        }
        reply
    }
}

impl Scene {
    /// Machines, and neither a node nor a replica. `sections` are those of cloud.conf after `[Global]`.
    pub async fn new(seed: u64, sections: &str, flags: &'static str, judge: Judge) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let simulation = Simulation::new(seed);
        let replicas = Arc::default();
        let mut project =
            OpenStack { servers: (1..=MACHINES).map(Server::numbered).collect(), ..OpenStack::default() };
        (project.keeps_old_tokens, project.octavia.change_time) = (true, seconds(2));
        let watched = WatchedCloud {
            project,
            writes_until_kill: None,
            writes: 0,
            judge,
            simulation: simulation.clone(),
            replicas: Arc::clone(&replicas),
        };
        let cloud = Mock::start(watched).await;
        let config = tempfile::NamedTempFile::new().unwrap();
        // With no certificates to load, a replica starts in no time.
        let account = format!(
            "auth-url={}/v3\nuser-id=u\npassword={PASSWORD}\ntenant-id=p\ntls-insecure=true",
            cloud.url
        );
        std::fs::write(&config, format!("[Global]\n{account}\nregion=RegionOne\n{sections}")).unwrap();
        Self { simulation, cloud, replicas, config, flags, _ticker: ticker() }
    }

    pub async fn start_replica(&self) {
        self.start_replica_with("").await;
    }

    pub async fn start_replica_with(&self, more_flags: &str) {
        let number = self.simulation.world().next_number();
        let adopts = more_flags.contains("--adopt-load-balancers");
        let (_, provider) = self.build(self.config.path(), number, adopts).await.unwrap();
        let replica =
            self.simulation.start_replica_on(provider, number, format!("{} {more_flags}", self.flags).trim());
        self.replicas.lock().unwrap().push(replica);
    }

    /// `None` if the file is no valid config.
    async fn build(&self, config: &Path, replica: usize, adopts: bool) -> Option<(Setup, Arc<dyn Provider>)> {
        let mut setup = Setup::new(Some(config.into()))
            .with_user_agents(vec![replica.to_string()])
            .with_routes(self.flags.contains("--manage-routes"))
            .with_adoption(adopts)
            .with_load_balancers(Some("kubernetes".into()));
        let provider = ccm_openstack::OpenStack::default().build(&mut setup).await.ok()?;
        Some((setup, provider))
    }

    /// Offers the running replicas their config without its last lines, by the rule for reloading. The loop that
    /// follows the files is left out, since it reads them on threads that the paused clock cannot wait for.
    pub async fn offer_config(&self, lines_lost: usize) {
        let whole = std::fs::read_to_string(&self.config).unwrap();
        let lines: Vec<_> = whole.lines().collect();
        let cut = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&cut, lines[..lines.len().saturating_sub(lines_lost)].join("\n")).unwrap();
        let clouds: Vec<_> = self
            .replicas
            .lock()
            .unwrap()
            .iter()
            .map(|replica| (replica.number, replica.cloud.clone()))
            .collect();
        for (number, cloud) in clouds {
            let (in_use, _) = self.build(self.config.path(), number, false).await.unwrap();
            if let Some((setup, provider)) = self.build(cut.path(), number, false).await
                && setup.lost_since(&in_use).is_empty()
            {
                cloud.put_into_use(provider, Credentials::Accepted);
            }
        }
    }

    /// Those of the first replica.
    pub fn metrics(&self) -> String {
        self.replicas.lock().unwrap()[0].metrics()
    }

    pub fn events(&self, reason: &str) -> usize {
        self.simulation.world().count_events(reason)
    }

    pub async fn run_for(&self, duration: Duration) {
        self.simulation.run_for(duration).await;
    }

    /// How long it takes, to a tenth of a second.
    pub async fn time_until(&self, holds: impl Fn() -> bool) -> Duration {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < seconds(1000), "it never happened");
            self.run_for(Duration::from_millis(100)).await;
        }
        start.elapsed()
    }

    /// Waits until nothing falls short, for as long as two refreshes and the longest retry take.
    pub async fn converge(&self, shortfalls: impl Fn() -> Vec<String>, promise: &str) {
        self.converge_within(seconds(500), shortfalls, promise).await;
    }

    pub async fn converge_within(
        &self,
        bound: Duration,
        shortfalls: impl Fn() -> Vec<String>,
        promise: &str,
    ) {
        let deadline = Instant::now() + bound;
        let seed = self.simulation.world().seed;
        while !shortfalls().is_empty() {
            assert!(
                Instant::now() < deadline,
                "broken promise: {promise} (seed {seed}): {:#?}",
                shortfalls()
            );
            self.run_for(seconds(2)).await;
        }
    }

    /// Breaks the API server or the Lease for a while, or kills a replica between two writes.
    pub fn break_a_replica(&self, random: &mut fastrand::Rng) {
        let mut world = self.simulation.world();
        let until = Instant::now() + seconds(random.u64(1..30));
        match random.u8(..5) {
            0 => world.faults.api_flaky = until,
            1 => world.faults.lease_blocked = (world.leader.unwrap_or_default(), until + seconds(15)),
            _ => self.cloud.with(|cloud| cloud.writes_until_kill = Some(random.usize(1..6))),
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.replicas.lock().unwrap().clear();
    }
}

pub fn ticker() -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async {
        loop {
            sleep(TICK).await;
        }
    }))
}

/// The initialized Node of a server.
pub fn node_of(server: &Server) -> Value {
    let address = json!({"type": "InternalIP", "address": server.ports[0].fixed_ips[0]});
    json!({"metadata": {"name": server.name, "uid": server.name},
        "spec": {"providerID": server.provider_id()}, "status": {"addresses": [address]}})
}

pub fn those_broken(promises: &[(bool, &'static str)]) -> Vec<&'static str> {
    promises.iter().filter(|(is_kept, _)| !is_kept).map(|&(_, promise)| promise).collect()
}
