//! The settings that a monitor starts with on OVN, when its port may already carry traffic.
//!
//! OVN may send a subnet's first probes before it answers ARP for their source. A node then learns the wrong MAC
//! address, and answers no probe until it asks again, which Linux does within a minute. So a new monitor is slow to take
//! a member down, and gets its own settings later.

use serde_json::{Value, json};

use super::{Facts, wanted_ports::Object};
use crate::load_balancers::{
    capabilities::Feature,
    names::FIRST_SETTINGS_TAG,
    objects::{Monitor, seconds_of},
};

/// How long a monitor keeps its first settings.
const SECONDS_KEPT: u64 = 90;
/// The least that these are at first. A member that answers nothing is then taken down after 75 s.
const LEAST: [(&str, i64); 3] = [("delay", 5), ("timeout", 3), ("max_retries_down", 10)];

/// The monitor to make, or to keep for now, in place of the wanted one.
pub fn for_now(facts: Facts, wanted: &Object, present: Option<&Monitor>) -> Object {
    let mut monitor = wanted.clone();
    match present {
        None if needs_first_settings(facts, wanted.kind) => {
            slow_down(&mut monitor);
            monitor.settings.insert("tags".into(), json!([FIRST_SETTINGS_TAG]));
        }
        Some(present) if keeps_first_settings(facts, present) => slow_down(&mut monitor),
        Some(present) if present.has_first_settings() => {
            let other_tags: Vec<_> = present.tags.iter().filter(|&tag| tag != FIRST_SETTINGS_TAG).collect();
            monitor.settings.insert("tags".into(), json!(other_tags));
        }
        _ => {}
    }
    monitor
}

/// What a change that makes this monitor says about its settings.
pub fn remark(facts: Facts, kind: &str) -> String {
    if !needs_first_settings(facts, kind) {
        return String::new();
    }
    format!(", slow to take a member down in its first {SECONDS_KEPT} s")
}

/// Whether some monitor of the Service is still to get its own settings.
pub fn has_a_new_monitor(facts: Facts) -> bool {
    let observation = facts.observation;
    let mut monitors = observation.own_pools().filter_map(|pool| observation.monitor_of(pool).flatten());
    monitors.any(|monitor| keeps_first_settings(facts, monitor))
}

/// Under policy `Local` the nodes without a pod must go at once. A UDP probe that gets no answer has succeeded.
fn needs_first_settings(facts: Facts, kind: &str) -> bool {
    let is_local = facts.service.health_check_node_port.is_some();
    !facts.has(Feature::AnsweredFirstProbes) && !is_local && kind == "TCP"
}

/// The cloud's clock may be ahead of ours, so the age counts in both directions.
fn keeps_first_settings(facts: Facts, monitor: &Monitor) -> bool {
    let Some(created) = seconds_of(monitor.created_at.as_deref()) else { return false };
    monitor.has_first_settings()
        && needs_first_settings(facts, &monitor.r#type)
        && created.abs_diff(facts.now) < SECONDS_KEPT
}

fn slow_down(monitor: &mut Object) {
    for (field, least) in LEAST {
        let wanted = monitor.settings.get(field).and_then(Value::as_i64).unwrap_or_default();
        monitor.settings.insert(field.into(), wanted.max(least).into());
    }
}
