//! Brings a listener's pool into shape, with its monitor.

use ccm_provider::load_balancer::Part;
use serde_json::json;

use super::{Facts, members, settings, shapes::Shape};
use crate::{
    api::Request,
    load_balancers::{
        change::{Change, OctaviaAction},
        objects::{Listener, LoadBalancer, Monitor, Pool},
        requests::Kind,
    },
};

/// The members follow even in a pool that is to be replaced, since that may fail.
pub fn member_changes(facts: Facts, pool: &Pool, shape: &Shape) -> Vec<Change> {
    let observation = facts.observation;
    let (Some(present), Some(mut members)) = (observation.members_of(pool), shape.members.clone()) else {
        return Vec::new();
    };
    let mut changes = Vec::new();
    let monitor = observation.monitor_of(pool);
    let wrong_monitor = monitor.flatten().filter(|monitor| !is_of_the_right_type(monitor, shape));
    // Until a monitor of the wrong type has gone, it must go on probing the port that it was made for.
    if (monitor.is_none() || wrong_monitor.is_some())
        && let Some(&(_, in_use)) = present.ports.first()
    {
        members.monitor_port = in_use;
    }
    if let Some(wrong) = wrong_monitor {
        changes.push(Change::new(
            Part::Members.id(format!("delete the monitor {}", wrong.id)),
            format!("delete the {} monitor for {}", wrong.r#type, shape.port),
            on_pool(pool, Kind::Monitor.delete(&wrong.id)),
        ));
    }
    changes.extend(members::changes(facts, pool, present, shape.port, members));
    changes
}

/// Makes the pool of this listener, or with `None` a spare one.
pub fn creation(facts: Facts, balancer: &LoadBalancer, listener: Option<&Listener>, shape: &Shape) -> Change {
    let (what, link) = match listener {
        Some(listener) => (format!("the pool for {}", shape.port), ("listener_id", listener.id.as_str())),
        None => (
            format!("the {} pool for {}", shape.pool.kind, shape.port),
            ("loadbalancer_id", balancer.id.as_str()),
        ),
    };
    settings::creation(facts, &what, &shape.pool, &[link], |body| OctaviaAction::CreatePool {
        listener: listener.map(|listener| listener.id.clone()),
        request: Kind::Pool.create(&json!({"pool": body})),
    })
}

/// Every change but those of the members, for a pool of the right protocol.
pub fn changes(facts: Facts, pool: &Pool, shape: &Shape) -> Vec<Change> {
    let what = format!("the pool for {}", shape.port);
    let persistence =
        pool.session_persistence.as_ref().map(|persistence| json!({"type": persistence.r#type}));
    let present = [
        ("lb_algorithm".into(), json!(pool.lb_algorithm)),
        ("session_persistence".into(), json!(persistence)),
    ];
    let edits = settings::differences(&shape.pool, &present.into_iter().collect());
    let mut changes = settings::updates(facts, &what, edits, |edits| {
        on_pool(pool, Kind::Pool.update(&pool.id, &json!({"pool": edits})))
    });
    changes.extend(monitor_changes(facts, pool, shape));
    changes
}

pub fn deletion(pool: &Pool) -> Change {
    Change::new(
        Part::Ports.id(format!("delete the pool {}", pool.id)),
        format!("delete the {} pool {}", pool.protocol, pool.name),
        on_pool(pool, Kind::Pool.delete(&pool.id)),
    )
}

fn on_pool(pool: &Pool, request: Request) -> OctaviaAction {
    OctaviaAction::ChangePool { id: pool.id.clone(), request }
}

fn is_of_the_right_type(monitor: &Monitor, shape: &Shape) -> bool {
    shape.monitor.as_ref().is_some_and(|wanted| wanted.kind == monitor.r#type)
}

fn monitor_changes(facts: Facts, pool: &Pool, shape: &Shape) -> Vec<Change> {
    let observation = facts.observation;
    let (Some(wanted), Some(present)) = (&shape.monitor, observation.monitor_of(pool)) else {
        return Vec::new();
    };
    match present {
        Some(monitor) if is_of_the_right_type(monitor, shape) => {
            let edits = settings::differences(wanted, &monitor.settings);
            settings::updates(facts, &format!("the monitor for {}", shape.port), edits, |edits| {
                on_pool(pool, Kind::Monitor.update(&monitor.id, &json!({"healthmonitor": edits})))
            })
        }
        Some(_) => Vec::new(),
        None => {
            // A monitor that probed the wrong port would take every member down.
            let monitor_port = shape.members.as_ref().and_then(|members| members.monitor_port);
            let has_that_port = |&(_, port): &(u16, Option<u16>)| port == monitor_port;
            if !observation.members_of(pool).is_some_and(|members| members.ports.iter().all(has_that_port)) {
                return Vec::new();
            }
            let what = format!("the {} monitor for {}", wanted.kind, shape.port);
            vec![settings::creation(facts, &what, wanted, &[("pool_id", &pool.id)], |body| {
                on_pool(pool, Kind::Monitor.create(&json!({"healthmonitor": body})))
            })]
        }
    }
}
