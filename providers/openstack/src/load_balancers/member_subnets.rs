//! Which subnets the members are in.

use ccm_provider::load_balancer::{Backend, Error};

use super::{
    group_ports::ports_of,
    lookups::{LookupContext, Lookups},
    reading::Reading,
    wanted::Wanted,
};

/// How many nodes' ports are read. One node may be on no network of the cloud, and must not keep the subnet from
/// being found.
const NODES_TRIED: usize = 10;

impl LookupContext<'_> {
    pub async fn find_member_subnets(&self, lookups: &mut Lookups, wanted: &Wanted) {
        let mut all = Vec::new();
        for is_ipv6 in [false, true] {
            let in_use = self.subnets_in_use(lookups, is_ipv6);
            if wanted.member_families.include(is_ipv6) {
                let Some(chosen) = self.member_subnet(lookups, wanted, &in_use, is_ipv6).await else {
                    return;
                };
                *lookups.member_subnet.get_mut(is_ipv6) = Some(chosen.clone());
                all.push(chosen);
            }
            all.extend(in_use);
        }
        if self.observation.knows_all_members() {
            lookups.member_subnets.clear();
        }
        lookups.member_subnets.extend(all);
        if self.octavia.config.manages_security_groups {
            for id in lookups.member_subnets.clone() {
                lookups.read_subnet(self.api(), self.deadline, &id).await;
            }
        }
    }

    fn subnets_in_use(&self, lookups: &Lookups, is_ipv6: bool) -> Vec<String> {
        let subnets = self.observation.known_members().flat_map(|members| &members.subnets);
        let of_the_family = subnets.filter(|subnet| subnet.is_ipv6 == is_ipv6);
        of_the_family
            .filter_map(|subnet| subnet.id.clone().or(self.vip_subnet_so_far(lookups, is_ipv6)))
            .collect()
    }

    /// The members' subnet. They keep the one that they have, unless `member-subnet-id` names another. The key
    /// `subnet-id` says where a new load balancer goes, and moves none that exists.
    async fn member_subnet(
        &self,
        lookups: &mut Lookups,
        wanted: &Wanted,
        in_use: &[String],
        is_ipv6: bool,
    ) -> Option<String> {
        if !wanted.is_member_subnet_refused
            && let Some(id) = &wanted.networks.member_subnet
            && (in_use.contains(id) || self.is_usable(lookups, id, is_ipv6).await)
        {
            return Some(id.clone());
        }
        if let Some(id) = in_use.first() {
            return Some(id.clone());
        }
        let has_no_members = self.observation.knows_all_members() || self.observation.is_being_made();
        if has_no_members { self.subnet_for_first_members(lookups, wanted, is_ipv6).await } else { None }
    }

    /// The subnet in `subnet-id`, or else the nodes'. It is the VIP's only if that is all there is, since an
    /// amphora is plugged into no network but those that its members name.
    async fn subnet_for_first_members(
        &self,
        lookups: &mut Lookups,
        wanted: &Wanted,
        is_ipv6: bool,
    ) -> Option<String> {
        for id in self.octavia.config.networks.subnet.iter().chain(&wanted.networks.subnet) {
            if self.is_usable(lookups, id, is_ipv6).await {
                return Some(id.clone());
            }
        }
        if self.hosts.is_empty() {
            return None;
        }
        lookups.subnet_of_nodes.get_mut(is_ipv6).fill(self.deadline, self.subnet_of_nodes(is_ipv6)).await;
        match lookups.subnet_of_nodes.get(is_ipv6) {
            Reading::Read(id) => Some(id.clone()),
            Reading::Refused(_) => self.vip_subnet_so_far(lookups, is_ipv6),
            Reading::Due | Reading::Failed(_) => None,
        }
    }

    /// Whether a subnet exists and is of this family. Octavia would reject every change of members for one that
    /// does not exist.
    async fn is_usable(&self, lookups: &mut Lookups, id: &str, is_ipv6: bool) -> bool {
        let range = lookups.read_subnet(self.api(), self.deadline, id).await.get();
        range.is_some_and(|range| range.addr().is_ipv6() == is_ipv6)
    }

    pub async fn subnet_of_nodes(&self, is_ipv6: bool) -> Result<String, Error> {
        let is_usable = |node: &&Backend| node.provider_id.is_some() && node.first_ip(is_ipv6).is_some();
        let nodes: Vec<_> = self.backends.iter().copied().filter(is_usable).take(NODES_TRIED).collect();
        let ports = ports_of(self.api(), &nodes).await?;
        let subnet_of = |node: &&Backend| {
            let mut ips = ports.iter().flat_map(|port| &port.fixed_ips);
            ips.find(|ip| Some(ip.ip_address) == node.first_ip(is_ipv6)).map(|ip| ip.subnet_id.clone())
        };
        let project = self.api().project_id().await?;
        let unknown = format!(
            "no node's address is on a port of its server. If the nodes are not in the project {project}, correct the \
             credentials. Otherwise set subnet-id"
        );
        nodes.iter().find_map(subnet_of).ok_or(Error::Refused(unknown))
    }
}
