//! Which floating IP is in front of a load balancer. The old one is given up only once the new one is there.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Finalizer, Part};
use serde_json::json;

use super::{
    Facts,
    checked::CheckedService,
    reservation::{self, description_when_taken, is_described_for},
    wanted_ports::without_nulls,
};
use crate::load_balancers::{
    annotations::{REFUSED_ADDRESS, has_published_vip},
    change::{Attachment, Change, FloatingIpAction, Plan},
    families::Families,
    floating_place::FloatingPlace,
    lookups::RefusedAddress,
    objects::{FloatingIp, LoadBalancer},
    requests::Kind,
    wanted::Wanted,
};

const LONGEST_CAUSE: usize = 200;

/// The VIP that is the Service's address unless a floating IP is. Of two, that is the IPv4 one.
pub fn vip(wanted: &Wanted, balancer: &LoadBalancer) -> Option<IpAddr> {
    Some(balancer.vip(wanted.families == Families::Ipv6)?.address)
}

pub fn is_internal(facts: Facts, checked: &CheckedService, balancer: &LoadBalancer) -> bool {
    let was_internal =
        facts.observation.floating_ip().is_none() && has_published_vip(facts.service, balancer);
    checked.wanted.is_internal.or_last(Some(was_internal))
}

/// Takes the floating IP off an owner that is internal, whatever state its load balancer is in.
pub fn restrict(facts: Facts, checked: &CheckedService, balancer: &LoadBalancer, plan: &mut Plan) {
    if let Some(attached) = facts.observation.floating_ip()
        && is_internal(facts, checked, balancer)
    {
        let change = reservation::give_up(facts, Part::Restrictions, attached, true, plan);
        plan.changes.extend(change);
    }
}

/// A guest's address.
pub fn of_host(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer) -> Option<IpAddr> {
    if wanted.families == Families::Ipv6 {
        return vip(wanted, balancer);
    }
    let attached = facts.observation.floating_ips.get()?.attached.as_ref();
    attached.map(|ip| ip.floating_ip_address).or(vip(wanted, balancer))
}

/// The Service's address, if that has come off its port and is still free. An annotation may have been copied from
/// another Service, so by itself it is not enough.
pub fn previous<'a>(facts: Facts<'a>) -> Option<&'a FloatingIp> {
    let service = facts.service;
    let detached = &facts.observation.floating_ips.get()?.detached;
    let is_in_status =
        |ip: &&FloatingIp| service.ingress.iter().any(|entry| entry.ip == Some(ip.floating_ip_address));
    let is_its = |ip: &&FloatingIp| !service.ingress.is_empty() || is_described_for(service, ip);
    detached.iter().find(is_in_status).or(detached.iter().find(is_its))
}

/// Why Neutron would not attach the address that `loadBalancerIP` names, with that address first.
pub fn refusal(facts: Facts, requested: Option<IpAddr>) -> Option<String> {
    let lead = format!("{}: ", requested?);
    if let Some(noted) = facts.service.annotation(REFUSED_ADDRESS).filter(|text| text.starts_with(&lead)) {
        return Some(noted.to_owned());
    }
    let RefusedAddress { address, cause } = facts.lookups.refused_address.as_ref()?;
    if Some(*address) != requested {
        return None;
    }
    Some(format!("{lead}{cause:.LONGEST_CAUSE$}"))
}

/// Plans an owner's floating IP. Returns the Service's address, unless that is unknown or still to change.
pub fn address(
    facts: Facts,
    checked: &CheckedService,
    balancer: &LoadBalancer,
    plan: &mut Plan,
) -> Option<IpAddr> {
    let Facts { service, observation, lookups, .. } = facts;
    let wanted = &checked.wanted;
    let attached = observation.floating_ips.get()?.attached.as_ref();
    if is_internal(facts, checked, balancer) {
        return if attached.is_some() { None } else { vip(wanted, balancer) };
    }

    let mut refusal = refusal(facts, wanted.requested_ip);
    if attached.is_some_and(|ip| Some(ip.floating_ip_address) == wanted.requested_ip) {
        refusal = None;
    }
    let requested = lookups.requested_ip.get().and_then(Option::as_ref);
    let free = requested.filter(|ip| ip.port_id.is_none() && refusal.is_none());
    plan.annotations.insert(REFUSED_ADDRESS.into(), refusal);
    let may_get_one = checked.may_expose && wanted.problems.of_place.is_empty();

    if let Some(attached) = attached {
        // The Go controller ignores a changed loadBalancerIP, and a takeover must not move an address.
        let may_move = may_get_one && service.finalizer != Finalizer::Inherited;
        let Some(new) = free.filter(|new| may_move && new.id != attached.id) else {
            return Some(attached.floating_ip_address);
        };
        plan.changes.extend(attach(facts, balancer, new, Some(attached)));
        return None;
    }
    if !may_get_one {
        return if has_published_vip(service, balancer) { vip(wanted, balancer) } else { None };
    }
    let change = match (free, previous(facts)) {
        (Some(new), old) => attach(facts, balancer, new, old.filter(|old| old.id != new.id))?,
        (None, Some(old)) => attach(facts, balancer, old, None)?,
        (None, None) => match (requested, lookups.floating_place.get()) {
            // With no address to lose, a refusal is no reason not to try again.
            (Some(new), _) => attach(facts, balancer, new, None)?,
            (None, Some(Some(place))) => create(facts, checked, balancer, place),
            (None, Some(None)) => {
                let warning =
                    "the cloud has no external network, so the Service gets only an internal address";
                plan.warnings.push(warning.into());
                return vip(wanted, balancer);
            }
            (None, None) => return None,
        },
    };
    // The address must not lead to a port that is still open to more than the Service allows.
    let restrictions = plan.changes.iter().filter(|other| other.id.part == Part::Restrictions);
    let change = change.after(restrictions);
    plan.changes.push(change);
    None
}

/// Gives up the other floating IPs of a Service that has its address. Returns one that is still to be given up.
pub fn give_up_old_ones(facts: Facts, checked: &CheckedService, plan: &mut Plan) -> Option<IpAddr> {
    let ips = facts.observation.floating_ips.get()?;
    let is_as_asked =
        ips.attached.as_ref().is_none_or(|ip| Some(ip.floating_ip_address) == checked.wanted.requested_ip);
    let mut unfinished = None;
    for ip in &ips.detached {
        let change = if is_as_asked {
            reservation::give_up(facts, Part::Address, ip, false, plan)
        } else {
            reservation::set_aside(facts, ip, plan)
        };
        if let Some(change) = change {
            plan.changes.push(change);
            unfinished = Some(ip.floating_ip_address);
        }
    }
    unfinished
}

fn attach(
    facts: Facts,
    balancer: &LoadBalancer,
    ip: &FloatingIp,
    instead_of: Option<&FloatingIp>,
) -> Option<Change> {
    let attachment = Attachment {
        ip: ip.clone(),
        port: balancer.main_port()?.to_owned(),
        description: description_when_taken(facts.service, ip),
        instead_of: instead_of.cloned(),
    };
    let mut summary = format!("attach the floating IP {}", ip.floating_ip_address);
    if let Some(old) = instead_of {
        summary += &format!(" in place of {}", old.floating_ip_address);
    }
    let id = Part::Address.id(format!("attach the floating IP {}", ip.id));
    Some(Change::new(id, summary, FloatingIpAction::Attach(Box::new(attachment))))
}

/// Creates a floating IP on the VIP's port, which takes only one. So a repeated request cannot make two.
fn create(facts: Facts, checked: &CheckedService, balancer: &LoadBalancer, place: &FloatingPlace) -> Change {
    let requested_ip = checked.wanted.requested_ip;
    let request = |subnet: Option<&String>| {
        let fields = json!({"floating_network_id": place.network, "subnet_id": subnet, "port_id": balancer.main_port(),
            "floating_ip_address": requested_ip,
            "description": facts.observation.names.floating_ip});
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
