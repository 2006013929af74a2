//! The plan for a Service that wants a load balancer.

use std::net::IpAddr;

use ccm_provider::load_balancer::{ChangeId, Part};
use serde_json::{Value, json};

use super::{
    Facts, adoption,
    checked::CheckedService,
    floating_ip, health, listeners, refusals, reservation, security_group, settings, sharing, status,
    wanted_ports::{Object, WantedPort, wanted_ports, without_nulls},
    warnings,
};
use crate::load_balancers::{
    annotations::{ADDRESS, ID, PROJECT, published_addresses},
    capabilities::Feature,
    change::{Change, NewListener, NewLoadBalancer, NewPool, OctaviaAction, Plan, divisible},
    families::Families,
    members::{Host, Hosts, MOST_REQUEST_BYTES},
    objects::{ERROR, Listener, LoadBalancer},
    ownership::Role,
    requests::Kind,
    wanted::Wanted,
};

/// The default of Octavia's `udp_connect_min_interval_health_monitor`.
const USUAL_SHORTEST_UDP_DELAY: i64 = 3;
/// About what a listener, its pool and its monitor take in a request.
const PORT_BYTES: usize = 1000;

pub fn ensure(facts: Facts, wanted: &Wanted) -> Plan {
    let mut plan = Plan::default();
    if let Some(obstacle) = refusals::obstacle(facts, wanted) {
        plan.refusals.push(format!("Nothing is changed, since {obstacle}"));
        return plan;
    }
    if let Some(plan) = adoption::of_balancer(facts, wanted) {
        return plan;
    }
    let checked = refusals::check(facts, wanted);
    let hosts = &guarded_hosts(facts, &checked.wanted);
    let facts = Facts { hosts, ..facts };
    warnings::about_problems(facts, &checked.wanted, &mut plan);
    if hosts.is_empty() {
        let outcome = if facts.observation.balancer().is_some() {
            "its ports and members stay as they are"
        } else {
            "none is made"
        };
        plan.unavailable = Some(format!(
            "no node can be a member of the load balancer, so {outcome}. A node needs an address of the Service's \
             first IP family, must match any node-selector, and must not be excluded by a label or shut down"
        ));
    }
    plan.warnings.extend(warnings::about_excluded_nodes(facts));
    match &facts.observation.ownership.found {
        Some((balancer, role)) => {
            plan.health = health::of_balancer(facts, balancer);
            update(facts, &checked, balancer, *role, &mut plan);
        }
        None => begin(facts, &checked, &mut plan),
    }
    if !plan.changes.is_empty() || plan.ingress.is_some() {
        plan.annotations.insert(PROJECT.into(), Some(facts.observation.project.clone()));
    }
    plan
}

/// The hosts that may be members. Under OVN only a port's security groups enforce source ranges, so a node without
/// them does not join.
fn guarded_hosts(facts: Facts, wanted: &Wanted) -> Hosts {
    let unguarded = facts.lookups.ports.get().map(|ports| ports.unguarded.as_slice()).unwrap_or_default();
    let has_balancer = facts.observation.balancer().is_some();
    if unguarded.is_empty()
        || !has_balancer
        || facts.has(Feature::OwnSourceAddress)
        || !wanted.is_restricted()
    {
        return facts.hosts.clone();
    }
    let members = facts.observation.member_addresses();
    let may_be_a_member =
        |host: &&Host| !unguarded.contains(&host.address) || members.contains(&host.address);
    facts.hosts.iter().filter(may_be_a_member).cloned().collect()
}

/// Plans for a Service that has no load balancer yet.
fn begin(facts: Facts, checked: &CheckedService, plan: &mut Plan) {
    let Facts { observation, lookups, .. } = facts;
    let wanted_ports = wanted_ports(facts, checked, plan);
    let is_place_known = checked.wanted.problems.of_place.is_empty()
        && observation.floating_ips.get().is_some()
        && lookups.failures().is_empty();
    if wanted_ports.is_empty() || facts.hosts.is_empty() || !is_place_known {
        return;
    }
    plan.changes.extend(security_group::openings(facts, checked));
    plan.changes.push(create(facts, &checked.wanted, wanted_ports));
}

fn update(facts: Facts, checked: &CheckedService, balancer: &LoadBalancer, role: Role, plan: &mut Plan) {
    let observation = facts.observation;
    let wanted_ports = if observation.has_children { wanted_ports(facts, checked, plan) } else { Vec::new() };
    // A guest takes a place only once it has a port to serve.
    let has_a_place = role == Role::Owner
        || sharing::has_a_place(facts, balancer)
        || (checked.may_expose && !wanted_ports.is_empty());
    if !has_a_place && observation.own_listeners().next().is_none() {
        return;
    }
    if role == Role::Owner {
        floating_ip::restrict(facts, checked, balancer, plan);
    }
    let openings = security_group::openings(facts, checked);
    let is_open = security_group::is_open(facts, checked);

    // Octavia takes no change meanwhile, but Neutron does.
    let takes_changes = !balancer.is_pending() && balancer.provisioning_status != ERROR;
    let mut on_ports = Vec::new();
    let tagging = if has_a_place { tag(facts, &checked.wanted, balancer, role) } else { None };
    if takes_changes {
        // Until a guest has its tag, nothing counts it, and the load balancer could be deleted under it.
        let is_counted = role == Role::Owner || balancer.has_tag(&observation.names.balancer);
        let first = if is_counted { &[] } else { tagging.as_slice() };
        on_ports = listeners::changes(facts, balancer, &wanted_ports, first);
    }
    let closings = security_group::closings(facts, checked, &openings, &on_ports);
    plan.changes.extend(openings);
    if takes_changes {
        plan.changes.extend(tagging);
    }
    plan.changes.extend(on_ports);
    plan.changes.extend(closings);

    if balancer.provisioning_status == ERROR {
        discard(facts, balancer, plan);
        withdraw_lost_address(facts, checked, balancer, role, plan);
    } else {
        plan.failures.extend(warnings::about_failed_parts(facts));
    }
    if !takes_changes {
        return;
    }
    plan.warnings.extend(
        wanted_ports
            .iter()
            .flat_map(|wanted_port| warnings::about_a_port(facts, &checked.wanted, wanted_port)),
    );
    let address = match role {
        Role::Owner => floating_ip::address(facts, checked, balancer, plan),
        Role::Guest => floating_ip::of_host(facts, &checked.wanted, balancer),
    };
    plan.changes.extend(observation.ownership.duplicates.iter().filter_map(delete_duplicate));
    let Some(address) = address else { return };
    plan.warnings.extend(warnings::about_differences(facts, &checked.wanted, balancer, address));
    let mut old_address = None;
    match role {
        Role::Owner => {
            let record = reservation::record(facts, plan);
            plan.changes.extend(record);
            old_address = floating_ip::give_up_old_ones(facts, checked, plan);
        }
        Role::Guest => plan.warnings.extend(sharing::warnings_for_a_guest(facts, balancer)),
    }
    let works = is_open && observation.own_listeners().any(|listener| is_working(facts, listener));
    if works || !facts.service.ingress.is_empty() || published_addresses(facts.service).contains(&address) {
        status::publish(facts, &checked.wanted, balancer, address, plan);
        // Only the annotation may still show whose the old one is.
        if let Some(old) = old_address {
            plan.annotations.insert(ADDRESS.into(), Some(old.to_string()));
        }
    }
}

/// Takes a lost floating IP out of the status. A load balancer in `ERROR` still loses that when it is made
/// internal, and another may get the address.
fn withdraw_lost_address(
    facts: Facts,
    checked: &CheckedService,
    balancer: &LoadBalancer,
    role: Role,
    plan: &mut Plan,
) {
    let has_none = facts.observation.floating_ips.get().is_some_and(|ips| ips.attached.is_none());
    let is_internal = role == Role::Guest || floating_ip::is_internal(facts, checked, balancer);
    if let Some(vip) = floating_ip::vip(&checked.wanted, balancer)
        && has_none
        && is_internal
        && !facts.service.ingress.is_empty()
    {
        status::publish(facts, &checked.wanted, balancer, vip, plan);
    }
}

fn is_working(facts: Facts, listener: &Listener) -> bool {
    let observation = facts.observation;
    let members = observation.pool_of(listener).and_then(|pool| observation.members_of(pool));
    listener.provisioning_status != ERROR
        && members.is_some_and(|members| members.hosts.len() > members.failed.len())
}

pub fn creation_id() -> ChangeId {
    Part::Ports.id("create the load balancer")
}

/// Creates the load balancer in one request, with all its ports, and with their members if there is room. If the
/// cloud rejects that, it is made empty, and the ports follow.
fn create(facts: Facts, wanted: &Wanted, wanted_ports: Vec<WantedPort>) -> Change {
    let names = &facts.observation.names;
    let network = if wanted.vip_port.is_none() { wanted.networks.network.as_ref() } else { None };
    let vip_address = requested_vip(wanted, facts.service.is_ipv6 || wanted.families == Families::Ipv6);
    let additional_vips = facts.lookups.second_vip_subnet.get().map(|subnet| {
        let address = requested_vip(wanted, subnet.range.addr().is_ipv6());
        [without_nulls(json!({"subnet_id": subnet.id, "ip_address": address}))]
    });
    let tags: Vec<_> = [&names.balancer, &names.owner_tag].into_iter().chain(&wanted.balancer_tags).collect();
    let fields = json!({"name": names.balancer, "description": names.description,
        "tags": tags, "provider": facts.config.provider,
        "flavor_id": wanted.flavor, "availability_zone": wanted.zone,
        "vip_port_id": wanted.vip_port, "vip_subnet_id": facts.lookups.vip_subnet.get(), "vip_network_id": network,
        "vip_address": vip_address, "additional_vips": additional_vips});
    let member_bytes: usize = facts.hosts.iter().map(Host::request_bytes).sum();
    let has_room = wanted_ports.len() * (member_bytes + PORT_BYTES) <= MOST_REQUEST_BYTES;
    let listener = |wanted_port: WantedPort| {
        let members = wanted_port.members?;
        let default_pool = NewPool {
            fields: wanted_port.pool.whole(),
            members: if has_room { Some(members) } else { None },
            healthmonitor: wanted_port.monitor.as_ref().map(first_monitor),
        };
        Some(NewListener { fields: wanted_port.listener.whole(), default_pool })
    };
    let id = creation_id();
    let is_empty = facts.config.is_serial || facts.rejected.contains(&id);
    let listeners =
        if is_empty { Vec::new() } else { wanted_ports.into_iter().filter_map(listener).collect() };
    let action =
        OctaviaAction::Create(Box::new(NewLoadBalancer { fields: without_nulls(fields), listeners }));
    let change = Change::new(id, format!("create the load balancer {}", names.balancer), action);
    if is_empty { change } else { divisible(change) }
}

/// `loadBalancerIP`, where it names the VIP of this family.
fn requested_vip(wanted: &Wanted, is_ipv6: bool) -> Option<IpAddr> {
    let requested = if wanted.is_internal.value { wanted.requested_ip } else { None };
    requested.or(wanted.requested_ipv6).filter(|address| address.is_ipv6() == is_ipv6)
}

/// A monitor as it is first made. Octavia leaves a port behind when it rejects a load balancer for one of its
/// parts. So a delay that most clouds reject is left out at first, and set afterwards.
fn first_monitor(monitor: &Object) -> Value {
    let delay = monitor.settings.get("delay").and_then(Value::as_i64);
    let may_be_rejected = monitor.kind == "UDP-CONNECT" && delay < Some(USUAL_SHORTEST_UDP_DELAY);
    if may_be_rejected { monitor.minimal() } else { monitor.whole() }
}

/// Deletes a load balancer in `ERROR`, so that it is made again, unless it was ever published. Clients may then
/// depend on its address.
fn discard(facts: Facts, balancer: &LoadBalancer, plan: &mut Plan) {
    let Facts { service, observation, .. } = facts;
    let id = &balancer.id;
    let was_published = match service.annotation(ID) {
        Some(published) => published == id,
        None => !service.ingress.is_empty() || service.annotation(ADDRESS).is_some(),
    };
    let is_only_ours = observation.role() == Some(Role::Owner) && balancer.service_tags().count() <= 1;
    let has_no_floating_ip = observation.floating_ips.get().is_some_and(|ips| ips.attached.is_none());
    if was_published || !is_only_ours || !has_no_floating_ip {
        plan.failures.push(format!(
            "the load balancer {id} is in ERROR, and takes no change. It is kept, since its address may be in use. {}",
            facts.cure_for_an_error(id)
        ));
        return;
    }
    plan.changes.push(Change::new(
        Part::Ports.id("replace the load balancer"),
        format!("replace the load balancer {id}, which is in ERROR"),
        OctaviaAction::Discard(Kind::LoadBalancer.delete(id).with("cascade", true)),
    ));
}

fn tag(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer, role: Role) -> Option<Change> {
    let names = &facts.observation.names;
    let uid_tag = if role == Role::Owner { &names.owner_tag } else { &names.guest_tag };
    let own = [names.balancer.clone(), uid_tag.clone()];
    let asked_for = wanted.balancer_tags.iter().cloned().chain(reservation::tag(facts));
    let tags = settings::with_tags(&balancer.tags, own.clone().into_iter().chain(asked_for.clone()))?;
    let summary = if own.iter().all(|tag| balancer.has_tag(tag)) {
        let new: Vec<_> = asked_for.filter(|tag| !balancer.has_tag(tag)).collect();
        format!("tag the load balancer {} with {}", balancer.id, new.join(", "))
    } else {
        format!("tag the load balancer {} as this Service's", balancer.id)
    };
    Some(Change::new(
        Part::Ports.id("tag the load balancer"),
        summary,
        OctaviaAction::Update(
            Kind::LoadBalancer.update(&balancer.id, &json!({"loadbalancer": {"tags": tags}})),
        ),
    ))
}

fn delete_duplicate(duplicate: &LoadBalancer) -> Option<Change> {
    let id = &duplicate.id;
    if duplicate.is_pending() || duplicate.service_tags().count() > 1 {
        return None;
    }
    Some(Change::new(
        Part::Address.id(format!("delete the load balancer {id}")),
        format!("delete the load balancer {id}, which was made twice"),
        OctaviaAction::DeleteDuplicate(Kind::LoadBalancer.delete(id).with("cascade", true)),
    ))
}
