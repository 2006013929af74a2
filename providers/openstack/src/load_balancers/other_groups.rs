//! Finds the rules of the nodes' other security groups that open a Service's node ports. Groups add up, so where
//! the Service's own group enforces its source ranges, each such rule undoes them.

use std::collections::{BTreeSet, HashSet};

use ccm_provider::load_balancer::{Backend, Error, Port, Protocol, Service};
use ipnet::IpNet;

use super::{
    group_ports::{PAGE_SIZE_WITH_GROUPS, ports_with},
    members::Hosts,
    objects::{Rule, SecurityGroup},
    requests::Kind,
};
use crate::{api::Api, ports::list_by};

#[derive(Debug)]
pub struct OtherGroups {
    pub openings: Vec<OpenNodePort>,
    pub read_for: Hosts,
}

#[derive(Debug)]
pub struct OpenNodePort {
    /// The group's name and ID.
    pub group: String,
    pub node_port: u16,
    pub source: IpNet,
}

pub async fn find(
    api: &Api,
    service: &Service,
    own_group: &str,
    backends: &[&Backend],
    hosts: &Hosts,
) -> Result<OtherGroups, Error> {
    let addresses: HashSet<_> = hosts.iter().map(|host| host.address).collect();
    let mut ids = BTreeSet::new();
    for nodes in backends.chunks(PAGE_SIZE_WITH_GROUPS) {
        for port in ports_with(api, nodes, &["id", "fixed_ips", "security_groups"]).await? {
            if port.ips().any(|ip| addresses.contains(&ip)) {
                ids.extend(port.security_groups);
            }
        }
    }
    let groups: Vec<SecurityGroup> =
        list_by(api, &Kind::SecurityGroup.list(), "id", ids.iter().map(String::as_str).collect()).await?;

    let mut openings = Vec::new();
    for group in groups.iter().filter(|group| group.name != own_group && ids.contains(&group.id)) {
        for rule in &group.security_group_rules {
            let source = rule.source();
            let node_port =
                service.ports.iter().find(|port| opens(rule, port)).and_then(|port| port.node_port);
            if let (Some(source), Some(node_port)) = (source, node_port) {
                openings.push(OpenNodePort {
                    group: format!("{} ({})", group.name, group.id),
                    node_port,
                    source,
                });
            }
        }
    }
    Ok(OtherGroups { openings, read_for: hosts.clone() })
}

/// Whether a rule opens this port's node port. Neutron takes a protocol by name or by number, and 0 for any.
fn opens(rule: &Rule, port: &Port) -> bool {
    let number = match port.protocol {
        Protocol::Tcp => "6",
        Protocol::Udp => "17",
        Protocol::Sctp => "132",
    };
    let has_protocol = rule.protocol.as_deref().is_none_or(|protocol| {
        ["0", number].contains(&protocol) || protocol.eq_ignore_ascii_case(port.protocol.as_str())
    });
    let range = rule.port_range_min.unwrap_or(0)..=rule.port_range_max.unwrap_or(u16::MAX);
    has_protocol && port.node_port.is_some_and(|node_port| range.contains(&node_port))
}
