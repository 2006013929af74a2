//! What the Services on one load balancer may do to each other.

use std::sync::Arc;

use ccm_provider::load_balancer::Service;

use super::{Facts, floating_ip::has_published_vip};
use crate::load_balancers::{
    annotations::{ID, SHARE_WITH, published_addresses},
    names::{Names, PREFIX},
    objects::LoadBalancer,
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

/// Why a new guest may not join. One that was made by hand has no owner, and whoever knows its ID may.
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
    let is_public_already =
        published_addresses(guest).iter().any(|&address| Some(address) != balancer.vip_address);
    let wanted = Wanted::read(guest, facts.config);
    let may_ask_for_less = wanted.is_internal.value || !wanted.problems.of_exposure.is_empty();
    !is_public_already && (may_ask_for_less || !guest.is_wanted)
}

/// Why an owner may not put a floating IP in front of its guests.
pub fn objection_to_going_public(facts: Facts, balancer: &LoadBalancer) -> Option<String> {
    let Facts { service, config, observation, cluster, .. } = facts;
    if !balancer.is_shared_with_another(&observation.names.balancer) {
        return None;
    }
    let mut known_guests = 0;
    for other in cluster.services().iter().filter(|other| other.uid != service.uid) {
        let names = Names::of(other, &config.cluster);
        let names_it = other.annotation(ID) == Some(&balancer.id) && balancer.has_tag(&names.balancer);
        if !names_it && !balancer.has_tag(&names.guest_tag) {
            continue;
        }
        if must_stay_private(facts, other, balancer) {
            return Some(format!(
                "a floating IP would also expose the Service {other}, which is an internal guest"
            ));
        }
        known_guests += 1;
    }
    let guests = balancer.service_tags().filter(|&tag| tag != observation.names.balancer).count();
    if guests > known_guests && has_published_vip(service, balancer) {
        return Some(format!(
            "a floating IP would also expose a guest that is no Service of this cluster. If that is right, attach one \
             by hand to the port {}",
            balancer.vip_port_id.as_deref().unwrap_or_default()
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
