//! Brings the listeners of an existing load balancer into shape, with their pools and monitors.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::{
    Facts, members,
    shapes::{FORWARDED_FOR, Object, Shape},
};
use crate::load_balancers::{
    change::Change,
    objects::{Listener, LoadBalancer, Pool},
    observation::{Observation, ObservedPool},
    requests::Kind,
    wanted::everywhere,
};

/// Listeners are matched by protocol and port, never by name, since ports can be reordered.
pub fn changes(facts: Facts, balancer: &LoadBalancer, shapes: &[Shape]) -> Vec<Change> {
    let observation = facts.observation;
    let fits = |listener: &Listener, shape: &Shape| {
        listener.protocol == shape.listener.kind && listener.protocol_port == shape.port.port
    };
    let ours = || observation.listeners.iter().filter(|listener| observation.owns(listener));
    let (mut changes, mut creations) = (Vec::new(), Vec::new());
    for shape in shapes {
        match ours().find(|listener| fits(listener, shape)) {
            Some(listener) => {
                changes.extend(update_listener(facts, listener, shape));
                changes.extend(pool_changes(facts, listener, shape));
            }
            None => {
                let body = json!({"listener": shape.listener.with(json!({"loadbalancer_id": balancer.id}))});
                creations.push(Change::new(
                    format!("create the listener for {}", shape.port),
                    Kind::Listener.create(&body),
                ));
            }
        }
    }
    // A pool that is made now would be empty, so nothing that works is replaced.
    if facts.hosts.is_empty() {
        return changes;
    }
    // An old listener may hold the port that a new one needs.
    changes.extend(deletions(
        observation,
        ours().filter(|listener| !shapes.iter().any(|shape| fits(listener, shape))),
    ));
    changes.extend(creations);
    changes
}

/// Deletes these listeners, each after its pool, which would outlive it. Stray pools go too.
pub fn deletions<'a>(
    observation: &Observation,
    listeners: impl Iterator<Item = &'a Listener>,
) -> Vec<Change> {
    let mut changes = Vec::from_iter(observation.stray_pools().map(delete_pool));
    for listener in listeners {
        let own_pool = observation.pool_of(listener).filter(|observed| observed.pool.listeners.len() <= 1);
        changes.extend(own_pool.map(|observed| delete_pool(&observed.pool)));
        let summary =
            format!("delete the listener for {} port {}", listener.protocol, listener.protocol_port);
        changes.push(Change::new(summary, Kind::Listener.delete(&listener.id)));
    }
    changes
}

pub fn delete_pool(pool: &Pool) -> Change {
    Change::new(format!("delete the {} pool {}", pool.protocol, pool.name), Kind::Pool.delete(&pool.id))
}

fn update_listener(facts: Facts, listener: &Listener, shape: &Shape) -> Option<Change> {
    let mut edits = differences(&shape.listener, &listener.settings);
    let present = |field| listener.settings.get(field).unwrap_or(&Value::Null);
    let is_ipv6 = facts.service.is_ipv6;
    if edits
        .get("allowed_cidrs")
        .is_some_and(|ranges| cidrs(ranges, is_ipv6) == cidrs(present("allowed_cidrs"), is_ipv6))
    {
        edits.remove("allowed_cidrs");
    }
    // Other headers were added by hand, and stay.
    if let Some(wanted) = edits.remove("insert_headers") {
        let mut headers = present("insert_headers").as_object().cloned().unwrap_or_default();
        let before = headers.remove(FORWARDED_FOR);
        headers.extend(wanted.as_object().cloned().unwrap_or_default());
        if headers.get(FORWARDED_FOR) != before.as_ref() {
            edits.insert("insert_headers".into(), headers.into());
        }
    }
    let summary = format!("set {} on the listener for {}", describe(&edits)?, shape.port);
    Some(Change::new(summary, Kind::Listener.update(&listener.id, &json!({"listener": edits}))))
}

/// A listener without ranges is open to all.
fn cidrs(list: &Value, is_ipv6: bool) -> BTreeSet<Option<IpNet>> {
    match list.as_array().filter(|list| !list.is_empty()) {
        Some(list) => {
            list.iter().map(|text| text.as_str()?.parse().ok().as_ref().map(IpNet::trunc)).collect()
        }
        None => [Some(everywhere(is_ipv6))].into(),
    }
}

fn pool_changes(facts: Facts, listener: &Listener, shape: &Shape) -> Vec<Change> {
    let port = shape.port;
    let Some(observed @ ObservedPool { pool, monitor, .. }) = facts.observation.pool_of(listener) else {
        let body = json!({"pool": shape.pool.with(json!({"listener_id": listener.id}))});
        return vec![Change::new(format!("create the pool for {port}"), Kind::Pool.create(&body))];
    };
    if pool.protocol != shape.pool.kind {
        return if facts.hosts.is_empty() { Vec::new() } else { vec![delete_pool(pool)] };
    }

    let mut changes = Vec::new();
    // A monitor of the wrong type goes before the members change, or it would probe the wrong port.
    let wanted_type = shape.monitor.as_ref().map(|monitor| monitor.kind);
    if let Some(wrong) = monitor.as_ref().filter(|monitor| Some(monitor.r#type.as_str()) != wanted_type) {
        let summary = format!("delete the {} monitor for {port}", wrong.r#type);
        changes.push(Change::new(summary, Kind::Monitor.delete(&wrong.id)));
    }
    changes.extend(members::changes(observed, shape, facts.config.is_serial));

    let persistence =
        pool.session_persistence.as_ref().map(|persistence| json!({"type": persistence.r#type}));
    let present = [
        ("lb_algorithm".into(), json!(pool.lb_algorithm)),
        ("session_persistence".into(), json!(persistence)),
    ];
    let edits = differences(&shape.pool, &present.into_iter().collect());
    if let Some(what) = describe(&edits) {
        let request = Kind::Pool.update(&pool.id, &json!({"pool": edits}));
        changes.push(Change::new(format!("set {what} on the pool for {port}"), request));
    }
    changes.extend(monitor_change(observed, shape));
    changes
}

fn monitor_change(observed: &ObservedPool, shape: &Shape) -> Option<Change> {
    let (wanted, port) = (shape.monitor.as_ref()?, shape.port);
    let Some(monitor) = observed.monitor.as_ref().filter(|monitor| monitor.r#type == wanted.kind) else {
        let body = json!({"healthmonitor": wanted.with(json!({"pool_id": observed.pool.id}))});
        return Some(Change::new(
            format!("create the {} monitor for {port}", wanted.kind),
            Kind::Monitor.create(&body),
        ));
    };
    let edits = differences(wanted, &monitor.settings);
    let summary = format!("set {} on the monitor for {port}", describe(&edits)?);
    Some(Change::new(summary, Kind::Monitor.update(&monitor.id, &json!({"healthmonitor": edits}))))
}

fn differences(wanted: &Object, present: &Map<String, Value>) -> Map<String, Value> {
    let mut edits = wanted.settings.as_object().cloned().unwrap_or_default();
    edits.retain(|field, value| value != present.get(field).unwrap_or(&Value::Null));
    edits
}

/// `None` if there are no edits.
fn describe(edits: &Map<String, Value>) -> Option<String> {
    let each = Vec::from_iter(edits.iter().map(|(field, value)| format!("{field} to {value}")));
    (!each.is_empty()).then(|| each.join(" and "))
}
