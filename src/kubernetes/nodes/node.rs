use std::net::IpAddr;

use ccm_provider::{Address, AddressKind, route::IpNet};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;

use super::{Labels, Taint, keys};
use crate::kubernetes::events::Subject;

/// Where kubelets renew the Leases that are their heartbeats.
pub const LEASE_NAMESPACE: &str = "kube-node-lease";

/// The part of a Node that decisions depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    /// Whether the Node is deleted already, and held by a finalizer.
    pub deleting: bool,
    /// The providerID, or `None` where it is empty.
    pub provider_id: Option<String>,
    pub taints: Vec<Taint>,
    pub labels: Labels,
    /// The kubelet's `--node-ip`, as its annotation has it.
    pub provided_ip: Option<String>,
    /// Whether an operator has exempted the Node from deletion.
    pub keep: bool,
    /// Whether the kubelet was seen to run on while the cloud did not list the instance.
    pub alive_while_absent: bool,
    /// Whether the node was adopted, with a kubelet that writes the addresses itself.
    pub kubelet_addresses: bool,
    /// The `renewTime` that the kubelet's Lease had when the node was tainted, if Kubernetes still called it Ready
    /// then.
    pub last_heartbeat: Option<Box<str>>,
    pub ready: Ready,
    /// Whether Kubernetes has any volume attached to the node.
    pub has_volumes: bool,
    /// The addresses of the types that Kubernetes knows.
    pub addresses: Vec<Address>,
    /// The firmware's UUID. On some clouds it is the ID of the instance.
    pub system_uuid: Option<String>,
    pub pod_cidrs: Box<[IpNet]>,
    pub network: Network,
}

/// The NetworkUnavailable condition, which some CNI plugins write too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Network {
    /// The condition's status, or `None` unless that is `True` or `False`.
    pub is_unavailable: Option<bool>,
    /// Whether the reason is the one that a route controller gives with that status.
    pub is_about_routes: bool,
}

/// The status of the Ready condition. A node without one counts as `False`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ready {
    True,
    #[default]
    False,
    Unknown,
}

impl Node {
    pub fn as_subject(&self) -> Subject {
        Subject::new::<v1::Node>(None, self.name.clone(), self.uid.clone())
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(keys::UNINITIALIZED_TAINT)
    }

    /// Whether the node is Ready, and that is not known to be left over from a kubelet that has fallen silent.
    pub fn is_freshly_ready(&self) -> bool {
        self.ready == Ready::True && self.last_heartbeat.is_none()
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        let is_ip =
            |address: &&Address| matches!(address.kind, AddressKind::InternalIP | AddressKind::ExternalIP);
        self.addresses.iter().filter(is_ip).filter_map(Address::ip)
    }

    /// Time since registration, by the API server's clock against ours. Good for metrics only.
    pub fn age_seconds(&self) -> f64 {
        self.created.map_or(0.0, |created| Timestamp::now().duration_since(created).as_secs_f64().max(0.0))
    }
}
