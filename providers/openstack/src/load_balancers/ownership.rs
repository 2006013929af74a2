//! Which load balancer is a Service's. A name alone proves nothing, since another cluster can have the same.

use ccm_provider::load_balancer::{Error, Finalizer, Service};

use super::{
    annotations::{self, published_addresses},
    names::Names,
    objects::{FloatingIp, LoadBalancer, seconds_of},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It was made for this Service.
    Owner,
    /// The Service's annotation names a load balancer that was made for another, or by hand.
    Guest,
}

#[derive(Debug, Default)]
pub struct Ownership {
    pub found: Option<(LoadBalancer, Role)>,
    /// Others with this Service's owner tag, from a creation that was repeated.
    pub duplicates: Vec<LoadBalancer>,
    /// Why the Service cannot be served. It can still be deleted.
    pub obstacle: Option<String>,
}

/// The candidates are sorted by age. `published` has the floating IPs that the Service names as its address.
pub fn identify(
    service: &Service,
    names: &Names,
    project: &str,
    candidates: Vec<LoadBalancer>,
    published: &[FloatingIp],
) -> Result<Ownership, Error> {
    let annotated_id = service.annotation(annotations::ID);
    let is_annotated = |balancer: &LoadBalancer| Some(balancer.id.as_str()) == annotated_id;
    let is_namesake =
        |balancer: &LoadBalancer| balancer.name == names.balancer || balancer.name == names.legacy;
    let (mut tagged, others): (Vec<_>, Vec<_>) = candidates
        .into_iter()
        .partition(|balancer| balancer.project_id == project && balancer.has_tag(&names.owner_tag));
    let annotated = others.iter().find(|balancer| is_annotated(balancer));

    if !tagged.is_empty() {
        let own = tagged.remove(tagged.iter().position(is_annotated).unwrap_or(0));
        let obstacle = annotated.map(|other| {
            format!(
                "load-balancer-id names {}, but the Service has a load balancer of its own, {}. To move the Service, \
                 create it anew",
                other.id, own.id
            )
        });
        return Ok(Ownership { found: Some((own, Role::Owner)), duplicates: tagged, obstacle });
    }
    if let Some(balancer) = annotated {
        return Ok(if balancer.project_id != project {
            blocked(format!("load-balancer-id names {}, which is in another project", balancer.id))
        } else if !is_namesake(balancer) {
            found(balancer, Role::Guest)
        } else if balancer.owner_tag().is_some() {
            blocked_by(balancer)
        } else {
            found(balancer, Role::Owner)
        });
    }

    let namesakes =
        Vec::from_iter(others.iter().filter(|other| other.project_id == project && is_namesake(other)));
    let is_proven = |balancer: &&&LoadBalancer| {
        balancer.owner_tag().is_none()
            && annotated_id.is_none()
            && (balancer.name == names.legacy
                || has_published_address(service, balancer, published)
                || was_made_after(service, balancer))
    };
    let in_the_way = namesakes.iter().find(|other| !other.is_being_deleted());
    match (&Vec::from_iter(namesakes.iter().filter(is_proven))[..], in_the_way) {
        ([balancer], _) => Ok(found(balancer, Role::Owner)),
        ([one, other, ..], _) => Err(Error::Refused(format!(
            "both {} and {} could be this Service's load balancer. Name the right one in the annotation {}",
            one.id,
            other.id,
            annotations::ID
        ))),
        ([], Some(balancer)) => Ok(blocked_by(balancer)),
        ([], None) => Ok(Ownership::default()),
    }
}

fn has_published_address(service: &Service, balancer: &LoadBalancer, published: &[FloatingIp]) -> bool {
    balancer.vip_address.is_some_and(|vip| published_addresses(service).contains(&vip))
        || published.iter().any(|ip| ip.port_id.is_some() && ip.port_id == balancer.vip_port_id)
}

/// The Go controller adds the finalizer, then makes the load balancer, and names it only at the end.
/// Our own finalizer proves nothing, since what we make is tagged.
fn was_made_after(service: &Service, balancer: &LoadBalancer) -> bool {
    let is_younger = seconds_of(balancer.created_at.as_deref()).is_some_and(|made| made >= service.created);
    service.finalizer == Finalizer::Inherited && published_addresses(service).is_empty() && is_younger
}

fn found(balancer: &LoadBalancer, role: Role) -> Ownership {
    Ownership { found: Some((balancer.clone(), role)), ..Ownership::default() }
}

fn blocked(obstacle: String) -> Ownership {
    Ownership { obstacle: Some(obstacle), ..Ownership::default() }
}

/// A namesake that is being deleted is in nobody's way.
fn blocked_by(namesake: &LoadBalancer) -> Ownership {
    if namesake.is_being_deleted() { Ownership::default() } else { blocked(foreign(namesake)) }
}

fn foreign(balancer: &LoadBalancer) -> String {
    let untag = balancer.owner_tag().map(|tag| format!("remove its tag {tag}, and ")).unwrap_or_default();
    format!(
        "the load balancer {} has this Service's name, {}, but was not made for it, so it is left alone. If it is \
         another cluster's, give this cluster its own --cluster-name. If it should be this Service's, {untag}put its \
         ID in the annotation {}",
        balancer.id,
        balancer.name,
        annotations::ID
    )
}
