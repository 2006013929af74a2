//! Brings one pool's members into line with the nodes.

use serde_json::json;

use super::shapes::Shape;
use crate::load_balancers::{
    change::{Change, Write},
    members::{Host, Members},
    objects::Member,
    observation::ObservedPool,
    requests,
};

const NAMES_SHOWN: usize = 3;

pub fn changes(observed: &ObservedPool, shape: &Shape, is_serial: bool) -> Vec<Change> {
    let (present, members) = (&observed.members, &shape.members);
    // With no node to send to, the old members are the best guess there is.
    if members.hosts.is_empty() || present.equals(members) {
        return Vec::new();
    }
    if is_serial {
        return one_at_a_time(observed, shape);
    }
    let added = some_of("add", &members.hosts, &present.hosts);
    let removed = some_of("remove", &present.hosts, &members.hosts);
    let mut parts = Vec::from_iter(added.into_iter().chain(removed));
    if parts.is_empty() {
        let probed = members.monitor_port.map(|port| format!(", probed on {port}")).unwrap_or_default();
        parts.push(format!("use node port {}{probed}", members.port));
    }
    let summary = format!("set the members for {}: {}", shape.port, parts.join("; "));
    vec![Change::new(summary, Write::SetMembers { pool: observed.pool.id.clone(), members: members.clone() })]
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

/// New members come first, so that the pool is never empty.
fn one_at_a_time(observed: &ObservedPool, Shape { port, members, .. }: &Shape) -> Vec<Change> {
    let (pool, rows) = (&observed.pool.id, &observed.members.rows);
    let Members { hosts, monitor_port, .. } = members;
    let is_for = |row: &Member, host: &Host| row.address == host.address && row.protocol_port == members.port;
    let mut changes = Vec::new();
    for host in hosts.iter() {
        match rows.iter().find(|row| is_for(row, host)) {
            None => {
                let request = requests::members("loadbalancer_member_create", pool, None);
                let summary = format!("add {} ({}) to the members for {port}", host.name, host.address);
                changes.push(Change::new(summary, request.post(&json!({"member": members.single(host)}))));
            }
            Some(row) if row.monitor_port != *monitor_port => {
                let request = requests::members("loadbalancer_member_update", pool, Some(&row.id));
                let summary = format!("set the monitor port of {} for {port}", host.name);
                changes.push(Change::new(
                    summary,
                    request.put(&json!({"member": {"monitor_port": monitor_port}})),
                ));
            }
            Some(_) => {}
        }
    }
    for row in rows.iter().filter(|row| !hosts.iter().any(|host| is_for(row, host))) {
        let request = requests::members("loadbalancer_member_delete", pool, Some(&row.id));
        let summary = format!("remove {} from the members for {port}", row.name);
        changes.push(Change::new(summary, Write::RemoveMember(request.delete())));
    }
    changes
}
