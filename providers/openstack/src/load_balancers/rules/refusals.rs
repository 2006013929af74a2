//! What of a Service's wishes this cloud and this load balancer allow.

use ccm_provider::load_balancer::Protocol;

use super::{Facts, checked::Checked, floating_ip, reservation::is_described_for, sharing};
use crate::load_balancers::{
    annotations::{ID, OWNED_ID, PREFIX, Setting},
    objects::LoadBalancer,
    ownership::Role,
    reading::Reading,
    wanted::Wanted,
};

const AMPHORA: [&str; 3] = ["amphora", "amphorav2", "octavia"];

/// Why the Service has no place on any load balancer, if it has none.
pub fn obstacle(facts: Facts) -> Option<String> {
    let Facts { service, observation, .. } = facts;
    if let Some(balancer) = observation.balancer() {
        let is_other_family = balancer.vip_address.is_some_and(|vip| vip.is_ipv6() != service.is_ipv6);
        return is_other_family
            .then(|| format!("the load balancer {} is not of the Service's first IP family", balancer.id));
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

pub fn check(facts: Facts, wanted: &Wanted) -> Checked {
    let Facts { service, observation, lookups, .. } = facts;
    let mut wanted = wanted.clone();
    // Whether it is known that each protection which the Service asks for can be had.
    let mut is_checked = true;

    if facts.is_ovn() {
        refuse_for_ovn(facts, &mut wanted);
        is_checked &= !wanted.is_restricted() || lookups.ports.get().is_some();
    } else if matches!(lookups.certificate, Reading::Refused(_) | Reading::Failed(_)) {
        wanted.certificate = Setting::refused(None);
        wanted.problems.of_exposure.extend(lookups.certificate.refusal());
        is_checked = false;
    }
    if AMPHORA.contains(&facts.provider()) && wanted.method.value.as_deref() == Some("SOURCE_IP_PORT") {
        wanted.method = Setting::refused(None);
        wanted.problems.of_settings.push("amphora does not support the lb-method SOURCE_IP_PORT".into());
    }
    if wanted.certificate.value.is_some() {
        for port in service.ports.iter().filter(|port| port.protocol != Protocol::Tcp) {
            wanted.problems.of_settings.push(format!("{port} cannot have TLS"));
        }
    }
    let member_subnet = wanted.networks.member_subnet.as_ref().and_then(|id| lookups.subnets.get(id));
    if let Some(why) = member_subnet.and_then(Reading::refusal) {
        wanted.problems.of_settings.push(format!("member-subnet-id is wrong: {why}"));
    }

    match &observation.ownership.found {
        Some((balancer, Role::Guest)) => {
            refuse_as_a_guest(facts, balancer, &mut wanted);
            is_checked &= !wanted.is_internal.value || observation.floating_ips.get().is_some();
        }
        Some((_, Role::Owner)) => refuse_the_address(facts, &mut wanted),
        None => {
            wanted.problems.of_place.extend(lookups.vip_subnet.refusal());
            refuse_the_address(facts, &mut wanted);
        }
    }
    Checked { may_expose: is_checked && wanted.problems.of_exposure.is_empty(), wanted }
}

fn refuse_the_address(facts: Facts, wanted: &mut Wanted) {
    let Facts { observation, lookups, .. } = facts;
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
    if wanted.is_internal.value && observation.floating_ip().is_some() {
        problems.push(format!("the Service is internal, and the load balancer {id} has a floating IP"));
    }
}

fn refuse_for_ovn(facts: Facts, wanted: &mut Wanted) {
    let Facts { service, config, observation, lookups, .. } = facts;
    let is_new = observation.balancer().is_none();
    let has = |name: &str| service.annotations.keys().any(|key| key.starts_with(&format!("{PREFIX}{name}")));
    let method = wanted.method.value.clone().unwrap_or("SOURCE_IP_PORT".into());
    let has_other_method = !method.starts_with("SOURCE_IP");
    let settings = [
        ("proxy-protocol", wanted.proxy.value.is_some()),
        ("x-forwarded-for", wanted.forwards_for.value),
        ("timeouts", has("timeout-")),
        (
            "connection-limit",
            service.annotation(&format!("{PREFIX}connection-limit")).is_some_and(|text| text != "-1"),
        ),
        ("flavor-id", wanted.flavor.is_some() && (is_new || has("flavor-id"))),
        ("availability-zone", wanted.zone.is_some() && (is_new || has("availability-zone"))),
        (&method, has_other_method),
    ];
    for (name, is_asked_for) in settings {
        if is_asked_for {
            wanted.problems.of_settings.push(format!("OVN does not support {name}"));
        }
    }
    wanted.proxy = Setting::given(None);
    wanted.forwards_for = Setting::given(false);
    wanted.flavor = None;
    wanted.zone = None;
    if has_other_method {
        wanted.method = Setting::refused(None);
    }

    let is_restricted = wanted.is_restricted();
    let problems = &mut wanted.problems.of_exposure;
    if wanted.certificate.value.take().is_some() {
        problems.push("OVN does not support default-tls-container-ref".into());
    }
    if is_restricted && !config.manages_security_groups {
        problems.push("OVN enforces source ranges only with manage-security-groups=true".into());
    }
    if is_restricted && let Some(address) = lookups.ports.get().and_then(|ports| ports.unguarded.first()) {
        problems.push(format!("OVN cannot enforce source ranges, since port security is off for {address}"));
    }
}
