//! The part of an EC2 instance that we use.

use std::net::IpAddr;

use aws_sdk_ec2::types::{Instance, InstanceLifecycleType, InstanceNetworkInterface};
use ccm_provider::{State, matching::Candidate};

use crate::identity::ip_in;

pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const LEGACY_CLUSTER_TAG: &str = "KubernetesCluster";

pub struct Machine {
    pub id: String,
    /// The power state, or `None` when the instance is terminated.
    pub state: Option<State>,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub zone_id: Option<String>,
    pub vpc: Option<String>,
    /// The clusters that the instance's tags name.
    pub clusters: Vec<String>,
    pub tags: Vec<(String, String)>,
    pub is_spot: bool,
    pub private_dns_name: Option<String>,
    pub public_dns_name: Option<String>,
    pub public_ip: Option<String>,
    /// The interfaces that are in use, in device order.
    pub interfaces: Vec<Interface>,
    /// The host name that DHCP makes of the primary IP.
    ip_name: Option<String>,
}

/// A machine under one of its names.
#[derive(Clone, Copy)]
pub struct NamedMachine<'a> {
    pub machine: &'a Machine,
    name: &'a str,
}

pub struct Interface {
    #[cfg(feature = "routes")]
    pub id: String,
    /// Whether EC2 drops packets that are neither from nor for the interface's own addresses.
    #[cfg(feature = "routes")]
    pub checks_addresses: bool,
    /// The private IPv4 addresses, with the primary one first.
    pub ipv4: Vec<String>,
    pub ipv6: Vec<String>,
}

impl From<Instance> for Machine {
    fn from(instance: Instance) -> Self {
        let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
        let may_be_hibernated = may_be_hibernated(&instance);
        let state = match instance.state().and_then(|state| state.name()).map(|name| name.as_str()) {
            Some("terminated") => None,
            Some("running") => Some(State::Running),
            Some("stopped") if may_be_hibernated => Some(State::Suspended),
            Some("stopped") => Some(State::Stopped),
            Some("stopping") if !may_be_hibernated => Some(State::Stopping),
            Some("shutting-down") => Some(State::Terminating),
            other => Some(State::Other(other.unwrap_or("in no stated state").to_owned())),
        };

        let cluster_names = instance.tags().iter().filter_map(|tag| match tag.key()? {
            LEGACY_CLUSTER_TAG => tag.value(),
            key => key.strip_prefix(CLUSTER_TAG_PREFIX),
        });
        let mut clusters: Vec<_> = cluster_names.map(str::to_owned).collect();
        clusters.sort();
        clusters.dedup();
        let tags = instance
            .tags
            .into_iter()
            .flatten()
            .filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));

        let mut interfaces = instance.network_interfaces.unwrap_or_default();
        interfaces.retain(|interface| interface.status().is_some_and(|status| status.as_str() == "in-use"));
        interfaces.sort_by_key(|interface| {
            let attachment = interface.attachment();
            let device = attachment.and_then(|attachment| attachment.device_index).unwrap_or(i32::MAX);
            (device, attachment.and_then(|attachment| attachment.network_card_index))
        });

        let private_dns_name = filled(instance.private_dns_name);
        let ip_name = filled(instance.private_ip_address).map(|ip| format!("ip-{}", ip.replace('.', "-")));
        let (zone, zone_id) =
            instance.placement.map(|p| (p.availability_zone, p.availability_zone_id)).unwrap_or_default();
        Self {
            id: instance.instance_id.unwrap_or_default(),
            state,
            instance_type: instance.instance_type.map(|instance_type| instance_type.as_str().to_owned()),
            zone: filled(zone),
            zone_id: filled(zone_id),
            vpc: filled(instance.vpc_id),
            clusters,
            tags: tags.collect(),
            is_spot: instance.instance_lifecycle == Some(InstanceLifecycleType::Spot),
            ip_name,
            private_dns_name,
            public_dns_name: filled(instance.public_dns_name),
            public_ip: filled(instance.public_ip_address),
            interfaces: interfaces.into_iter().map(Interface::from).collect(),
        }
    }
}

/// Whether a stopped instance may keep its memory. EC2 has no documented reason for a spot instance that an
/// interruption hibernated. Calling it powered off would let its volumes go while it holds unwritten data.
fn may_be_hibernated(instance: &Instance) -> bool {
    match instance.state_reason().and_then(|reason| reason.code()) {
        Some("Client.UserInitiatedHibernate") => true,
        Some("Client.UserInitiatedShutdown" | "Client.InstanceInitiatedShutdown") => false,
        _ => instance.hibernation_options().and_then(|options| options.configured()) == Some(true),
    }
}

impl From<InstanceNetworkInterface> for Interface {
    fn from(interface: InstanceNetworkInterface) -> Self {
        let mut ipv4 = interface.private_ip_addresses.unwrap_or_default();
        ipv4.sort_by_key(|ip| ip.primary != Some(true));
        let ipv4 = ipv4.into_iter().filter_map(|ip| ip.private_ip_address);
        let ipv6 = interface.ipv6_addresses.into_iter().flatten().filter_map(|ip| ip.ipv6_address);
        Self {
            #[cfg(feature = "routes")]
            id: interface.network_interface_id.unwrap_or_default(),
            #[cfg(feature = "routes")]
            checks_addresses: interface.source_dest_check != Some(false),
            ipv4: ipv4.filter(|ip| !ip.is_empty()).collect(),
            ipv6: ipv6.filter(|ip| !ip.is_empty()).collect(),
        }
    }
}

impl Machine {
    pub fn interface_ips(&self) -> impl Iterator<Item = &String> {
        self.interfaces.iter().flat_map(|interface| interface.ipv4.iter().chain(&interface.ipv6))
    }

    /// The machine's private DNS name, and `ip-…` too if that name is resource-based or missing.
    pub fn names(&self) -> impl Iterator<Item = NamedMachine<'_>> {
        let dns_name = self.private_dns_name.as_deref();
        let is_ip_based = dns_name.and_then(ip_in).is_some();
        let ip_name = if is_ip_based { None } else { self.ip_name.as_deref() };
        dns_name.into_iter().chain(ip_name).map(|name| NamedMachine { machine: self, name })
    }
}

impl Candidate for NamedMachine<'_> {
    fn id(&self) -> &str {
        &self.machine.id
    }

    fn name(&self) -> &str {
        self.name
    }

    fn ips(&self) -> Vec<IpAddr> {
        self.machine.interface_ips().chain(&self.machine.public_ip).filter_map(|ip| ip.parse().ok()).collect()
    }

    fn is_off(&self) -> bool {
        self.machine.state.as_ref().is_some_and(State::is_off)
    }
}
