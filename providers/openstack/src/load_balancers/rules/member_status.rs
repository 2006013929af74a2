//! The members whose status overrules whether they are switched on. OVN gives traffic to each that is not `OFFLINE`.

use super::Facts;
use crate::load_balancers::{
    capabilities::Feature,
    members::{Host, PresentMembers},
    objects::{Pool, is_switched_on},
};

/// The members that OVN keeps from traffic though they are switched on, or gives traffic though they are off. Sorted.
pub fn with_a_wrong_status(facts: Facts, pool: &Pool, present: &PresentMembers) -> Vec<Host> {
    let mut hosts = left_offline(facts, pool, present).to_vec();
    if !facts.has(Feature::LastingMemberState) {
        hosts.extend_from_slice(&present.left_online);
    }
    hosts.sort();
    hosts
}

/// Whether OVN has marked every member `OFFLINE` that should get traffic.
pub fn are_all_left_offline(facts: Facts, pool: &Pool, present: &PresentMembers) -> bool {
    let Some(health) = &present.health else { return false };
    let offline = left_offline(facts, pool, present).len();
    offline > 0 && health.down.count == 0 && offline >= health.serving + health.weightless
}

/// The members that OVN keeps from traffic though they are switched on.
fn left_offline<'a>(facts: Facts, pool: &Pool, present: &'a PresentMembers) -> &'a [Host] {
    if facts.has(Feature::LastingMemberState) || !should_be_online(facts, pool) {
        return &[];
    }
    &present.offline
}

/// Whether nothing that is switched off accounts for members that are `OFFLINE`.
fn should_be_online(facts: Facts, pool: &Pool) -> bool {
    match facts.observation.monitor_of(pool) {
        None => false,
        Some(None) => true,
        Some(Some(monitor)) => is_switched_on(&monitor.settings) && facts.observation.is_switched_on(pool),
    }
}
