//! What only some plans need to know, such as where a new load balancer goes. Each answer is kept for
//! as long as the observation is.

use std::{collections::HashSet, net::IpAddr};

use ccm_provider::load_balancer::{Backend, Error, Service};
use ipnet::IpNet;
use serde::de::IgnoredAny;

use super::{
    Octavia,
    members::Hosts,
    objects::{FloatingIp, Network, Port, Subnet},
    observation::Observation,
    ownership::Role,
    requests::{Kind, find, list},
    wanted::Wanted,
};
use crate::{
    api::{self, Api, Request},
    config::floating_subnets::FloatingSubnets,
    identity::is_uuid,
    ports::list_by,
};

/// One node may be on no network of the cloud, and must not keep the subnet from being found.
const NODES_TRIED: usize = 10;

#[derive(Debug, Default)]
pub struct Lookups {
    /// For a load balancer that is still to be made. `None` leaves the choice to Octavia.
    pub vip_subnet: Option<String>,
    /// The floating IP that `loadBalancerIP` names, if it exists.
    pub requested_ip: Option<FloatingIp>,
    /// Where a new floating IP may come from. `None` if the cloud has no external network.
    pub floating_place: Option<FloatingPlace>,
    pub member_cidr: Option<IpNet>,
    pub ports: PortWork,
    is_complete: bool,
}

#[derive(Debug)]
pub struct FloatingPlace {
    pub network: String,
    /// With none, Neutron chooses.
    pub subnets: Vec<String>,
}

/// The ports whose security groups must change. The others are not kept, since there can be thousands.
#[derive(Debug, Default)]
pub struct PortWork {
    pub lacking: Vec<String>,
    /// Each port with the group that must come off it.
    pub surplus: Vec<(String, String)>,
    /// A member's address on a port that no security group can guard.
    pub unguarded: Option<IpAddr>,
    read_for: Option<Hosts>,
}

pub struct Inquiry<'a> {
    pub octavia: &'a Octavia,
    pub service: &'a Service,
    pub observation: &'a Observation,
    pub backends: &'a [&'a Backend],
    pub hosts: &'a Hosts,
}

impl Inquiry<'_> {
    /// `wanted` is `None` for a deletion.
    pub async fn fill(&self, lookups: &mut Lookups, wanted: Option<&Wanted>) -> Result<(), Error> {
        let has_groups = wanted.is_some() && self.octavia.config.manages_security_groups;
        if let Some(wanted) = wanted.filter(|_| !lookups.is_complete) {
            match self.observation.balancer() {
                None if self.hosts.is_empty() => return Ok(()),
                None => lookups.vip_subnet = self.vip_subnet(wanted).await?,
                Some(balancer) => lookups.vip_subnet.clone_from(&balancer.vip_subnet_id),
            }
            if !wanted.is_internal && self.observation.role() != Some(Role::Guest) {
                self.find_floating_ip(lookups, wanted).await?;
            }
            let member_subnet = wanted.networks.member_subnet.as_ref().or(lookups.vip_subnet.as_ref());
            if let Some(id) = member_subnet.filter(|_| has_groups || self.observation.balancer().is_none()) {
                lookups.member_cidr = self.subnet(id).await?.cidr.parse().ok();
            }
            self.check_certificate(wanted).await?;
            lookups.is_complete = true;
        }
        if lookups.ports.read_for.as_ref() != Some(self.hosts) {
            lookups.ports = self.port_work(has_groups).await?;
        }
        Ok(())
    }

    fn api(&self) -> &Api {
        &self.octavia.api
    }

    /// A subnet that must exist, and be of the Service's family.
    async fn subnet(&self, id: &str) -> Result<Subnet, Error> {
        let found: Option<Subnet> =
            if is_uuid(id) { find(self.api(), Kind::Subnet, id).await? } else { None };
        match found {
            Some(subnet) if (subnet.ip_version == 6) == self.service.is_ipv6 => Ok(subnet),
            Some(_) => Err(Error::Refused(format!(
                "the subnet {id} is not of the Service's first IP family; annotate the Service with a subnet-id and a \
                 member-subnet-id that are"
            ))),
            None => Err(Error::Refused(format!(
                "there is no subnet {id:?}; check subnet-id and member-subnet-id"
            ))),
        }
    }

    async fn vip_subnet(&self, wanted: &Wanted) -> Result<Option<String>, Error> {
        if wanted.vip_port.is_some() {
            return Ok(None);
        }
        if let Some(id) = &wanted.networks.subnet {
            return Ok(Some(self.subnet(id).await?.id));
        }
        match &wanted.networks.network {
            // Left to itself, Octavia takes an IPv4 subnet that has room.
            Some(_) if !self.service.is_ipv6 => Ok(None),
            Some(network) => match self.subnets_of(network, 6).await?.into_iter().next() {
                Some(subnet) => Ok(Some(subnet.id)),
                None => Err(Error::Refused(format!("the network {network} has no IPv6 subnet"))),
            },
            None => self.subnet_of_nodes().await.map(Some),
        }
    }

    async fn subnet_of_nodes(&self) -> Result<String, Error> {
        let usable = self
            .backends
            .iter()
            .filter(|node| node.provider_id.is_some() && node.ip_for(self.service).is_some());
        let nodes = Vec::from_iter(usable.take(NODES_TRIED).copied());
        let ports = self.ports_of(&nodes).await?;
        let subnet_of = |node: &&Backend| {
            let mut ips = ports.iter().flat_map(|port| &port.fixed_ips);
            ips.find(|ip| Some(ip.ip_address) == node.ip_for(self.service)).map(|ip| ip.subnet_id.clone())
        };
        let unknown = || Error::Refused("no node's address is on a port of its server; set subnet-id".into());
        nodes.iter().find_map(subnet_of).ok_or_else(unknown)
    }

    async fn subnets_of(&self, network: &str, version: u8) -> Result<Vec<Subnet>, Error> {
        Ok(list(self.api(), Kind::Subnet.list().with("network_id", network).with("ip_version", version))
            .await?)
    }

    async fn ports_of(&self, nodes: &[&Backend]) -> Result<Vec<Port>, Error> {
        let last_segments = nodes.iter().filter_map(|node| node.provider_id.as_deref()?.rsplit('/').next());
        let servers = Vec::from_iter(last_segments.filter(|id| is_uuid(id)).map(str::to_ascii_lowercase));
        Ok(list_by(self.api(), &Kind::Port.list(), "device_id", servers.iter().map(String::as_str).collect())
            .await?)
    }

    async fn find_floating_ip(&self, lookups: &mut Lookups, wanted: &Wanted) -> Result<(), Error> {
        let attached = self.observation.floating_ip.as_ref().map(|ip| ip.floating_ip_address);
        if let Some(address) = wanted.requested_ip.filter(|&address| Some(address) != attached) {
            let request = Kind::FloatingIp.list().with("project_id", self.api().project_id().await?);
            let listed: Vec<FloatingIp> =
                list(self.api(), request.with("floating_ip_address", address)).await?;
            lookups.requested_ip = listed.into_iter().find(|ip| ip.floating_ip_address == address);
        }
        if attached.is_some() || lookups.requested_ip.is_some() {
            return Ok(());
        }
        let network = match &wanted.networks.floating_network {
            Some(network) => Some(network.clone()),
            None => self.first_external_network().await?,
        };
        let Some(network) = network else { return Ok(()) };
        let mut subnets = Vec::new();
        match &wanted.networks.floating_subnets {
            // An external network's subnets are often hidden, so an ID is left for Neutron to check.
            Some(FloatingSubnets::Id(id)) => subnets.push(id.clone()),
            Some(patterns) => {
                let all = self.subnets_of(&network, 4).await?;
                subnets.extend(
                    all.into_iter()
                        .filter(|subnet| patterns.include(&subnet.id, &subnet.name, &subnet.tags))
                        .map(|subnet| subnet.id),
                );
                if subnets.is_empty() {
                    return Err(Error::Refused(format!(
                        "no subnet of the network {network} matches floating-subnet and floating-subnet-tags"
                    )));
                }
            }
            None => {}
        }
        lookups.floating_place = Some(FloatingPlace { network, subnets });
        Ok(())
    }

    /// The first that has a subnet which is not known to be IPv6.
    async fn first_external_network(&self) -> Result<Option<String>, Error> {
        let networks: Vec<Network> =
            list(self.api(), Kind::Network.list().with("router:external", true)).await?;
        for network in networks {
            if network.subnets.len() > self.subnets_of(&network.id, 6).await?.len() {
                return Ok(Some(network.id));
            }
        }
        Ok(None)
    }

    /// A listener is deleted before its TLS twin is made, so a wrong reference must be found first.
    async fn check_certificate(&self, wanted: &Wanted) -> Result<(), Error> {
        let Some(reference) = wanted.certificate.as_deref().filter(|_| self.octavia.config.uses_barbican)
        else {
            return Ok(());
        };
        let mut in_use =
            self.observation.listeners.iter().filter_map(|l| l.settings.get("default_tls_container_ref"));
        if in_use.any(|other| other == reference) {
            return Ok(());
        }
        let refuse = |why: &str| Error::Refused(format!("default-tls-container-ref {reference:?} {why}"));
        // Only the end of the reference is used, so that the token goes to no host that a Service names.
        let request = match Vec::from_iter(reference.rsplit('/').take(2))[..] {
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

    async fn port_work(&self, has_groups: bool) -> Result<PortWork, Error> {
        let mut work = PortWork { read_for: Some(self.hosts.clone()), ..PortWork::default() };
        let addresses = HashSet::<IpAddr>::from_iter(self.hosts.iter().map(|host| host.address));
        let member_ips = |port: &Port| {
            Vec::from_iter(port.fixed_ips.iter().map(|ip| ip.ip_address).filter(|ip| addresses.contains(ip)))
        };
        let mut covered = HashSet::new();
        for (index, group) in self.observation.security_groups.iter().enumerate() {
            let ports: Vec<Port> =
                list(self.api(), Kind::Port.list().with("security_groups", &group.id)).await?;
            for port in ports.into_iter().filter(|port| port.security_groups.contains(&group.id)) {
                let ips = member_ips(&port);
                if has_groups && index == 0 && (!ips.is_empty() || addresses.is_empty()) {
                    covered.extend(ips);
                } else {
                    work.surplus.push((port.id, group.id.clone()));
                }
            }
        }
        if has_groups {
            let is_uncovered =
                |node: &&Backend| node.ip_for(self.service).is_some_and(|ip| !covered.contains(&ip));
            let uncovered = Vec::from_iter(self.backends.iter().copied().filter(is_uncovered));
            for port in self.ports_of(&uncovered).await? {
                match member_ips(&port).first() {
                    Some(&ip) if port.port_security_enabled == Some(false) => work.unguarded = Some(ip),
                    Some(_) => work.lacking.push(port.id),
                    None => {}
                }
            }
        }
        Ok(work)
    }
}
