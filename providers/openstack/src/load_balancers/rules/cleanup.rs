//! The plan for a Service that no longer wants its load balancer. The floating IP, the load balancer and the
//! security group are each found by themselves, so one that is gone hides no other.

use ccm_provider::load_balancer::Error;
use serde_json::json;

use super::{
    Decision, Facts,
    floating_ip::{give_up, is_kept, keep, was_made_for},
    listeners, security_group,
};
use crate::load_balancers::{
    annotations::{ADDRESS, ID, OWNED_ID},
    change::Change,
    names::{PREFIX, floating_ip_description},
    objects::{ERROR, FloatingIp, LoadBalancer},
    ownership::Role,
    requests::Kind,
};

pub fn clean_up(facts: Facts) -> Result<Decision, Error> {
    let Facts { service, observation, .. } = facts;
    let detached = observation.detached_ips.iter().filter(|ip| was_made_for(service, ip));
    let mut changes = Vec::from_iter(detached.map(|ip| give_up(service, ip)));
    if let Some((balancer, role)) = &observation.ownership.found {
        changes.extend(if is_last_on(facts, balancer, *role) {
            delete(facts, balancer, *role)
        } else {
            leave(facts, balancer, *role)?
        });
    }
    changes.extend(security_group::removal(facts, &observation.security_groups));

    let mut decision = Decision { changes, ..Decision::default() };
    if decision.changes.is_empty() {
        // A guest's ID is its user's own setting.
        let own_id = (observation.role() != Some(Role::Guest)).then_some(ID);
        let written = [ADDRESS, OWNED_ID].into_iter().chain(own_id);
        decision.plan.annotations.extend(written.map(|key| (key.to_owned(), None)));
    }
    Ok(decision)
}

/// A guest deletes only a load balancer that a controller made, whose owner has left, and that nobody else uses.
fn is_last_on(facts: Facts, balancer: &LoadBalancer, role: Role) -> bool {
    let observation = facts.observation;
    let tag = &observation.names.balancer;
    let is_shared = balancer.service_tags().any(|other| other != tag);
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
    let floating_ip = observation.floating_ip.iter().filter(goes_with_it);
    let mut changes = Vec::from_iter(floating_ip.map(|ip| give_up(service, ip)));

    // In ERROR, the children cannot be deleted singly.
    let cascades = facts.config.cascades || balancer.provisioning_status == ERROR;
    if !cascades {
        changes.extend(observation.pools.iter().map(|observed| listeners::delete_pool(&observed.pool)));
        if observation.pools.is_empty() {
            changes.extend(listeners::deletions(observation, observation.listeners.iter()));
        }
    }
    let request = Kind::LoadBalancer.delete(&balancer.id).with("cascade", cascades);
    changes.push(Change::new(format!("delete the load balancer {}", balancer.id), request));
    changes
}

fn leave(facts: Facts, balancer: &LoadBalancer, role: Role) -> Result<Vec<Change>, Error> {
    let Facts { service, observation, .. } = facts;
    let names = &observation.names;
    let mut changes =
        listeners::deletions(observation, observation.listeners.iter().filter(|l| observation.owns(l)));
    // The last guest goes by the description alone.
    let must_stay = |ip: &&FloatingIp| {
        ip.description == floating_ip_description(&balancer.description)
            && (is_kept(service) || !was_made_for(service, ip))
    };
    changes
        .extend(observation.floating_ip.as_ref().filter(|_| role == Role::Owner).filter(must_stay).map(keep));

    let mut tags = balancer.tags.clone();
    tags.retain(|tag| *tag != names.balancer && *tag != names.owner_tag);
    if tags != balancer.tags {
        let request = Kind::LoadBalancer.update(&balancer.id, &json!({"loadbalancer": {"tags": tags}}));
        changes.push(Change::new(
            format!("take this Service's tags off the load balancer {}", balancer.id),
            request,
        ));
    }
    if balancer.provisioning_status == ERROR && !changes.is_empty() {
        let id = &balancer.id;
        return Err(Error::Failed(format!(
            "the load balancer {id} is shared and in ERROR, so this Service's listeners cannot be removed. Ask the \
             cloud's administrator for `openstack loadbalancer failover {id}`"
        )));
    }
    Ok(changes)
}
