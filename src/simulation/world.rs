//! Machines, their kubelets, and what has been seen of the controllers.

use std::{collections::HashMap, time::Duration};

use ccm_provider::Answer;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    faults::Faults,
    lasts,
    machine::{Machine, Power},
    seconds,
    storage::Storage,
};
use crate::{
    controllers::node::rules::Policy,
    kubernetes::nodes::{Node, Ready},
};

pub const NODES: &str = "/api/v1/nodes";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const ELECTION_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

pub struct World {
    pub seed: u64,
    pub random: fastrand::Rng,
    pub machines: Vec<Machine>,
    pub faults: Faults,
    pub storage: Storage,
    /// That of the replicas.
    pub policy: Policy,
    pub has_election: bool,
    /// The replica that the Lease names.
    pub leader: Option<usize>,
    pub lease_written: Instant,
    pub seats_taken: usize,
    /// For each request that was throttled, when it may be sent again.
    pub throttled_until: HashMap<String, Instant>,
    /// When the cloud was asked, and about which nodes.
    pub lookups: Vec<(Instant, Vec<String>)>,
    /// What the last poll saw of each machine.
    pub polled: Vec<Option<Answer>>,
    /// The object and the reason of each Event.
    pub events: Vec<(String, String)>,
    pub counts: Counts,
    pub broken_promises: Vec<String>,
    counter: usize,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub deletions: usize,
    pub evictions: usize,
    pub polls: usize,
    pub node_writes: usize,
    pub node_lists: usize,
    pub heartbeat_reads: usize,
    pub forbidden_requests: usize,
    pub throttled_requests: usize,
    /// Requests that were sent again before their `Retry-After` had passed.
    pub early_retries: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut storage = Storage::default();
        // No list is at version 0, which has a meaning of its own in a watch.
        storage.put("/api/v1/namespaces/default", Some(json!({})), Instant::now());
        Self {
            seed,
            random: fastrand::Rng::with_seed(seed),
            machines: Vec::new(),
            faults: Faults::none(),
            storage,
            policy: Policy::default(),
            has_election: true,
            leader: None,
            lease_written: Instant::now(),
            seats_taken: 0,
            throttled_until: HashMap::new(),
            lookups: Vec::new(),
            polled: Vec::new(),
            events: Vec::new(),
            counts: Counts::default(),
            broken_promises: Vec::new(),
            counter: 0,
        }
    }

    pub fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    pub fn up_to(&mut self, limit: u64) -> Duration {
        Duration::from_millis(self.random.u64(..=limit * 1000))
    }

    /// Its kubelet registers at the next tick, or takes over a Node that has the name already.
    pub fn launch(&mut self, name: &str) -> &mut Machine {
        self.machines.push_mut(Machine::new(self.machines.len(), name))
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.storage
            .objects
            .get(&format!("{NODES}/{name}"))
            .map(|node| serde::Deserialize::deserialize(node).unwrap())
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.storage.all(NODES).map(|node| serde::Deserialize::deserialize(node).unwrap()).collect()
    }

    /// The machine that registered this Node.
    pub fn owner(&self, node: &Node) -> &Machine {
        &self.machines[node.uid.split('-').next().unwrap().parse::<usize>().unwrap()]
    }

    /// The Node that this machine registered.
    pub fn node_of(&self, machine: &Machine) -> Option<Node> {
        self.node(&machine.name).filter(|node| self.owner(node).id == machine.id)
    }

    pub fn count_initialized(&self) -> usize {
        let is_bound =
            |node: &&Value| node["spec"]["taints"] == json!([]) && node["spec"]["providerID"].is_string();
        self.storage.all(NODES).filter(is_bound).count()
    }

    pub fn count_events(&self, reason: &str) -> usize {
        self.events.iter().filter(|(_, other)| other == reason).count()
    }

    pub fn store(&mut self, path: &str, object: Option<Value>) -> Value {
        let lag = if lasts(self.faults.api_slow) { self.up_to(5) } else { Duration::ZERO };
        let is_lost = object.is_none() && self.faults.deletion_replies_lost;
        self.storage.put(path, object, Instant::now() + if is_lost { seconds(12) } else { lag })
    }

    /// One that is being deleted goes with its last finalizer.
    pub fn store_service(&mut self, path: &str, service: Value) -> Value {
        let metadata = &service["metadata"];
        let is_gone = metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        let written = self.store(path, Some(service));
        if is_gone {
            self.store(path, None);
        }
        written
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let path = format!("{NODES}/{name}");
        if let Some(mut node) = self.storage.objects.get(&path).cloned() {
            edit(&mut node);
            self.store(&path, Some(node));
        }
    }

    pub fn set_ready(&mut self, name: &str, ready: Ready) {
        let status = format!("{ready:?}");
        if self
            .storage
            .objects
            .get(&format!("{NODES}/{name}"))
            .is_some_and(|node| node["status"]["conditions"][0]["status"] != status)
        {
            self.edit_node(name, |node| {
                node["status"]["conditions"] = json!([{"type": "Ready", "status": status}])
            });
        }
    }

    /// Kubelets report every 10 s, and a node that has not for 40 s becomes Unknown.
    pub fn tick(&mut self) {
        self.machines.iter_mut().for_each(Machine::tick);
        if lasts(self.faults.api_down) {
            return self.storage.end_watches();
        }
        for index in 0..self.machines.len() {
            let machine = &self.machines[index];
            let silence = machine.last_heartbeat.map_or(Duration::MAX, |at| at.elapsed());
            if machine.power == Power::On && !lasts(machine.cut_off_until) {
                if silence >= seconds(10) {
                    self.heartbeat(index);
                }
            } else if silence >= seconds(40)
                && self.machines[index + 1..].iter().all(|later| later.name != machine.name)
            {
                self.set_ready(&machine.name.clone(), Ready::Unknown);
            }
        }
    }

    pub fn heartbeat(&mut self, index: usize) {
        let number = self.next_number();
        let machine = &mut self.machines[index];
        let is_first = machine.last_heartbeat.replace(Instant::now()).is_none();
        let name = machine.name.clone();
        let path = format!("{NODES}/{}", machine.name);
        let ready = if lasts(machine.booting_until) { Ready::False } else { Ready::True };
        // A kubelet registers only as it starts.
        if is_first && !self.storage.objects.contains_key(&path) {
            let node = self.machines[index].new_node(number);
            self.store(&path, Some(node));
        }
        self.storage
            .objects
            .insert(format!("{NODE_LEASES}/{name}"), json!({"spec": {"renewTime": number.to_string()}}));
        self.set_ready(&name, ready);
    }
}
