//! Which nodes are members, and under which address.

use std::{collections::HashSet, net::IpAddr};

use ccm_provider::load_balancer::{Backend, Cluster, Service};
use ipnet::IpNet;

use super::{members::Host, observation::Observation, reading::Reading, wanted::Wanted};

pub struct HostChooser<'a> {
    pub service: &'a Service,
    pub wanted: &'a Wanted,
    pub observation: &'a Observation,
    /// The subnet in `member-subnet-id`, which picks among a node's addresses.
    pub named_subnet: Option<&'a Reading<IpNet>>,
    /// The hosts of the last plan. They stand in for members that have not been read.
    pub last_hosts: &'a [Host],
}

/// A node with the address that it would have as a member.
struct MemberCandidate<'c> {
    node: &'c Backend,
    address: IpAddr,
}

impl HostChooser<'_> {
    /// Returns the hosts, and their nodes.
    pub fn choose<'c>(&self, cluster: &'c dyn Cluster) -> (Vec<Host>, Vec<&'c Backend>) {
        let mut members = self.observation.member_addresses();
        if !self.observation.knows_all_members() {
            members.extend(self.last_hosts.iter().map(|host| host.address));
        }
        let mut hosts = Vec::new();
        let mut nodes = Vec::new();
        let mut taken = HashSet::new();
        for &is_ipv6 in self.wanted.member_families.each() {
            for (MemberCandidate { node, address }, is_draining) in self.of_family(is_ipv6, cluster, &members)
            {
                // Octavia refuses a list that has an address twice.
                if taken.insert(address) {
                    hosts.push(Host { name: node.name.clone(), address, is_draining });
                    nodes.push(node);
                }
            }
        }
        // The second family alone must not replace the members of the first.
        if hosts.iter().all(|host| host.address.is_ipv6() != self.service.is_ipv6) {
            return (Vec::new(), Vec::new());
        }
        nodes.sort_by_key(|node| &node.name);
        nodes.dedup_by_key(|node| &node.name);
        (hosts, nodes)
    }

    /// The members of one family, each with whether it is draining. A node joins once it is Ready, since it could
    /// not pass traffic on before, and then stays. An excluded node never joins.
    fn of_family<'c>(
        &self,
        is_ipv6: bool,
        cluster: &'c dyn Cluster,
        members: &HashSet<IpAddr>,
    ) -> Vec<(MemberCandidate<'c>, bool)> {
        let mut staying = self.candidates(cluster.backends(), is_ipv6);
        let mut leaving = self.candidates(cluster.excluded_nodes(), is_ipv6);
        let is_a_member = |candidate: &MemberCandidate| {
            members.contains(&candidate.address) || candidate.node.ips.iter().any(|ip| members.contains(ip))
        };
        leaving.retain(is_a_member);

        let is_any_ready = staying.iter().chain(&leaving).any(|candidate| candidate.node.is_ready);
        let can_serve = |candidate: &MemberCandidate| candidate.node.is_ready || !is_any_ready;
        let has_a_successor = staying.iter().any(can_serve);
        staying.retain(|candidate| can_serve(candidate) || is_a_member(candidate));

        let mut chosen = Vec::new();
        for candidate in staying {
            // It may be a new machine that has taken the name and address of one that left.
            let is_draining = !can_serve(&candidate) && self.is_draining(candidate.address);
            chosen.push((candidate, is_draining));
        }
        for candidate in leaving {
            if !has_a_successor || self.may_hold_the_only_pod(candidate.node) {
                chosen.push((candidate, false));
            } else if !candidate.node.has_drain_timed_out {
                chosen.push((candidate, true));
            }
        }
        chosen
    }

    /// Whether a member with this address is draining now.
    fn is_draining(&self, address: IpAddr) -> bool {
        let drains_it = |hosts: &[Host]| hosts.iter().any(|host| host.is_draining && host.address == address);
        if !self.observation.knows_all_members() && drains_it(self.last_hosts) {
            return true;
        }
        self.observation.known_members().any(|members| drains_it(&members.hosts))
    }

    /// Whether a leaving node must go on serving. Under the policy `Local`, the monitor takes it out once its pods
    /// have gone. A label alone evicts no pod, so it is heeded when the time for draining is over.
    fn may_hold_the_only_pod(&self, node: &Backend) -> bool {
        let is_local = self.service.health_check_node_port.is_some();
        is_local && (node.is_being_removed || !node.has_drain_timed_out)
    }

    fn candidates<'c>(&self, nodes: &'c [Backend], is_ipv6: bool) -> Vec<MemberCandidate<'c>> {
        let selected = nodes.iter().filter(|node| self.wanted.selects(node));
        selected
            .filter_map(|node| Some(MemberCandidate { node, address: self.address(node, is_ipv6)? }))
            .collect()
    }

    /// A node's address as a member. It keeps the one that its members have while it has none, or while the named
    /// subnet cannot be read.
    fn address(&self, node: &Backend, is_ipv6: bool) -> Option<IpAddr> {
        let preferred = match self.named_subnet {
            Some(Reading::Read(range)) => {
                node.ips.iter().copied().find(|ip| range.contains(ip) && ip.is_ipv6() == is_ipv6)
            }
            Some(_) => self.last_address(node, is_ipv6).filter(|address| node.ips.contains(address)),
            None => None,
        };
        preferred.or(node.first_ip(is_ipv6)).or_else(|| self.last_address(node, is_ipv6))
    }

    fn last_address(&self, node: &Backend, is_ipv6: bool) -> Option<IpAddr> {
        let compare = |host: &Host| host.name.cmp(&node.name).then(host.address.is_ipv6().cmp(&is_ipv6));
        self.observation.known_members().find_map(|members| {
            let index = members.hosts.binary_search_by(compare).ok()?;
            Some(members.hosts.get(index)?.address)
        })
    }
}
