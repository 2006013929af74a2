//! Takes over what was made for an earlier Service of the same name, under `--adopt-load-balancers`.

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::Facts;
use crate::load_balancers::{
    change::{Change, GroupAction, OctaviaAction, Plan},
    names::{GUEST_PREFIX, OWNER_PREFIX},
    objects::{ERROR, LoadBalancer, SecurityGroup},
    ownership::Role,
    requests::Kind,
    wanted::Wanted,
};

/// The plan for a place that is still to be adopted. Nothing else is changed until that has the Service's tag.
pub fn of_balancer(facts: Facts, wanted: &Wanted) -> Option<Plan> {
    let observation = facts.observation;
    let names = &observation.names;
    let (balancer, role) = observation.ownership.found.as_ref()?;
    let own_tag = if *role == Role::Owner { &names.owner_tag } else { &names.guest_tag };
    if !observation.ownership.is_by_adoption || balancer.has_tag(own_tag) {
        return None;
    }
    let id = &balancer.id;
    let mut plan = Plan::default();
    let old_uid = earlier_uid(facts, balancer, *role);
    // Long names are cut, so two Services of one cluster can have the same.
    if let Some(owner) = facts.cluster.services().iter().find(|other| Some(other.uid.as_str()) == old_uid) {
        plan.refusals.push(format!(
            "The load balancer {id} has this Service's name, and belongs to the Service {owner}. Shorten --cluster-name"
        ));
    } else if balancer.provisioning_status == ERROR {
        plan.failures.push(format!(
            "the load balancer {id} is in ERROR, and cannot be adopted. {}",
            facts.cure_for_an_error(id)
        ));
    } else if !balancer.is_pending() {
        let old_tags =
            [OWNER_PREFIX, GUEST_PREFIX].map(|prefix| format!("{prefix}{}", old_uid.unwrap_or_default()));
        let mut tags = balancer.tags.clone();
        tags.retain(|tag| !old_tags.contains(tag) && *tag != names.balancer);
        tags.extend([names.balancer.clone(), own_tag.clone()]);
        let request = Kind::LoadBalancer.update(id, &json!({"loadbalancer": {"tags": tags}}));
        let summary = describe(facts, wanted, balancer, *role);
        plan.changes.push(Change::new(
            Part::Ports.id("adopt the load balancer"),
            summary,
            OctaviaAction::Update(request),
        ));
        plan.kept.push(format!("It was adopted from an earlier Service of this name, and is {id}"));
    }
    Some(plan)
}

/// The UID of the Service that had this place. Only the listeners show which of the guests' UIDs goes with a name.
fn earlier_uid<'a>(facts: Facts<'a>, balancer: &'a LoadBalancer, role: Role) -> Option<&'a str> {
    if role == Role::Owner {
        return balancer.owner_tag()?.strip_prefix(OWNER_PREFIX);
    }
    let mut tags = facts.observation.own_listeners().flat_map(|listener| &listener.tags);
    tags.find_map(|tag| tag.strip_prefix(OWNER_PREFIX))
}

/// The adoption in words, with the members that show whether the load balancer may be serving another cluster of
/// the same name.
fn describe(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer, role: Role) -> String {
    let Facts { cluster, observation, .. } = facts;
    let what = if role == Role::Owner { "the load balancer" } else { "a guest's place on the load balancer" };
    let mut summary = format!("adopt {what} {}", balancer.id);
    let floating_ip = observation.floating_ip().map(|ip| ip.floating_ip_address);
    if let Some(address) = floating_ip.or(balancer.main_vip().map(|vip| vip.address)) {
        summary += &format!(" with the address {address}");
    }
    if floating_ip.is_some() && role == Role::Owner && wanted.is_internal.value {
        summary += ", which is then taken off, since the Service is internal or has only IPv6";
    }
    let mut strangers = observation.member_addresses();
    let count = strangers.len();
    for node in cluster.backends().iter().chain(cluster.excluded_nodes()) {
        for ip in &node.ips {
            strangers.remove(ip);
        }
    }
    if let Some(example) = strangers.iter().min() {
        summary += &format!(
            "; {} of its {count} member addresses are no node's here, such as {example}",
            strangers.len()
        );
    }
    summary
}

/// Adopts a security group by renaming it. It keeps its rules and its place on the nodes' ports, so no connection
/// notices.
pub fn of_group(facts: Facts, group: &SecurityGroup) -> Option<Change> {
    let name = &facts.observation.names.security_group;
    if group.name == *name {
        return None;
    }
    let action = GroupAction::Rename { id: group.id.clone(), name: name.clone() };
    let summary = format!("adopt the security group {}", group.id);
    Some(Change::new(Part::Members.id(&summary), summary.clone(), action))
}
