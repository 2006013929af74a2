//! The `topology.k8s.aws` labels. They need calls and permissions of their own, both optional.

use std::{collections::HashMap, time::Duration};

use ccm_provider::State;
use parking_lot::Mutex;
use regex_lite::Regex;
use tokio::time::{Instant, timeout};

use crate::{
    ec2::{Ec2, MOST_TOPOLOGY_IDS},
    failure::Failure,
    machine::Machine,
};

const ZONE_ID: &str = "topology.k8s.aws/zone-id";
const NETWORK_LAYER: &str = "topology.k8s.aws/network-node-layer-";

/// How long a node waits for labels that it can do without. A refresh adds them later.
const DEADLINE: Duration = Duration::from_secs(2);
const DEADLINE_IF_REQUIRED: Duration = Duration::from_secs(10);
const AFTER_A_FAULT: Duration = Duration::from_secs(60);
const AFTER_A_DENIAL: Duration = Duration::from_secs(3600);
const AFTER_NO_TOPOLOGY: Duration = Duration::from_secs(24 * 3600);

pub struct Labeller {
    topology_required: Option<Regex>,
    /// The zones' IDs. They are locked across their call, so that concurrent batches learn from the first.
    zones: tokio::sync::Mutex<Zones>,
    topology: Mutex<Topology>,
    /// Held across a topology call for the same reason, but only across one that no node requires.
    topology_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Zones {
    ids: HashMap<String, String>,
    pause: Pause,
}

#[derive(Default)]
struct Topology {
    /// The instance types that have no topology, and until when that is believed.
    lacking: HashMap<String, Instant>,
    pause: Pause,
}

#[derive(Default)]
struct Pause {
    until: Option<Instant>,
    is_denied: bool,
}

/// What the optional calls gave for one batch.
pub struct Labels {
    zone_ids: HashMap<String, String>,
    layers: HashMap<String, Vec<String>>,
    /// Instances that should not be initialized yet, with the cause.
    pub incomplete: HashMap<String, Failure>,
}

impl Labeller {
    pub fn new(topology_required: Option<Regex>) -> Self {
        Self {
            topology_required,
            zones: Default::default(),
            topology: Mutex::default(),
            topology_lock: Default::default(),
        }
    }

    pub async fn fetch(&self, ec2: &Ec2, machines: &[&Machine]) -> Labels {
        let (zone_ids, (layers, incomplete)) =
            tokio::join!(self.zone_ids(ec2, machines), self.layers(ec2, machines));
        Labels { zone_ids, layers, incomplete }
    }

    async fn zone_ids(&self, ec2: &Ec2, machines: &[&Machine]) -> HashMap<String, String> {
        let needed: Vec<_> =
            machines.iter().filter(|m| m.zone_id.is_none()).filter_map(|m| m.zone.as_ref()).collect();
        if needed.is_empty() {
            return HashMap::new();
        }
        let mut zones = self.zones.lock().await;
        if needed.iter().any(|&zone| !zones.ids.contains_key(zone)) && !zones.pause.holds() {
            match within(DEADLINE, ec2.zone_ids()).await {
                Ok(ids) => {
                    zones.ids = ids;
                    zones.pause.until = Some(Instant::now() + AFTER_A_FAULT);
                }
                Err(failure) => zones.pause.begin(&failure, ZONE_ID),
            }
        }
        zones.ids.clone()
    }

    async fn layers(
        &self,
        ec2: &Ec2,
        machines: &[&Machine],
    ) -> (HashMap<String, Vec<String>>, HashMap<String, Failure>) {
        let mut layers = HashMap::new();
        let mut incomplete = HashMap::new();
        for chunk in machines.chunks(MOST_TOPOLOGY_IDS) {
            if self.wanted(chunk).is_empty() {
                continue;
            }
            let is_required = chunk.iter().any(|machine| self.is_required(machine));
            let _lock = if is_required { None } else { Some(self.topology_lock.lock().await) };
            let wanted = self.wanted(chunk);
            if wanted.is_empty() {
                continue;
            }
            let ids: Vec<_> = wanted.iter().map(|machine| machine.id.as_str()).collect();
            match within(if is_required { DEADLINE_IF_REQUIRED } else { DEADLINE }, ec2.topology(&ids)).await
            {
                Ok(found) => {
                    self.topology.lock().note_types_without(&wanted, &found);
                    layers.extend(found);
                }
                Err(failure) => {
                    self.topology.lock().pause.begin(&failure, &format!("{NETWORK_LAYER}*"));
                    let blocked =
                        wanted.iter().filter(|machine| self.is_required(machine) && !failure.is_lasting());
                    incomplete.extend(blocked.map(|machine| (machine.id.clone(), failure.clone())));
                }
            }
        }
        (layers, incomplete)
    }

    /// The machines whose topology is worth asking for now.
    fn wanted<'a>(&self, machines: &[&'a Machine]) -> Vec<&'a Machine> {
        let topology = self.topology.lock();
        let is_wanted = |machine: &&Machine| {
            if topology.pause.holds() {
                return self.is_required(machine) && !topology.pause.is_denied;
            }
            let believed_until = machine.instance_type.as_ref().and_then(|name| topology.lacking.get(name));
            self.is_required(machine) || believed_until.is_none_or(|&until| until <= Instant::now())
        };
        machines
            .iter()
            .copied()
            .filter(|machine| machine.state == Some(State::Running))
            .filter(is_wanted)
            .collect()
    }

    fn is_required(&self, machine: &Machine) -> bool {
        let pattern_and_type = self.topology_required.as_ref().zip(machine.instance_type.as_ref());
        pattern_and_type.is_some_and(|(pattern, name)| pattern.is_match(name))
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(deadline, call)
        .await
        .unwrap_or_else(|_| Err(Failure::new(format!("no answer within {deadline:?}"))))
}

impl Topology {
    fn note_types_without(&mut self, asked: &[&Machine], found: &HashMap<String, Vec<String>>) {
        let (with, without): (Vec<&Machine>, _) = asked.iter().partition(|m| found.contains_key(&m.id));
        let lacking = without.iter().filter(|m| with.iter().all(|w| w.instance_type != m.instance_type));
        let until = Instant::now() + AFTER_NO_TOPOLOGY;
        self.lacking.extend(lacking.filter_map(|machine| Some((machine.instance_type.clone()?, until))));
    }
}

impl Pause {
    fn holds(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    fn begin(&mut self, failure: &Failure, label: &str) {
        let is_repeat = if failure.is_lasting() { self.is_denied } else { self.holds() };
        if !is_repeat {
            tracing::warn!("nodes go without the label {label} for now: {:?}", failure.to_string());
        }
        self.is_denied = failure.is_lasting();
        self.until = Some(Instant::now() + if self.is_denied { AFTER_A_DENIAL } else { AFTER_A_FAULT });
    }
}

impl Labels {
    pub fn of(&self, machine: &Machine) -> Vec<(String, String)> {
        let zone_id = machine.zone_id.as_ref().or_else(|| self.zone_ids.get(machine.zone.as_ref()?));
        let layers = (1..).zip(self.layers.get(&machine.id).into_iter().flatten());
        let layers = layers.map(|(layer, node): (u32, _)| (format!("{NETWORK_LAYER}{layer}"), node.clone()));
        zone_id.map(|id| (ZONE_ID.to_owned(), id.clone())).into_iter().chain(layers).collect()
    }
}
