//! Brings the listeners of an existing load balancer into shape.

use std::collections::HashSet;

use ccm_provider::load_balancer::Part;
use serde_json::{Value, json};

use super::{Facts, pools, settings, shapes::Shape};
use crate::load_balancers::{
    change::{Change, OctaviaAction},
    objects::{FORWARDED_FOR, Listener, LoadBalancer},
    observation::Observation,
    requests::Kind,
};

/// No listener is made before the changes in `first`. What is no longer needed goes last.
pub fn changes(facts: Facts, balancer: &LoadBalancer, shapes: &[Shape], first: &[Change]) -> Vec<Change> {
    let observation = facts.observation;
    // A pool that is made now would be empty, so nothing that works is replaced.
    let may_replace = !facts.hosts.is_empty();
    let mut changes = Vec::new();
    for shape in shapes {
        let Some(listener) = shape.present else {
            if may_replace {
                changes.push(create(facts, balancer, shape).after(first));
            }
            continue;
        };
        changes.extend(restrict(facts, listener, shape));
        changes.extend(pools::member_changes(facts, listener, shape));
        if listener.protocol == shape.listener.kind {
            changes.extend(update(facts, listener, shape));
            changes.extend(pools::changes(facts, listener, shape));
        } else if may_replace && shape.port.node_port.is_some() {
            // The old listener holds the port that the new one needs.
            let deletions = deletions(observation, listener);
            let creation = create(facts, balancer, shape).after(&deletions);
            changes.extend(deletions);
            changes.push(creation);
        }
    }

    if !may_replace {
        return changes;
    }

    let kept: HashSet<_> =
        shapes.iter().filter_map(|shape| shape.present).map(|listener| &listener.id).collect();
    for listener in observation.own_listeners().filter(|listener| !kept.contains(&listener.id)) {
        changes.extend(deletions(observation, listener));
    }
    changes.extend(observation.stray_pools().map(pools::deletion));
    changes
}

/// Deletes a listener, after its pool, which would outlive it.
pub fn deletions(observation: &Observation, listener: &Listener) -> Vec<Change> {
    let own_pool = observation.pool_of(listener).filter(|pool| pool.listeners.len() <= 1);
    let mut changes: Vec<_> = own_pool.into_iter().map(pools::deletion).collect();
    let summary = format!("delete the listener for {} port {}", listener.protocol, listener.protocol_port);
    let id = listener.id.clone();
    let action = OctaviaAction::ChangeListener { request: Kind::Listener.delete(&id), id };
    changes.push(
        Change::new(Part::Ports.id(format!("delete the listener {}", listener.id)), summary, action)
            .after(&changes),
    );
    changes
}

fn create(facts: Facts, balancer: &LoadBalancer, shape: &Shape) -> Change {
    let what = format!("the listener for {}", shape.port);
    settings::creation(facts, &what, &shape.listener, ("loadbalancer_id", &balancer.id), |body| {
        OctaviaAction::CreateListener(Kind::Listener.create(&json!({"listener": body})))
    })
}

fn edit(listener: &Listener, fields: &impl serde::Serialize) -> OctaviaAction {
    let request = Kind::Listener.update(&listener.id, &json!({"listener": fields}));
    OctaviaAction::ChangeListener { id: listener.id.clone(), request }
}

/// The source ranges have a write of their own, so that no other setting can hold them up.
fn restrict(facts: Facts, listener: &Listener, shape: &Shape) -> Option<Change> {
    let ranges = shape.source_ranges.as_ref()?;
    if *ranges == listener.source_ranges(facts.service.is_ipv6) {
        return None;
    }
    let ranges: Value = ranges.iter().map(ToString::to_string).collect();
    Some(Change::new(
        Part::Restrictions.id(format!("set the source ranges of {}", shape.port)),
        format!("set allowed_cidrs to {ranges} on the listener for {}", shape.port),
        edit(listener, &json!({"allowed_cidrs": ranges})),
    ))
}

fn update(facts: Facts, listener: &Listener, shape: &Shape) -> Vec<Change> {
    let mut edits = settings::differences(&shape.listener, &listener.settings);
    // Other headers were added by hand, and stay.
    if let Some(wanted) = edits.remove("insert_headers") {
        let mut headers = listener.headers().cloned().unwrap_or_default();
        let before = headers.remove(FORWARDED_FOR);
        headers.extend(wanted.as_object().cloned().unwrap_or_default());
        if headers.get(FORWARDED_FOR) != before.as_ref() {
            edits.insert("insert_headers".into(), headers.into());
        }
    }
    settings::updates(facts, &format!("the listener for {}", shape.port), edits, |edits| {
        edit(listener, edits)
    })
}
