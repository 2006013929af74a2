//! The plan for a Service that no longer wants its load balancer. The floating IP, the load balancer and the
//! security group are each found by themselves, so one that is gone hides no other.

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::{
    Facts,
    floating_ip::{give_up, is_kept, keep, was_made_for},
    listeners, pools, security_group,
};
use crate::load_balancers::{
    annotations::{ADDRESS, ID, OWNED_ID},
    change::{Change, OctaviaAction, Plan},
    names::{PREFIX, floating_ip_description},
    objects::{ERROR, FloatingIp, LoadBalancer},
    ownership::Role,
    requests::Kind,
};

pub fn clean_up(facts: Facts) -> Plan {
    let Facts { service, observation, lookups, .. } = facts;
    let mut plan = Plan::default();
    // The security group stays for as long as the load balancer may carry traffic.
    let mut may_carry_traffic = observation.balancer().is_some_and(|found| !found.is_being_deleted());
    // Only its place on the load balancer shows whose a floating IP is, so that must be known first.
    if let Some(ips) = observation.floating_ips.get()
        && !observation.is_pending()
    {
        if let Some((balancer, role)) = &observation.ownership.found {
            if is_last_on(facts, balancer, *role) {
                plan.changes = delete(facts, balancer, *role);
            } else {
                leave(facts, balancer, *role, &mut plan);
            }
        }
        may_carry_traffic = !plan.is_settled();
        let detached = ips.detached.iter().filter(|ip| was_made_for(service, ip));
        plan.changes.extend(detached.map(|ip| give_up(Part::Address, service, ip)));
    }
    if !may_carry_traffic && let Some(groups) = observation.security_groups.get() {
        plan.changes.extend(security_group::removal(facts, groups, None));
    }

    let is_all_read = observation.failures().is_empty() && lookups.failures().is_empty();
    if plan.is_settled() && is_all_read && !observation.is_pending() {
        plan.annotations.insert(ADDRESS.into(), None);
        plan.annotations.insert(OWNED_ID.into(), None);
        // A guest's ID is its user's own setting.
        if observation.role() != Some(Role::Guest) {
            plan.annotations.insert(ID.into(), None);
        }
    }
    plan
}

/// A guest deletes only a load balancer that a controller made, whose owner has left, and that nobody else uses.
fn is_last_on(facts: Facts, balancer: &LoadBalancer, role: Role) -> bool {
    let observation = facts.observation;
    let tag = &observation.names.balancer;
    let is_shared = balancer.is_shared_with_another(tag);
    let is_left_to_us = balancer.name.starts_with(PREFIX)
        && balancer.has_tag(tag)
        && balancer.owner_tag().is_none()
        && observation.listeners.iter().all(|listener| observation.owns(listener));
    !is_shared && (role == Role::Owner || is_left_to_us)
}

fn delete(facts: Facts, balancer: &LoadBalancer, role: Role) -> Vec<Change> {
    let Facts { service, observation, .. } = facts;
    let goes_with_it = |ip: &&FloatingIp| match role {
        Role::Owner => was_made_for(service, ip),
        Role::Guest => ip.description == floating_ip_description(&balancer.description),
    };
    let mut changes = Vec::new();
    if let Some(ip) = observation.floating_ip().filter(goes_with_it) {
        changes.push(give_up(Part::Restrictions, service, ip));
    }

    // In ERROR, the children cannot be deleted singly.
    let cascades = facts.config.cascades || balancer.provisioning_status == ERROR;
    if !cascades {
        changes.extend(observation.pools.values().map(pools::deletion));
        if observation.pools.is_empty() {
            changes.extend(
                observation.listeners.iter().flat_map(|listener| listeners::deletions(observation, listener)),
            );
        }
    }
    let summary = format!("delete the load balancer {}", balancer.id);
    let action = OctaviaAction::Delete(Kind::LoadBalancer.delete(&balancer.id).with("cascade", cascades));
    changes.push(Change::new(Part::Ports.id(&summary), summary.clone(), action).after(&changes));
    changes
}

fn leave(facts: Facts, balancer: &LoadBalancer, role: Role, plan: &mut Plan) {
    let Facts { service, observation, .. } = facts;
    let id = &balancer.id;
    let names = &observation.names;
    let mut changes: Vec<_> = observation.stray_pools().map(pools::deletion).collect();
    changes
        .extend(observation.own_listeners().flat_map(|listener| listeners::deletions(observation, listener)));
    // The last Service on a shared load balancer deletes any floating IP with this description. So the
    // description is changed if the IP must stay.
    if let Some(ip) = observation.floating_ip()
        && role == Role::Owner
        && ip.description == floating_ip_description(&balancer.description)
        && (is_kept(service) || !was_made_for(service, ip))
    {
        changes.push(keep(Part::Ports, ip));
    }

    let mut tags = balancer.tags.clone();
    tags.retain(|tag| *tag != names.balancer && *tag != names.owner_tag);
    if tags != balancer.tags {
        let summary = format!("take this Service's tags off the load balancer {id}");
        let action =
            OctaviaAction::Update(Kind::LoadBalancer.update(id, &json!({"loadbalancer": {"tags": tags}})));
        changes.push(Change::new(Part::Ports.id("untag the load balancer"), summary, action).after(&changes));
    }
    if balancer.provisioning_status == ERROR && !changes.is_empty() {
        plan.failures.push(format!(
            "the load balancer {id} is shared and in ERROR, so this Service's listeners cannot be removed. Ask the \
             cloud's administrator for `openstack loadbalancer failover {id}`"
        ));
    } else {
        plan.changes = changes;
    }
}
