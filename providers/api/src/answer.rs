use std::fmt;

use crate::Address;

/// What the cloud says about one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// The instance exists.
    Found(Box<Instance>),
    /// The cloud says that this instance is gone for good.
    Terminated,
    /// The cloud itself, in a complete reply, does not list it. Carries what was tried.
    Absent(String),
    /// The node belongs to another cloud, region or kind of compute.
    NotOurs,
    /// Several instances fit, or the evidence about one conflicts. Carries a sentence that names them.
    Ambiguous(String),
    /// There is no answer. Carries the cause, which ends up in Events and must hold no secret.
    Failed(String),
}

/// A machine in the cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// The providerID, which is written to a Node that has none.
    pub provider_id: String,
    /// Whether the machine runs.
    pub state: State,
    /// The cloud's own word for that state, where the usual one would mislead. It is only shown.
    pub state_name: Option<String>,
    /// Why this instance is taken to be the node's.
    pub matched_by: Evidence,
    /// The addresses, in the order to publish.
    pub addresses: Vec<Address>,
    /// Why addresses may be missing, such as a setting that fits none of the instance's networks.
    pub address_problem: Option<String>,
    /// The value of `node.kubernetes.io/instance-type`. `None` leaves a label alone, here and below.
    pub instance_type: Option<String>,
    /// The value of `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// The value of `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// Further labels. They never overwrite, and those under `kubernetes.io` or `k8s.io` are dropped.
    pub labels: Vec<(String, String)>,
    /// Labels whose values can change. Each overwrites, and `None` removes it. The same keys are dropped.
    pub changing_labels: Vec<(String, Option<String>)>,
    /// Whether the cloud may take the machine back, for the label `ccm-rs/spot`.
    pub is_spot: Option<bool>,
    /// All of the instance's tags or metadata, as the cloud has them. The operator chooses which become labels.
    pub tags: Option<Vec<(String, String)>>,
}

/// The power state of an instance that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Powered on.
    Running,
    /// Powered off, with its memory lost, so that its volumes can move.
    Stopped,
    /// Halted with its memory kept: it may resume with unwritten data.
    Suspended,
    /// On its way to [`Stopped`](Self::Stopped). It may still be writing.
    Stopping,
    /// On its way to [`Answer::Terminated`]. It may still be writing.
    Terminating,
    /// In transition, restorable or unknown, under the cloud's name for that. Nothing is done.
    Other(String),
}

/// What ties a node to an instance, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// The Node's providerID.
    ProviderId,
    /// The firmware UUID is the instance's ID.
    SystemUuid,
    /// The exact name.
    Name,
    /// The name as DHCP or cloud-init alter it.
    AlteredName,
}

impl Instance {
    /// An instance with no addresses or labels yet.
    pub fn new(provider_id: impl Into<String>, state: State, matched_by: Evidence) -> Self {
        Self {
            provider_id: provider_id.into(),
            state,
            state_name: None,
            matched_by,
            addresses: Vec::new(),
            address_problem: None,
            instance_type: None,
            zone: None,
            region: None,
            labels: Vec::new(),
            changing_labels: Vec::new(),
            is_spot: None,
            tags: None,
        }
    }
}

impl State {
    /// Whether the machine is stopped or suspended, so that no kubelet runs on it.
    pub fn is_off(&self) -> bool {
        matches!(self, Self::Stopped | Self::Suspended)
    }
}

impl From<Instance> for Answer {
    fn from(instance: Instance) -> Self {
        Self::Found(Box::new(instance))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(instance) => match &instance.state_name {
                Some(name) => write!(f, "{} is {name}", instance.provider_id),
                None => write!(f, "{} is {}", instance.provider_id, instance.state),
            },
            Self::Terminated => f.write_str("the instance is terminated"),
            Self::Absent(tried) => write!(f, "the cloud lists no such instance (tried {tried})"),
            Self::NotOurs => f.write_str("the node is not this provider's"),
            Self::Ambiguous(why) => f.write_str(why),
            Self::Failed(cause) => write!(f, "the cloud lookup failed: {cause}"),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Suspended => "suspended",
            Self::Stopping => "stopping",
            Self::Terminating => "terminating",
            Self::Other(name) => name,
        })
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ProviderId => "providerID",
            Self::SystemUuid => "system UUID",
            Self::Name => "name",
            Self::AlteredName => "altered name",
        })
    }
}
