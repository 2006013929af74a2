//! `[LoadBalancer]` and `[LoadBalancerClass]` in cloud.conf.

use std::{collections::BTreeMap, ops::RangeInclusive};

use ccm_cloud_config::{CloudConfig, Section};
use ccm_provider::Setup;
use jiff::SignedDuration;

use super::floating_subnets::FloatingSubnets;

const SECTION: &str = "LoadBalancer";
const CLASS: &str = "LoadBalancerClass";
pub const METHODS: [&str; 4] = ["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"];
pub const MONITOR_RETRIES: RangeInclusive<i64> = 1..=10;

#[derive(Debug)]
pub struct Config {
    pub cluster: String,
    /// `--adopt-load-balancers`.
    pub adopts: bool,
    pub networks: Networks,
    pub classes: BTreeMap<String, Networks>,
    /// `lb-provider`. `None` leaves the choice to Octavia.
    pub provider: Option<String>,
    pub method: Option<String>,
    pub flavor: Option<String>,
    pub zone: Option<String>,
    pub node_selector: Option<String>,
    pub is_internal: bool,
    pub creates_monitors: Option<bool>,
    pub timing: MonitorTiming,
    pub manages_security_groups: bool,
    /// The suffix of the name that a Service with PROXY protocol gets in place of its IP, if it does.
    pub hostname_suffix: Option<String>,
    pub most_services: usize,
    pub cascades: bool,
    pub certificate: Option<String>,
    pub uses_barbican: bool,
    pub is_serial: bool,
}

/// The settings that the section, a class and a Service's annotations all have.
#[derive(Clone, Debug, Default)]
pub struct Networks {
    pub network: Option<String>,
    pub subnet: Option<String>,
    pub member_subnet: Option<String>,
    pub floating_network: Option<String>,
    pub floating_subnets: Option<FloatingSubnets>,
}

#[derive(Clone, Copy, Debug)]
pub struct MonitorTiming {
    pub delay_seconds: u32,
    pub timeout_seconds: u32,
    pub successes: u32,
    pub failures: u32,
}

impl Networks {
    /// Reads the settings. Also returns what is wrong with `floating-subnet`, which is then left out.
    pub fn read(mut text: impl FnMut(&'static str) -> Option<String>) -> (Self, Option<String>) {
        let subnets = FloatingSubnets::new(
            text("floating-subnet-id"),
            text("floating-subnet"),
            text("floating-subnet-tags"),
        );
        let networks = Self {
            network: text("network-id"),
            subnet: text("subnet-id"),
            member_subnet: text("member-subnet-id"),
            floating_network: text("floating-network-id"),
            floating_subnets: subnets.clone().unwrap_or_default(),
        };
        (networks, subnets.err())
    }
}

impl Config {
    /// Reads the sections. Gives `None` where load balancers are off, by the flags or by the file.
    pub fn read(file: &mut CloudConfig, setup: &mut Setup) -> Option<Self> {
        let cluster = setup.load_balancer_cluster()?.to_owned();
        if file.flag(SECTION, "enabled") == Some(false) {
            return None;
        }
        choice(file, "lb-version", &["v2"]);
        let classes = file.subsections(CLASS).into_iter();
        let classes = classes.map(|name| (name.clone(), networks(file, Section(CLASS, Some(&name)))));
        let classes = classes.collect();
        let suffix = file.text(SECTION, "ingress-hostname-suffix").unwrap_or("nip.io".into());
        let uses_hostnames = file.flag(SECTION, "enable-ingress-hostname").unwrap_or(false);
        let store = choice(file, "container-store", &["barbican", "external"]);
        Some(Self {
            cluster,
            adopts: setup.adopts_load_balancers(),
            classes,
            networks: networks(file, SECTION.into()),
            provider: text_or(file, "lb-provider", "amphora"),
            method: choice(file, "lb-method", &METHODS),
            flavor: file.text(SECTION, "flavor-id"),
            zone: file.text(SECTION, "availability-zone"),
            node_selector: file.text(SECTION, "node-selector"),
            is_internal: file.flag(SECTION, "internal-lb").unwrap_or(false),
            creates_monitors: file.flag(SECTION, "create-monitor"),
            timing: MonitorTiming {
                delay_seconds: seconds(file, "monitor-delay").unwrap_or(5),
                timeout_seconds: seconds(file, "monitor-timeout").unwrap_or(3),
                successes: retries(file, setup, "monitor-max-retries").unwrap_or(1),
                failures: retries(file, setup, "monitor-max-retries-down").unwrap_or(3),
            },
            manages_security_groups: file.flag(SECTION, "manage-security-groups").unwrap_or(false),
            hostname_suffix: if uses_hostnames { Some(suffix) } else { None },
            most_services: number(file, "max-shared-lb").unwrap_or(2) as usize,
            cascades: file.flag(SECTION, "cascade-delete").unwrap_or(true),
            certificate: file.text(SECTION, "default-tls-container-ref"),
            uses_barbican: store.as_deref() != Some("external") && !file.is_empty(SECTION, "container-store"),
            is_serial: file.flag(SECTION, "provider-requires-serial-api-calls").unwrap_or(false),
        })
    }
}

fn networks(file: &mut CloudConfig, section: Section) -> Networks {
    let (networks, problem) = Networks::read(|key| file.text(section, key));
    if let Some(problem) = problem {
        file.reject(section, "floating-subnet", problem);
    }
    networks
}

/// A monitor's number of retries. One that Octavia would reject is passed over, since the Go controller starts with
/// it too.
fn retries(file: &mut CloudConfig, setup: &mut Setup, key: &'static str) -> Option<u32> {
    let number = number(file, key)?;
    if !MONITOR_RETRIES.contains(&number.into()) {
        setup.warn(format!("[{SECTION}] {key} is ignored, since Octavia takes only 1 to 10"));
        return None;
    }
    Some(number)
}

/// A key's value or its default. As for the Go controller, an empty key has no default.
fn text_or(file: &mut CloudConfig, key: &'static str, default: &str) -> Option<String> {
    if file.is_empty(SECTION, key) { None } else { file.text(SECTION, key).or(Some(default.into())) }
}

fn choice(file: &mut CloudConfig, key: &'static str, allowed: &[&str]) -> Option<String> {
    let text = file.text(SECTION, key)?;
    if !allowed.contains(&text.as_str()) {
        file.reject(SECTION, key, format!("must be one of {}", allowed.join(", ")));
    }
    Some(text)
}

fn number(file: &mut CloudConfig, key: &'static str) -> Option<u32> {
    let number = file.text(SECTION, key)?.parse().ok();
    if number.is_none() {
        file.reject(SECTION, key, "must be a whole number");
    }
    number
}

fn seconds(file: &mut CloudConfig, key: &'static str) -> Option<u32> {
    let duration = file.text(SECTION, key)?.parse::<SignedDuration>().ok();
    let seconds = duration.and_then(|duration| u32::try_from(duration.as_secs()).ok());
    if seconds.is_none() {
        file.reject(SECTION, key, "must be a duration such as 5s");
    }
    seconds
}
