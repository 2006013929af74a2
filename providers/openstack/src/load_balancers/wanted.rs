//! What a Service asks for, from its spec, its annotations, its class and the config.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Backend, Error, Finalizer, Protocol, Service};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::annotations::{Annotations, HEALTH_MONITOR, INTERNAL, KEEP_FLOATING_IP};
use crate::config::load_balancers::{Config, METHODS, MonitorTiming, Networks};

/// Each annotation, its field in Octavia, and its default in milliseconds.
const TIMEOUTS: [(&str, &str, u32); 4] = [
    ("timeout-client-data", "timeout_client_data", 50_000),
    ("timeout-member-data", "timeout_member_data", 50_000),
    ("timeout-member-connect", "timeout_member_connect", 5000),
    ("timeout-tcp-inspect", "timeout_tcp_inspect", 0),
];

#[derive(Debug)]
pub struct Wanted {
    pub is_internal: bool,
    pub requested_ip: Option<IpAddr>,
    /// Those of the Service's family. Never empty.
    pub source_ranges: Vec<IpNet>,
    pub networks: Networks,
    pub vip_port: Option<String>,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    pub method: Option<String>,
    /// The pools' protocol, under PROXY protocol.
    pub proxy: Option<&'static str>,
    pub forwards_for: bool,
    pub certificate: Option<String>,
    pub timeouts: [(&'static str, u32); 4],
    pub connection_limit: i32,
    pub monitor: Option<MonitorTiming>,
    /// Whether only `externalTrafficPolicy: Local` asks for the monitor.
    pub is_monitor_implied: bool,
    pub hostname: Option<String>,
    node_selector: Option<String>,
}

impl Wanted {
    pub fn read(service: &Service, config: &Config) -> Result<Self, Error> {
        let (mut given, mut problems) = (Annotations::of(service), Vec::new());
        let is_internal = given.flag(INTERNAL).unwrap_or(false) || config.is_internal || service.is_ipv6;
        given.flag(KEEP_FLOATING_IP);
        let timing = timing(&mut given, config.timing);
        let has_monitor = given.flag(HEALTH_MONITOR).or(config.creates_monitors);
        // A load balancer that is taken over keeps its members as they are, and a monitor would change them.
        let is_monitor_implied = has_monitor.is_none()
            && service.health_check_node_port.is_some()
            && service.finalizer != Finalizer::Inherited;
        let wanted = Self {
            is_internal,
            requested_ip: requested_ip(service, &mut problems),
            source_ranges: source_ranges(service, &mut problems),
            networks: networks(&mut given, config, is_internal),
            vip_port: given.text("port-id"),
            flavor: given.text("flavor-id").or(config.flavor.clone()),
            zone: given.text("availability-zone").or(config.zone.clone()),
            method: given.choice("lb-method", &METHODS).or(config.method.clone()),
            proxy: match given.choice("proxy-protocol", &["true", "false", "v1", "v2"]).as_deref() {
                Some("true" | "v1") => Some("PROXY"),
                Some("v2") => Some("PROXYV2"),
                _ => None,
            },
            forwards_for: given.flag("x-forwarded-for").unwrap_or(false),
            certificate: given.text("default-tls-container-ref").or(config.certificate.clone()),
            timeouts: TIMEOUTS.map(|(name, field, default)| (field, given.number(name).unwrap_or(default))),
            connection_limit: given.number("connection-limit").unwrap_or(-1),
            monitor: has_monitor.unwrap_or(is_monitor_implied).then_some(timing),
            is_monitor_implied,
            hostname: given.text("hostname"),
            node_selector: given.text("node-selector").or(config.node_selector.clone()),
        };
        problems.extend(given.into_problems());
        problems.extend(wanted.conflicts(service));
        if problems.is_empty() { Ok(wanted) } else { Err(Error::Refused(problems.join("; "))) }
    }

    /// Whether some source is shut out.
    pub fn is_restricted(&self) -> bool {
        self.source_ranges.iter().all(|range| range.prefix_len() > 0)
    }

    pub fn selects(&self, backend: &Backend) -> bool {
        let terms = self.node_selector.iter().flat_map(|text| text.split(',')).map(str::trim);
        terms.filter(|term| !term.is_empty()).all(|term| match term.split_once('=') {
            Some((key, value)) => backend.labels.get(key.trim()).is_some_and(|label| label == value.trim()),
            None => backend.labels.contains_key(term),
        })
    }

    fn conflicts(&self, service: &Service) -> Vec<String> {
        let mut problems = Vec::new();
        if self.proxy.is_some() && self.forwards_for {
            problems.push("proxy-protocol and x-forwarded-for cannot both be on".into());
        }
        let needs_tcp = self.proxy.is_some() || self.forwards_for || self.certificate.is_some();
        for port in &service.ports {
            if needs_tcp && port.protocol != Protocol::Tcp {
                problems.push(format!(
                    "{port} cannot have proxy-protocol, x-forwarded-for or default-tls-container-ref"
                ));
            }
            if port.node_port.is_none() {
                problems.push(format!("{port} has no nodePort; set allocateLoadBalancerNodePorts to true"));
            }
        }
        problems
    }
}

fn timing(given: &mut Annotations, default: MonitorTiming) -> MonitorTiming {
    MonitorTiming {
        delay_seconds: given.number("health-monitor-delay").unwrap_or(default.delay_seconds),
        timeout_seconds: given.number("health-monitor-timeout").unwrap_or(default.timeout_seconds),
        successes: given.number("health-monitor-max-retries").unwrap_or(default.successes),
        failures: given.number("health-monitor-max-retries-down").unwrap_or(default.failures),
    }
}

/// The order of precedence is the Go controller's, so that both put a load balancer in the same place.
fn networks(given: &mut Annotations, config: &Config, is_internal: bool) -> Networks {
    let annotated = Networks::read(|name| given.text(name)).unwrap_or_else(|problem| {
        given.reject("floating-subnet", &problem);
        Networks::default()
    });
    let mut class = Networks::default();
    if let Some(name) = given.text("class") {
        match config.classes.get(&name) {
            Some(known) => class = known.clone(),
            None => given.reject("class", &format!("names {name:?}, which is no [LoadBalancerClass]")),
        }
    }
    let keys = config.networks.clone();
    let either = |annotated: Option<String>, class: Option<String>| {
        if is_internal { annotated.or(class) } else { class.or(annotated) }
    };
    Networks {
        network: either(annotated.network, class.network).or(keys.network),
        subnet: either(annotated.subnet, class.subnet).or(keys.subnet.clone()),
        member_subnet: annotated.member_subnet.or(class.member_subnet).or(keys.member_subnet).or(keys.subnet),
        floating_network: class.floating_network.or(annotated.floating_network).or(keys.floating_network),
        floating_subnets: class.floating_subnets.or(annotated.floating_subnets).or(keys.floating_subnets),
    }
}

fn requested_ip(service: &Service, problems: &mut Vec<String>) -> Option<IpAddr> {
    let text = service.requested_ip.as_ref()?;
    let ip = text.parse().ok().filter(|ip: &IpAddr| ip.is_ipv6() == service.is_ipv6);
    if ip.is_none() {
        problems.push(format!("loadBalancerIP {text:?} is not an address of the Service's first IP family"));
    }
    ip
}

fn source_ranges(service: &Service, problems: &mut Vec<String>) -> Vec<IpNet> {
    if service.source_ranges.is_empty() {
        return vec![everywhere(service.is_ipv6)];
    }
    let mut ranges = Vec::new();
    for text in &service.source_ranges {
        match text.parse::<IpNet>() {
            Ok(range) if range.addr().is_ipv6() == service.is_ipv6 => ranges.push(range.trunc()),
            // No client of the other family can reach the address anyway.
            Ok(_) => {}
            Err(_) => problems.push(format!("the source range {text:?} is not a CIDR")),
        }
    }
    if ranges.is_empty() {
        problems.push("no source range is of the Service's first IP family".into());
    }
    ranges.sort();
    ranges.dedup();
    ranges
}

pub fn everywhere(is_ipv6: bool) -> IpNet {
    if is_ipv6 { Ipv6Net::default().into() } else { Ipv4Net::default().into() }
}
