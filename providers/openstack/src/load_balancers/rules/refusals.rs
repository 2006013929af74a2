//! What cannot be honoured. Each of these leaves the load balancer untouched.

use ccm_provider::load_balancer::{Error, Service};

use super::{floating_ip::was_made_for, is_ovn, shapes::transport_of};
use crate::{
    config::load_balancers::Config,
    load_balancers::{
        annotations::{ID, OWNED_ID, PREFIX},
        objects::LoadBalancer,
        observation::Observation,
        ownership::Role,
        wanted::Wanted,
    },
};

pub fn check(
    service: &Service,
    wanted: &Wanted,
    config: &Config,
    observation: &Observation,
) -> Result<(), Error> {
    let mut problems = Vec::from_iter(observation.ownership.obstacle.clone());
    if let Some((balancer, role)) = &observation.ownership.found {
        problems.extend(clashes(service, balancer, observation));
        if *role == Role::Guest {
            problems.extend(as_a_guest(wanted, config, balancer, observation));
        }
    } else if let Some(id) = service.annotation(ID).filter(|_| problems.is_empty()) {
        let was_owner = service.annotation(OWNED_ID) == Some(id)
            || observation.detached_ips.iter().any(|ip| was_made_for(service, ip));
        if !was_owner {
            problems.push(format!(
                "there is no load balancer {id:?}. Correct the annotation {ID}, or remove it to have a new one made"
            ));
        }
    }
    if is_ovn(config, observation) {
        problems.extend(under_ovn(service, wanted, config, observation.balancer().is_none()));
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems.join("; "))) }
}

fn clashes(service: &Service, balancer: &LoadBalancer, observation: &Observation) -> Vec<String> {
    let id = &balancer.id;
    let mut problems = Vec::new();
    if balancer.vip_address.is_some_and(|vip| vip.is_ipv6() != service.is_ipv6) {
        problems.push(format!("the load balancer {id} is not of the Service's first IP family"));
    }
    for listener in observation.listeners.iter().filter(|listener| !observation.owns(listener)) {
        let taken = (listener.protocol_port, transport_of(&listener.protocol));
        if let Some(port) = service.ports.iter().find(|port| (port.port, port.protocol) == taken) {
            problems.push(format!(
                "{port} of the load balancer {id} is another's, on the listener {}",
                listener.id
            ));
        }
    }
    problems
}

fn as_a_guest(
    wanted: &Wanted,
    config: &Config,
    balancer: &LoadBalancer,
    observation: &Observation,
) -> Vec<String> {
    let id = &balancer.id;
    let mut problems = Vec::new();
    let services = balancer.service_tags().count();
    if !balancer.has_tag(&observation.names.balancer) && services >= config.most_services {
        problems.push(format!(
            "the load balancer {id} has {services} Services, and max-shared-lb allows no more"
        ));
    }
    if wanted.is_internal && observation.floating_ip.is_some() {
        problems.push(format!("the Service is internal, and the load balancer {id} has a floating IP"));
    }
    problems
}

fn under_ovn(service: &Service, wanted: &Wanted, config: &Config, is_new: bool) -> Vec<String> {
    let has_timeout = service.annotations.keys().any(|key| key.starts_with(&format!("{PREFIX}timeout-")));
    let method = wanted.method.as_deref().unwrap_or("SOURCE_IP_PORT");
    let settings = [
        ("proxy-protocol", wanted.proxy.is_some()),
        ("x-forwarded-for", wanted.forwards_for),
        ("default-tls-container-ref", wanted.certificate.is_some()),
        ("timeouts", has_timeout),
        ("connection-limit", wanted.connection_limit != -1),
        ("flavor-id", is_new && wanted.flavor.is_some()),
        ("availability-zone", is_new && wanted.zone.is_some()),
        (method, !method.starts_with("SOURCE_IP")),
    ];
    let asked_for = settings.into_iter().filter(|&(_, is_asked_for)| is_asked_for);
    let mut problems = Vec::from_iter(asked_for.map(|(name, _)| format!("OVN does not support {name}")));
    if wanted.is_restricted() && !config.manages_security_groups {
        problems.push("OVN enforces source ranges only with manage-security-groups=true".into());
    }
    problems
}
