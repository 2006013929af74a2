//! Brings one pool's members into line with the nodes.

use std::collections::HashSet;

use ccm_provider::load_balancer::{ChangeId, Part, Port};
use serde_json::json;

use super::Facts;
use crate::load_balancers::{
    change::{Change, MemberAction, OctaviaAction, repairing},
    members::{Host, MOST_REQUEST_BYTES, Members, Present},
    objects::Pool,
    requests,
};

const NAMES_SHOWN: usize = 3;

/// How a pool's members differ from those that it should have. Octavia knows a member by its address and port.
struct Difference<'a> {
    /// The nodes that have a member.
    staying: Vec<&'a Host>,
    /// Those of them whose member has another name or monitor port, or is in `ERROR`.
    outdated: Vec<&'a Host>,
    joining: Vec<&'a Host>,
    /// The members of no node, each with its port.
    leaving: Vec<(&'a Host, u16)>,
}

impl<'a> Difference<'a> {
    fn between(present: &'a Present, members: &'a Members) -> Self {
        let on_the_port = present.each().filter(|&((port, _), _)| port == members.port);
        let addresses: HashSet<_> = on_the_port.map(|(_, host)| host.address).collect();
        let (staying, joining): (Vec<_>, _) =
            members.hosts.iter().partition(|host| addresses.contains(&host.address));
        let right = present.ports.get(&members.ports()).cloned().unwrap_or_default();
        let is_outdated =
            |host: &&Host| right.binary_search(host).is_err() || present.failed.binary_search(host).is_ok();

        let wanted: HashSet<_> = members.hosts.iter().map(|host| host.address).collect();
        let mut leaving: Vec<_> = present.each().map(|((port, _), host)| (host, port)).collect();
        leaving.retain(|(host, port)| *port != members.port || !wanted.contains(&host.address));
        Self { outdated: staying.iter().copied().filter(is_outdated).collect(), staying, joining, leaving }
    }
}

/// One batch changes them, or several where one would be too large. If the cloud rejects one, they go singly, so
/// that one node costs no other.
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
    let is_rejected = facts.rejected.contains(&batch_id(pool));
    if is_rejected {
        // It may be the subnet that was rejected.
        members.subnet = present.subnets.iter().flatten().next().cloned().or(members.subnet);
    }
    let difference = Difference::between(present, &members);
    let staying_bytes: usize = difference.staying.iter().map(|host| host.request_bytes()).sum();
    let mut changes = Vec::new();
    if is_rejected || facts.config.is_serial {
        changes.extend(additions(facts, pool, present, port, &members, &difference));
    } else if difference.leaving.is_empty() || staying_bytes > MOST_REQUEST_BYTES {
        let (sent, is_all) = as_many_as_fit(&members, &difference.joining, &difference.outdated);
        if !sent.hosts.is_empty() {
            let has_existing = sent.hosts.len() > difference.joining.len();
            let summary = describe(present, &sent, false);
            let first = if is_all { None } else { sent.hosts.first().cloned() };
            changes.push(batch(
                pool,
                present,
                port,
                summary,
                first,
                MemberAction::Add { members: sent, has_existing },
            ));
        }
    } else {
        let (sent, _) = as_many_as_fit(&members, &difference.staying, &difference.joining);
        let summary = describe(present, &sent, true);
        return vec![batch(pool, present, port, summary, None, MemberAction::Replace(sent))];
    }

    // None is removed until one that stays is there, so that the pool is never empty.
    if !difference.staying.is_empty() {
        for &(host, node_port) in &difference.leaving {
            let action =
                MemberAction::Remove { address: host.address, port: node_port, staying: members.clone() };
            let summary = format!("remove {} from the members for {port}", host.name);
            changes.push(single(pool, &format!("remove {}:{node_port}", host.address), summary, action));
        }
    }
    changes
}

fn batch_id(pool: &Pool) -> ChangeId {
    Part::Members.id(format!("set the members of the pool {}", pool.id))
}

/// `first` tells apart the batches that more must follow.
fn batch(
    pool: &Pool,
    present: &Present,
    port: Port,
    summary: String,
    first: Option<Host>,
    action: MemberAction,
) -> Change {
    let id = match first {
        Some(host) => {
            Part::Members.id(format!("set the members of the pool {} from {}", pool.id, host.address))
        }
        None => batch_id(pool),
    };
    let summary = format!("set the members for {port}: {summary}");
    let mut change = Change::new(id, summary, OctaviaAction::Members { pool: pool.id.clone(), action });
    change.write.divisible_as = Some(batch_id(pool));
    if present.failed.is_empty() { change } else { repairing(&format!("the members of {}", pool.id), change) }
}

/// The members for the first of these nodes that one request can hold, and whether that is all of them.
fn as_many_as_fit(members: &Members, first: &[&Host], then: &[&Host]) -> (Members, bool) {
    let mut bytes = 0;
    let fits = |host: &&&Host| {
        bytes += host.request_bytes();
        bytes <= MOST_REQUEST_BYTES
    };
    let mut hosts: Vec<_> = first.iter().chain(then).take_while(fits).copied().collect();
    let is_all = hosts.len() == first.len() + then.len();
    if hosts.len() == members.hosts.len() {
        return (members.clone(), is_all);
    }
    hosts.sort();
    (Members { hosts: hosts.into_iter().cloned().collect(), ..members.clone() }, is_all)
}

fn describe(present: &Present, members: &Members, replaces_all: bool) -> String {
    let added = some_of("add", &members.hosts, &present.hosts);
    let removed = if replaces_all { some_of("remove", &present.hosts, &members.hosts) } else { None };
    let parts: Vec<_> = added.into_iter().chain(removed).collect();
    if parts.is_empty()
        && present.ports.keys().all(|&ports| ports == members.ports())
        && !present.failed.is_empty()
    {
        return "send them again".into();
    }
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

fn single(pool: &Pool, key: &str, summary: String, action: MemberAction) -> Change {
    let id = Part::Members.id(format!("{key} in the pool {}", pool.id));
    Change::new(id, summary, OctaviaAction::Members { pool: pool.id.clone(), action })
}

/// One write for each member that is missing or outdated. A name alone is not worth one.
fn additions(
    facts: Facts,
    pool: &Pool,
    present: &Present,
    port: Port,
    members: &Members,
    difference: &Difference,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for host in &difference.joining {
        let body = json!({"member": members.single(host, facts.config.is_serial)});
        let request = requests::members("loadbalancer_member_create", &pool.id, None).post(&body);
        let summary = format!("add {} ({}) to the members for {port}", host.name, host.address);
        changes.push(single(pool, &format!("add {}", host.address), summary, MemberAction::Create(request)));
    }
    let has_address = |hosts: &[Host], host: &Host| hosts.iter().any(|other| other.address == host.address);
    for host in &difference.outdated {
        let key = format!("update {}", host.address);
        let action = MemberAction::Update { address: host.address, wanted: members.clone() };
        if has_address(&present.failed, host) {
            let change = single(pool, &key, format!("repair the member {} for {port}", host.name), action);
            changes.push(repairing(&format!("the member {} of {}", host.address, pool.id), change));
        } else if !present.ports.get(&members.ports()).is_some_and(|right| has_address(right, host)) {
            changes.push(single(
                pool,
                &key,
                format!("set the monitor port of {} for {port}", host.name),
                action,
            ));
        }
    }
    changes
}
