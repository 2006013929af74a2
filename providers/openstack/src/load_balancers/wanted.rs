//! What a Service asks for, from its spec, its annotations, its class and the config.

use std::{net::IpAddr, ops::RangeInclusive, sync::Arc};

use ccm_provider::load_balancer::{Backend, Finalizer, Oversized, Service};
use ipnet::IpNet;

use super::{
    annotations::{
        Annotations, CERTIFICATE, HEALTH_MONITOR, ID, INTERNAL, KEEP_FLOATING_IP, SOURCE_RANGES, Setting,
        is_unread, means_no,
    },
    families::{Families, everywhere},
    unknown_annotations,
    values::{hostname, method, node_selector, requested_ip, source_ranges, tags},
};
use crate::config::load_balancers::{Config, MONITOR_RETRIES, Networks};

/// Octavia's bounds. It stores each number in 32 bits.
const MILLISECONDS: RangeInclusive<i64> = 0..=24 * 24 * 60 * 60 * 1000;
const SECONDS: RangeInclusive<i64> = 0..=i32::MAX as i64;
const CONNECTIONS: RangeInclusive<i64> = -1..=i32::MAX as i64;

/// Each annotation, its field in Octavia, its default and its bounds.
const LISTENER_NUMBERS: [(&str, &str, i64, RangeInclusive<i64>); 5] = [
    ("timeout-client-data", "timeout_client_data", 50_000, MILLISECONDS),
    ("timeout-member-data", "timeout_member_data", 50_000, MILLISECONDS),
    ("timeout-member-connect", "timeout_member_connect", 5000, MILLISECONDS),
    ("timeout-tcp-inspect", "timeout_tcp_inspect", 0, MILLISECONDS),
    ("connection-limit", "connection_limit", -1, CONNECTIONS),
];

#[derive(Clone, Debug)]
pub struct Wanted {
    /// The families of the addresses, and so of the clients. An internal IPv4 Service can name an IPv6 subnet.
    pub families: Families,
    /// The Service's first family, and its second if that has an address and some client is admitted to it.
    pub member_families: Families,
    pub is_internal: Setting<bool>,
    /// `loadBalancerIP`, unless it is the next field.
    pub requested_ip: Option<IpAddr>,
    /// `loadBalancerIP`, where it names the IPv6 address of a Service that has both.
    pub requested_ipv6: Option<IpAddr>,
    /// The source ranges of the addresses' families. Never empty.
    pub source_ranges: Setting<Arc<[IpNet]>>,
    pub networks: Networks,
    pub is_member_subnet_refused: bool,
    pub vip_port: Option<String>,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    pub method: Setting<Option<String>>,
    /// The TCP pools' protocol, under PROXY protocol.
    pub proxy: Setting<Option<&'static str>>,
    pub forwards_for: Setting<bool>,
    pub certificate: Setting<Option<String>>,
    /// The listener's numbers by their fields in Octavia, as the monitor's are.
    pub listener_numbers: [(&'static str, Setting<i64>); 5],
    pub has_monitor: Setting<bool>,
    pub monitor_numbers: [(&'static str, Setting<i64>); 4],
    pub hostname: Setting<Option<String>>,
    /// The user's own tags, for the load balancer, each listener and each pool.
    pub balancer_tags: Vec<String>,
    pub listener_tags: Vec<String>,
    pub pool_tags: Vec<String>,
    node_selector: Option<String>,
    pub problems: Problems,
}

/// What is wrong with a Service, by what it costs. None of it stops the members or the restrictions.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    /// The Service asks for less exposure, and cannot have that. So nothing more is exposed than is already.
    pub of_exposure: Vec<String>,
    /// It is not known where the Service is to be reached. So no load balancer and no floating IP is made,
    /// since neither can be moved later.
    pub of_place: Vec<String>,
    /// The problems that each cost only their own setting.
    pub of_settings: Vec<String>,
    /// A bad `keep-floatingip`, which keeps the address, since that can be undone.
    pub of_keeping: Option<String>,
}

impl Wanted {
    pub fn read(service: &Service, config: &Config) -> Self {
        Self::read_for(service, config, Families::of(service))
    }

    pub fn read_for(service: &Service, config: &Config, families: Families) -> Self {
        let mut given = Annotations::of(service);
        let mut problems = Problems::default();

        // IPv6 has no floating IP.
        let is_forced = config.is_internal || families == Families::Ipv6;
        let is_internal = is_internal(service, is_forced, &mut given, &mut problems);
        let source_ranges: Setting<Arc<[IpNet]>> = match source_ranges(service, families) {
            Ok(ranges) => Setting::given(ranges.into()),
            Err(problem) => {
                problems.of_exposure.push(problem);
                Setting::refused(families.everywhere().into())
            }
        };
        let admits_both = source_ranges.value.iter().any(|range| range.addr().is_ipv6() != service.is_ipv6);
        let member_families = if families == Families::Both && admits_both {
            families
        } else {
            Families::only(service.is_ipv6)
        };
        let certificate = given.text(CERTIFICATE, given.unless_empty(CERTIFICATE, &config.certificate));
        problems.of_exposure.extend(given.take_problems());
        if service.oversized.contains(&Oversized::Annotations) {
            let most = Service::MOST_ANNOTATIONS;
            problems.of_exposure.push(format!("the Service has more than the limit of {most} annotations"));
        }

        let (networks, is_member_subnet_refused) = networks(service, &mut given, config, is_internal.value);
        let vip_port = given.text("port-id", None).value;
        let flavor = given.text("flavor-id", given.unless_empty("flavor-id", &config.flavor)).value;
        let zone =
            given.text("availability-zone", given.unless_empty("availability-zone", &config.zone)).value;
        given.text(ID, None);
        problems.of_place.extend(given.take_problems());
        let mut requested_ip = requested_ip(service, families).unwrap_or_else(|problem| {
            problems.of_place.push(problem);
            None
        });
        let requested_ipv6 = requested_ip.take_if(|ip| ip.is_ipv6() && families == Families::Both);

        given.flag(KEEP_FLOATING_IP, false);
        problems.of_keeping = given.take_problems().pop();
        let has_monitor = has_monitor(service, config, &mut given);
        let (proxy, forwards_for) = client_address(&mut given);
        let default_selector = given.unless_empty("node-selector", &config.node_selector);
        let mut wanted = Self {
            families,
            member_families,
            is_internal,
            requested_ip,
            requested_ipv6,
            source_ranges,
            networks,
            is_member_subnet_refused,
            vip_port,
            flavor,
            zone,
            method: given.read("lb-method", config.method.clone(), method),
            proxy,
            forwards_for,
            certificate,
            listener_numbers: LISTENER_NUMBERS
                .map(|(name, field, default, allowed)| (field, given.number(name, default, allowed))),
            has_monitor,
            monitor_numbers: monitor_numbers(&mut given, config),
            hostname: given.read("hostname", None, hostname),
            balancer_tags: given.read("load-balancer-tags", Vec::new(), tags).value,
            listener_tags: given.read("listener-tags", Vec::new(), tags).value,
            pool_tags: given.read("pool-tags", Vec::new(), tags).value,
            node_selector: given.read("node-selector", default_selector, node_selector).value,
            problems,
        };
        wanted.problems.of_settings.extend(given.take_problems());
        for unknown in unknown_annotations::find(service, &given.into_known()) {
            if unknown.protection.is_some_and(|key| !wanted.has_protection(key)) {
                wanted.problems.of_exposure.push(unknown.message);
            } else {
                wanted.problems.of_settings.push(unknown.message);
            }
        }
        wanted
    }

    /// Whether only some sources of a family are admitted. A family with none at all gets no members.
    pub fn is_restricted(&self) -> bool {
        let ranges = &self.source_ranges.value;
        ranges.iter().any(|range| !ranges.contains(&everywhere(range.addr().is_ipv6())))
    }

    fn has_protection(&self, key: &str) -> bool {
        match key {
            INTERNAL => self.is_internal.value,
            SOURCE_RANGES => self.is_restricted(),
            _ => self.certificate.value.is_some(),
        }
    }

    pub fn selects(&self, backend: &Backend) -> bool {
        let terms = self.node_selector.iter().flat_map(|text| text.split(',')).map(str::trim);
        terms.filter(|term| !term.is_empty()).all(|term| {
            let (key, value) = term.split_once('=').unwrap_or((term, ""));
            backend.labels.get(key.trim()).is_some_and(|label| value.is_empty() || label == value.trim())
        })
    }
}

fn is_internal(
    service: &Service,
    is_forced: bool,
    given: &mut Annotations,
    problems: &mut Problems,
) -> Setting<bool> {
    let annotated = given.flag(INTERNAL, false);
    if is_forced || service.annotation(INTERNAL).is_some_and(means_no) {
        problems.of_settings.extend(given.take_problems());
    }
    if is_forced { Setting::given(true) } else { annotated }
}

/// Whether the pools get monitors. Where nothing says, the policy `Local` asks for them.
fn has_monitor(service: &Service, config: &Config, given: &mut Annotations) -> Setting<bool> {
    let Setting { value, is_refused } = given.flag(HEALTH_MONITOR, config.creates_monitors);
    let is_local = service.health_check_node_port.is_some();
    match value {
        Some(value) => Setting { value, is_refused },
        // A load balancer that is taken over keeps what it has, since a new monitor would change its members.
        None if is_local && service.finalizer == Finalizer::Inherited => Setting::refused(false),
        None => Setting { value: is_local, is_refused },
    }
}

/// The two ways to tell a pod the client's address: PROXY protocol, and the header X-Forwarded-For.
fn client_address(given: &mut Annotations) -> (Setting<Option<&'static str>>, Setting<bool>) {
    let proxy = given.read("proxy-protocol", None, |text| match text {
        "true" | "v1" => Ok(Some("PROXY")),
        "v2" => Ok(Some("PROXYV2")),
        "false" => Ok(None),
        _ => Err("one of true, false, v1, v2".into()),
    });
    let forwards_for = given.flag("x-forwarded-for", false);
    if proxy.value.is_some() && forwards_for.value {
        given.reject("proxy-protocol", "and x-forwarded-for cannot both be on");
        return (Setting::refused(None), Setting::refused(false));
    }
    (proxy, forwards_for)
}

fn monitor_numbers(given: &mut Annotations, config: &Config) -> [(&'static str, Setting<i64>); 4] {
    let default = config.timing;
    let mut read = |name, default: u32, allowed| given.number(name, default.into(), allowed);
    [
        ("delay", read("health-monitor-delay", default.delay_seconds, SECONDS)),
        ("timeout", read("health-monitor-timeout", default.timeout_seconds, SECONDS)),
        ("max_retries", read("health-monitor-max-retries", default.successes, MONITOR_RETRIES)),
        ("max_retries_down", read("health-monitor-max-retries-down", default.failures, MONITOR_RETRIES)),
    ]
}

/// The Service's networks, and whether the members' subnet is in doubt. The order of precedence is the Go
/// controller's, so that both put a load balancer in the same place.
fn networks(
    service: &Service,
    given: &mut Annotations,
    config: &Config,
    is_internal: bool,
) -> (Networks, bool) {
    let (annotated, problem) = Networks::read(|name| given.text(name, None).value);
    // An internal Service gets no floating IP, so its place does not depend on that.
    if !is_internal && let Some(problem) = problem {
        given.reject("floating-subnet", &problem);
    }
    let Setting { value: class, is_refused: is_class_refused } =
        given.read("class", Networks::default(), |name| {
            config.classes.get(name).cloned().ok_or("the name of a [LoadBalancerClass]".into())
        });
    let is_member_subnet_refused = is_unread(service, "loadbalancer.openstack.org/member-subnet-id")
        || (is_class_refused && annotated.member_subnet.is_none());
    let mut keys = config.networks.clone();
    keys.floating_network = given.unless_empty("floating-network-id", &keys.floating_network);
    let either = |annotated: Option<String>, class: Option<String>| {
        if is_internal { annotated.or(class) } else { class.or(annotated) }
    };
    let networks = Networks {
        network: either(annotated.network, class.network).or(keys.network),
        subnet: either(annotated.subnet, class.subnet).or(keys.subnet),
        member_subnet: annotated.member_subnet.or(class.member_subnet).or(keys.member_subnet),
        floating_network: class.floating_network.or(annotated.floating_network).or(keys.floating_network),
        floating_subnets: class.floating_subnets.or(annotated.floating_subnets).or(keys.floating_subnets),
    };
    (networks, is_member_subnet_refused)
}
