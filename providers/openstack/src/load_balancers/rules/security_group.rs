//! The security group that opens a Service's node ports.

use std::collections::BTreeSet;

use ccm_provider::load_balancer::Protocol;
use ipnet::IpNet;
use serde_json::json;

use super::{Facts, is_ovn};
use crate::load_balancers::{
    change::{Change, Write},
    objects::{Rule, SecurityGroup},
    requests::Kind,
    wanted::{Wanted, everywhere},
};

/// The protocol, the port, and who may reach it.
type Opening = (String, u16, IpNet);

/// What must be open before the members change, and what may be closed afterwards.
pub fn changes(facts: Facts, wanted: &Wanted) -> (Vec<Change>, Vec<Change>) {
    let Facts { observation, lookups, .. } = facts;
    if !facts.config.manages_security_groups {
        return (Vec::new(), removal(facts, &observation.security_groups));
    }
    let Some((group, duplicates)) = observation.security_groups.split_first() else {
        let names = &observation.names;
        let fields = json!({"name": names.security_group, "description": names.security_group_description});
        let request = Kind::SecurityGroup.create(&json!({"security_group": fields}));
        return (vec![Change::new("create the security group", request)], Vec::new());
    };

    let (mut before, mut after) = (Vec::new(), Vec::new());
    // Where Octavia chooses the subnet, the rules must wait for the load balancer.
    if let Some(needed) = openings(facts, wanted) {
        let present = BTreeSet::from_iter(group.security_group_rules.iter().filter_map(opening_of));
        before.extend(open(group, needed.difference(&present).collect()));
        for rule in &group.security_group_rules {
            if opening_of(rule).is_none_or(|opening| !needed.contains(&opening)) {
                let what = opening_of(rule)
                    .map_or(format!("{} {}", rule.direction, rule.id), |opening| describe(&opening));
                after.push(Change::new(
                    format!("delete the security group's rule for {what}"),
                    Kind::Rule.delete(&rule.id),
                ));
            }
        }
    }
    for port in &lookups.ports.lacking {
        let write = Write::SetGroupOnPort { port: port.clone(), group: group.id.clone(), is_on: true };
        before.push(Change::new(format!("put the security group on the port {port}"), write));
    }
    after.extend(removal(facts, duplicates));
    (before, after)
}

/// Takes each group off the ports that should not have it, and deletes these groups.
pub fn removal(facts: Facts, groups: &[SecurityGroup]) -> Vec<Change> {
    let take_off = |(port, group): &(String, String)| {
        let write = Write::SetGroupOnPort { port: port.clone(), group: group.clone(), is_on: false };
        Change::new(format!("take the security group off the port {port}"), write)
    };
    let delete = |group: &SecurityGroup| {
        Change::new(format!("delete the security group {}", group.id), Kind::SecurityGroup.delete(&group.id))
    };
    facts.lookups.ports.surplus.iter().map(take_off).chain(groups.iter().map(delete)).collect()
}

fn openings(facts: Facts, wanted: &Wanted) -> Option<BTreeSet<Opening>> {
    let subnet = facts.lookups.member_cidr;
    // Under OVN, members see the client's own address.
    let sources =
        if is_ovn(facts.config, facts.observation) { wanted.source_ranges.clone() } else { vec![subnet?] };
    let name = |protocol: Protocol| protocol.as_str().to_ascii_lowercase();
    let mut needed = BTreeSet::new();
    for port in &facts.service.ports {
        let node_port = port.node_port?;
        needed.extend(sources.iter().map(|&source| (name(port.protocol), node_port, source)));
    }
    let health_port = facts.service.health_check_node_port.filter(|_| wanted.monitor.is_some());
    needed.extend(health_port.zip(subnet).map(|(port, subnet)| (name(Protocol::Tcp), port, subnet)));
    Some(needed)
}

/// `None` for a rule of a kind that is never needed.
fn opening_of(rule: &Rule) -> Option<Opening> {
    let port = rule.port_range_min.filter(|_| rule.port_range_min == rule.port_range_max)?;
    let source = match &rule.remote_ip_prefix {
        Some(prefix) => prefix.parse::<IpNet>().ok()?.trunc(),
        None => everywhere(rule.ethertype == "IPv6"),
    };
    let protocol = rule.protocol.as_ref()?.to_ascii_lowercase();
    (rule.direction == "ingress" && rule.remote_group_id.is_none()).then_some((protocol, port, source))
}

fn open(group: &SecurityGroup, missing: Vec<&Opening>) -> Option<Change> {
    let rule = |(protocol, port, source): &&Opening| {
        json!({"security_group_id": group.id, "direction": "ingress", "protocol": protocol,
            "ethertype": if source.addr().is_ipv6() { "IPv6" } else { "IPv4" },
            "port_range_min": port, "port_range_max": port, "remote_ip_prefix": source.to_string()})
    };
    let body = json!({"security_group_rules": Vec::from_iter(missing.iter().map(rule))});
    let each = Vec::from_iter(missing.iter().copied().map(describe)).join(", ");
    (!missing.is_empty())
        .then(|| Change::new(format!("open the security group to {each}"), Kind::Rule.create(&body)))
}

fn describe((protocol, port, source): &Opening) -> String {
    format!("{protocol} port {port} from {source}")
}
