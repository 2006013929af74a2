//! The inventory file. Users keep these, so every key stays readable in later releases.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    path::Path,
    sync::atomic::AtomicBool,
    time::Duration,
};

use ccm_provider::{Address, AddressKind, SetupError, labels, matching::Candidate};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Inventory {
    pub region: String,
    pub unlisted: Unlisted,
    latency_ms: u32,
    pub error: Option<String>,
    pub instances: Vec<Machine>,
    #[serde(skip)]
    pub was_polled: AtomicBool,
}

/// What becomes of a node that the inventory does not mention.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Running,
    Absent,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub name: String,
    pub id: Option<String>,
    pub state: MachineState,
    #[serde(rename = "type")]
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub addresses: Option<Vec<Address>>,
    pub labels: BTreeMap<String, String>,
    pub spot: bool,
    pub tags: BTreeMap<String, String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MachineState {
    #[default]
    Running,
    Stopping,
    Stopped,
    Suspended,
    Unknown,
    Terminating,
    Terminated,
    Absent,
}

impl Default for Inventory {
    fn default() -> Self {
        Self {
            region: "fake-1".into(),
            unlisted: Unlisted::Running,
            latency_ms: 0,
            error: None,
            instances: Vec::new(),
            was_polled: AtomicBool::new(false),
        }
    }
}

impl Inventory {
    pub fn parse(text: &str, path: &Path) -> Result<Self, SetupError> {
        let located = |problem: String| format!("{}: {problem}", path.display());
        let inventory: Option<Self> = serde_saphyr::from_str(text)
            .map_err(|error| SetupError::invalid(located(error.without_snippet().to_string())))?;
        // A file is empty for a moment while it is rewritten, and must not bring its dead back then.
        let inventory = inventory
            .ok_or_else(|| SetupError::invalid(located("the file is empty; write `instances: []`".into())))?;
        let problems: Vec<_> = inventory.problems().into_iter().map(located).collect();
        if problems.is_empty() { Ok(inventory) } else { Err(SetupError::Invalid(problems)) }
    }

    pub fn latency(&self) -> Duration {
        Duration::from_millis(self.latency_ms.into())
    }

    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if self.region.is_empty() || !labels::is_valid_value(&self.region) {
            problems.push(format!("region {:?} is not a legal label value", self.region));
        }
        let mut ids = HashSet::new();
        for (index, machine) in self.instances.iter().enumerate() {
            let mut report = |problem: String| problems.push(format!("instance {}: {problem}", index + 1));
            if machine.name.is_empty() {
                report("name is missing".into());
            } else if machine.id().is_empty() || machine.id().contains('/') {
                report(format!("the ID {:?} is empty or holds a slash", machine.id()));
            } else if !ids.insert(machine.id()) {
                report(format!("the ID {:?} is taken; give machines of one name an `id` each", machine.id()));
            }
            for value in machine.instance_type.iter().chain(&machine.zone).chain(machine.labels.values()) {
                if !labels::is_valid_value(value) {
                    report(format!("{value:?} is not a legal label value"));
                }
            }
            for key in machine.labels.keys().filter(|key| !labels::is_valid_key(key)) {
                report(format!("{key:?} is not a legal label key"));
            }
            for address in machine.addresses.iter().flatten() {
                if matches!(address.kind, AddressKind::InternalIP | AddressKind::ExternalIP)
                    && address.ip().is_none()
                {
                    report(format!("{:?} is not an IP address", address.address));
                }
            }
        }
        problems
    }
}

impl Machine {
    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }
}

impl MachineState {
    pub fn is_gone(self) -> bool {
        matches!(self, Self::Terminated | Self::Absent)
    }
}

impl Candidate for Machine {
    fn id(&self) -> &str {
        self.id()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().flatten().filter_map(Address::ip).collect()
    }

    fn is_off(&self) -> bool {
        matches!(self.state, MachineState::Stopped | MachineState::Suspended)
    }
}
