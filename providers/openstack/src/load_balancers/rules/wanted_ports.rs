//! The listener, pool, members and monitor that one port of a Service calls for.

use std::collections::HashMap;

use ccm_provider::load_balancer::{Port, Protocol};
use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::{Facts, checked::CheckedService, sharing, source_ranges};
use crate::load_balancers::{
    annotations::Setting,
    capabilities::Feature,
    change::Plan,
    families::Families,
    members::Members,
    objects::{FORWARDED_FOR, Listener, Monitor, Pool},
    wanted::Wanted,
};

const TLS: &str = "TERMINATED_HTTPS";

/// The listener, pool, members and monitor that one port calls for.
pub struct WantedPort<'a> {
    pub port: Port,
    /// The Service's listener that has this port now, of whichever protocol.
    pub present: Option<&'a Listener>,
    /// Whether the Service no longer has this port, which stays only until the one that replaces it works.
    pub is_outgoing: bool,
    pub listener: Object,
    /// The source ranges, or `None` where the listener does not enforce them.
    pub source_ranges: Option<Vec<IpNet>>,
    pub families: Families,
    pub pool: Object,
    pub method: String,
    /// The members, or `None` if it is not known which port of the nodes takes the traffic.
    pub members: Option<Members>,
    pub monitor: Option<Object>,
}

/// A listener, a pool or a monitor, as it should be.
#[derive(Clone)]
pub struct Object {
    /// The protocol or type. To change that, the object must be made again.
    pub kind: &'static str,
    /// The fields without which the object must not be made.
    required: Value,
    /// The fields that can be changed.
    pub settings: Map<String, Value>,
    /// The tags that the user asks for.
    pub tags: Vec<String>,
}

impl Object {
    pub fn name(&self) -> &str {
        self.required.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// The body that creates the object with every setting.
    pub fn whole(&self) -> Value {
        let mut body = self.required.clone();
        if let Some(fields) = body.as_object_mut() {
            fields.extend(self.settings.clone());
        }
        without_nulls(body)
    }

    /// The body that creates the object with no setting that the cloud could reject and we could do without.
    pub fn minimal(&self) -> Value {
        without_nulls(self.required.clone())
    }
}

pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Where a refused setting finds its last working value: on the port's own objects, or else on another port's.
#[derive(Clone, Copy)]
struct LastWorking<'a> {
    listener: Option<&'a Listener>,
    pool: Option<&'a Pool>,
    monitor: Option<&'a Monitor>,
}

impl LastWorking<'_> {
    fn certificate(self) -> Option<String> {
        self.listener?.certificate().map(str::to_owned)
    }
}

/// What each of the Service's ports calls for. A new port that cannot be served is left out, and the plan says why.
/// Listeners are matched by port and transport, never by name, since ports can be reordered.
pub fn wanted_ports<'a>(facts: Facts<'a>, checked: &CheckedService, plan: &mut Plan) -> Vec<WantedPort<'a>> {
    let observation = facts.observation;
    let by_port: HashMap<_, _> =
        observation.listeners.iter().map(|listener| (listener.place(), listener)).collect();
    let mut wanted_ports = Vec::new();
    for (index, &port) in facts.service.ports.iter().enumerate() {
        let mut present = by_port.get(&(port.port, port.protocol)).copied();
        let foreign = present.take_if(|listener| !observation.owns(listener));
        if let Some(other) = foreign {
            plan.refusals.push(sharing::why_taken(facts, port, other));
        }
        let is_free = present.is_none() && foreign.is_none();
        let claimant = if is_free { sharing::earlier_claimant(facts, port) } else { None };
        if let Some(other) = &claimant {
            plan.refusals
                .push(format!("{port} of the load balancer is for the Service {other}. Choose another port"));
        }
        if port.node_port.is_none() {
            plan.refusals.push(format!("{port} has no nodePort; set allocateLoadBalancerNodePorts to true"));
        }
        let mut lack = None;
        if port.protocol == Protocol::Sctp {
            lack = facts.capabilities.lack(Feature::Sctp, &port.to_string());
        }
        plan.refusals.extend(lack.clone());
        let may_be_made =
            lack.is_none() && checked.may_expose && is_free && claimant.is_none() && port.node_port.is_some();
        let is_withheld = present.is_none() && !may_be_made;
        if !is_withheld {
            wanted_ports.push(wanted_port(facts, checked, index, port, present, plan));
        }
        let members = present.and_then(|listener| observation.members_of(observation.pool_of(listener)?));
        if members.is_none_or(|members| members.hosts.is_empty())
            && let Some(old) = predecessor(facts, port)
        {
            let old_port = Port::new(port.protocol, old.protocol_port, port.node_port);
            if is_withheld {
                plan.refusals.push(format!("{old_port} stays until {port} can be served"));
            }
            wanted_ports.push(WantedPort {
                is_outgoing: true,
                ..wanted_port(facts, checked, index, old_port, Some(old), plan)
            });
        }
    }
    wanted_ports
}

/// The listener that may lead to this port's node port under a number that the Service no longer has.
fn predecessor<'a>(facts: Facts<'a>, port: Port) -> Option<&'a Listener> {
    let Facts { service, observation, .. } = facts;
    observation.own_listeners().find(|listener| {
        let Some(pool) = observation.pool_of(listener) else { return false };
        let members = observation.members_of(pool);
        let leads_there =
            members.is_none_or(|members| members.ports.keys().any(|&(to, _)| Some(to) == port.node_port));
        let is_wanted = || service.ports.iter().any(|other| (other.port, other.protocol) == listener.place());
        leads_there && listener.place().1 == port.protocol && !is_wanted()
    })
}

fn wanted_port<'a>(
    facts: Facts<'a>,
    checked: &CheckedService,
    index: usize,
    port: Port,
    present: Option<&'a Listener>,
    plan: &mut Plan,
) -> WantedPort<'a> {
    let Facts { service, observation, .. } = facts;
    let wanted = &checked.wanted;
    let alike = || observation.own_listeners().filter(|listener| listener.place().1 == port.protocol);
    let last_listener = present.or_else(|| alike().next());
    let own_pool = present.and_then(|listener| observation.pool_of(listener));
    let last_pool = own_pool.or_else(|| alike().find_map(|listener| observation.pool_of(listener)));
    let pools = own_pool.into_iter().chain(observation.own_pools());
    let mut monitors = pools.filter_map(|pool| observation.monitor_of(pool).flatten());
    let last_monitor = monitors.find(|monitor| !monitor.has_first_settings());
    let last = LastWorking { listener: last_listener, pool: last_pool, monitor: last_monitor };

    let mut ranges = match present {
        Some(listener) => source_ranges::replacing(checked, &listener.source_ranges(wanted.families)),
        None => wanted.source_ranges.value.to_vec(),
    };
    if ranges.is_empty() {
        ranges.push(source_ranges::nobody(wanted.families == Families::Ipv6));
    }
    let is_as_asked = !wanted.source_ranges.is_refused && ranges == *wanted.source_ranges.value;
    if !is_as_asked && facts.has(Feature::SourceRanges) {
        plan.refusals.push(format!("{port} admits {}", source_ranges::describe(&ranges)));
    }
    let source_ranges = if facts.has(Feature::SourceRanges) { Some(ranges) } else { None };

    let mut kind = listener_kind(wanted, port, last);
    let mut proxy = wanted.proxy.or_last(last.pool.map(Pool::proxy));
    // A listener's replacement is a new listener, which is not made while exposure is held.
    if !checked.may_expose
        && let Some(present) = present.filter(|present| present.protocol != kind)
    {
        plan.refusals.push(format!("{port} keeps its protocol, {}", present.protocol));
        kind = ["HTTP", TLS].into_iter().find(|&kind| present.protocol == kind).unwrap_or("TCP");
        proxy = last.pool.and_then(Pool::proxy);
    }
    let listener = listener(facts, wanted, index, port, last, kind, source_ranges.as_deref());

    let has_monitor = wanted
        .has_monitor
        .or_last(last_pool.map(|_| observation.own_pools().any(|pool| pool.monitor_id().is_some())));
    let has_monitor = has_monitor && (port.protocol != Protocol::Sctp || facts.has(Feature::SctpMonitor));
    let over_http =
        if port.protocol == Protocol::Tcp { Feature::HttpMonitor } else { Feature::HttpMonitorOnUdp };
    let monitor_port =
        if has_monitor && facts.has(over_http) { service.health_check_node_port } else { None };
    let port_in_use =
        own_pool.and_then(|pool| observation.members_of(pool)?.ports.keys().next()).map(|&(port, _)| port);
    let members = port.node_port.or(port_in_use).map(|node_port| Members {
        hosts: facts.hosts.clone(),
        port: node_port,
        monitor_port,
        subnets: facts.lookups.member_subnet.clone(),
        moves_to: if facts.has(Feature::SubnetChange) { wanted.networks.member_subnet.clone() } else { None },
        has_weights: facts.has(Feature::Weights),
    });
    let name = observation.names.child("monitor", index);
    let method = method(facts, wanted, port, last);
    let monitor =
        if has_monitor { Some(monitor(port, wanted, name, last, monitor_port.is_some())) } else { None };
    WantedPort {
        port,
        present,
        is_outgoing: false,
        pool: pool(facts, wanted, index, pool_kind(port, kind, proxy), &method),
        method,
        families: wanted.families,
        listener,
        source_ranges,
        members,
        monitor,
    }
}

/// The listener's protocol. TLS and X-Forwarded-For are for the TCP ports alone.
fn listener_kind(wanted: &Wanted, port: Port, last: LastWorking) -> &'static str {
    if port.protocol != Protocol::Tcp {
        port.protocol.as_str()
    } else if wanted.certificate.clone().or_last(Some(last.certificate())).is_some() {
        TLS
    } else if wanted.forwards_for.or_last(last.listener.map(Listener::forwards_for)) {
        "HTTP"
    } else {
        "TCP"
    }
}

fn listener(
    facts: Facts,
    wanted: &Wanted,
    index: usize,
    port: Port,
    last: LastWorking,
    kind: &'static str,
    ranges: Option<&[IpNet]>,
) -> Object {
    let names = &facts.observation.names;
    let forwards_for = wanted.forwards_for.or_last(last.listener.map(Listener::forwards_for));
    let mut certificate = None;
    if kind == TLS {
        certificate = wanted.certificate.clone().or_last(Some(last.certificate())).or(last.certificate());
    }

    let mut settings = Map::new();
    if facts.has(Feature::ListenerLimits) {
        settings.extend(numbers(&wanted.listener_numbers, last.listener.map(|last| &last.settings)));
    }
    if facts.has(Feature::Http) {
        settings.insert("default_tls_container_ref".into(), json!(certificate));
        let has_header = forwards_for && matches!(kind, "HTTP" | TLS);
        let headers = if has_header { json!({FORWARDED_FOR: "true"}) } else { Value::Null };
        settings.insert("insert_headers".into(), headers);
    }
    let ranges: Option<Vec<_>> = ranges.map(|ranges| ranges.iter().map(ToString::to_string).collect());
    let tags: Vec<_> = [&names.balancer, &names.owner_tag].into_iter().chain(&wanted.listener_tags).collect();
    let required = json!({"name": names.child("listener", index), "protocol": kind, "protocol_port": port.port,
        "tags": tags, "allowed_cidrs": ranges, "default_tls_container_ref": certificate});
    Object { kind, required, settings, tags: wanted.listener_tags.clone() }
}

/// The pool's protocol. PROXY protocol is for the TCP ports alone.
fn pool_kind(port: Port, listener_kind: &str, proxy: Option<&'static str>) -> &'static str {
    match proxy {
        Some(proxy) if port.protocol == Protocol::Tcp => proxy,
        _ if matches!(listener_kind, "HTTP" | TLS) => "HTTP",
        _ => port.protocol.as_str(),
    }
}

fn default_method(facts: Facts) -> &'static str {
    if facts.has(Feature::RoundRobin) { "ROUND_ROBIN" } else { "SOURCE_IP_PORT" }
}

/// The pool's method. Without persistence, only `SOURCE_IP` keeps a client on one node. OVN then balances all ports
/// of a protocol by the method of the newest pool, so a new pool does not take that away from another.
fn method(facts: Facts, wanted: &Wanted, port: Port, last: LastWorking) -> String {
    if !facts.has(Feature::Persistence) {
        let has_a_pool = last.listener.is_some_and(|listener| {
            listener.protocol_port == port.port && listener.default_pool_id.is_some()
        });
        let keeps_clients =
            |pool: &Pool| pool.protocol == port.protocol.as_str() && pool.lb_algorithm == "SOURCE_IP";
        if facts.service.has_client_ip_affinity
            || (!has_a_pool && facts.observation.pools.values().any(keeps_clients))
        {
            return "SOURCE_IP".into();
        }
    }
    let method = wanted.method.clone().or_last(last.pool.map(|pool| Some(pool.lb_algorithm.clone())));
    method.unwrap_or(default_method(facts).into())
}

fn pool(facts: Facts, wanted: &Wanted, index: usize, kind: &'static str, method: &str) -> Object {
    let mut settings = Map::new();
    let mut first_method = method;
    if facts.has(Feature::MethodChange) {
        settings.insert("lb_algorithm".into(), json!(method));
        first_method = default_method(facts);
    }
    if facts.has(Feature::Persistence) {
        let persistence =
            if facts.service.has_client_ip_affinity { json!({"type": "SOURCE_IP"}) } else { Value::Null };
        settings.insert("session_persistence".into(), persistence);
    }
    let name = facts.observation.names.child("pool", index);
    let tags = wanted.pool_tags.clone();
    let first_tags = if tags.is_empty() { None } else { Some(&tags) };
    let required = json!({"name": name, "protocol": kind, "lb_algorithm": first_method, "tags": first_tags});
    Object { kind, required, settings, tags }
}

fn monitor(port: Port, wanted: &Wanted, name: String, last: LastWorking, is_http: bool) -> Object {
    let kind = match port.protocol {
        _ if is_http => "HTTP",
        Protocol::Udp => "UDP-CONNECT",
        other => other.as_str(),
    };
    let mut required = json!({"name": name, "type": kind, "delay": 5, "timeout": 3, "max_retries": 1});
    if is_http && let Some(fields) = required.as_object_mut() {
        let request = [("http_method", "GET"), ("url_path", "/healthz"), ("expected_codes", "200")];
        fields.extend(request.map(|(field, value)| (field.into(), value.into())));
    }
    Object {
        kind,
        required,
        settings: numbers(&wanted.monitor_numbers, last.monitor.map(|last| &last.settings)),
        tags: Vec::new(),
    }
}

fn numbers(wanted: &[(&str, Setting<i64>)], last: Option<&Map<String, Value>>) -> Map<String, Value> {
    let number = |&(field, setting): &(&str, Setting<i64>)| {
        let last = last.and_then(|fields| fields.get(field)?.as_i64());
        (field.to_owned(), setting.or_last(last).into())
    };
    wanted.iter().map(number).collect()
}
