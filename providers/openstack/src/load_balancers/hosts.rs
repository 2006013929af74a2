//! Which address each node has as a member.

use std::{collections::HashSet, net::IpAddr};

use ccm_provider::load_balancer::{Backend, Service};
use ipnet::IpNet;

use super::{members::Host, observation::Observation, reading::Reading};

/// `named_subnet` is the one in `member-subnet-id`, which picks among a node's addresses. A node keeps the address
/// that its members have while it has none, or while that subnet cannot be read.
pub fn of(
    service: &Service,
    backends: &[&Backend],
    observation: &Observation,
    named_subnet: Option<&Reading<IpNet>>,
) -> Vec<Host> {
    let last_address = |name: &str| {
        observation.known_members().find_map(|members| {
            let index = members.hosts.binary_search_by(|host| host.name.as_str().cmp(name)).ok()?;
            Some(members.hosts.get(index)?.address)
        })
    };
    let preferred = |backend: &Backend| -> Option<IpAddr> {
        match named_subnet? {
            Reading::Read(range) => {
                backend.ips.iter().copied().find(|ip| range.contains(ip) && ip.is_ipv6() == service.is_ipv6)
            }
            _ => last_address(&backend.name).filter(|address| backend.ips.contains(address)),
        }
    };
    let mut hosts = Vec::new();
    let mut taken = HashSet::new();
    for backend in backends {
        let address = preferred(backend).or(backend.ip_for(service)).or_else(|| last_address(&backend.name));
        // Octavia refuses a list that has an address twice.
        if let Some(address) = address.filter(|&address| taken.insert(address)) {
            hosts.push(Host { name: backend.name.clone(), address });
        }
    }
    hosts
}
