//! A machine, with what is wrong with it alone.

use std::ops::Range;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{lasts, seconds};
use crate::kubernetes::nodes::keys;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    /// Until then its pods may still write, though its kubelet has ended. It is off afterwards.
    Stopping(Instant),
    /// The same, and it is terminated afterwards.
    Terminating(Instant),
    Off,
    /// The cloud reports it until then, and afterwards forgets it.
    Terminated(Instant),
}

/// A fault that is confined to one machine or its Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    /// Its own answer is a failure.
    Fails,
    /// Every lookup that holds it fails whole.
    Poisons,
    /// Every lookup that holds it takes so many seconds.
    Slows(u64),
    /// A policy refuses writes to its Node.
    WritesRefused,
    /// A webhook takes so many seconds over each write to its Node.
    WritesTake(u64),
    /// A webhook puts its Node's taints back.
    TaintsRestored,
}

#[derive(Debug)]
pub struct Machine {
    pub id: usize,
    pub name: String,
    pub zone: usize,
    pub host: Option<&'static str>,
    /// The second number of its IP.
    pub network: u8,
    pub power: Power,
    pub has_been_off: bool,
    /// When it was last seen not to be on.
    pub last_down: Option<Instant>,
    /// Until then the cloud wrongly calls it stopped.
    pub called_stopped_until: Option<Instant>,
    /// When the cloud wrongly leaves it out: at its start, once later, or with its whole zone.
    pub hidden: Range<Instant>,
    pub has_flickered: bool,
    pub in_other_account: bool,
    pub kubelet: Kubelet,
    /// Until then its kubelet cannot reach the API server.
    pub cut_off_until: Instant,
    /// Until then its kubelet reports that it is not Ready.
    pub booting_until: Instant,
    pub last_heartbeat: Option<Instant>,
    /// And until when it lasts.
    pub ailment: Option<(Ailment, Instant)>,
}

/// How a kubelet registers its Node.
#[derive(Debug, Default)]
pub struct Kubelet {
    pub presets_provider_id: bool,
    pub reports_system_uuid: bool,
    pub has_node_ip: bool,
    /// It runs without `--cloud-provider=external`.
    pub omits_taint: bool,
    /// It sets the label `pool=other`.
    pub is_in_other_pool: bool,
}

impl Machine {
    pub fn new(id: usize, name: &str) -> Self {
        let now = Instant::now();
        Self {
            id,
            name: name.into(),
            zone: 0,
            host: None,
            network: 0,
            power: Power::On,
            has_been_off: false,
            last_down: None,
            called_stopped_until: None,
            hidden: now..now,
            has_flickered: false,
            in_other_account: false,
            kubelet: Kubelet::default(),
            cut_off_until: now,
            booting_until: now + seconds(20),
            last_heartbeat: None,
            ailment: None,
        }
    }

    pub fn provider_id(&self) -> String {
        format!("simulated:///{}", self.id)
    }

    pub fn ip(&self) -> String {
        format!("10.{}.{}.{}", self.network, self.id / 256, self.id % 256)
    }

    pub fn stop(&mut self) {
        (self.power, self.has_been_off) = (Power::Off, true);
    }

    /// Terminates it, in a cloud that goes on saying so.
    pub fn terminate(&mut self) {
        self.power = Power::Terminated(Instant::now() + seconds(3600));
    }

    /// Terminates it, in a cloud that forgets it at once.
    pub fn forget(&mut self) {
        self.power = Power::Terminated(Instant::now());
    }

    /// Ends a shutdown whose time is up.
    pub fn tick(&mut self) {
        match self.power {
            Power::Stopping(until) if !lasts(until) => self.stop(),
            Power::Terminating(until) if !lasts(until) => self.terminate(),
            _ => {}
        }
        if self.power != Power::On {
            self.last_down = Some(Instant::now());
        }
    }

    pub fn is_terminated(&self) -> bool {
        matches!(self.power, Power::Terminated(_))
    }

    pub fn is_forgotten(&self) -> bool {
        matches!(self.power, Power::Terminated(until) if !lasts(until))
    }

    pub fn afflict(&mut self, ailment: Ailment) {
        self.ailment = Some((ailment, Instant::now() + seconds(100_000)));
    }

    pub fn ailment(&self) -> Option<Ailment> {
        self.ailment.filter(|&(_, until)| lasts(until)).map(|(ailment, _)| ailment)
    }

    /// The Node that its kubelet registers. The UID begins with the machine's ID.
    pub fn new_node(&self, serial: usize) -> Value {
        let mut node = json!({
            "metadata": {"name": self.name, "uid": format!("{}-{serial}", self.id)},
            "spec": {"taints": [{"key": keys::UNINITIALIZED_TAINT, "effect": "NoSchedule"}]},
        });
        if self.kubelet.presets_provider_id {
            node["spec"]["providerID"] = self.provider_id().into();
        }
        if self.kubelet.reports_system_uuid {
            node["status"]["nodeInfo"]["systemUUID"] = self.id.to_string().into();
        }
        if self.kubelet.has_node_ip {
            node["metadata"]["annotations"][keys::PROVIDED_IP] = self.ip().into();
        }
        if self.kubelet.omits_taint {
            node["spec"]["taints"] = json!([]);
            node["status"]["addresses"] = json!([{"type": "InternalIP", "address": self.ip()}]);
        }
        if self.kubelet.is_in_other_pool {
            node["metadata"]["labels"]["pool"] = "other".into();
        }
        node
    }
}
