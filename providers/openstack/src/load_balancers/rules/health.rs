//! Whether a Service's ports work. What an administrator has switched off is reported, and left off.

use ccm_provider::load_balancer::Health;

use super::{Facts, member_status};
use crate::load_balancers::{
    capabilities::Feature,
    member_health::PoolHealth,
    objects::{DEGRADED, ERROR, Listener, LoadBalancer, Pool, is_switched_on},
};

/// The most ports in one Event, into which more would not fit.
const PORTS_NAMED: usize = 4;

/// The health of the Service's ports together. `OFFLINE` counts for nothing by itself, since a part also has that
/// status until it is first probed.
pub fn of_balancer(facts: Facts, balancer: &LoadBalancer) -> Health {
    let observation = facts.observation;
    let id = &balancer.id;
    if balancer.admin_state_up == Some(false) {
        return Health::Down(switched_off("the load balancer", "loadbalancer", id));
    }
    if !observation.has_children || balancer.is_pending() {
        return Health::Unchecked;
    }

    let mut listeners: Vec<_> = observation.own_listeners().collect();
    listeners.sort_by_key(|listener| (listener.protocol_port, &listener.protocol));
    let mut down = Vec::new();
    let mut degraded = Vec::new();
    let mut is_complete = true;
    for listener in &listeners {
        let port = format!("{} port {}", listener.protocol, listener.protocol_port);
        match of_listener(facts, listener) {
            Health::Down(why) => down.push((port, why)),
            Health::Degraded(why) => degraded.push((port, why)),
            Health::Healthy => {}
            _ => is_complete = false,
        }
    }

    // On a shared load balancer, the status may be another Service's doing.
    let is_alone = listeners.len() == observation.listeners.len();
    if !down.is_empty() {
        Health::Down(by_cause(down))
    } else if !is_complete {
        Health::Unchecked
    } else if balancer.operating_status == ERROR && is_alone {
        Health::Down(format!(
            "the operating status of the load balancer {id} is ERROR, and no port shows why. If that lasts, ask \
             the cloud's administrator"
        ))
    } else if !degraded.is_empty() {
        Health::Degraded(by_cause(degraded))
    } else {
        Health::Healthy
    }
}

fn of_listener(facts: Facts, listener: &Listener) -> Health {
    let observation = facts.observation;
    if !is_switched_on(&listener.settings) {
        return Health::Down(switched_off("its listener", "loadbalancer listener", &listener.id));
    }
    let Some(pool) = observation.pool_of(listener) else { return Health::Unchecked };
    if pool.admin_state_up == Some(false) {
        return Health::Down(switched_off("its pool", "loadbalancer pool", &pool.id));
    }
    let Some(present) = observation.members_of(pool) else { return Health::Unchecked };
    let Some(members) = &present.health else { return Health::Unchecked };
    let is_monitored = pool.monitor_id().is_some();
    if is_monitored && member_status::are_all_left_offline(facts, pool, present) {
        return Health::Down(
            "OVN has taken all of its members out, so the controller sends them again".into(),
        );
    }
    if members.serving == 0 && members.count() > 0 && (is_monitored || members.down.count == 0) {
        return Health::Down(why_none_serves(facts, pool, members));
    }
    if listener.operating_status == ERROR {
        return Health::Down(
            "the operating status of its listener is ERROR. Ask the cloud's administrator".into(),
        );
    }
    match why_degraded(facts, listener, pool, members) {
        Some(why) => Health::Degraded(why),
        None => Health::Healthy,
    }
}

fn why_none_serves(facts: Facts, pool: &Pool, members: &PoolHealth) -> String {
    let mut causes = Vec::new();
    if members.down.count > 0 && facts.service.health_check_node_port.is_some() {
        causes.push(
            "no member answers its monitor. Under policy Local only a node with a ready pod does, so check the \
             Service's pods, and then the nodes' security groups"
                .into(),
        );
    } else if members.down.count > 0 {
        causes.push(
            "no member answers its monitor. Check that the Service has a ready pod, that kube-proxy runs, and that \
             the nodes' security groups admit the load balancer"
                .into(),
        );
    }
    causes.extend(members_switched_off(pool, members));
    if members.weightless > 0 {
        causes.push(format!("{} of its members have been given the weight 0 by hand", members.weightless));
    }
    causes.join(". Also, ")
}

/// Names the members that are switched off, with a command for the first of them.
fn members_switched_off(pool: &Pool, members: &PoolHealth) -> Option<String> {
    let names = &members.switched_off;
    let ids = format!("{} {}", pool.id, names.id.as_ref()?);
    let subject =
        if names.count == 1 { format!("the member {names}") } else { format!("each of the members {names}") };
    Some(switched_off(&subject, "loadbalancer member", &ids))
}

fn why_degraded(facts: Facts, listener: &Listener, pool: &Pool, members: &PoolHealth) -> Option<String> {
    let down = &members.down;
    let monitor = facts.observation.monitor_of(pool).flatten();
    if let Some(monitor) = monitor
        && !is_switched_on(&monitor.settings)
    {
        return Some(switched_off("its monitor", "loadbalancer healthmonitor", &monitor.id));
    }
    // Under policy Local, a node without a pod is meant to fail its probes.
    if monitor.is_some() && down.count > 0 && facts.service.health_check_node_port.is_none() {
        return Some(format!(
            "its monitor gets no answer from {} of {} members: {down}. Check those nodes, their kube-proxy and their \
             security groups",
            down.count,
            members.count()
        ));
    }
    if members.switched_off.count > 0 {
        return members_switched_off(pool, members);
    }
    // OVN gives a listener its pool's status instead.
    if listener.operating_status == DEGRADED && facts.has(Feature::ListenerLimits) {
        return Some(
            "its listener has reached its connection limit. Raise the annotation connection-limit".into(),
        );
    }
    None
}

fn switched_off(part: &str, command: &str, id: &str) -> String {
    format!(
        "{part} has been switched off by hand. Unless that is meant, run `openstack {command} set --enable {id}`"
    )
}

/// Names the ports that have one cause together.
fn by_cause(causes: Vec<(String, String)>) -> String {
    let mut groups: Vec<(Vec<String>, String)> = Vec::new();
    for (port, cause) in causes {
        match groups.iter_mut().find(|(_, other)| *other == cause) {
            Some((ports, _)) => ports.push(port),
            None => groups.push((vec![port], cause)),
        }
    }
    let mut sentences = Vec::new();
    for (mut ports, cause) in groups.into_iter().take(PORTS_NAMED) {
        let unnamed = ports.len().saturating_sub(PORTS_NAMED);
        ports.truncate(PORTS_NAMED);
        if unnamed > 0 {
            ports.push(format!("{unnamed} more"));
        }
        sentences.push(format!("{}: {cause}", ports.join(", ")));
    }
    sentences.join("; ")
}
