//! Machines, their kubelets, and the objects in the API server.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::seconds;
use crate::kubernetes::nodes::{Node, Ready, keys};

pub const NODES: &str = "/api/v1/nodes";
pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    Off,
    /// The cloud reports it until then, and afterwards forgets it.
    Terminated(Instant),
}

#[derive(Debug)]
pub struct Machine {
    pub id: usize,
    pub name: String,
    pub power: Power,
    /// When the cloud wrongly leaves it out: at its start, or once later.
    pub hidden: std::ops::Range<Instant>,
    pub has_flickered: bool,
    pub in_other_account: bool,
    pub presets_provider_id: bool,
    /// Until then its kubelet cannot reach the API server.
    pub cut_off_until: Instant,
    /// Until then its lookups fail, as on a page that breaks.
    pub failing_until: Instant,
    /// Until then its kubelet reports that it is not Ready.
    pub booting_until: Instant,
    pub last_heartbeat: Option<Instant>,
}

/// Until when each lasts.
pub struct Faults {
    pub api_down: Instant,
    pub api_slow: Instant,
    pub api_flaky: Instant,
    /// Writes to nodes take almost their whole deadline.
    pub writes_crawl: Instant,
    pub races: Instant,
    pub cloud_down: Instant,
    pub cloud_slow: Instant,
    pub wrong_credentials: Instant,
    /// One replica cannot reach the Lease, though its other calls work.
    pub lease_blocked: (usize, Instant),
    pub lease_watch_forbidden: bool,
}

/// A change, as a watch delivers it.
#[derive(Clone)]
pub struct Change {
    pub version: u64,
    pub collection: String,
    pub line: String,
    pub deliver_at: Instant,
}

pub struct World {
    pub random: fastrand::Rng,
    pub machines: Vec<Machine>,
    pub faults: Faults,
    /// By path.
    pub objects: BTreeMap<String, Value>,
    pub changes: Vec<Change>,
    pub watches: Vec<(String, mpsc::UnboundedSender<Change>)>,
    /// The replica that the Lease names.
    pub leader: Option<usize>,
    /// When the cloud was asked, and about which nodes.
    pub lookups: Vec<(Instant, Vec<String>)>,
    pub deletions: usize,
    pub forbidden_requests: usize,
    pub broken_promises: Vec<String>,
    counter: usize,
}

pub fn lasts(until: Instant) -> bool {
    Instant::now() < until
}

impl Machine {
    pub fn provider_id(&self) -> String {
        format!("simulated:///{}", self.id)
    }

    pub fn ip(&self) -> String {
        format!("10.0.{}.{}", self.id / 256, self.id % 256)
    }

    pub fn is_terminated(&self) -> bool {
        matches!(self.power, Power::Terminated(_))
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let now = Instant::now();
        let faults = Faults {
            api_down: now,
            api_slow: now,
            api_flaky: now,
            writes_crawl: now,
            races: now,
            cloud_down: now,
            cloud_slow: now,
            wrong_credentials: now,
            lease_blocked: (0, now),
            lease_watch_forbidden: false,
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            machines: Vec::new(),
            faults,
            objects: BTreeMap::new(),
            changes: Vec::new(),
            watches: Vec::new(),
            leader: None,
            lookups: Vec::new(),
            deletions: 0,
            forbidden_requests: 0,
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
        let now = Instant::now();
        self.machines.push_mut(Machine {
            id: self.machines.len(),
            name: name.into(),
            power: Power::On,
            hidden: now..now,
            has_flickered: false,
            in_other_account: false,
            presets_provider_id: false,
            cut_off_until: now,
            failing_until: now,
            booting_until: now + seconds(20),
            last_heartbeat: None,
        })
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.objects
            .get(&format!("{NODES}/{name}"))
            .map(|node| serde::Deserialize::deserialize(node).unwrap())
    }

    /// The machine that registered this Node.
    pub fn owner(&self, node: &Node) -> &Machine {
        &self.machines[node.uid.split('-').next().unwrap().parse::<usize>().unwrap()]
    }

    pub fn store(&mut self, path: &str, object: Option<Value>) -> Value {
        let version = self.changes.len() as u64 + 1;
        let kind = if object.is_some() { "MODIFIED" } else { "DELETED" };
        let mut object = object.or_else(|| self.objects.remove(path)).unwrap();
        object["metadata"]["resourceVersion"] = version.to_string().into();
        if kind != "DELETED" {
            self.objects.insert(path.into(), object.clone());
        }
        let lag = if lasts(self.faults.api_slow) { self.up_to(5) } else { Duration::ZERO };
        let (collection, line) = (
            path.rsplit_once('/').unwrap().0.into(),
            format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"),
        );
        let change = Change { version, collection, line, deliver_at: Instant::now() + lag };
        self.watches
            .retain(|(watched, sender)| *watched != change.collection || sender.send(change.clone()).is_ok());
        self.changes.push(change);
        object
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let path = format!("{NODES}/{name}");
        if let Some(mut node) = self.objects.get(&path).cloned() {
            edit(&mut node);
            self.store(&path, Some(node));
        }
    }

    pub fn set_ready(&mut self, name: &str, ready: Ready) {
        let status = format!("{ready:?}");
        if self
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
        if lasts(self.faults.api_down) {
            return self.watches.clear();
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
        let (name, path) = (machine.name.clone(), format!("{NODES}/{}", machine.name));
        let ready = if lasts(machine.booting_until) { Ready::False } else { Ready::True };
        // A kubelet registers only as it starts.
        if is_first && !self.objects.contains_key(&path) {
            let node = json!({
                "metadata": {"name": name, "uid": format!("{index}-{number}")},
                "spec": {
                    "providerID": if machine.presets_provider_id { machine.provider_id() } else { String::new() },
                    "taints": [{"key": keys::UNINITIALIZED_TAINT, "effect": "NoSchedule"}],
                },
            });
            self.store(&path, Some(node));
        }
        self.objects
            .insert(format!("{NODE_LEASES}/{name}"), json!({"spec": {"renewTime": number.to_string()}}));
        self.set_ready(&name, ready);
    }
}
