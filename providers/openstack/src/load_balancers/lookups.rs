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
    floating_place::{self, FloatingPlace},
    group_ports::{GroupPorts, PortFinder, ports_of},
    members::Hosts,
    objects::{FloatingIp, Subnet},
    observation::Observation,
    other_groups::{self, OtherGroups},
    ownership::Role,
    reading::Reading,
    requests::{Kind, find, list_surely, subnets_of},
    wanted::Wanted,
};
use crate::{
    api::{self, Api, Request},
    identity::is_uuid,
};

/// One node may be on no network of the cloud, and must not keep the subnet from being found.
const NODES_TRIED: usize = 10;

#[derive(Debug, Default)]
pub struct Lookups {
    /// For a load balancer that is still to be made. `None` leaves the choice to Octavia.
    pub vip_subnet: Reading<Option<String>>,
    /// The nodes that it was looked up for.
    hosts: Hosts,
    subnet_of_nodes: Reading<String>,
    /// The floating IP that `loadBalancerIP` names, if it exists.
    pub requested_ip: Reading<Option<FloatingIp>>,
    /// One that Neutron would not attach in place of the Service's own.
    pub refused_address: Option<RefusedAddress>,
    /// Where a new floating IP may come from. `None` if the cloud has no external network.
    pub floating_place: Reading<Option<FloatingPlace>>,
    /// Whether a certificate that no listener has yet can be read.
    pub certificate: Reading<()>,
    /// The CIDR of each subnet that was checked, by its ID.
    subnets: BTreeMap<String, Reading<IpNet>>,
    /// The one that the Service names if that exists, and otherwise the one that the members have.
    pub member_subnet: Option<String>,
    /// That one, and any other that some member still has.
    member_subnets: BTreeSet<String>,
    pub ports: Reading<GroupPorts>,
    /// Read only where the Service's own group enforces its source ranges.
    pub other_groups: Reading<OtherGroups>,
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
    pub fn unfit_for_members(&self, service: &Service, id: &str) -> Option<String> {
        match self.subnets.get(id)? {
            Reading::Read(range) if range.addr().is_ipv6() != service.is_ipv6 => Some(other_family(id)),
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
        (!cidrs.is_empty()).then_some(cidrs)
    }

    pub fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        failures.extend(self.vip_subnet.failure("the subnet for the VIP"));
        failures.extend(self.subnet_of_nodes.failure("the nodes' subnet"));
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

fn other_family(subnet: &str) -> String {
    format!("the subnet {subnet} is not of the Service's first IP family")
}

pub struct Inquiry<'a> {
    pub capabilities: Capabilities,
    pub octavia: &'a Octavia,
    pub service: &'a Service,
    pub observation: &'a Observation,
    pub backends: &'a [&'a Backend],
    pub hosts: &'a Hosts,
    pub deadline: Instant,
}

impl Inquiry<'_> {
    /// `wanted` is `None` for a deletion.
    pub async fn fill(&self, lookups: &mut Lookups, wanted: Option<&Wanted>, cluster_size: usize) {
        if let Some(wanted) = wanted {
            if self.observation.balancer().is_none() {
                if self.hosts.is_empty() {
                    return;
                }
                if lookups.hosts != *self.hosts && lookups.vip_subnet.refusal().is_some() {
                    lookups.vip_subnet = Reading::Due;
                }
                lookups.hosts = self.hosts.clone();
                if matches!(lookups.vip_subnet, Reading::Due) {
                    lookups.vip_subnet = Reading::of(self.deadline, self.vip_subnet(lookups, wanted)).await;
                }
            } else {
                lookups.hosts = Hosts::default();
            }
            self.find_member_subnet(lookups, wanted).await;
            self.find_floating_ip(lookups, wanted).await;
            if let Some(reference) = self.new_certificate(wanted) {
                lookups.certificate.fill(self.deadline, self.check_certificate(reference)).await;
            }
            self.find_other_groups(lookups, wanted).await;
        }
        self.find_ports(lookups, wanted.is_some(), cluster_size).await;
    }

    fn api(&self) -> &Api {
        &self.octavia.api
    }

    async fn vip_subnet(&self, lookups: &mut Lookups, wanted: &Wanted) -> Result<Option<String>, Error> {
        if wanted.vip_port.is_some() {
            return Ok(None);
        }
        if let Some(id) = &wanted.networks.subnet {
            // Only an internal Service can do with an IPv6 VIP, which takes no floating IP.
            let may_mix = wanted.is_internal.value && self.capabilities.has(Feature::MixedFamilies);
            let fits = |range: &IpNet| {
                range.addr().is_ipv6() == self.service.is_ipv6 || (may_mix && range.addr().is_ipv6())
            };
            return match lookups.read_subnet(self.api(), self.deadline, id).await {
                Reading::Read(range) if !fits(range) => {
                    Err(Error::Refused(format!("{}; check subnet-id", other_family(id))))
                }
                Reading::Refused(why) => Err(Error::Refused(format!("{why}; check subnet-id"))),
                Reading::Failed(cause) => Err(Error::Failed(cause.clone())),
                _ => Ok(Some(id.clone())),
            };
        }
        match &wanted.networks.network {
            // Left to itself, Octavia takes an IPv4 subnet that has room.
            Some(_) if !self.service.is_ipv6 => Ok(None),
            Some(network) => match subnets_of(self.api(), network, 6).await?.into_iter().next() {
                Some(subnet) => Ok(Some(subnet.id)),
                None => Err(Error::Refused(format!("the network {network} has no IPv6 subnet"))),
            },
            None => {
                let id = self.subnet_of_nodes().await?;
                lookups.subnet_of_nodes = Reading::Read(id.clone());
                Ok(Some(id))
            }
        }
    }

    async fn subnet_of_nodes(&self) -> Result<String, Error> {
        let is_usable = |node: &&Backend| node.provider_id.is_some() && node.ip_for(self.service).is_some();
        let nodes: Vec<_> = self.backends.iter().copied().filter(is_usable).take(NODES_TRIED).collect();
        let ports = ports_of(self.api(), &nodes).await?;
        let subnet_of = |node: &&Backend| {
            let mut ips = ports.iter().flat_map(|port| &port.fixed_ips);
            ips.find(|ip| Some(ip.ip_address) == node.ip_for(self.service)).map(|ip| ip.subnet_id.clone())
        };
        let project = self.api().project_id().await?;
        let unknown = format!(
            "no node's address is on a port of its server. If the nodes are not in the project {project}, correct the \
             credentials. Otherwise set subnet-id"
        );
        nodes.iter().find_map(subnet_of).ok_or(Error::Refused(unknown))
    }

    /// Members keep the subnet that they have, unless `member-subnet-id` names another. The key `subnet-id` says
    /// where a new load balancer goes, and moves none that exists.
    async fn find_member_subnet(&self, lookups: &mut Lookups, wanted: &Wanted) {
        let observation = self.observation;
        let vip_subnet = self.vip_subnet_so_far(lookups);
        let mut in_use = Vec::new();
        for subnet in observation.known_members().flat_map(|members| &members.subnets) {
            in_use.extend(subnet.clone().or(vip_subnet.clone()));
        }

        let mut chosen = None;
        if !wanted.is_member_subnet_refused
            && let Some(id) = &wanted.networks.member_subnet
        {
            chosen = self.if_usable(lookups, id, &in_use).await;
        }
        chosen = chosen.or(in_use.first().cloned());
        let has_no_members = observation.knows_all_members() || observation.is_being_made();
        if chosen.is_none() && has_no_members {
            chosen = self.subnet_for_first_members(lookups, wanted).await;
        }
        if chosen.is_none() {
            return;
        }
        if observation.knows_all_members() {
            lookups.member_subnets.clear();
        }
        lookups.member_subnets.extend(in_use.into_iter().chain(chosen.clone()));
        lookups.member_subnet = chosen;
        if self.octavia.config.manages_security_groups {
            for id in lookups.member_subnets.clone() {
                lookups.read_subnet(self.api(), self.deadline, &id).await;
            }
        }
    }

    /// The one in `subnet-id`, or else the nodes'. It is the VIP's only if that is all there is, since an amphora is
    /// plugged into no network but those that its members name.
    async fn subnet_for_first_members(&self, lookups: &mut Lookups, wanted: &Wanted) -> Option<String> {
        for id in self.octavia.config.networks.subnet.iter().chain(&wanted.networks.subnet) {
            if let Some(usable) = self.if_usable(lookups, id, &[]).await {
                return Some(usable);
            }
        }
        if self.hosts.is_empty() {
            return None;
        }
        lookups.subnet_of_nodes.fill(self.deadline, self.subnet_of_nodes()).await;
        match &lookups.subnet_of_nodes {
            Reading::Read(id) => Some(id.clone()),
            Reading::Refused(_) => self.vip_subnet_so_far(lookups),
            Reading::Due | Reading::Failed(_) => None,
        }
    }

    fn vip_subnet_so_far(&self, lookups: &Lookups) -> Option<String> {
        match self.observation.balancer() {
            Some(balancer) => balancer.vip_subnet_id.clone(),
            None => lookups.vip_subnet.get().cloned().flatten(),
        }
    }

    /// Octavia would reject every change of members for a subnet that does not exist, so a new one is checked.
    async fn if_usable(&self, lookups: &mut Lookups, id: &String, in_use: &[String]) -> Option<String> {
        let is_usable = in_use.contains(id) || {
            let range = lookups.read_subnet(self.api(), self.deadline, id).await.get();
            range.is_some_and(|range| range.addr().is_ipv6() == self.service.is_ipv6)
        };
        is_usable.then(|| id.clone())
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
        // One that is being adopted still has its old name.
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
            let vip_subnet = self.vip_subnet_so_far(lookups);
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
        (!is_in_use).then_some(reference)
    }

    /// A new Service waits for a reference that is wrong, and an old one keeps its certificate.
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
