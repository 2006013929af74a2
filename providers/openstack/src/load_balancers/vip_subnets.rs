//! Where the VIPs of a new load balancer go.

use ccm_provider::load_balancer::Error;
use ipnet::IpNet;

use super::{
    capabilities::Feature,
    families::family_name,
    lookups::{LookupContext, Lookups, SecondSubnet, other_family},
    objects::Subnet,
    reading::Reading,
    requests::{Kind, find, subnets_of},
    wanted::Wanted,
};

impl LookupContext<'_> {
    pub async fn find_vip_subnets(&self, lookups: &mut Lookups, wanted: &Wanted) {
        if lookups.placed_for != *self.hosts && lookups.vip_subnet.refusal().is_some() {
            lookups.vip_subnet = Reading::Due;
        }
        lookups.placed_for = self.hosts.clone();
        if matches!(lookups.vip_subnet, Reading::Due) {
            lookups.vip_subnet = Reading::of(self.deadline, self.vip_subnet(lookups, wanted)).await;
        }
        let is_second_due = self.service.is_dual_stack && matches!(lookups.second_vip_subnet, Reading::Due);
        if is_second_due && let Some(first) = lookups.vip_subnet.get() {
            lookups.second_vip_subnet =
                Reading::of(self.deadline, self.second_subnet(first.as_deref(), wanted)).await;
        }
    }

    /// The subnet that the VIP of this family has or is to get. Without such a VIP, it is the first one's.
    pub fn vip_subnet_so_far(&self, lookups: &Lookups, is_ipv6: bool) -> Option<String> {
        if let Some(balancer) = self.observation.balancer() {
            let subnet = balancer.vip(is_ipv6).and_then(|vip| vip.subnet);
            return subnet.map(str::to_owned).or(balancer.vip_subnet_id.clone());
        }
        match lookups.second_vip_subnet.get() {
            Some(second) if second.range.addr().is_ipv6() == is_ipv6 => Some(second.id.clone()),
            _ => lookups.vip_subnet.get().cloned().flatten(),
        }
    }

    async fn vip_subnet(&self, lookups: &mut Lookups, wanted: &Wanted) -> Result<Option<String>, Error> {
        let is_ipv6 = self.service.is_ipv6;
        if wanted.vip_port.is_some() {
            return Ok(None);
        }
        if let Some(id) = &wanted.networks.subnet {
            // Only an internal Service can do with an IPv6 VIP, which takes no floating IP.
            let may_mix = wanted.is_internal.value && self.capabilities.has(Feature::MixedFamilies);
            let fits =
                |range: &IpNet| range.addr().is_ipv6() == is_ipv6 || (may_mix && range.addr().is_ipv6());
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
            Some(_) if !is_ipv6 => Ok(None),
            Some(network) => match subnets_of(self.api(), network, 6).await?.into_iter().next() {
                Some(subnet) => Ok(Some(subnet.id)),
                None => Err(Error::Refused(format!("the network {network} has no IPv6 subnet"))),
            },
            None => {
                let id = self.subnet_of_nodes(is_ipv6).await?;
                *lookups.subnet_of_nodes.get_mut(is_ipv6) = Reading::Read(id.clone());
                Ok(Some(id))
            }
        }
    }

    /// The subnet for the second VIP. Octavia wants all VIPs on one network, and of its subnets, one that holds a
    /// node comes first.
    async fn second_subnet(&self, first: Option<&str>, wanted: &Wanted) -> Result<SecondSubnet, Error> {
        let is_ipv6 = !self.service.is_ipv6;
        let family = family_name(is_ipv6);
        if let Some(lack) = self.capabilities.lack(Feature::AdditionalVips, "a second VIP") {
            return Err(Error::Refused(lack));
        }
        let node_ips: Vec<_> = self.backends.iter().filter_map(|node| node.first_ip(is_ipv6)).collect();
        if node_ips.is_empty() {
            return Err(Error::Refused(format!("no node has an {family} address")));
        }
        let network = self.vip_network(first, wanted).await?;

        // The load balancer can never get the family later, so that there is no subnet takes two answers.
        let version = if is_ipv6 { 6 } else { 4 };
        let mut listed = subnets_of(self.api(), &network, version).await?;
        if listed.is_empty() {
            listed = subnets_of(self.api(), &network, version).await?;
        }
        let parse = |subnet: Subnet| Some(SecondSubnet { range: subnet.cidr.parse().ok()?, id: subnet.id });
        let holds_no_node = |subnet: &SecondSubnet| !node_ips.iter().any(|ip| subnet.range.contains(ip));
        let best = listed.into_iter().filter_map(parse).min_by_key(holds_no_node);
        best.ok_or_else(|| Error::Refused(format!("the network {network} has no {family} subnet")))
    }

    async fn vip_network(&self, first_subnet: Option<&str>, wanted: &Wanted) -> Result<String, Error> {
        if wanted.vip_port.is_some() {
            return Err(Error::Refused("port-id names the only VIP".into()));
        }
        let Some(id) = first_subnet else { return Ok(wanted.networks.network.clone().unwrap_or_default()) };
        let subnet: Option<Subnet> = find(self.api(), Kind::Subnet, id).await?;
        let subnet = subnet.ok_or_else(|| Error::Failed(format!("the subnet {id} has gone")))?;
        if subnet.cidr.contains(':') != self.service.is_ipv6 {
            return Err(Error::Refused(other_family(id)));
        }
        Ok(subnet.network_id)
    }
}
