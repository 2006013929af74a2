//! The settings that a monitor starts with on OVN, when its port may already carry traffic.
//!
//! OVN may send a subnet's first probes before it answers ARP for their source. A node then learns the wrong MAC
//! address, and answers no probe until it asks again, which Linux does within a minute. So a new monitor allows as many
//! failures as Octavia lets it, and gets its own settings later.

use serde_json::{Map, Value};

use super::{Facts, wanted_ports::Object};
use crate::load_balancers::{
    capabilities::Feature,
    objects::{Monitor, seconds_of},
};

/// How long a monitor counts as new.
const NEW_FOR_SECONDS: u64 = 90;
const MOST_FAILURES: i64 = 10;
/// With a shorter delay, the failures would be used up before a node has asked again.
const SHORTEST_DELAY: i64 = 5;

/// The monitor to make, or to keep for now, in place of the wanted one.
pub fn for_now(facts: Facts, wanted: &Object, present: Option<&Monitor>) -> Object {
    let mut monitor = wanted.clone();
    let is_new = match present {
        Some(present) => has_first_settings(facts, present),
        None => needs_first_settings(facts, wanted.kind),
    };
    if is_new {
        let delay = number(&wanted.settings, "delay").max(SHORTEST_DELAY);
        monitor.settings.insert("delay".into(), delay.into());
        monitor.settings.insert("max_retries_down".into(), MOST_FAILURES.into());
    }
    monitor
}

/// Whether some monitor of the Service is still to get its own settings.
pub fn has_a_new_monitor(facts: Facts) -> bool {
    let observation = facts.observation;
    let mut monitors = observation.own_pools().filter_map(|pool| observation.monitor_of(pool).flatten());
    monitors.any(|monitor| has_first_settings(facts, monitor))
}

/// Under policy `Local` the nodes without a pod must go at once. A UDP probe that gets no answer has succeeded.
fn needs_first_settings(facts: Facts, kind: &str) -> bool {
    let is_local = facts.service.health_check_node_port.is_some();
    !facts.has(Feature::AnsweredFirstProbes) && !is_local && kind == "TCP"
}

/// The cloud's clock may be ahead of ours, so the age counts in both directions.
fn has_first_settings(facts: Facts, monitor: &Monitor) -> bool {
    let Some(created) = seconds_of(monitor.created_at.as_deref()) else { return false };
    needs_first_settings(facts, &monitor.r#type)
        && created.abs_diff(facts.now) < NEW_FOR_SECONDS
        && number(&monitor.settings, "max_retries_down") == MOST_FAILURES
}

fn number(settings: &Map<String, Value>, field: &str) -> i64 {
    settings.get(field).and_then(Value::as_i64).unwrap_or_default()
}
