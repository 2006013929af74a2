//! Brings one pool's members into line with the nodes.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use ccm_provider::load_balancer::{ChangeId, Part, Port};
use serde_json::json;

use super::{Facts, member_status};
use crate::load_balancers::{
    change::{Change, MemberAction, OctaviaAction, correcting, repairing},
    members::{Host, MOST_REQUEST_BYTES, Members, PresentMembers},
    objects::Pool,
    requests,
};

const NAMES_SHOWN: usize = 3;

/// How a pool's members differ from those that it should have. Octavia knows a member by its address and port.
struct Difference<'a> {
    present: &'a PresentMembers,
    /// The present members that OVN gives or denies traffic against their state.
    with_a_wrong_status: Vec<Host>,
    /// The nodes that have a member.
    staying: Vec<&'a Host>,
    /// The staying nodes whose member has another name or monitor port, is to start or stop draining, is in
    /// `ERROR` or has a wrong status. Those that are to serve come first.
    outdated: Vec<&'a Host>,
    joining: Vec<&'a Host>,
    /// The members of no node, each with its port.
    leaving: Vec<(&'a Host, u16)>,
}

impl<'a> Difference<'a> {
    fn between(present: &'a PresentMembers, members: &'a Members, with_a_wrong_status: Vec<Host>) -> Self {
        let on_the_port = present.each().filter(|&((port, _), _)| port == members.port);
        let addresses: HashSet<_> = on_the_port.map(|(_, host)| host.address).collect();
        let (staying, joining): (Vec<_>, _) =
            members.hosts.iter().partition(|host| addresses.contains(&host.address));
        let right = present.ports.get(&members.ports()).cloned().unwrap_or_default();
        let is_outdated = |host: &&Host| {
            right.binary_search(host).is_err()
                || present.failed.binary_search(host).is_ok()
                || with_a_wrong_status.binary_search(host).is_ok()
        };

        let wanted: HashSet<_> = members.hosts.iter().map(|host| host.address).collect();
        let mut leaving: Vec<_> = present.each().map(|((port, _), host)| (host, port)).collect();
        leaving.retain(|(host, port)| *port != members.port || !wanted.contains(&host.address));
        let mut outdated: Vec<_> = staying.iter().copied().filter(is_outdated).collect();
        outdated.sort_by_key(|host| host.is_draining);
        Self { present, with_a_wrong_status, outdated, staying, joining, leaving }
    }
}

/// The changes to a pool's members: one batch, or several where one would be too large. If the cloud rejects a
/// batch, they go singly, so that one node costs no other.
pub fn changes(
    facts: Facts,
    pool: &Pool,
    present: &PresentMembers,
    port: Port,
    mut members: Members,
) -> Vec<Change> {
    // With no node to send to, the old members are the best guess there is.
    if members.hosts.is_empty() {
        return Vec::new();
    }
    let with_a_wrong_status = member_status::with_a_wrong_status(facts, pool, present);
    if present.equals(&members) && with_a_wrong_status.is_empty() {
        return Vec::new();
    }
    let is_rejected = facts.rejected.contains(&batch_id(pool));
    if is_rejected {
        // The subnet may be what was rejected.
        for subnet in present.subnets.iter().rev().filter(|subnet| subnet.id.is_some()) {
            members.subnets.get_mut(subnet.is_ipv6).clone_from(&subnet.id);
        }
        members.moves_to = None;
    }
    let difference = Difference::between(present, &members, with_a_wrong_status);
    let staying_bytes: usize = difference.staying.iter().map(|host| host.request_bytes()).sum();
    let mut changes = Vec::new();
    if is_rejected || facts.config.is_serial {
        changes.extend(additions(facts, pool, port, &members, &difference));
    } else if difference.leaving.is_empty() || staying_bytes > MOST_REQUEST_BYTES {
        let (sent, is_all) = as_many_as_fit(&members, &difference.joining, &difference.outdated);
        if !sent.hosts.is_empty() {
            let has_existing = sent.hosts.len() > difference.joining.len();
            let summary = describe(&difference, &sent, false);
            let first = if is_all { None } else { sent.hosts.first().cloned() };
            changes.push(batch(
                pool,
                &difference,
                port,
                summary,
                first,
                MemberAction::Add { members: sent, has_existing },
            ));
        }
    } else {
        let (sent, _) = as_many_as_fit(&members, &difference.staying, &difference.joining);
        let summary = describe(&difference, &sent, true);
        return vec![batch(pool, &difference, port, summary, None, MemberAction::Replace(sent))];
    }

    // None is removed until one that stays is there, so that the pool is never empty.
    let serving = serving_addresses(present, members.port);
    if difference.staying.iter().any(|host| serving.contains(&host.address)) {
        for &(host, node_port) in &difference.leaving {
            let action =
                MemberAction::Remove { address: host.address, port: node_port, staying: members.clone() };
            let summary = format!("remove {} from the members for {port}", host.name);
            changes.push(single(pool, &format!("remove {}:{node_port}", host.address), summary, action));
        }
    }
    changes
}

/// The addresses of the members on this port that are not draining.
fn serving_addresses(present: &PresentMembers, port: u16) -> HashSet<IpAddr> {
    let serving = present.each().filter(|&((its_port, _), host)| its_port == port && !host.is_draining);
    serving.map(|(_, host)| host.address).collect()
}

fn batch_id(pool: &Pool) -> ChangeId {
    Part::Members.id(format!("set the members of the pool {}", pool.id))
}

/// One batch of members. `first` tells apart the batches that more must follow.
fn batch(
    pool: &Pool,
    difference: &Difference,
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
    let part = format!("the members of {}", pool.id);
    if !difference.present.failed.is_empty() {
        repairing(&part, change)
    } else if !difference.with_a_wrong_status.is_empty() {
        correcting(&part, change)
    } else {
        change
    }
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

fn describe(difference: &Difference, members: &Members, replaces_all: bool) -> String {
    let present = difference.present;
    let was_draining: HashMap<_, _> =
        present.hosts.iter().map(|host| (host.address, host.is_draining)).collect();
    let wanted: HashSet<_> = members.hosts.iter().map(|host| host.address).collect();
    let is_new = |host: &&Host| !was_draining.contains_key(&host.address);
    let starts_draining = |host: &&Host| host.is_draining && was_draining.get(&host.address) == Some(&false);
    let stops_draining = |host: &&Host| !host.is_draining && was_draining.get(&host.address) == Some(&true);

    let mut parts = Vec::new();
    parts.extend(describe_hosts("add", members.hosts.iter().filter(is_new)));
    parts.extend(describe_hosts("drain", members.hosts.iter().filter(starts_draining)));
    parts.extend(describe_hosts("stop draining", members.hosts.iter().filter(stops_draining)));
    if replaces_all {
        parts.extend(describe_hosts(
            "remove",
            present.hosts.iter().filter(|host| !wanted.contains(&host.address)),
        ));
    }
    if !parts.is_empty() {
        return parts.join("; ");
    }
    if present.ports.keys().all(|&ports| ports == members.ports()) {
        let is_only_names = present.failed.is_empty() && difference.with_a_wrong_status.is_empty();
        return if is_only_names { "rename them" } else { "send them again" }.into();
    }
    let probed = members.monitor_port.map(|port| format!(", probed on {port}")).unwrap_or_default();
    format!("use node port {}{probed}", members.port)
}

/// Names the first few of these hosts.
fn describe_hosts<'a>(verb: &str, mut hosts: impl Iterator<Item = &'a Host>) -> Option<String> {
    let shown: Vec<_> =
        hosts.by_ref().take(NAMES_SHOWN).map(|host| format!("{} ({})", host.name, host.address)).collect();
    if shown.is_empty() {
        return None;
    }
    match hosts.count() {
        0 => Some(format!("{verb} {}", shown.join(", "))),
        more => Some(format!("{verb} {} and {more} more", shown.join(", "))),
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
    port: Port,
    members: &Members,
    difference: &Difference,
) -> Vec<Change> {
    let present = difference.present;
    let mut changes = Vec::new();
    for host in &difference.joining {
        let member = members.single(host, facts.config.is_serial);
        let body = json!({"member": member});
        let request = requests::members("loadbalancer_member_create", &pool.id, None).post(&body);
        let action = MemberAction::Create { request, subnet: member.subnet() };
        let summary = format!("add {} ({}) to the members for {port}", host.name, host.address);
        changes.push(single(pool, &format!("add {}", host.address), summary, action));
    }
    let has_address = |hosts: &[Host], host: &Host| hosts.iter().any(|other| other.address == host.address);
    let serving = serving_addresses(present, members.port);
    let has_a_successor =
        members.hosts.iter().any(|host| !host.is_draining && serving.contains(&host.address));
    for &host in &difference.outdated {
        let is_serving = serving.contains(&host.address);
        // The last member that serves is not drained.
        if host.is_draining && is_serving && !has_a_successor {
            continue;
        }
        let key = format!("update {}", host.address);
        let action = MemberAction::Update { host: host.clone(), wanted: members.clone() };
        let part = format!("the member {} of {}", host.address, pool.id);
        if has_address(&present.failed, host) {
            let summary = format!("repair the member {} for {port}", host.name);
            changes.push(repairing(&part, single(pool, &key, summary, action)));
        } else if has_address(&difference.with_a_wrong_status, host) {
            let summary = format!("send the member {} for {port} again", host.name);
            changes.push(correcting(&part, single(pool, &key, summary, action)));
        } else if host.is_draining == is_serving {
            let verb = if host.is_draining { "drain" } else { "stop draining" };
            changes.push(single(pool, &key, format!("{verb} the member {} for {port}", host.name), action));
        } else if !present.ports.get(&members.ports()).is_some_and(|right| has_address(right, host)) {
            let summary = format!("set the monitor port of {} for {port}", host.name);
            changes.push(single(pool, &key, summary, action));
        }
    }
    changes
}
