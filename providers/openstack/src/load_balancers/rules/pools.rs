//! The changes to a listener's pool, and to its monitor.

use ccm_provider::load_balancer::Part;
use serde_json::{Map, Value, json};

use super::{Facts, first_monitor, members, new_monitor, settings, wanted_ports::WantedPort};
use crate::{
    api::Request,
    load_balancers::{
        capabilities::Feature,
        change::{Change, OctaviaAction, repairing},
        objects::{ERROR, Listener, LoadBalancer, Monitor, Pool, is_switched_on},
        requests::Kind,
    },
};

/// The changes to a pool's members. They follow even in a pool that is to be replaced, since that may fail.
pub fn member_changes(facts: Facts, pool: &Pool, wanted_port: &WantedPort) -> Vec<Change> {
    let observation = facts.observation;
    let (Some(present), Some(mut members)) = (observation.members_of(pool), wanted_port.members.clone())
    else {
        return Vec::new();
    };
    let monitor = observation.monitor_of(pool);
    let wrong_monitor = monitor.flatten().filter(|monitor| !is_of_the_right_type(monitor, wanted_port));
    // Until a monitor of the wrong type has gone, it must go on probing the port that it was made for.
    if (monitor.is_none() || wrong_monitor.is_some())
        && let Some(&(_, in_use)) = present.ports.keys().next()
    {
        members.monitor_port = in_use;
    }
    // OVN stops probing an address when any member of it is deleted, and then sends it nothing. A new monitor probes
    // them all again.
    let would_lose_probes =
        !facts.has(Feature::ProbesByPort) && present.ports.keys().any(|&(port, _)| port != members.port);
    if would_lose_probes && monitor.is_none() {
        return Vec::new();
    }
    let outgoing = if would_lose_probes { monitor.flatten() } else { wrong_monitor };
    let deletion = outgoing.map(|monitor| {
        Change::new(
            Part::Members.id(format!("delete the monitor {}", monitor.id)),
            format!("delete the {} monitor for {}", monitor.r#type, wanted_port.port),
            on_pool(pool, Kind::Monitor.delete(&monitor.id)),
        )
    });
    let first = if would_lose_probes { deletion.as_ref() } else { None };
    let changes: Vec<_> = members::changes(facts, pool, present, wanted_port.port, members)
        .into_iter()
        .map(|change| change.after(first))
        .collect();
    deletion.into_iter().chain(changes).collect()
}

/// Makes the pool of this listener, or with `None` a spare one.
pub fn creation(
    facts: Facts,
    balancer: &LoadBalancer,
    listener: Option<&Listener>,
    wanted_port: &WantedPort,
) -> Change {
    let (what, link) = match listener {
        Some(listener) => {
            (format!("the pool for {}", wanted_port.port), ("listener_id", listener.id.as_str()))
        }
        None => (
            format!("the {} pool for {}", wanted_port.pool.kind, wanted_port.port),
            ("loadbalancer_id", balancer.id.as_str()),
        ),
    };
    settings::creation(facts, &what, &wanted_port.pool, &[link], |body| OctaviaAction::CreatePool {
        listener: listener.map(|listener| listener.id.clone()),
        request: Kind::Pool.create(&json!({"pool": body})),
    })
}

/// Every change but those of the members, for a pool of the right protocol.
pub fn changes(facts: Facts, pool: &Pool, wanted_port: &WantedPort) -> Vec<Change> {
    let what = format!("the pool for {}", wanted_port.port);
    let persistence =
        pool.session_persistence.as_ref().map(|persistence| json!({"type": persistence.r#type}));
    let present = [
        ("lb_algorithm".into(), json!(pool.lb_algorithm)),
        ("session_persistence".into(), json!(persistence)),
    ];
    let mut edits = settings::differences(&wanted_port.pool, &present.into_iter().collect());
    if let Some(tags) = settings::with_tags(&pool.tags, wanted_port.pool.tags.clone()) {
        edits.insert("tags".into(), tags.into());
    }
    // OVN fails an update that does not say whether the pool is switched on.
    let update = |edits: &Map<String, Value>| {
        let mut fields = edits.clone();
        fields.insert("admin_state_up".into(), (pool.admin_state_up != Some(false)).into());
        on_pool(pool, Kind::Pool.update(&pool.id, &json!({"pool": fields})))
    };
    let mut changes = settings::updates(facts, &what, edits, update);
    if pool.provisioning_status == ERROR && changes.is_empty() {
        changes.push(repair(&pool.id, &what, update(&Map::new())));
    }
    changes.extend(monitor_changes(facts, pool, wanted_port));
    changes
}

fn repair(id: &str, what: &str, action: OctaviaAction) -> Change {
    let summary = format!("repair {what}");
    repairing(id, Change::new(Part::Ports.id(&summary), summary.clone(), action))
}

/// Deletes a pool. A deletion that fails leaves it in `ERROR`, so from then on it backs off like a repair.
pub fn deletion(pool: &Pool) -> Change {
    let change = Change::new(
        Part::Ports.id(format!("delete the pool {}", pool.id)),
        format!("delete the {} pool {}", pool.protocol, pool.name),
        on_pool(pool, Kind::Pool.delete(&pool.id)),
    );
    if pool.provisioning_status == ERROR { repairing(&pool.id, change) } else { change }
}

fn on_pool(pool: &Pool, request: Request) -> OctaviaAction {
    OctaviaAction::ChangePool { id: pool.id.clone(), request }
}

fn is_of_the_right_type(monitor: &Monitor, wanted_port: &WantedPort) -> bool {
    wanted_port.monitor.as_ref().is_some_and(|wanted| wanted.kind == monitor.r#type)
}

fn monitor_changes(facts: Facts, pool: &Pool, wanted_port: &WantedPort) -> Vec<Change> {
    let observation = facts.observation;
    let (Some(wanted), Some(present)) = (&wanted_port.monitor, observation.monitor_of(pool)) else {
        return Vec::new();
    };
    let wanted = &new_monitor::for_now(facts, wanted, present);
    match present {
        Some(monitor) if is_of_the_right_type(monitor, wanted_port) => {
            let what = format!("the monitor for {}", wanted_port.port);
            let update = |edits: &Map<String, Value>| {
                on_pool(pool, Kind::Monitor.update(&monitor.id, &json!({"healthmonitor": edits})))
            };
            let mut changes =
                settings::updates(facts, &what, settings::differences(wanted, &monitor.settings), update);
            if monitor.provisioning_status == ERROR && changes.is_empty() {
                let unchanged = [("admin_state_up".into(), is_switched_on(&monitor.settings).into())];
                changes.push(repair(&monitor.id, &what, update(&unchanged.into_iter().collect())));
            }
            changes
        }
        Some(_) => Vec::new(),
        None => {
            // A monitor that probed the wrong port would take every member down.
            let ports = wanted_port.members.as_ref().map(|members| members.ports());
            if !observation
                .members_of(pool)
                .is_some_and(|members| members.ports.keys().all(|&its| Some(its) == ports))
            {
                return Vec::new();
            }
            if first_monitor::needs_a_spare(facts, pool, wanted_port)
                && !first_monitor::is_spare_ready(facts, pool)
            {
                return Vec::new();
            }
            let mut what = format!("the {} monitor for {}", wanted.kind, wanted_port.port);
            if pool.listeners.is_empty() {
                what += ", on a spare pool";
            } else {
                what += &new_monitor::remark(facts, wanted.kind);
            }
            vec![settings::creation(facts, &what, wanted, &[("pool_id", &pool.id)], |body| {
                let request = Kind::Monitor.create(&json!({"healthmonitor": body}));
                OctaviaAction::CreateMonitor { pool: pool.id.clone(), request }
            })]
        }
    }
}
