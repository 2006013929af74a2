//! What only some plans need to know, such as where a new load balancer goes. Each answer is kept for the
//! session, or until a write may have changed it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ccm_provider::load_balancer::{Backend, Error, Service};
use ipnet::IpNet;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{
    Octavia,
    capabilities::{Capabilities, Feature},
    families::{ByFamily, Families},
    floating_place::{self, FloatingPlace},
    group_ports::{GroupPorts, PortFinder},
    members::Hosts,
    objects::{FloatingIp, Subnet},
    observation::Observation,
    other_groups::{self, OtherGroups},
    ownership::Role,
    reading::Reading,
    requests::{Kind, find, list_surely},
    wanted::Wanted,
};
use crate::{
    api::{self, Api, Request},
    identity::is_uuid,
};

#[derive(Debug, Default)]
pub struct Lookups {
    /// The VIP's subnet, for a load balancer that is still to be made. `None` leaves the choice to Octavia.
    pub vip_subnet: Reading<Option<String>>,
    /// The subnet for the second VIP of a dual-stack Service.
    pub second_vip_subnet: Reading<SecondSubnet>,
    /// The nodes that those two subnets were looked up for.
    pub placed_for: Hosts,
    pub subnet_of_nodes: ByFamily<Reading<String>>,
    /// The floating IP that `loadBalancerIP` names, if it exists.
    pub requested_ip: Reading<Option<FloatingIp>>,
    /// An address that Neutron would not attach in place of the Service's own.
    pub refused_address: Option<RefusedAddress>,
    /// Where a new floating IP may come from. `None` if the cloud has no external network.
    pub floating_place: Reading<Option<FloatingPlace>>,
    /// Whether a certificate that no listener has yet can be read.
    pub certificate: Reading<()>,
    /// The CIDR of each subnet that was checked, by its ID.
    subnets: BTreeMap<String, Reading<IpNet>>,
    /// The members' subnet: the one that the Service names if that exists, and otherwise the one that the members
    /// have.
    pub member_subnet: ByFamily<Option<String>>,
    /// The members' subnets, and any other that some member still has.
    pub member_subnets: BTreeSet<String>,
    pub ports: Reading<GroupPorts>,
    /// The nodes' other security groups, which are read only where the Service's own group enforces its source
    /// ranges.
    pub other_groups: Reading<OtherGroups>,
}

/// The subnet for the VIP of a Service's second family.
#[derive(Debug)]
pub struct SecondSubnet {
    pub id: String,
    pub range: IpNet,
}

#[derive(Debug)]
pub struct RefusedAddress {
    pub address: IpAddr,
    pub cause: String,
}

impl Lookups {
    /// Reads the CIDR of a subnet that must exist.
    pub async fn read_subnet(&mut self, api: &Api, deadline: Instant, id: &str) -> &Reading<IpNet> {
        let read = async {
            let found: Option<Subnet> = if is_uuid(id) { find(api, Kind::Subnet, id).await? } else { None };
            let range = found.and_then(|subnet| subnet.cidr.parse().ok());
            range.ok_or_else(|| Error::Refused(format!("there is no subnet {id:?}")))
        };
        let reading = self.subnets.entry(id.to_owned()).or_default();
        reading.fill(deadline, read).await;
        reading
    }

    /// Why the Service's members cannot be in this subnet, if it has been read.
    pub fn unfit_for_members(&self, families: Families, id: &str) -> Option<String> {
        match self.subnets.get(id)? {
            Reading::Read(range) if !families.include(range.addr().is_ipv6()) => Some(other_family(id)),
            reading => reading.refusal(),
        }
    }

    /// Whether a load balancer that is still to be made gets its VIP in an IPv6 subnet that was named.
    pub fn has_ipv6_vip_subnet(&self) -> bool {
        let range = self.vip_subnet.get().and_then(|id| self.subnets.get(id.as_ref()?)?.get());
        range.is_some_and(|range| range.addr().is_ipv6())
    }

    /// The ranges that the load balancer reaches its members from. `None` while one is unknown.
    pub fn member_cidrs(&self) -> Option<Vec<IpNet>> {
        let mut cidrs = Vec::new();
        for id in &self.member_subnets {
            match self.subnets.get(id)? {
                Reading::Read(cidr) => cidrs.push(*cidr),
                Reading::Refused(_) => {}
                Reading::Due | Reading::Failed(_) => return None,
            }
        }
        if cidrs.is_empty() { None } else { Some(cidrs) }
    }

    pub fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        failures.extend(self.vip_subnet.failure("the subnet for the VIP"));
        failures.extend(self.second_vip_subnet.failure("the subnet for the second VIP"));
        failures.extend(self.subnet_of_nodes.ipv4.failure("the nodes' subnet"));
        failures.extend(self.subnet_of_nodes.ipv6.failure("the nodes' IPv6 subnet"));
        failures.extend(self.requested_ip.failure("the floating IP that loadBalancerIP names"));
        failures.extend(self.floating_place.failure("the external network"));
        failures.extend(self.certificate.failure("the certificate"));
        for (id, subnet) in &self.subnets {
            failures.extend(subnet.failure(&format!("the subnet {id}")));
        }
        failures.extend(self.ports.failure("the nodes' ports"));
        failures.extend(self.other_groups.failure("the nodes' security groups"));
        failures
    }
}

pub fn other_family(subnet: &str) -> String {
    format!("the subnet {subnet} is not of the Service's first IP family")
}

pub struct LookupContext<'a> {
    pub capabilities: Capabilities,
    pub octavia: &'a Octavia,
    pub service: &'a Service,
    pub observation: &'a Observation,
    pub backends: &'a [&'a Backend],
    pub hosts: &'a Hosts,
    pub deadline: Instant,
}

impl LookupContext<'_> {
    /// Looks up what this plan needs. `wanted` is `None` for a deletion.
    pub async fn fill(&self, lookups: &mut Lookups, wanted: Option<&Wanted>, cluster_size: usize) {
        if let Some(wanted) = wanted {
            if self.observation.balancer().is_some() {
                lookups.placed_for = Hosts::default();
            } else if self.hosts.is_empty() {
                return;
            } else {
                self.find_vip_subnets(lookups, wanted).await;
            }
            self.find_member_subnets(lookups, wanted).await;
            self.find_floating_ip(lookups, wanted).await;
            if let Some(reference) = self.new_certificate(wanted) {
                lookups.certificate.fill(self.deadline, self.check_certificate(reference)).await;
            }
            self.find_other_groups(lookups, wanted).await;
        }
        self.find_ports(lookups, wanted.is_some(), cluster_size).await;
    }

    pub fn api(&self) -> &Api {
        &self.octavia.api
    }

    async fn find_other_groups(&self, lookups: &mut Lookups, wanted: &Wanted) {
        let Self { octavia, service, observation, backends, hosts, capabilities, .. } = *self;
        let is_enforced_by_a_group =
            octavia.config.manages_security_groups && !capabilities.has(Feature::OwnSourceAddress);
        if !wanted.is_restricted() || !is_enforced_by_a_group {
            return;
        }
        if lookups.other_groups.get().is_some_and(|known| known.read_for != *hosts) {
            lookups.other_groups = Reading::Due;
        }
        // A group that is being adopted still has its old name.
        let own_group = observation.security_groups.get().and_then(|groups| groups.first());
        let own_name = own_group.map_or(&observation.names.security_group, |group| &group.name);
        let read = other_groups::find(self.api(), service, own_name, backends, hosts);
        lookups.other_groups.fill(self.deadline, read).await;
    }

    async fn find_floating_ip(&self, lookups: &mut Lookups, wanted: &Wanted) {
        let Some(ips) = self.observation.floating_ips.get() else { return };
        if wanted.is_internal.value || self.observation.role() == Some(Role::Guest) {
            return;
        }
        let attached = ips.attached.as_ref().map(|ip| ip.floating_ip_address);
        let requested = wanted.requested_ip.filter(|&address| Some(address) != attached);
        lookups.requested_ip.fill(self.deadline, self.floating_ip_at(requested)).await;
        if attached.is_none() && matches!(lookups.requested_ip, Reading::Read(None)) {
            let vip_subnet = self.vip_subnet_so_far(lookups, false);
            let place = floating_place::choose(self.api(), &wanted.networks, vip_subnet.as_deref());
            lookups.floating_place.fill(self.deadline, place).await;
        }
    }

    async fn floating_ip_at(&self, address: Option<IpAddr>) -> Result<Option<FloatingIp>, Error> {
        let Some(address) = address else { return Ok(None) };
        let request = Kind::FloatingIp.list().with("project_id", self.api().project_id().await?);
        let listed: Vec<FloatingIp> =
            list_surely(self.api(), request.with("floating_ip_address", address)).await?;
        Ok(listed.into_iter().find(|ip| ip.floating_ip_address == address))
    }

    /// The certificate, if it is in Barbican and no listener has it.
    fn new_certificate<'w>(&self, wanted: &'w Wanted) -> Option<&'w str> {
        if !self.octavia.config.uses_barbican || self.observation.is_pending() {
            return None;
        }
        let reference = wanted.certificate.value.as_deref()?;
        let is_in_use =
            self.observation.listeners.iter().any(|listener| listener.certificate() == Some(reference));
        if is_in_use { None } else { Some(reference) }
    }

    /// Refuses a reference that is wrong. A new Service then waits, and an old one keeps its certificate.
    async fn check_certificate(&self, reference: &str) -> Result<(), Error> {
        let refuse = |why: &str| Error::Refused(format!("default-tls-container-ref {reference:?} {why}"));
        // Only the end of the reference is used, so that the token goes to no host that a Service names.
        let last_segments: Vec<_> = reference.rsplit('/').take(2).collect();
        let request = match last_segments[..] {
            [id, kind @ ("containers" | "secrets")] if is_uuid(id) => {
                Request::new("secret_get", api::Service::Barbican, &[kind, id])
            }
            _ => return Err(refuse("does not end in containers/ID or secrets/ID")),
        };
        match self.api().get::<IgnoredAny>(&request).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.status.is_some_and(|status| status.is_client_error()) => {
                Err(refuse(&format!("cannot be read: {failure}")))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn find_ports(&self, lookups: &mut Lookups, is_wanted: bool, cluster_size: usize) {
        let Some(groups) = self.observation.security_groups.get() else { return };
        let Self { octavia, backends, hosts, .. } = *self;
        let is_group_wanted = is_wanted && octavia.config.manages_security_groups;
        let finder = PortFinder { octavia, groups, is_group_wanted, backends, hosts, cluster_size };
        lookups.ports = match std::mem::take(&mut lookups.ports) {
            Reading::Due => Reading::of(self.deadline, finder.find(None)).await,
            Reading::Read(last) if !finder.is_current(&last) => {
                Reading::of(self.deadline, finder.find(Some(last))).await
            }
            known => known,
        };
    }
}
