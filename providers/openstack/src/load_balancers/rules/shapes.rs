//! The listener, pool, members and monitor that one port of a Service calls for.

use ccm_provider::load_balancer::{Port, Protocol};
use serde_json::{Value, json};

use super::{Facts, is_ovn};
use crate::load_balancers::{members::Members, wanted::Wanted};

pub const FORWARDED_FOR: &str = "X-Forwarded-For";

pub struct Shape {
    pub port: Port,
    pub listener: Object,
    pub pool: Object,
    pub members: Members,
    pub monitor: Option<Object>,
}

pub struct Object {
    /// Its protocol or type. To change that, it must be made again.
    pub kind: &'static str,
    /// The fields that are sent only when it is made.
    fixed: Value,
    /// The fields that can be changed.
    pub settings: Value,
}

impl Object {
    /// The body that creates it.
    pub fn with(&self, more: Value) -> Value {
        let parts = [&self.fixed, &self.settings, &more].into_iter().filter_map(Value::as_object);
        without_nulls(parts.flatten().map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Two listeners can share a port only if this differs.
pub fn transport_of(listener_protocol: &str) -> Protocol {
    match listener_protocol {
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => Protocol::Tcp,
    }
}

pub fn shapes(facts: Facts, wanted: &Wanted) -> Vec<Shape> {
    let is_ovn = is_ovn(facts.config, facts.observation);
    // OVN can probe only a member's own port.
    let monitor_port = facts.service.health_check_node_port.filter(|_| wanted.monitor.is_some() && !is_ovn);
    let subnet = wanted.networks.member_subnet.as_ref().or(facts.lookups.vip_subnet.as_ref());
    let names = &facts.observation.names;
    let shape = |(index, &port): (usize, &Port)| Shape {
        port,
        listener: listener(port, wanted, is_ovn, names.child("listener", index), &names.balancer),
        pool: pool(port, wanted, is_ovn, names.child("pool", index), facts.service.has_client_ip_affinity),
        members: Members {
            hosts: facts.hosts.clone(),
            port: port.node_port.unwrap_or_default(),
            monitor_port,
            subnet: subnet.cloned(),
        },
        monitor: monitor(port, wanted, names.child("monitor", index), monitor_port.is_some()),
    };
    facts.service.ports.iter().enumerate().map(shape).collect()
}

fn listener(port: Port, wanted: &Wanted, is_ovn: bool, name: String, tag: &str) -> Object {
    let kind = match (&wanted.certificate, wanted.forwards_for) {
        (Some(_), _) => "TERMINATED_HTTPS",
        (None, true) => "HTTP",
        (None, false) => port.protocol.as_str(),
    };
    let mut settings = Vec::new();
    if !is_ovn {
        let ranges = Vec::from_iter(wanted.source_ranges.iter().map(ToString::to_string));
        settings.extend(wanted.timeouts.map(|(field, milliseconds)| (field, json!(milliseconds))));
        settings.extend([
            ("connection_limit", json!(wanted.connection_limit)),
            ("allowed_cidrs", json!(ranges)),
            ("default_tls_container_ref", json!(wanted.certificate)),
            ("insert_headers", json!(wanted.forwards_for.then(|| json!({FORWARDED_FOR: "true"})))),
        ]);
    }
    let fixed = json!({"name": name, "protocol": kind, "protocol_port": port.port, "tags": [tag]});
    Object { kind, fixed, settings: settings.into_iter().collect() }
}

fn pool(port: Port, wanted: &Wanted, is_ovn: bool, name: String, has_affinity: bool) -> Object {
    let is_http = wanted.forwards_for || wanted.certificate.is_some();
    let kind = wanted.proxy.unwrap_or(if is_http { "HTTP" } else { port.protocol.as_str() });
    let method = wanted.method.as_deref().unwrap_or(if is_ovn { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" });
    let persistence = has_affinity.then(|| json!({"type": "SOURCE_IP"}));
    let settings = json!({"lb_algorithm": method, "session_persistence": persistence});
    Object { kind, fixed: json!({"name": name, "protocol": kind}), settings }
}

fn monitor(port: Port, wanted: &Wanted, name: String, is_http: bool) -> Option<Object> {
    let timing = wanted.monitor?;
    let settings = json!({"delay": timing.delay_seconds, "timeout": timing.timeout_seconds,
        "max_retries": timing.successes, "max_retries_down": timing.failures});
    if is_http {
        let fixed = json!({"name": name, "type": "HTTP", "http_method": "GET", "url_path": "/healthz",
            "expected_codes": "200"});
        return Some(Object { kind: "HTTP", fixed, settings });
    }
    let kind = if port.protocol == Protocol::Udp { "UDP-CONNECT" } else { port.protocol.as_str() };
    Some(Object { kind, fixed: json!({"name": name, "type": kind}), settings })
}
