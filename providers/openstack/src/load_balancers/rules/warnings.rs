//! What is not as the Service asks, in words.

use std::net::IpAddr;

use ccm_provider::load_balancer::Protocol;

use super::{Facts, dual_stack, floating_ip, wanted_ports::WantedPort};
use crate::load_balancers::{
    annotations::{HEALTH_MONITOR, PREFIX, REFUSED_ADDRESS},
    capabilities::Feature,
    change::Plan,
    members::Host,
    objects::{ERROR, LoadBalancer, is_pending},
    ownership::Role,
    wanted::{Problems, Wanted},
};

/// Adds the Service's problems to the plan: as a refusal where one keeps something from the Service, and otherwise
/// as a warning.
pub fn about_problems(facts: Facts, wanted: &Wanted, plan: &mut Plan) {
    let observation = facts.observation;
    let Problems { of_exposure, of_place, of_settings, of_keeping } = &wanted.problems;
    let is_new = observation.balancer().is_none();
    let waits = "No load balancer is made until that is corrected";
    if !of_exposure.is_empty() {
        let outcome = if is_new {
            waits
        } else {
            "Until that is corrected, the Service gets no new port, source range or floating IP"
        };
        plan.refusals.push(format!("{}. {outcome}", of_exposure.join("; ")));
    }
    let lacks_a_floating_ip = !wanted.is_internal.value && observation.floating_ip().is_none();
    if !of_place.is_empty() && (is_new || lacks_a_floating_ip) {
        let outcome = if is_new { waits } else { "No floating IP is attached until that is corrected" };
        plan.refusals.push(format!("{}. {outcome}", of_place.join("; ")));
    } else {
        plan.warnings
            .extend(of_place.iter().map(|problem| format!("{problem}, so the Service stays where it is")));
    }
    plan.warnings.extend(of_settings.iter().map(|problem| format!("{problem}, so that setting is ignored")));
    if let Some(problem) = of_keeping {
        plan.warnings.push(format!("{problem}, so the floating IP will be kept"));
    }
    if !is_new {
        plan.refusals.extend(observation.ownership.obstacle.clone());
    }
}

/// The warning for a Service whose members all should have left.
pub fn about_excluded_nodes(facts: Facts) -> Option<String> {
    let excluded = facts.cluster.excluded_nodes();
    let is_excluded = |host: &Host| excluded.iter().any(|node| node.name == host.name);
    if facts.hosts.is_empty() || !facts.hosts.iter().all(is_excluded) {
        return None;
    }
    Some(
        "every member's node is excluded or being removed. They go on serving until another node is Ready"
            .into(),
    )
}

/// How a load balancer that has its address differs from what the Service asks for.
pub fn about_differences(
    facts: Facts,
    wanted: &Wanted,
    balancer: &LoadBalancer,
    address: IpAddr,
) -> Vec<String> {
    let Facts { service, observation, lookups, .. } = facts;
    let mut warnings = Vec::new();
    if let Some(requested) = wanted.requested_ip.filter(|&requested| requested != address) {
        let refusal = floating_ip::refusal(facts, Some(requested)).map(|refusal| {
            format!("It cannot have {refusal}. To try again, remove the annotation {REFUSED_ADDRESS}")
        });
        let why = match lookups.requested_ip.get().and_then(Option::as_ref) {
            Some(ip) if ip.port_id.is_some() => "That floating IP is in use",
            Some(_) => refusal.as_deref().unwrap_or("To move it, detach the floating IP that it has"),
            None if observation.floating_ip().is_some() => {
                "It can move only to a floating IP that exists, and only if it is no guest"
            }
            None => "The address of a load balancer cannot be changed",
        };
        warnings.push(format!(
            "the load balancer has the address {address}, and not loadBalancerIP {requested}. {why}"
        ));
    }

    if let Some(requested) = wanted.requested_ipv6.filter(|&requested| !balancer.has_vip_at(requested)) {
        warnings.push(format!(
            "the load balancer does not have loadBalancerIP {requested}. Its IPv6 address cannot be changed"
        ));
    }

    let floating_network = observation.floating_ip().map(|ip| ip.floating_network_id.clone());
    let made_with = [
        ("port-id", &balancer.vip_port_id, &wanted.vip_port),
        ("subnet-id", &balancer.vip_subnet_id, &wanted.networks.subnet),
        ("network-id", &balancer.vip_network_id, &wanted.networks.network),
        ("flavor-id", &balancer.flavor_id, &wanted.flavor),
        ("availability-zone", &balancer.availability_zone, &wanted.zone),
        (
            "floating-network-id",
            &floating_network.or(wanted.networks.floating_network.clone()),
            &wanted.networks.floating_network,
        ),
    ];
    for (name, present, asked_for) in made_with {
        if service.annotation(&format!("{PREFIX}{name}")).is_some()
            && asked_for.is_some()
            && present != asked_for
        {
            warnings.push(format!(
                "{name} differs from what the load balancer was made with, and cannot be changed"
            ));
        }
    }

    let has_one_now = observation.own_pools().any(|pool| pool.monitor_id().is_some());
    if service.health_check_node_port.is_some() && !wanted.has_monitor.or_last(Some(has_one_now)) {
        warnings.push(format!(
            "externalTrafficPolicy is Local and there is no monitor, so traffic to a node without a pod is dropped. Set \
             the annotation {HEALTH_MONITOR} to true"
        ));
    }
    warnings.extend(dual_stack::warning(facts, wanted));
    if observation.role() == Some(Role::Owner) {
        for listener in observation.listeners_by_hand() {
            warnings.push(format!(
                "the listener {} on port {} is no Service's. It is left alone, and keeps the load balancer from being deleted",
                listener.id, listener.protocol_port
            ));
        }
    }
    for listener in observation.own_listeners() {
        let pool = observation.pool_of(listener).map(|pool| ("pool", &pool.provisioning_status));
        for (kind, status) in [("listener", &listener.provisioning_status)].into_iter().chain(pool) {
            if is_pending(status) {
                warnings.push(format!(
                    "the {kind} for port {} is {status}. If that lasts, ask the cloud's administrator, and try \
                     provider-requires-serial-api-calls=true",
                    listener.protocol_port
                ));
            }
        }
    }
    warnings
}

/// What the provider cannot do for one port, and no change makes up for.
pub fn about_a_port(facts: Facts, wanted: &Wanted, wanted_port: &WantedPort) -> Vec<String> {
    let Facts { service, observation, capabilities, .. } = facts;
    let port = wanted_port.port;
    let is_local = service.health_check_node_port.is_some();
    let dropped = "externalTrafficPolicy is Local, so traffic to a node without a pod is dropped";
    let mut warnings = Vec::new();
    if wanted.has_monitor.value
        && port.protocol == Protocol::Sctp
        && let Some(lack) = capabilities.lack(Feature::SctpMonitor, "monitors for SCTP")
    {
        let outcome = if is_local { format!(". {dropped}") } else { String::new() };
        warnings.push(format!("{port} has no monitor, since {lack}{outcome}"));
    }
    if is_local
        && wanted_port.monitor.as_ref().is_some_and(|monitor| monitor.kind == "UDP-CONNECT")
        && let Some(lack) = capabilities.lack(Feature::HttpMonitorOnUdp, "an HTTP monitor for UDP")
    {
        warnings
            .push(format!("the probe of {port} cannot see which nodes have a pod, and {lack}. {dropped}"));
    }

    let pool = wanted_port.present.and_then(|listener| observation.pool_of(listener));
    // On a shared load balancer, the method may be another Service's affinity.
    let is_alone = observation.balancer().is_some_and(|balancer| balancer.service_tags().count() <= 1);
    if let Some(pool) = pool.filter(|pool| pool.lb_algorithm != wanted_port.method)
        && (service.has_client_ip_affinity || wanted.method.value.is_some() || is_alone)
        && let Some(lack) = capabilities.lack(Feature::MethodChange, "a change of a pool's method")
    {
        let is_by_method = !service.has_client_ip_affinity && wanted.method.value.is_some();
        let setting = if is_by_method { "lb-method" } else { "sessionAffinity" };
        warnings.push(format!(
            "{setting} has no effect on {port}, since {lack} to {}. docs/troubleshooting.md says how to have its pool \
             {} made anew",
            wanted_port.method, pool.id
        ));
    }
    warnings
}

/// The parts that are in `ERROR`. Octavia stores a change before it makes it, so such a part is not as it seems.
pub fn about_failed_parts(facts: Facts) -> Vec<String> {
    let observation = facts.observation;
    let mut failures = Vec::new();
    for listener in observation.own_listeners() {
        let pool = observation.pool_of(listener);
        let monitor = pool.and_then(|pool| observation.monitor_of(pool).flatten());
        let members = pool.and_then(|pool| observation.members_of(pool));
        let parts = [
            ("the listener", listener.provisioning_status == ERROR),
            ("the pool", pool.is_some_and(|pool| pool.provisioning_status == ERROR)),
            ("the monitor", monitor.is_some_and(|monitor| monitor.provisioning_status == ERROR)),
            ("the members", members.is_some_and(|members| !members.failed.is_empty())),
        ];
        for (part, has_failed) in parts {
            if has_failed {
                let port = format!("{} port {}", listener.protocol, listener.protocol_port);
                failures.push(format!(
                    "Octavia failed to make a change to {part} for {port}, so that is sent again"
                ));
            }
        }
    }
    failures
}
