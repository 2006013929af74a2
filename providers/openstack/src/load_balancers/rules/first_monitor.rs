//! Which pool gets the first monitor of a protocol on OVN.
//!
//! OVN's provider gives up its probes' source address with the last monitor, but may leave it noted for each member.
//! The next monitor notes a new one only after OVN has begun to probe, and OVN goes on with the old one, which nobody
//! can answer. A pool with no listener is never probed, so a spare pool gets the first monitor.

use super::{Facts, wanted_ports::WantedPort};
use crate::load_balancers::{
    capabilities::Feature,
    objects::{ACTIVE, Pool},
};

/// Whether this port's pool can get its monitor only while a spare pool has one.
pub fn needs_a_spare(facts: Facts, pool: &Pool, wanted_port: &WantedPort) -> bool {
    if facts.has(Feature::FirstMonitor) || wanted_port.monitor.is_none() || wanted_port.members.is_none() {
        return false;
    }
    let mut same_protocol = facts.observation.pools.values().filter(|other| other.protocol == pool.protocol);
    let has_a_monitor =
        same_protocol.any(|other| !other.listeners.is_empty() && other.monitor_id().is_some());
    !has_a_monitor && !pool.listeners.is_empty() && has_members(facts, pool)
}

/// Whether a spare pool of this pool's protocol has members and a monitor.
pub fn is_spare_ready(facts: Facts, pool: &Pool) -> bool {
    facts.observation.spare_pools().any(|spare| {
        let monitor = facts.observation.monitor_of(spare).flatten();
        let is_monitored = monitor.is_some_and(|monitor| monitor.provisioning_status == ACTIVE);
        spare.protocol == pool.protocol && is_monitored && has_members(facts, spare)
    })
}

fn has_members(facts: Facts, pool: &Pool) -> bool {
    facts.observation.members_of(pool).is_some_and(|members| !members.hosts.is_empty())
}
