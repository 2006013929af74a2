//! The floating IP in front of a load balancer. Only one that was made for the Service is ever deleted.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Finalizer, Part, Service};
use serde_json::{Value, json};

use super::{Facts, checked::Checked, shapes::without_nulls};
use crate::load_balancers::{
    annotations::{KEEP_FLOATING_IP, is_unread, published_addresses},
    change::{Change, FloatingIpAction, Plan},
    lookups::FloatingPlace,
    names::{DESCRIPTION_PREFIX, KEPT, floating_ip_description},
    objects::{FloatingIp, LoadBalancer, seconds_of},
    requests::Kind,
};

/// Call this only for one that is on the Service's VIP, or that it has published: another cluster's can have
/// the same description.
pub fn was_made_for(service: &Service, ip: &FloatingIp) -> bool {
    let is_requested =
        service.requested_ip.as_ref().is_some_and(|text| text.parse() == Ok(ip.floating_ip_address));
    // An earlier Service of the same name may have kept it.
    let is_older = seconds_of(ip.created_at.as_deref()).is_none_or(|made| made < service.created);
    let description = floating_ip_description(&format!("{DESCRIPTION_PREFIX}{service} from cluster "));
    ip.description.starts_with(&description) && !(is_requested && is_older)
}

/// Anything but a plain `false` keeps it, since a deletion cannot be refused for a typing error.
pub fn is_kept(service: &Service) -> bool {
    is_unread(service, KEEP_FLOATING_IP)
        || service.annotation(KEEP_FLOATING_IP).is_some_and(|value| value != "false")
}

fn update(part: Part, verb: &str, ip: &FloatingIp, fields: &Value) -> Change {
    let request = Kind::FloatingIp.update(&ip.id, &json!({"floatingip": fields}));
    let summary = format!("{verb} the floating IP {}", ip.floating_ip_address);
    Change::new(
        part.id(format!("{verb} the floating IP {}", ip.id)),
        summary,
        FloatingIpAction::Update(request),
    )
}

pub fn keep(part: Part, ip: &FloatingIp) -> Change {
    let mut change = update(part, "keep", ip, &json!({"description": KEPT}));
    change.summary = format!("mark the floating IP {} as kept", ip.floating_ip_address);
    change
}

/// What becomes of one that was made for the Service, and is no longer needed.
pub fn give_up(part: Part, service: &Service, ip: &FloatingIp) -> Change {
    if is_kept(service) {
        return keep(part, ip);
    }
    let summary = format!("delete the floating IP {}", ip.floating_ip_address);
    Change::new(
        part.id(format!("delete the floating IP {}", ip.id)),
        summary,
        FloatingIpAction::Delete { id: ip.id.clone() },
    )
}

fn take_off(part: Part, service: &Service, ip: &FloatingIp) -> Change {
    if !was_made_for(service, ip) {
        update(part, "detach", ip, &json!({"port_id": null}))
    } else if is_kept(service) {
        update(part, "detach and keep", ip, &json!({"port_id": null, "description": KEPT}))
    } else {
        give_up(part, service, ip)
    }
}

fn has_published_vip(service: &Service, balancer: &LoadBalancer) -> bool {
    balancer.vip_address.is_some_and(|vip| published_addresses(service).contains(&vip))
}

fn is_internal(facts: Facts, checked: &Checked, balancer: &LoadBalancer) -> bool {
    let was_internal =
        facts.observation.floating_ip().is_none() && has_published_vip(facts.service, balancer);
    checked.wanted.is_internal.or_last(Some(was_internal))
}

/// An owner that is internal loses its floating IP, whatever state its load balancer is in.
pub fn restriction(facts: Facts, checked: &Checked, balancer: &LoadBalancer) -> Option<Change> {
    let attached = facts.observation.floating_ip()?;
    is_internal(facts, checked, balancer).then(|| take_off(Part::Restrictions, facts.service, attached))
}

/// A guest's address.
pub fn of_host(facts: Facts, balancer: &LoadBalancer) -> Option<IpAddr> {
    let attached = facts.observation.floating_ips.get()?.attached.as_ref();
    attached.map(|ip| ip.floating_ip_address).or(balancer.vip_address)
}

/// For the owner of a load balancer. Returns the Service's address, unless that is unknown or still to change.
pub fn address(facts: Facts, checked: &Checked, balancer: &LoadBalancer, plan: &mut Plan) -> Option<IpAddr> {
    let Facts { service, observation, lookups, .. } = facts;
    let wanted = &checked.wanted;
    let ips = observation.floating_ips.get()?;
    let mut spare = ips.detached.iter().filter(|ip| was_made_for(service, ip));
    let is_requested =
        |ip: &FloatingIp| wanted.requested_ip.is_none_or(|address| address == ip.floating_ip_address);
    let requested = lookups.requested_ip.get();
    let free = requested.and_then(Option::as_ref).filter(|ip| ip.port_id.is_none());
    let may_get_one = checked.may_expose && wanted.problems.of_place.is_empty() && requested.is_some();
    // The Go controller ignores a changed loadBalancerIP, and a takeover must not move an address.
    let may_move = may_get_one && free.is_some() && service.finalizer != Finalizer::Inherited;
    let is_internal = is_internal(facts, checked, balancer);

    let address = match &ips.attached {
        Some(_) if is_internal => return None,
        Some(attached) if may_move && !is_requested(attached) => {
            plan.changes.push(take_off(Part::Address, service, attached));
            return None;
        }
        Some(attached) => attached.floating_ip_address,
        None if is_internal => balancer.vip_address?,
        None if !may_get_one => {
            return if has_published_vip(service, balancer) { balancer.vip_address } else { None };
        }
        None => {
            let change = match free.or_else(|| spare.clone().find(|ip| is_requested(ip))) {
                Some(ip) => {
                    Some(update(Part::Address, "attach", ip, &json!({"port_id": balancer.vip_port_id})))
                }
                None => lookups
                    .floating_place
                    .get()?
                    .as_ref()
                    .map(|place| create(facts, checked, balancer, place)),
            };
            if let Some(change) = change {
                // It must not lead to a port that is still open to more than the Service allows.
                let restrictions = plan.changes.iter().filter(|other| other.id.part == Part::Restrictions);
                let change = change.after(restrictions);
                plan.changes.push(change);
                return None;
            }
            plan.warnings.push(
                "the cloud has no external network, so the Service gets only an internal address".into(),
            );
            balancer.vip_address?
        }
    };
    // Once the Service names another address, nothing would show whose the old one was.
    if let Some(ip) = spare.next() {
        plan.changes.push(give_up(Part::Address, service, ip));
        return None;
    }
    Some(address)
}

/// It is made on the VIP's port, which takes only one. So a repeated request cannot make two.
fn create(facts: Facts, checked: &Checked, balancer: &LoadBalancer, place: &FloatingPlace) -> Change {
    let requested_ip = checked.wanted.requested_ip;
    let request = |subnet: Option<&String>| {
        let fields = json!({"floating_network_id": place.network, "subnet_id": subnet, "port_id": balancer.vip_port_id,
            "floating_ip_address": requested_ip,
            "description": floating_ip_description(&facts.observation.names.description)});
        Kind::FloatingIp.create(&json!({"floatingip": without_nulls(fields)}))
    };
    let mut requests: Vec<_> = place.subnets.iter().map(Some).map(request).collect();
    if requests.is_empty() {
        requests.push(request(None));
    }
    let which = requested_ip.map_or("a floating IP".into(), |address| format!("the floating IP {address}"));
    Change::new(
        Part::Address.id("create a floating IP"),
        format!("create {which} in the network {}", place.network),
        FloatingIpAction::Create(requests),
    )
}
