//! The changes to the listeners of an existing load balancer.

use std::collections::HashSet;

use ccm_provider::load_balancer::Part;
use serde_json::{Value, json};

use super::{
    Facts, first_monitor, pools,
    replacement::{SparePool, Spares},
    settings,
    wanted_ports::WantedPort,
};
use crate::load_balancers::{
    change::{Change, OctaviaAction, repairing},
    objects::{ERROR, FORWARDED_FOR, Listener, LoadBalancer, Pool, is_switched_on},
    observation::Observation,
    requests::Kind,
};

/// The changes to the listeners, and to their pools. No listener is made before the changes in `first`. What is no
/// longer needed goes last.
pub fn changes(
    facts: Facts,
    balancer: &LoadBalancer,
    wanted_ports: &[WantedPort],
    first: &[Change],
) -> Vec<Change> {
    let observation = facts.observation;
    // A pool that is made now would be empty, so nothing that works is replaced.
    let has_nodes = !facts.hosts.is_empty();
    let mut spares = Spares::new(facts, balancer);
    let mut protocols_with_a_spare = HashSet::new();
    let mut changes = Vec::new();
    for wanted_port in wanted_ports {
        let Some(listener) = wanted_port.present else {
            if has_nodes {
                let pool = spares.take_pool(wanted_port, &mut changes);
                changes.push(create(facts, balancer, wanted_port, pool).after(first));
            }
            continue;
        };
        changes.extend(restrict(listener, wanted_port));
        let pool = observation.pool_of(listener);
        if let Some(pool) = pool {
            changes.extend(pools::member_changes(facts, pool, wanted_port));
        }
        let is_listener_right = listener.protocol == wanted_port.listener.kind;
        let right_pool = pool.filter(|pool| pool.protocol == wanted_port.pool.kind);
        if is_listener_right {
            changes.extend(update(facts, listener, wanted_port));
            if let Some(pool) = right_pool {
                changes.extend(pools::changes(facts, pool, wanted_port));
                if has_nodes
                    && first_monitor::needs_a_spare(facts, pool, wanted_port)
                    && protocols_with_a_spare.insert(&pool.protocol)
                {
                    spares.prepare_pool(wanted_port, &mut changes);
                }
                continue;
            }
        }
        if !has_nodes || wanted_port.port.node_port.is_none() || wanted_port.is_outgoing {
            continue;
        }

        if !is_listener_right {
            // No pool is made for a listener that cannot be had.
            if spares.try_listener(wanted_port, &mut changes)
                && (right_pool.is_some() || spares.prepare_pool(wanted_port, &mut changes).is_some())
            {
                changes.push(deletion(listener));
            }
        } else if pool.is_some() {
            if let Some(next) = spares.prepare_pool(wanted_port, &mut changes) {
                changes.push(use_pool(listener, next, wanted_port));
            }
        } else {
            match spares.take_pool(wanted_port, &mut changes) {
                SparePool::Ready(next) => changes.push(use_pool(listener, next, wanted_port)),
                SparePool::Missing => {
                    changes.push(pools::creation(facts, balancer, Some(listener), wanted_port))
                }
                SparePool::Unready => {}
            }
        }
    }
    if !has_nodes {
        return changes;
    }

    let kept: HashSet<_> = wanted_ports
        .iter()
        .filter_map(|wanted_port| wanted_port.present)
        .map(|listener| &listener.id)
        .collect();
    for listener in observation.own_listeners().filter(|listener| !kept.contains(&listener.id)) {
        changes.extend(deletions(observation, listener));
    }
    changes.extend(spares.unneeded_trials().map(deletion));
    changes.extend(spares.unneeded_pools().map(pools::deletion));
    changes
}

/// Deletes a listener, after its pool, which would outlive it.
pub fn deletions(observation: &Observation, listener: &Listener) -> Vec<Change> {
    let own_pool = observation.pool_of(listener).filter(|pool| pool.listeners.len() <= 1);
    let mut changes: Vec<_> = own_pool.into_iter().map(pools::deletion).collect();
    changes.push(deletion(listener).after(&changes));
    changes
}

fn deletion(listener: &Listener) -> Change {
    let id = &listener.id;
    Change::new(
        Part::Ports.id(format!("delete the listener {id}")),
        format!("delete the listener for {} port {}", listener.protocol, listener.protocol_port),
        OctaviaAction::ChangeListener { id: id.clone(), request: Kind::Listener.delete(id) },
    )
}

fn create(facts: Facts, balancer: &LoadBalancer, wanted_port: &WantedPort, pool: SparePool) -> Change {
    let mut links = vec![("loadbalancer_id", balancer.id.as_str())];
    if let SparePool::Ready(pool) = pool {
        links.push(("default_pool_id", &pool.id));
    }
    settings::creation(
        facts,
        &format!("the listener for {}", wanted_port.port),
        &wanted_port.listener,
        &links,
        |body| OctaviaAction::CreateListener(Kind::Listener.create(&json!({"listener": body}))),
    )
}

fn use_pool(listener: &Listener, pool: &Pool, wanted_port: &WantedPort) -> Change {
    Change::new(
        Part::Ports.id(format!("set the pool for {}", wanted_port.port)),
        format!("send {} to the {} pool {}", wanted_port.port, pool.protocol, pool.name),
        edit(listener, &json!({"default_pool_id": pool.id})),
    )
}

fn edit(listener: &Listener, fields: &impl serde::Serialize) -> OctaviaAction {
    let request = Kind::Listener.update(&listener.id, &json!({"listener": fields}));
    OctaviaAction::ChangeListener { id: listener.id.clone(), request }
}

/// Sets a listener's source ranges, in a write of their own so that no other setting can hold them up. A listener
/// in `ERROR` may not enforce those that it shows, and any write has Octavia apply all of it again. Any write also
/// ends a pending status that was left behind.
fn restrict(listener: &Listener, wanted_port: &WantedPort) -> Option<Change> {
    let present = listener.source_ranges(wanted_port.families);
    if let Some(ranges) = wanted_port.source_ranges.as_ref().filter(|&ranges| *ranges != present) {
        let ranges: Value = ranges.iter().map(ToString::to_string).collect();
        return Some(Change::new(
            Part::Restrictions.id(format!("set the source ranges of {}", wanted_port.port)),
            format!("set allowed_cidrs to {ranges} on the listener for {}", wanted_port.port),
            edit(listener, &json!({"allowed_cidrs": ranges})),
        ));
    }
    if listener.provisioning_status != ERROR && !listener.is_left_pending {
        return None;
    }
    let verb = if listener.is_left_pending { "clear the pending status of" } else { "repair" };
    let summary = format!("{verb} the listener for {}", wanted_port.port);
    let action = edit(listener, &json!({"admin_state_up": is_switched_on(&listener.settings)}));
    Some(repairing(&listener.id, Change::new(Part::Restrictions.id(&summary), summary.clone(), action)))
}

fn update(facts: Facts, listener: &Listener, wanted_port: &WantedPort) -> Vec<Change> {
    let mut edits = settings::differences(&wanted_port.listener, &listener.settings);
    // Other headers were added by hand, and stay.
    if let Some(wanted) = edits.remove("insert_headers") {
        let mut headers = listener.headers().cloned().unwrap_or_default();
        let before = headers.remove(FORWARDED_FOR);
        headers.extend(wanted.as_object().cloned().unwrap_or_default());
        if headers.get(FORWARDED_FOR) != before.as_ref() {
            edits.insert("insert_headers".into(), headers.into());
        }
    }
    if let Some(tags) = settings::with_tags(&listener.tags, wanted_port.listener.tags.clone()) {
        edits.insert("tags".into(), tags.into());
    }
    settings::updates(facts, &format!("the listener for {}", wanted_port.port), edits, |edits| {
        edit(listener, edits)
    })
}
