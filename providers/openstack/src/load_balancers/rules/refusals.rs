//! What of a Service's wishes this cloud and this load balancer allow.

use ccm_provider::load_balancer::Protocol;

use super::{
    Facts, checked::CheckedService, floating_ip, reservation::is_described_for, sharing, unsupported,
};
use crate::load_balancers::{
    annotations::{ID, OWNED_ID, Setting},
    capabilities::Feature,
    families::Families,
    objects::LoadBalancer,
    ownership::Role,
    reading::Reading,
    wanted::Wanted,
};

/// Why the Service has no place on any load balancer, if it has none.
pub fn obstacle(facts: Facts, wanted: &Wanted) -> Option<String> {
    let Facts { service, observation, .. } = facts;
    if let Some(balancer) = observation.balancer() {
        let is_other_family = balancer.main_vip().is_some() && floating_ip::vip(wanted, balancer).is_none();
        if is_other_family {
            return Some(format!(
                "the load balancer {} is not of the Service's first IP family",
                balancer.id
            ));
        }
        return None;
    }
    let ownership = &observation.ownership;
    if let Some(obstacle) = ownership.out_of_reach.as_ref().or(ownership.obstacle.as_ref()) {
        return Some(obstacle.clone());
    }
    let id = service.annotation(ID)?;
    let was_owner = service.annotation(OWNED_ID) == Some(id)
        || observation.floating_ips.get()?.detached.iter().any(|ip| is_described_for(service, ip));
    if was_owner {
        return None;
    }
    let successor = sharing::successor(facts, id)
        .map(|(owner, new_id)| format!(", and the Service {owner} now has this address on {new_id}"))
        .unwrap_or_default();
    Some(format!(
        "there is no load balancer {id:?}{successor}. Correct the annotation {ID}, or remove it to have a new one made"
    ))
}

pub fn check(facts: Facts, wanted: &Wanted) -> CheckedService {
    let Facts { service, observation, lookups, .. } = facts;
    let mut wanted = wanted.clone();
    // Whether it is known that each protection which the Service asks for can be had.
    let mut is_checked = unsupported::check_source_ranges(facts, &mut wanted);
    unsupported::drop_settings(facts, &mut wanted);

    if let Some(lack) = facts.capabilities.lack(Feature::Tls, "default-tls-container-ref") {
        wanted.problems.of_exposure.extend(wanted.certificate.value.take().map(|_| lack));
    } else if matches!(lookups.certificate, Reading::Refused(_) | Reading::Failed(_)) {
        wanted.certificate = Setting::refused(None);
        wanted.problems.of_exposure.extend(lookups.certificate.refusal());
        is_checked = false;
    }
    if wanted.certificate.value.is_some() {
        for port in service.ports.iter().filter(|port| port.protocol != Protocol::Tcp) {
            wanted.problems.of_settings.push(format!("{port} cannot have TLS"));
        }
    }
    if let Some(why) = wanted
        .networks
        .member_subnet
        .as_ref()
        .and_then(|id| lookups.unfit_for_members(wanted.member_families, id))
    {
        wanted.problems.of_settings.push(format!("member-subnet-id is wrong: {why}"));
    }

    match &observation.ownership.found {
        Some((balancer, Role::Guest)) => {
            refuse_as_a_guest(facts, balancer, &mut wanted);
            if !std::mem::take(&mut wanted.balancer_tags).is_empty() {
                wanted.problems.of_settings.push("load-balancer-tags is for a load balancer's owner".into());
            }
            is_checked &= !wanted.is_internal.value || observation.floating_ips.get().is_some();
        }
        Some((_, Role::Owner)) => refuse_the_address(facts, &mut wanted),
        None => {
            wanted.problems.of_place.extend(lookups.vip_subnet.refusal());
            refuse_the_address(facts, &mut wanted);
        }
    }
    CheckedService { may_expose: is_checked && wanted.problems.of_exposure.is_empty(), wanted }
}

fn refuse_the_address(facts: Facts, wanted: &mut Wanted) {
    let Facts { observation, lookups, capabilities, .. } = facts;
    if wanted.vip_port.is_some() && !wanted.is_internal.value {
        let lack = capabilities.lack(Feature::PublicOwnPort, "a floating IP on the port in port-id");
        let advice = "Make the Service internal, or create it anew without that annotation";
        wanted
            .problems
            .of_place
            .extend(lack.map(|lack| format!("{lack}, where no request would pass. {advice}")));
    }
    if observation.floating_ip().is_some() {
        return;
    }
    if let Some(balancer) = observation.balancer()
        && !wanted.is_internal.value
    {
        wanted.problems.of_place.extend(sharing::objection_to_going_public(facts, balancer));
    }
    // The Service falls back on the address that it had.
    if floating_ip::previous(facts).is_some() {
        return;
    }
    wanted.problems.of_place.extend(lookups.floating_place.refusal());
    if let Some(Some(ip)) = lookups.requested_ip.get()
        && let Some(port) = &ip.port_id
    {
        let address = ip.floating_ip_address;
        wanted.problems.of_place.push(format!("loadBalancerIP {address} is in use, on the port {port}"));
    }
}

fn refuse_as_a_guest(facts: Facts, balancer: &LoadBalancer, wanted: &mut Wanted) {
    let Facts { config, observation, .. } = facts;
    let id = &balancer.id;
    let problems = &mut wanted.problems.of_exposure;
    let services = balancer.service_tags().count();
    if !sharing::has_a_place(facts, balancer) {
        problems.extend(sharing::lack_of_consent(facts, balancer));
        if services >= config.most_services {
            problems.push(format!(
                "the load balancer {id} has {services} Services, and max-shared-lb allows no more"
            ));
        }
    }
    if wanted.is_internal.value && wanted.families != Families::Ipv6 && observation.floating_ip().is_some() {
        problems.push(format!("the Service is internal, and the load balancer {id} has a floating IP"));
    }
}
