//! The security group that opens a Service's node ports.

use std::collections::BTreeSet;

use ccm_provider::load_balancer::{Part, Protocol};
use ipnet::IpNet;
use serde_json::json;

use super::{Facts, adoption, checked::CheckedService, source_ranges};
use crate::load_balancers::{
    capabilities::Feature,
    change::{Action, Change, GroupAction, divisible},
    families::family_name,
    objects::{Rule, SecurityGroup},
    requests::Kind,
};

/// The protocol, the port, and who may reach it.
type IngressRule = (String, u16, IpNet);

/// The group, its rules and its place on the nodes' ports. They are tried before the members that need them,
/// but no member waits for them, since another group may open the same ports.
pub fn openings(facts: Facts, checked: &CheckedService) -> Vec<Change> {
    let Facts { config, observation, lookups, .. } = facts;
    let Some(groups) = observation.security_groups.get() else { return Vec::new() };
    if !config.manages_security_groups {
        return Vec::new();
    }
    let Some(group) = groups.first() else {
        let names = &observation.names;
        let fields = json!({"name": names.security_group, "description": names.security_group_description});
        let action = GroupAction::Create(Kind::SecurityGroup.create(&json!({"security_group": fields})));
        return vec![Change::new(
            Part::Ports.id("create the security group"),
            "create the security group",
            action,
        )];
    };
    let mut changes = open(facts, group, &missing(facts, checked, group).unwrap_or_default());
    changes.extend(adoption::of_group(facts, group));
    for port in lookups.ports.get().iter().flat_map(|ports| &ports.lacking) {
        let action = GroupAction::SetOnPort { port: port.clone(), group: group.id.clone(), is_on: true };
        let id = Part::Members.id(format!("add the group to the port {port}"));
        changes.push(Change::new(id, format!("put the security group on the port {port}"), action));
    }
    changes
}

/// Whether the group, if there is to be one, has every rule that traffic needs.
pub fn is_open(facts: Facts, checked: &CheckedService) -> bool {
    if !facts.config.manages_security_groups {
        return true;
    }
    let group = facts.observation.security_groups.get().and_then(|groups| groups.first());
    let has_rules =
        group.and_then(|group| missing(facts, checked, group)).is_some_and(|missing| missing.is_empty());
    has_rules && facts.lookups.ports.get().is_some()
}

/// What is no longer needed. Nothing is closed to a member that may still get traffic.
pub fn closings(
    facts: Facts,
    checked: &CheckedService,
    openings: &[Change],
    on_ports: &[Change],
) -> Vec<Change> {
    let Facts { config, observation, .. } = facts;
    let Some(groups) = observation.security_groups.get() else { return Vec::new() };
    let kept = usize::from(config.manages_security_groups).min(groups.len());
    let (kept, others) = groups.split_at(kept);
    let mut changes = Vec::new();
    if let Some(group) = kept.first() {
        changes.extend(close(facts, checked, group, openings));
    }
    if observation.knows_all_members() {
        // Each plan has fewer, so waiting for the first is waiting for all.
        let member_change = on_ports.iter().find(|change| change.id.part == Part::Members);
        changes.extend(removal(facts, others, member_change));
    }
    changes
}

/// Takes each group off the ports that should not have it, after the change `first`, and deletes these groups.
pub fn removal(facts: Facts, groups: &[SecurityGroup], first: Option<&Change>) -> Vec<Change> {
    let Some(ports) = facts.lookups.ports.get() else { return Vec::new() };
    let mut changes = Vec::new();
    for (port, group) in &ports.surplus {
        let action = GroupAction::SetOnPort { port: port.clone(), group: group.clone(), is_on: false };
        let id = Part::Members.id(format!("take the group {group} off the port {port}"));
        changes.push(
            Change::new(id, format!("take the security group off the port {port}"), action).after(first),
        );
    }
    let mut deletions = Vec::new();
    for SecurityGroup { id, .. } in groups {
        let summary = format!("delete the security group {id}");
        let deletion =
            Change::new(Part::Ports.id(&summary), summary.clone(), GroupAction::Delete { id: id.clone() });
        deletions.push(deletion.after(changes.first()).after(first));
    }
    changes.extend(deletions);
    changes
}

/// Whether the members see the client's own address, so that the rules are the source ranges.
fn admits_clients(facts: Facts) -> bool {
    !facts.has(Feature::OwnSourceAddress)
}

fn part_of_rules(facts: Facts) -> Part {
    if admits_clients(facts) { Part::Restrictions } else { Part::Members }
}

fn name(protocol: Protocol) -> String {
    protocol.as_str().to_ascii_lowercase()
}

/// The rules that the group needs. `None` while the members' subnet is unknown, as it is until Octavia has chosen
/// one.
fn needed(facts: Facts, checked: &CheckedService, group: &SecurityGroup) -> Option<BTreeSet<IngressRule>> {
    let Facts { service, observation, lookups, .. } = facts;
    let mut node_ports = BTreeSet::new();
    let mut health_ports = BTreeSet::new();
    let served: BTreeSet<_> = observation.own_listeners().map(|listener| listener.protocol_port).collect();
    for port in service.ports.iter().filter(|port| checked.may_expose || served.contains(&port.port)) {
        node_ports.extend(port.node_port.map(|node_port| (name(port.protocol), node_port)));
    }
    let has_monitor = checked.wanted.has_monitor;
    if has_monitor.value || has_monitor.is_refused {
        health_ports.extend(service.health_check_node_port);
    }
    for listener in observation.own_listeners() {
        let members = observation.pool_of(listener).and_then(|pool| observation.members_of(pool));
        for &(port, monitor_port) in members.iter().flat_map(|members| members.ports.keys()) {
            node_ports.insert((name(listener.place().1), port));
            health_ports.extend(monitor_port);
        }
    }

    let subnets = lookups.member_cidrs();
    let sources = if admits_clients(facts) {
        let present = group.security_group_rules.iter().filter_map(opening_of);
        let is_for_clients = |(_, port, _): &IngressRule| Some(*port) != service.health_check_node_port;
        let present: BTreeSet<_> = present.filter(is_for_clients).map(|(_, _, source)| source).collect();
        source_ranges::replacing(checked, &present.into_iter().collect::<Vec<_>>())
    } else {
        subnets.clone()?
    };
    let mut needed = BTreeSet::new();
    for (protocol, port) in node_ports {
        needed.extend(sources.iter().map(|&source| (protocol.clone(), port, source)));
    }
    for subnet in subnets.unwrap_or_default() {
        needed.extend(health_ports.iter().map(|&port| (name(Protocol::Tcp), port, subnet)));
    }
    Some(needed)
}

fn missing(facts: Facts, checked: &CheckedService, group: &SecurityGroup) -> Option<Vec<IngressRule>> {
    let mut needed = needed(facts, checked, group)?;
    for opening in group.security_group_rules.iter().filter_map(opening_of) {
        needed.remove(&opening);
    }
    Some(needed.into_iter().collect())
}

/// What a rule opens, or `None` for a rule of a kind that is never needed.
fn opening_of(rule: &Rule) -> Option<IngressRule> {
    if rule.port_range_min != rule.port_range_max {
        return None;
    }
    let source = rule.source()?;
    Some((rule.protocol.as_ref()?.to_ascii_lowercase(), rule.port_range_min?, source))
}

/// Creates the missing rules in one write. If Neutron rejects that, they go singly.
fn open(facts: Facts, group: &SecurityGroup, missing: &[IngressRule]) -> Vec<Change> {
    let rule = |(protocol, port, source): &IngressRule| {
        json!({"security_group_id": group.id, "direction": "ingress", "protocol": protocol,
            "ethertype": family_name(source.addr().is_ipv6()),
            "port_range_min": port, "port_range_max": port, "remote_ip_prefix": source.to_string()})
    };
    let change = |key: &str, openings: &[IngressRule]| {
        let rules: Vec<_> = openings.iter().map(rule).collect();
        let each: Vec<_> = openings.iter().map(describe).collect();
        Change::new(
            part_of_rules(facts).id(format!("open {key}")),
            format!("open the security group to {}", each.join(", ")),
            GroupAction::CreateRules(Kind::Rule.create(&json!({"security_group_rules": rules}))),
        )
    };
    if missing.len() > 1 {
        let together = change("the security group", missing);
        if !facts.rejected.contains(&together.id) {
            return vec![divisible(together)];
        }
    }
    missing.iter().map(|opening| change(&describe(opening), std::slice::from_ref(opening))).collect()
}

fn close(facts: Facts, checked: &CheckedService, group: &SecurityGroup, openings: &[Change]) -> Vec<Change> {
    let Some(needed) = needed(facts, checked, group) else { return Vec::new() };
    let ports: BTreeSet<_> = needed.iter().map(|(protocol, port, _)| (protocol, port)).collect();
    let knows_ports_in_use = facts.observation.knows_all_members();
    let knows_subnets_in_use = knows_ports_in_use && facts.lookups.member_cidrs().is_some();
    // Under OVN only the probes come from the load balancer's subnet.
    let may_be_from_a_subnet =
        |port| !admits_clients(facts) || Some(port) == facts.service.health_check_node_port;
    let new_rules = openings
        .iter()
        .find(|change| matches!(change.write.action, Action::Group(GroupAction::CreateRules(_))));
    let mut changes = Vec::new();
    for rule in &group.security_group_rules {
        let mut first = None;
        let what = match opening_of(rule) {
            None => format!("{} {}", rule.direction, rule.id),
            Some(opening) => {
                let is_port_needed = ports.contains(&(&opening.0, &opening.1));
                if needed.contains(&opening)
                    || (may_be_from_a_subnet(opening.1) && !knows_subnets_in_use)
                    || !(is_port_needed || knows_ports_in_use)
                {
                    continue;
                }
                // An amphora's own way to the members must stay open, whereas OVN's clients must be shut out.
                if is_port_needed && !admits_clients(facts) {
                    first = new_rules;
                }
                describe(&opening)
            }
        };
        let id = part_of_rules(facts).id(format!("delete the rule {}", rule.id));
        let summary = format!("delete the security group's rule for {what}");
        changes.push(Change::new(id, summary, GroupAction::DeleteRule { id: rule.id.clone() }).after(first));
    }
    changes
}

fn describe((protocol, port, source): &IngressRule) -> String {
    format!("{protocol} port {port} from {source}")
}
