//! Takes over what was made for an earlier Service of the same name, under `--adopt-load-balancers`.

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::Facts;
use crate::load_balancers::{
    change::{Change, GroupAction, OctaviaAction, Plan},
    names::OWNER_PREFIX,
    objects::{ERROR, LoadBalancer, SecurityGroup},
    requests::Kind,
};

/// The plan for a load balancer that is still to be adopted. Nothing else is changed until it has the Service's tag.
pub fn of_balancer(facts: Facts) -> Option<Plan> {
    let observation = facts.observation;
    let names = &observation.names;
    let balancer = observation.balancer()?;
    if !observation.ownership.is_by_adoption || balancer.has_tag(&names.owner_tag) {
        return None;
    }
    let id = &balancer.id;
    let mut plan = Plan::default();
    let old_uid = balancer.owner_tag().and_then(|tag| tag.strip_prefix(OWNER_PREFIX));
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
        let mut tags = balancer.tags.clone();
        tags.retain(|tag| !tag.starts_with(OWNER_PREFIX) && *tag != names.balancer);
        tags.extend([names.balancer.clone(), names.owner_tag.clone()]);
        let request = Kind::LoadBalancer.update(id, &json!({"loadbalancer": {"tags": tags}}));
        let summary = describe(facts, balancer);
        plan.changes.push(Change::new(
            Part::Ports.id("adopt the load balancer"),
            summary,
            OctaviaAction::Update(request),
        ));
    }
    Some(plan)
}

/// Its members show whether it may be serving another cluster of the same name.
fn describe(facts: Facts, balancer: &LoadBalancer) -> String {
    let Facts { cluster, observation, .. } = facts;
    let mut summary = format!("adopt the load balancer {}", balancer.id);
    let floating_ip = observation.floating_ip().map(|ip| ip.floating_ip_address);
    if let Some(address) = floating_ip.or(balancer.main_vip().map(|vip| vip.address)) {
        summary += &format!(" with the address {address}");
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
            "; {} of its {count} members are no nodes of this cluster, such as {example}",
            strangers.len()
        );
    }
    summary
}

/// The group keeps its rules and its place on the nodes' ports, so no connection notices.
pub fn of_group(facts: Facts, group: &SecurityGroup) -> Option<Change> {
    let name = &facts.observation.names.security_group;
    if group.name == *name {
        return None;
    }
    let action = GroupAction::Rename { id: group.id.clone(), name: name.clone() };
    let summary = format!("adopt the security group {}", group.id);
    Some(Change::new(Part::Members.id(&summary), summary.clone(), action))
}
