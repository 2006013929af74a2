//! The floating IP in front of a load balancer. Only one that was made for the Service is ever deleted.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Error, Finalizer, Service};
use serde_json::json;

use super::{Decision, Facts, shapes::without_nulls};
use crate::load_balancers::{
    annotations::KEEP_FLOATING_IP,
    change::{Change, Write},
    names::{DESCRIPTION_PREFIX, KEPT, floating_ip_description},
    objects::{FloatingIp, LoadBalancer, seconds_of},
    requests::Kind,
    wanted::Wanted,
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
    service.annotation(KEEP_FLOATING_IP).is_some_and(|value| value != "false")
}

pub fn keep(ip: &FloatingIp) -> Change {
    let request = Kind::FloatingIp.update(&ip.id, &json!({"floatingip": {"description": KEPT}}));
    Change::new(format!("mark the floating IP {} as kept", ip.floating_ip_address), request)
}

/// What becomes of one that was made for the Service, and is no longer needed.
pub fn give_up(service: &Service, ip: &FloatingIp) -> Change {
    if is_kept(service) {
        return keep(ip);
    }
    Change::new(format!("delete the floating IP {}", ip.floating_ip_address), Kind::FloatingIp.delete(&ip.id))
}

/// A refusal that should come before a load balancer is made, or changed.
pub fn check(facts: Facts, wanted: &Wanted) -> Result<(), Error> {
    let Some(address) = wanted.requested_ip.filter(|_| facts.observation.floating_ip.is_none()) else {
        return Ok(());
    };
    match facts.lookups.requested_ip.as_ref().and_then(|ip| ip.port_id.as_ref()) {
        Some(port) => Err(Error::Refused(format!("loadBalancerIP {address} is in use, on the port {port}"))),
        None => Ok(()),
    }
}

/// For the owner of a load balancer. Returns the Service's address, unless that is still to change.
pub fn decide(
    facts: Facts,
    wanted: &Wanted,
    balancer: &LoadBalancer,
    decision: &mut Decision,
) -> Option<IpAddr> {
    let Facts { service, observation, lookups, .. } = facts;
    let mut spare = observation.detached_ips.iter().filter(|ip| was_made_for(service, ip));
    let is_requested =
        |ip: &FloatingIp| wanted.requested_ip.is_none_or(|address| address == ip.floating_ip_address);
    let free = lookups.requested_ip.as_ref().filter(|ip| ip.port_id.is_none());

    let (change, address) = match &observation.floating_ip {
        Some(attached) if wanted.is_internal => (Some(take_off(service, attached)), None),
        // The Go controller ignores a changed loadBalancerIP, and a takeover must not move an address.
        Some(attached)
            if !is_requested(attached) && free.is_some() && service.finalizer != Finalizer::Inherited =>
        {
            (Some(take_off(service, attached)), None)
        }
        Some(attached) => (None, Some(attached.floating_ip_address)),
        None if wanted.is_internal => (None, balancer.vip_address),
        None => match free.or_else(|| spare.clone().find(|ip| is_requested(ip))) {
            Some(ip) => {
                let request = Kind::FloatingIp
                    .update(&ip.id, &json!({"floatingip": {"port_id": balancer.vip_port_id}}));
                (
                    Some(Change::new(format!("attach the floating IP {}", ip.floating_ip_address), request)),
                    None,
                )
            }
            None => match create(facts, wanted, balancer) {
                Some(change) => (Some(change), None),
                None => {
                    let warning =
                        "the cloud has no external network, so the Service gets only an internal address";
                    decision.plan.warnings.push(warning.into());
                    (None, balancer.vip_address)
                }
            },
        },
    };
    decision.changes.extend(change);
    // Once the Service names another address, nothing would show whose the old one was.
    if let Some(ip) = spare.next().filter(|_| address.is_some()) {
        decision.changes.push(give_up(service, ip));
        return None;
    }
    address
}

fn take_off(service: &Service, ip: &FloatingIp) -> Change {
    if was_made_for(service, ip) {
        return give_up(service, ip);
    }
    let request = Kind::FloatingIp.update(&ip.id, &json!({"floatingip": {"port_id": null}}));
    Change::new(format!("detach the floating IP {}", ip.floating_ip_address), request)
}

/// It is made on the VIP's port, which takes only one. So a repeated request cannot make two.
fn create(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer) -> Option<Change> {
    let place = facts.lookups.floating_place.as_ref()?;
    let request = |subnet: Option<&String>| {
        let fields = json!({"floating_network_id": place.network, "subnet_id": subnet, "port_id": balancer.vip_port_id,
            "floating_ip_address": wanted.requested_ip,
            "description": floating_ip_description(&facts.observation.names.description)});
        Kind::FloatingIp.create(&json!({"floatingip": without_nulls(fields)}))
    };
    let mut requests = Vec::from_iter(place.subnets.iter().map(Some).map(request));
    if requests.is_empty() {
        requests.push(request(None));
    }
    let which =
        wanted.requested_ip.map_or("a floating IP".into(), |address| format!("the floating IP {address}"));
    Some(Change::new(
        format!("create {which} in the network {}", place.network),
        Write::CreateFloatingIp(requests),
    ))
}
