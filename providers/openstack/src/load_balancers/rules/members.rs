//! Brings one pool's members into line with the nodes.

use std::collections::HashMap;

use ccm_provider::load_balancer::{Part, Port};
use serde_json::json;

use super::Facts;
use crate::load_balancers::{
    change::{Change, OctaviaAction, divisible},
    members::{Host, Members, Present},
    objects::Pool,
    requests,
};

const NAMES_SHOWN: usize = 3;

/// One write sets them all. If the cloud rejects that, they go singly, so that one node costs no other.
pub fn changes(
    facts: Facts,
    pool: &Pool,
    present: &Present,
    port: Port,
    mut members: Members,
) -> Vec<Change> {
    // With no node to send to, the old members are the best guess there is.
    if members.hosts.is_empty() || present.equals(&members) {
        return Vec::new();
    }
    let id = Part::Members.id(format!("set the members of the pool {}", pool.id));
    if facts.rejected.contains(&id) {
        // It may be the subnet that was rejected.
        members.subnet = present.subnets.iter().flatten().next().cloned().or(members.subnet);
    } else if !facts.config.is_serial {
        let summary = format!("set the members for {port}: {}", describe(present, &members));
        return vec![divisible(Change::new(
            id,
            summary,
            OctaviaAction::SetMembers { pool: pool.id.clone(), members },
        ))];
    }
    one_at_a_time(facts, &pool.id, present, port, &members)
}

fn describe(present: &Present, members: &Members) -> String {
    let added = some_of("add", &members.hosts, &present.hosts);
    let removed = some_of("remove", &present.hosts, &members.hosts);
    let parts: Vec<_> = added.into_iter().chain(removed).collect();
    if parts.is_empty() {
        let probed = members.monitor_port.map(|port| format!(", probed on {port}")).unwrap_or_default();
        return format!("use node port {}{probed}", members.port);
    }
    parts.join("; ")
}

/// Names the first few of these hosts that are not among the others.
fn some_of(verb: &str, hosts: &[Host], others: &[Host]) -> Option<String> {
    let mut missing = hosts.iter().filter(|host| others.binary_search(host).is_err());
    let shown = missing.by_ref().take(NAMES_SHOWN).map(|host| format!("{} ({})", host.name, host.address));
    match (Vec::from_iter(shown).join(", "), missing.count()) {
        (shown, _) if shown.is_empty() => None,
        (shown, 0) => Some(format!("{verb} {shown}")),
        (shown, more) => Some(format!("{verb} {shown} and {more} more")),
    }
}

/// New members come first, and none is removed until one of them is there, so that the pool is never empty.
fn one_at_a_time(facts: Facts, pool: &str, present: &Present, port: Port, members: &Members) -> Vec<Change> {
    let change = |verb: &str, address: &dyn std::fmt::Display, summary: String, action: OctaviaAction| {
        Change::new(
            Part::Members.id(format!("{verb} the member {address} of the pool {pool}")),
            summary,
            action,
        )
    };
    let mut rows: HashMap<_, _> =
        present.rows.iter().map(|row| ((row.address, row.protocol_port), row)).collect();
    let mut changes = Vec::new();
    for host in members.hosts.iter() {
        match rows.remove(&(host.address, members.port)) {
            None => {
                let body = json!({"member": members.single(host, facts.config.is_serial)});
                let request = requests::members("loadbalancer_member_create", pool, None).post(&body);
                let summary = format!("add {} ({}) to the members for {port}", host.name, host.address);
                let action = OctaviaAction::ChangeMember { pool: pool.into(), request };
                changes.push(change("add", &host.address, summary, action));
            }
            Some(row) if row.monitor_port != members.monitor_port => {
                let body = json!({"member": {"monitor_port": members.monitor_port}});
                let request = requests::members("loadbalancer_member_update", pool, Some(&row.id)).put(&body);
                let summary = format!("set the monitor port of {} for {port}", host.name);
                let action = OctaviaAction::ChangeMember { pool: pool.into(), request };
                changes.push(change("update", &row.id, summary, action));
            }
            Some(_) => {}
        }
    }
    if rows.len() == present.rows.len() {
        return changes;
    }
    for row in present.rows.iter().filter(|row| rows.contains_key(&(row.address, row.protocol_port))) {
        let request = requests::members("loadbalancer_member_delete", pool, Some(&row.id)).delete();
        let summary = format!("remove {} from the members for {port}", row.name);
        let action = OctaviaAction::RemoveMember { pool: pool.into(), staying: members.clone(), request };
        changes.push(change("remove", &row.id, summary, action));
    }
    changes
}
