//! What becomes of a floating IP that a Service no longer needs. Neutron never gives a deleted one back.

use ccm_provider::load_balancer::{Part, Service};
use serde_json::{Map, Value};

use super::Facts;
use crate::load_balancers::{
    annotations::{KEEP_FLOATING_IP, is_unread},
    change::{Change, FloatingIpAction, Plan},
    names::{
        DESCRIPTION_PREFIX, FLOATING_IP_PREFIX, KEPT, RESERVED_FOR, reservation_tag, reserved_description,
        split_uid,
    },
    objects::{FloatingIp, seconds_of},
};

/// Whether the Go controller would delete this floating IP with any Service that it is in front of.
pub fn is_disposable(ip: &FloatingIp) -> bool {
    ip.description.starts_with(&format!("{FLOATING_IP_PREFIX}{DESCRIPTION_PREFIX}"))
}

/// Whether a controller made this floating IP, and not a user.
fn is_a_controllers(ip: &FloatingIp) -> bool {
    is_disposable(ip) || ip.description.starts_with(RESERVED_FOR) || ip.description == KEPT
}

/// The Service that a floating IP was made or reserved for, as `namespace/name`, if that is in another namespace.
fn holder_elsewhere<'a>(service: &Service, ip: &'a FloatingIp) -> Option<&'a str> {
    let made_for = || ip.description.strip_prefix(FLOATING_IP_PREFIX)?.strip_prefix(DESCRIPTION_PREFIX);
    let holder = ip.description.strip_prefix(RESERVED_FOR).or_else(made_for)?.split(' ').next()?;
    let (namespace, _) = holder.split_once('/')?;
    if namespace != service.namespace { Some(holder) } else { None }
}

/// The new description of a floating IP that the Service takes, if a controller made it for another. Any Service
/// may name a free address, but only the namespace that reserved it may release it.
pub fn description_when_taken(service: &Service, ip: &FloatingIp) -> Option<String> {
    if !is_a_controllers(ip) || was_made_for(service, ip) {
        return None;
    }
    Some(holder_elsewhere(service, ip).map_or_else(|| reserved_description(service), reserved_description))
}

/// Whether a floating IP was made or reserved for a Service of this name, in some cluster.
pub fn is_described_for(service: &Service, ip: &FloatingIp) -> bool {
    ip.description.starts_with(&format!("{FLOATING_IP_PREFIX}{DESCRIPTION_PREFIX}{service} from cluster "))
        || ip.description == reserved_description(service)
}

/// Whether a floating IP was made for this very Service. Without a UID, this holds only for one that is on the
/// Service's VIP, or that it has published.
fn was_made_for(service: &Service, ip: &FloatingIp) -> bool {
    if let (_, Some(uid)) = split_uid(&ip.description) {
        return uid == service.uid;
    }
    let is_younger = seconds_of(ip.created_at.as_deref()).is_some_and(|made| made >= service.created);
    is_disposable(ip) && is_described_for(service, ip) && is_younger
}

fn names(service: &Service, ip: &FloatingIp) -> bool {
    service.requested_ip.as_ref().is_some_and(|text| text.parse() == Ok(ip.floating_ip_address))
}

/// What `keep-floatingip` says, if the Service has it. Anything but a plain `false` keeps, since a deletion cannot
/// be refused for a typing error.
fn keeps(service: &Service) -> Option<bool> {
    if is_unread(service, KEEP_FLOATING_IP) {
        return Some(true);
    }
    service.annotation(KEEP_FLOATING_IP).map(|value| value != "false")
}

/// The tag that records on the load balancer that the Service has reserved its address, since one edit can drop
/// the reservation and the load balancer together.
pub fn tag(facts: Facts) -> Option<String> {
    let ip = facts.observation.floating_ip()?;
    let is_reserved = match facts.service.annotation(KEEP_FLOATING_IP) {
        Some(value) => value != "false",
        None => names(facts.service, ip),
    };
    if is_reserved && is_disposable(ip) { Some(reservation_tag(ip.floating_ip_address)) } else { None }
}

/// Copies the tag into the floating IP's description, which outlives a load balancer that is deleted by hand. One
/// without a UID is an earlier controller's, and a takeover writes nothing to it.
pub fn record(facts: Facts, plan: &mut Plan) -> Option<Change> {
    let ip = facts.observation.floating_ip()?;
    let is_tagged = facts.observation.balancer()?.has_tag(&reservation_tag(ip.floating_ip_address));
    if !is_tagged || split_uid(&ip.description).1.is_none() {
        return None;
    }
    let reason = reason_to_keep(facts, ip)?;
    keep(facts, Part::Address, ip, false, &reason, plan)
}

/// Why a floating IP that would otherwise go with its load balancer must stay.
pub fn reason_to_keep(facts: Facts, ip: &FloatingIp) -> Option<String> {
    let Facts { service, observation, cluster, .. } = facts;
    let all = cluster.services();
    if let Some(other) =
        all.iter().find(|other| other.uid != service.uid && other.is_wanted && names(other, ip))
    {
        return Some(format!("the Service {other} names it"));
    }
    let tag = reservation_tag(ip.floating_ip_address);
    let reason = match keeps(service) {
        Some(false) => return None,
        Some(true) => "keep-floatingip says so",
        None if names(service, ip) => "loadBalancerIP names it",
        None if observation.balancer().is_some_and(|balancer| balancer.has_tag(&tag)) => {
            "it was reserved earlier"
        }
        None => return None,
    };
    Some(reason.into())
}

/// Why a floating IP must stay, or `None` if it is to be deleted.
fn reason_not_to_release(facts: Facts, ip: &FloatingIp) -> Option<String> {
    let service = facts.service;
    if !is_a_controllers(ip) {
        return Some("no controller made it".into());
    }
    if let Some(holder) = holder_elsewhere(service, ip) {
        return Some(format!("it is reserved for the Service {holder}"));
    }
    // A user can write any address into an annotation, so a free one must be described for this Service.
    let is_released =
        keeps(service) == Some(false) && (ip.port_id.is_some() || is_described_for(service, ip));
    if !is_released && !was_made_for(service, ip) {
        return Some("it was reserved earlier, or is older than the Service".into());
    }
    reason_to_keep(facts, ip)
}

/// Deletes or keeps a floating IP. One that is kept and attached stays attached, unless it must `come_off`.
pub fn give_up(facts: Facts, part: Part, ip: &FloatingIp, come_off: bool, plan: &mut Plan) -> Option<Change> {
    match reason_not_to_release(facts, ip) {
        Some(reason) => keep(facts, part, ip, come_off, &reason, plan),
        None => Some(delete(part, ip)),
    }
}

/// Keeps a floating IP that was taken off by hand, and has another in its place. The Service did not ask to lose
/// it.
pub fn set_aside(facts: Facts, ip: &FloatingIp, plan: &mut Plan) -> Option<Change> {
    if keeps(facts.service) == Some(false) {
        return give_up(facts, Part::Address, ip, false, plan);
    }
    keep(facts, Part::Address, ip, false, "the Service had it earlier", plan)
}

/// Reserves a floating IP that stays in front of a load balancer whose owner leaves, if it must be kept. The last
/// Service on a shared load balancer deletes any floating IP that is described as made for it.
pub fn leave_behind(facts: Facts, ip: &FloatingIp, plan: &mut Plan) -> Option<Change> {
    let reason = reason_not_to_release(facts, ip)?;
    keep(facts, Part::Ports, ip, false, &reason, plan)
}

pub fn delete(part: Part, ip: &FloatingIp) -> Change {
    let summary = format!("delete the floating IP {}", ip.floating_ip_address);
    Change::new(
        part.id(format!("delete the floating IP {}", ip.id)),
        summary,
        FloatingIpAction::Delete(ip.clone()),
    )
}

/// Keeps a floating IP. Its description is changed if a controller would otherwise take it for its own.
pub fn keep(
    facts: Facts,
    part: Part,
    ip: &FloatingIp,
    come_off: bool,
    reason: &str,
    plan: &mut Plan,
) -> Option<Change> {
    let address = ip.floating_ip_address;
    plan.kept.push(format!("The floating IP {address} is kept, since {reason}"));
    let mut fields = Map::new();
    let mut verbs = Vec::new();
    if come_off {
        fields.insert("port_id".into(), Value::Null);
        verbs.push("detach");
    }
    if is_disposable(ip) && (ip.port_id.is_some() || is_described_for(facts.service, ip)) {
        fields.insert("description".into(), reserved_description(facts.service).into());
        verbs.push("reserve");
    }
    if verbs.is_empty() {
        return None;
    }
    Some(Change::new(
        part.id(format!("keep the floating IP {}", ip.id)),
        format!("{} the floating IP {address}", verbs.join(" and ")),
        FloatingIpAction::Update { ip: ip.clone(), fields: fields.into() },
    ))
}
