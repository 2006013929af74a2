//! The plan for a Service that no longer wants its load balancer. The floating IP, the load balancer and the
//! security group are each found by themselves, so one that is gone hides no other.

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::{Facts, listeners, pools, reservation, security_group, sharing};
use crate::load_balancers::{
    annotations::{ADDRESS, ID, OWNED_ID, PROJECT, REFUSED_ADDRESS},
    change::{Change, OctaviaAction, Plan},
    names::{PREFIX, RESERVED_PREFIX, floating_ip_description},
    objects::{ERROR, FloatingIp, LoadBalancer},
    ownership::Role,
    requests::Kind,
};

pub fn clean_up(facts: Facts) -> Plan {
    let Facts { observation, lookups, .. } = facts;
    let mut plan = Plan::default();
    if let Some(why) = &observation.ownership.out_of_reach {
        plan.failures.push(why.clone());
        return plan;
    }
    // The security group stays for as long as the load balancer may carry traffic.
    let mut may_carry_traffic = observation.balancer().is_some_and(|found| !found.is_being_deleted());
    // The load balancer may be all that shows whose a floating IP is, or that it is reserved. So those go first.
    if let Some(ips) = observation.floating_ips.get()
        && !observation.is_pending()
    {
        for ip in &ips.detached {
            let change = reservation::give_up(facts, Part::Address, ip, false, &mut plan);
            plan.changes.extend(change);
        }
        may_carry_traffic = false;
        if let Some((balancer, role)) = &observation.ownership.found {
            let changes = if is_last_on(facts, balancer, *role) {
                delete(facts, balancer, *role, &mut plan)
            } else {
                leave(facts, balancer, *role, &mut plan)
            };
            may_carry_traffic = !changes.is_empty() || !plan.failures.is_empty();
            plan.changes.extend(changes);
        }
    }
    if !may_carry_traffic && let Some(groups) = observation.security_groups.get() {
        plan.changes.extend(security_group::removal(facts, groups, None));
    }

    let is_all_read = observation.failures().is_empty() && lookups.failures().is_empty();
    if plan.is_settled() && is_all_read && !observation.is_pending() {
        for key in [ADDRESS, OWNED_ID, PROJECT, REFUSED_ADDRESS] {
            plan.annotations.insert(key.into(), None);
        }
        // A guest's ID is its user's own setting.
        if observation.role() != Some(Role::Guest) && observation.ownership.obstacle.is_none() {
            plan.annotations.insert(ID.into(), None);
        }
    }
    plan
}

/// Whether the load balancer goes with this Service, which it does only once nobody else uses it. A guest deletes
/// only one that a controller made, and whose owner has left.
fn is_last_on(facts: Facts, balancer: &LoadBalancer, role: Role) -> bool {
    let observation = facts.observation;
    let is_shared = balancer.is_shared_with_another(&observation.names.balancer);
    let has_only_ours = observation.listeners.iter().all(|listener| observation.owns(listener));
    let is_left_to_us = balancer.name.starts_with(PREFIX)
        && sharing::has_a_place(facts, balancer)
        && balancer.owner_tag().is_none();
    !is_shared && has_only_ours && (role == Role::Owner || is_left_to_us)
}

/// Gives up the floating IP of a load balancer that a guest deletes. An owner that kept the address has changed its
/// description.
fn give_up_inherited(
    facts: Facts,
    balancer: &LoadBalancer,
    ip: &FloatingIp,
    plan: &mut Plan,
) -> Option<Change> {
    let reason = if ip.description.starts_with(&floating_ip_description(&balancer.description)) {
        reservation::reason_to_keep(facts, ip)
    } else {
        Some("it was reserved earlier, or no controller made it".into())
    };
    match reason {
        Some(reason) => reservation::keep(facts, Part::Restrictions, ip, false, &reason, plan),
        None => Some(reservation::delete(Part::Restrictions, ip)),
    }
}

fn delete(facts: Facts, balancer: &LoadBalancer, role: Role, plan: &mut Plan) -> Vec<Change> {
    let observation = facts.observation;
    let mut changes = Vec::new();
    if let Some(ip) = observation.floating_ip() {
        changes.extend(match role {
            Role::Owner => reservation::give_up(facts, Part::Restrictions, ip, false, plan),
            Role::Guest => give_up_inherited(facts, balancer, ip, plan),
        });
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
    changes.push(
        Change::new(Part::Ports.id(&summary), summary.clone(), action).after(&changes).after(&plan.changes),
    );
    changes
}

fn leave(facts: Facts, balancer: &LoadBalancer, role: Role, plan: &mut Plan) -> Vec<Change> {
    let observation = facts.observation;
    let id = &balancer.id;
    let names = &observation.names;
    let mut changes: Vec<_> = observation.spare_pools().map(pools::deletion).collect();
    for listener in observation.listeners.iter().filter(|listener| observation.owns(listener)) {
        changes.extend(listeners::deletions(observation, listener));
    }
    let is_shared = balancer.is_shared_with_another(&names.balancer);
    let was_ours =
        role == Role::Owner || (balancer.name.starts_with(PREFIX) && sharing::has_a_place(facts, balancer));
    if was_ours {
        let users =
            if is_shared { "other Services use it" } else { "it has a listener that is no Service's" };
        plan.kept.push(format!("The load balancer {id} is kept with its address, since {users}"));
    }
    if let Some(ip) = observation.floating_ip()
        && role == Role::Owner
    {
        changes.extend(reservation::leave_behind(facts, ip, plan));
    }

    let mut tags = balancer.tags.clone();
    tags.retain(|tag| ![&names.balancer, &names.owner_tag, &names.guest_tag].contains(&tag));
    if !is_shared && tags != balancer.tags {
        tags.retain(|tag| !tag.starts_with(RESERVED_PREFIX));
    }
    if tags != balancer.tags {
        let summary = format!("take this Service's tags off the load balancer {id}");
        let action =
            OctaviaAction::Update(Kind::LoadBalancer.update(id, &json!({"loadbalancer": {"tags": tags}})));
        changes.push(
            Change::new(Part::Ports.id("untag the load balancer"), summary, action)
                .after(&changes)
                .after(&plan.changes),
        );
    }
    if balancer.provisioning_status == ERROR && !changes.is_empty() {
        plan.failures.push(format!(
            "the load balancer {id} is in ERROR and has other users, so this Service's listeners cannot be removed. {}",
            facts.cure_for_an_error(id)
        ));
        return Vec::new();
    }
    changes
}
