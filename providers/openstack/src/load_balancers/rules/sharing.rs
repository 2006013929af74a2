//! What the Services on one load balancer may do to each other.

use std::sync::Arc;

use ccm_provider::load_balancer::{Port, Service};

use super::Facts;
use crate::load_balancers::{
    annotations::{ADDRESS, ID, OWNED_ID, SHARE_WITH, has_published_vip, published_addresses},
    names::{Names, PREFIX},
    objects::{Listener, LoadBalancer},
    wanted::Wanted,
};

/// Whether the load balancer counts this Service among its own.
pub fn has_a_place(facts: Facts, balancer: &LoadBalancer) -> bool {
    let names = &facts.observation.names;
    balancer.has_tag(&names.balancer) || balancer.has_tag(&names.guest_tag)
}

/// The Service of this cluster that the load balancer was made for.
fn owner(facts: Facts, balancer: &LoadBalancer) -> Option<Arc<Service>> {
    let is_owner = |service: &Arc<Service>| {
        let names = Names::of(service, &facts.config.cluster);
        match balancer.owner_tag() {
            Some(tag) => tag == names.owner_tag,
            None => {
                let has_its_name = balancer.name == names.balancer || balancer.name == names.legacy;
                has_its_name && service.annotation(ID) == Some(&balancer.id)
            }
        }
    };
    facts.cluster.services().into_iter().find(is_owner)
}

/// The other Services of this cluster that are on the load balancer.
fn others_on(facts: Facts, balancer: &LoadBalancer) -> Vec<Arc<Service>> {
    let is_on_it = |other: &Arc<Service>| {
        let names = Names::of(other, &facts.config.cluster);
        let names_it = other.annotation(ID) == Some(&balancer.id) && balancer.has_tag(&names.balancer);
        names_it || balancer.has_tag(&names.guest_tag) || balancer.has_tag(&names.owner_tag)
    };
    let mut others = facts.cluster.services();
    others.retain(|other| other.uid != facts.service.uid && is_on_it(other));
    others
}

/// Another Service that comes first for a port with no listener. One that has a pool to spare is replacing its
/// listener or has lost it, so it had the port. After that comes the owner.
pub fn earlier_claimant(facts: Facts, port: Port) -> Option<Arc<Service>> {
    let Facts { service, config, observation, .. } = facts;
    let balancer = observation.balancer()?;
    if !balancer.is_shared_with_another(&observation.names.balancer) {
        return None;
    }
    let precedence = |service: &Service| {
        let names = Names::of(service, &config.cluster);
        let mut spare_pools = observation.pools.values().filter(|pool| pool.listeners.is_empty());
        (spare_pools.any(|pool| names.is_child("pool", &pool.name)), balancer.has_tag(&names.owner_tag))
    };
    let comes_first = |other: &Arc<Service>| {
        let wants_it = other.ports.iter().any(|its| (its.port, its.protocol) == (port.port, port.protocol));
        other.is_wanted && wants_it && precedence(other) > precedence(service)
    };
    others_on(facts, balancer).into_iter().find(comes_first)
}

/// Whose the listener is that has a port which this Service asks for, and what to do about it.
pub fn why_taken(facts: Facts, port: Port, listener: &Listener) -> String {
    let Facts { service, config, observation, .. } = facts;
    let id = observation.balancer().map_or("", |balancer| &balancer.id);
    let taken = format!("{port} of the load balancer {id} is taken by the listener {}", listener.id);
    let Some(tag) = listener.tags.iter().find(|tag| tag.starts_with(PREFIX)) else {
        return format!("{taken}, which was added by hand. Choose another port");
    };
    let has_the_tag = |other: &Arc<Service>| Names::of(other, &config.cluster).balancer == *tag;
    if let Some(owner) = facts.cluster.services().into_iter().find(has_the_tag) {
        return format!("{taken}, which belongs to the Service {owner}. Choose another port");
    }
    let ending = format!("_{}_{}", service.namespace, service.name);
    match tag.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(&ending)) {
        Some(cluster) => format!(
            "{taken}, which was made for a Service of this name in the cluster {cluster}. If that is this cluster, \
             pass --cluster-name={cluster}"
        ),
        None => format!("{taken}, whose tag {tag} is of no Service in this cluster. Choose another port"),
    }
}

/// For a guest whose load balancer is gone: its owner, and the ID of the one that was made anew.
pub fn successor(facts: Facts, old_id: &str) -> Option<(Arc<Service>, String)> {
    let address = facts.service.annotation(ADDRESS)?;
    facts.cluster.services().into_iter().find_map(|other| {
        let id = other.annotation(OWNED_ID).filter(|&id| id != old_id)?.to_owned();
        if other.annotation(ADDRESS) == Some(address) { Some((other, id)) } else { None }
    })
}

/// Why a new guest may not join. A load balancer that was made by hand has no owner, and whoever knows its ID may.
pub fn lack_of_consent(facts: Facts, balancer: &LoadBalancer) -> Option<String> {
    let Facts { service, observation, .. } = facts;
    let id = &balancer.id;
    let namespace = &service.namespace;
    if let Some(owner) = owner(facts, balancer) {
        let mut invited = owner.annotation(SHARE_WITH).unwrap_or_default().split(',').map(str::trim);
        if owner.namespace == *namespace || invited.any(|name| name == namespace || name == "*") {
            return None;
        }
        return Some(format!(
            "the load balancer {id} belongs to the Service {owner}, whose annotation {SHARE_WITH} does not name {namespace}"
        ));
    }
    let owners_namespace = balancer.name.strip_prefix(PREFIX)?.rsplit('_').nth(1);
    if owners_namespace == Some(namespace) {
        return None;
    }
    Some(format!(
        "the load balancer {id} was made for another namespace, and has no owner in this cluster to consent. To let \
         this Service in, run `openstack loadbalancer set --tag {} {id}`",
        observation.names.balancer
    ))
}

/// Whether a floating IP would expose this guest more than it is, and more than it asks for.
fn must_stay_private(facts: Facts, guest: &Service, balancer: &LoadBalancer) -> bool {
    let is_public_already = published_addresses(guest).iter().any(|&address| !balancer.has_vip_at(address));
    let wanted = Wanted::read(guest, facts.config);
    let may_ask_for_less = wanted.is_internal.value || !wanted.problems.of_exposure.is_empty();
    !is_public_already && (may_ask_for_less || !guest.is_wanted)
}

/// Why an owner may not put a floating IP in front of its guests.
pub fn objection_to_going_public(facts: Facts, balancer: &LoadBalancer) -> Option<String> {
    let Facts { service, observation, .. } = facts;
    if !balancer.is_shared_with_another(&observation.names.balancer) {
        return None;
    }
    let known_guests = others_on(facts, balancer);
    if let Some(other) = known_guests.iter().find(|other| must_stay_private(facts, other, balancer)) {
        return Some(format!(
            "a floating IP would also expose the Service {other}, which is an internal guest"
        ));
    }
    let guests = balancer.service_tags().filter(|&tag| tag != observation.names.balancer).count();
    if guests > known_guests.len() && has_published_vip(service, balancer) {
        return Some(format!(
            "a floating IP would also expose a guest that is no Service of this cluster. If that is right, attach one \
             by hand to the port {}",
            balancer.main_port().unwrap_or_default()
        ));
    }
    None
}

/// What a guest that has its place should know.
pub fn warnings_for_a_guest(facts: Facts, balancer: &LoadBalancer) -> Vec<String> {
    let Facts { service, config, observation, .. } = facts;
    let mut warnings = Vec::new();
    if service.annotation(ID) != Some(&balancer.id) && observation.ownership.obstacle.is_none() {
        warnings.push(format!(
            "the Service no longer names the load balancer {}, and is still its guest, since a move would cost its \
             address. To move the Service, create it anew",
            balancer.id
        ));
    }
    if observation.floating_ip().is_none()
        && must_stay_private(facts, service, balancer)
        && let Some(owner) = owner(facts, balancer)
        && owner.is_wanted
        && !Wanted::read(&owner, config).is_internal.value
    {
        warnings.push(format!(
            "the owner of its load balancer, the Service {owner}, asks for a floating IP. It gets none while this \
             Service is internal"
        ));
    }
    warnings
}
