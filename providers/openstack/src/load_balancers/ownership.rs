//! Which load balancer is a Service's. A name alone proves nothing, since another cluster can have the same.

use ccm_provider::load_balancer::{Error, Finalizer, Service};

use super::{
    annotations::{self, published_addresses},
    names::{GUEST_PREFIX, Names},
    objects::{FloatingIp, LoadBalancer, seconds_of},
};

const ADVICE: &str = "If it is another cluster's, give this cluster its own --cluster-name. If this cluster was rebuilt or \
    restored, run `plan` with --adopt-load-balancers, and then the controller";

/// What a Service is to its load balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The load balancer was made for this Service.
    Owner,
    /// The Service's annotation names a load balancer that was made for another, or by hand.
    Guest,
}

#[derive(Debug, Default)]
pub struct Ownership {
    pub found: Option<(LoadBalancer, Role)>,
    /// Whether the load balancer was found by its name alone, under `--adopt-load-balancers`.
    pub is_by_adoption: bool,
    /// Other load balancers with this Service's owner tag, from a creation that was repeated.
    pub duplicates: Vec<LoadBalancer>,
    /// Why the Service cannot be served. It can still be deleted.
    pub obstacle: Option<String>,
    /// Why the Service may have something that these credentials cannot see. It can then be neither served nor
    /// deleted.
    pub out_of_reach: Option<String>,
}

/// Every load balancer that could be a Service's.
#[derive(Default)]
pub struct BalancerCandidates {
    /// The load balancers in our project, sorted by age.
    pub balancers: Vec<LoadBalancer>,
    /// Whether the Service's annotation names one in another project.
    pub names_another_projects: bool,
}

/// Picks the Service's load balancer. `published` has the floating IPs that the Service names as its address. With
/// `may_adopt`, a name is enough.
pub fn identify(
    service: &Service,
    names: &Names,
    project: &str,
    candidates: BalancerCandidates,
    published: &[FloatingIp],
    may_adopt: bool,
) -> Result<Ownership, Error> {
    let annotated_id = service.annotation(annotations::ID);
    let is_annotated = |balancer: &LoadBalancer| Some(balancer.id.as_str()) == annotated_id;
    let is_namesake =
        |balancer: &LoadBalancer| balancer.name == names.balancer || balancer.name == names.legacy;
    let BalancerCandidates { balancers, names_another_projects } = candidates;
    let names_one = names_another_projects || balancers.iter().any(is_annotated);
    let (mut owned, others): (Vec<_>, Vec<_>) =
        balancers.into_iter().partition(|balancer| balancer.has_tag(&names.owner_tag));

    // The tags are the record. An edit of the annotation moves no Service, since that would cost its address.
    let stays_on = |place: &LoadBalancer| match annotated_id {
        Some(id) if names_one && id != place.id => Some(format!(
            "load-balancer-id names {id}, but the Service has its place on {}. To move the Service, create it anew",
            place.id
        )),
        _ => None,
    };
    if !owned.is_empty() {
        let own = owned.remove(owned.iter().position(is_annotated).unwrap_or(0));
        return Ok(Ownership { obstacle: stays_on(&own), duplicates: owned, ..found(&own, Role::Owner) });
    }
    if let Some(host) = others.iter().find(|balancer| balancer.has_tag(&names.guest_tag)) {
        return Ok(Ownership { obstacle: stays_on(host), ..found(host, Role::Guest) });
    }
    if let Some(why) = out_of_reach(service, project, names_another_projects) {
        return Ok(Ownership { out_of_reach: Some(why), ..Ownership::default() });
    }
    if names_another_projects {
        let id = annotated_id.unwrap_or_default();
        return Ok(blocked(format!("load-balancer-id names {id}, which is in another project")));
    }
    if let Some(balancer) = others.iter().find(|balancer| is_annotated(balancer)) {
        return Ok(if !is_namesake(balancer) && has_an_earlier_guest(balancer, names) {
            of_an_earlier_guest(balancer, may_adopt)
        } else if !is_namesake(balancer) {
            found(balancer, Role::Guest)
        } else if balancer.owner_tag().is_some() {
            of_a_namesake(balancer, may_adopt)
        } else {
            found(balancer, Role::Owner)
        });
    }

    // A load balancer whose owner has left it to its guests keeps its name, and is in nobody's way.
    let is_left_to_guests = |balancer: &LoadBalancer| {
        !balancer.has_tag(&balancer.name) && balancer.service_tags().next().is_some()
    };
    let namesakes: Vec<_> = others.iter().filter(|other| is_namesake(other)).collect();
    let is_proven = |balancer: &&&LoadBalancer| {
        balancer.owner_tag().is_none()
            && annotated_id.is_none()
            && (balancer.name == names.legacy
                || has_published_address(service, balancer, published)
                || was_made_after(service, balancer))
    };
    let proven: Vec<_> = namesakes.iter().filter(is_proven).collect();
    let in_the_way: Vec<_> =
        namesakes.iter().filter(|other| !other.is_being_deleted() && !is_left_to_guests(other)).collect();
    match (&proven[..], &in_the_way[..]) {
        ([balancer], _) => Ok(found(balancer, Role::Owner)),
        ([one, other, ..], _) => Err(ambiguous(one, other)),
        ([], [one, other, ..]) if may_adopt => Err(ambiguous(one, other)),
        ([], [balancer, ..]) => Ok(of_a_namesake(balancer, may_adopt)),
        ([], []) => Ok(Ownership::default()),
    }
}

fn ambiguous(one: &LoadBalancer, other: &LoadBalancer) -> Error {
    Error::Refused(format!(
        "both {} and {} could be this Service's load balancer. Name the right one in the annotation {}",
        one.id,
        other.id,
        annotations::ID
    ))
}

/// Why a Service that has nothing in this project may have something in another.
fn out_of_reach(service: &Service, project: &str, names_another_projects: bool) -> Option<String> {
    if service.finalizer == Finalizer::Absent {
        return None;
    }
    let id = service.annotation(annotations::ID);
    let (place, signs) = match service.annotation(annotations::PROJECT) {
        Some(made_in) if made_in == project => return None,
        Some(made_in) => {
            (format!("the project {made_in}"), format!("{} and {}", annotations::PROJECT, annotations::ID))
        }
        // An earlier controller served it, and noted no project.
        None => {
            let was_served_there = match service.annotation(annotations::OWNED_ID) {
                Some(owned) => Some(owned) == id,
                None => !service.ingress.is_empty() || service.annotation(annotations::ADDRESS).is_some(),
            };
            if !names_another_projects || !was_served_there {
                return None;
            }
            ("another project".into(), annotations::ID.into())
        }
    };
    Some(format!(
        "its load balancer is in {place}, and the credentials are for {project}. Restore the old credentials. To give \
         that load balancer up instead, and leave it where it is, remove {signs} from the Service's annotations"
    ))
}

fn has_published_address(service: &Service, balancer: &LoadBalancer, published: &[FloatingIp]) -> bool {
    annotations::has_published_vip(service, balancer)
        || published.iter().any(|ip| ip.port_id.is_some() && ip.port_id.as_deref() == balancer.main_port())
}

/// Whether the Go controller seems to have made this load balancer and not yet named it on the Service. It adds the
/// finalizer first, and the name last. Our own finalizer proves nothing, since what we make is tagged.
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

/// The ownership of a load balancer that has the Service's name, and no proof that it is the Service's.
fn of_a_namesake(namesake: &LoadBalancer, may_adopt: bool) -> Ownership {
    if namesake.is_being_deleted() {
        return Ownership::default();
    }
    if may_adopt {
        return Ownership { is_by_adoption: true, ..found(namesake, Role::Owner) };
    }
    blocked(format!(
        "the load balancer {} has this Service's name, {}, but was not made for it, so it is left alone. {ADVICE}",
        namesake.id, namesake.name
    ))
}

/// Whether the place under this Service's name is another UID's. A place that the Go controller gave has no UID.
fn has_an_earlier_guest(balancer: &LoadBalancer, names: &Names) -> bool {
    let places = balancer.service_tags().filter(|&tag| tag != balancer.name).count();
    let uids = balancer.tags.iter().filter(|tag| tag.starts_with(GUEST_PREFIX)).count();
    balancer.has_tag(&names.balancer) && uids >= places
}

fn of_an_earlier_guest(host: &LoadBalancer, may_adopt: bool) -> Ownership {
    if may_adopt {
        return Ownership { is_by_adoption: true, ..found(host, Role::Guest) };
    }
    blocked(format!(
        "the load balancer {} has another guest of this Service's name, which is left alone. {ADVICE}",
        host.id
    ))
}
