//! The fields of Octavia's and Neutron's objects that decisions depend on.

use std::net::IpAddr;

use ccm_provider::load_balancer::Protocol;
use ipnet::IpNet;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{
    families::{Families, everywhere},
    names::{FIRST_SETTINGS_TAG, OWNER_PREFIX, PREFIX, RESERVED_PREFIX},
};
use crate::api::Row;

pub const ACTIVE: &str = "ACTIVE";
pub const ERROR: &str = "ERROR";
pub const DEGRADED: &str = "DEGRADED";
pub const DELETED: &str = "DELETED";
pub const FORWARDED_FOR: &str = "X-Forwarded-For";

pub fn is_pending(status: &str) -> bool {
    status.starts_with("PENDING")
}

pub fn is_switched_on(settings: &Map<String, Value>) -> bool {
    settings.get("admin_state_up") != Some(&Value::Bool(false))
}

#[derive(Clone, Debug, Deserialize)]
pub struct LoadBalancer {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub project_id: String,
    pub provisioning_status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub operating_status: String,
    pub admin_state_up: Option<bool>,
    pub provider: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    pub created_at: Option<String>,
    vip_address: Option<IpAddr>,
    pub vip_port_id: Option<String>,
    pub vip_subnet_id: Option<String>,
    pub vip_network_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub vip_sg_ids: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    additional_vips: Vec<AdditionalVip>,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub listeners: Vec<Id>,
    #[serde(default, deserialize_with = "or_default")]
    pub pools: Vec<Id>,
}

#[derive(Clone, Debug, Deserialize)]
struct AdditionalVip {
    ip_address: Option<IpAddr>,
    port_id: Option<String>,
    subnet_id: Option<String>,
}

/// One of a load balancer's own addresses.
#[derive(Clone, Copy)]
pub struct Vip<'a> {
    pub address: IpAddr,
    pub port: Option<&'a str>,
    pub subnet: Option<&'a str>,
}

impl LoadBalancer {
    /// The first VIP of this family. An amphora has all on one port, and OVN has a port for each.
    pub fn vip(&self, is_ipv6: bool) -> Option<Vip<'_>> {
        let first_port = self.vip_port_id.as_deref();
        if let Some(address) = self.vip_address.filter(|address| address.is_ipv6() == is_ipv6) {
            return Some(Vip { address, port: first_port, subnet: self.vip_subnet_id.as_deref() });
        }
        self.additional_vips.iter().find_map(|vip| {
            let address = vip.ip_address.filter(|address| address.is_ipv6() == is_ipv6)?;
            Some(Vip {
                address,
                port: vip.port_id.as_deref().or(first_port),
                subnet: vip.subnet_id.as_deref(),
            })
        })
    }

    /// The IPv4 VIP if there is one, since that takes the floating IP.
    pub fn main_vip(&self) -> Option<Vip<'_>> {
        self.vip(false).or_else(|| self.vip(true))
    }

    pub fn main_port(&self) -> Option<&str> {
        self.main_vip().map_or(self.vip_port_id.as_deref(), |vip| vip.port)
    }

    pub fn has_vip_at(&self, address: IpAddr) -> bool {
        self.vip(address.is_ipv6()).is_some_and(|vip| vip.address == address)
    }

    pub fn is_pending(&self) -> bool {
        is_pending(&self.provisioning_status)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.provisioning_status == "PENDING_DELETE"
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|other| other == tag)
    }

    /// The tag of each Service on the load balancer.
    pub fn service_tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(String::as_str).filter(|tag| tag.starts_with(PREFIX))
    }

    /// Whether the load balancer has a Service beside the one with this tag.
    pub fn is_shared_with_another(&self, tag: &str) -> bool {
        self.service_tags().any(|other| other != tag)
    }

    pub fn reserved_addresses(&self) -> Vec<IpAddr> {
        self.tags.iter().filter_map(|tag| tag.strip_prefix(RESERVED_PREFIX)?.parse().ok()).collect()
    }

    pub fn owner_tag(&self) -> Option<&str> {
        self.tags.iter().map(String::as_str).find(|tag| tag.starts_with(OWNER_PREFIX))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Id {
    pub id: String,
}

/// An object's provisioning status. A cloud may have filters switched off, so a list that asks for one status reads
/// it too.
#[derive(Debug, Deserialize)]
pub struct Status {
    pub id: String,
    pub provisioning_status: String,
}

#[derive(Debug, Deserialize)]
pub struct Listener {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub protocol: String,
    pub protocol_port: u16,
    pub provisioning_status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub operating_status: String,
    pub loadbalancers: Vec<Id>,
    pub default_pool_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    /// Whether Octavia calls the listener `PENDING_UPDATE`, and it counts as `ACTIVE` since no change of it is under way.
    #[serde(skip)]
    pub is_left_pending: bool,
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

impl Listener {
    /// The listener's port and transport. No other listener of the load balancer has both.
    pub fn place(&self) -> (u16, Protocol) {
        let transport = match self.protocol.as_str() {
            "UDP" => Protocol::Udp,
            "SCTP" => Protocol::Sctp,
            _ => Protocol::Tcp,
        };
        (self.protocol_port, transport)
    }

    pub fn has_a_services_tag(&self) -> bool {
        self.tags.iter().any(|tag| tag.starts_with(PREFIX))
    }

    /// The listener's source ranges, sorted. One without ranges is open to all.
    pub fn source_ranges(&self, families: Families) -> Vec<IpNet> {
        let texts = self.settings.get("allowed_cidrs").and_then(Value::as_array).into_iter().flatten();
        let mut ranges: Vec<_> =
            texts.filter_map(|text| Some(text.as_str()?.parse::<IpNet>().ok()?.trunc())).collect();
        if ranges.is_empty() {
            ranges = families.everywhere();
        }
        ranges.sort();
        ranges.dedup();
        ranges
    }

    pub fn certificate(&self) -> Option<&str> {
        self.settings.get("default_tls_container_ref")?.as_str()
    }

    pub fn headers(&self) -> Option<&Map<String, Value>> {
        self.settings.get("insert_headers")?.as_object()
    }

    pub fn forwards_for(&self) -> bool {
        self.headers().is_some_and(|headers| headers.contains_key(FORWARDED_FOR))
    }
}

#[derive(Debug, Deserialize)]
pub struct Pool {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub protocol: String,
    pub provisioning_status: String,
    pub loadbalancers: Vec<Id>,
    #[serde(default)]
    pub listeners: Vec<Id>,
    healthmonitor_id: Option<String>,
    pub lb_algorithm: String,
    pub session_persistence: Option<Persistence>,
    pub admin_state_up: Option<bool>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

impl Pool {
    pub fn monitor_id(&self) -> Option<&str> {
        self.healthmonitor_id.as_deref().filter(|id| !id.is_empty())
    }

    /// The pool's protocol, if that is a version of PROXY.
    pub fn proxy(&self) -> Option<&'static str> {
        ["PROXY", "PROXYV2"].into_iter().find(|&protocol| self.protocol == protocol)
    }
}

#[derive(Debug, Deserialize)]
pub struct Persistence {
    pub r#type: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub address: IpAddr,
    pub protocol_port: u16,
    pub monitor_port: Option<u16>,
    pub monitor_address: Option<IpAddr>,
    pub subnet_id: Option<String>,
    pub provisioning_status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub operating_status: String,
    pub weight: Option<u16>,
    pub backup: Option<bool>,
    pub admin_state_up: Option<bool>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Monitor {
    pub id: String,
    pub provisioning_status: String,
    pub r#type: String,
    pub created_at: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

impl Monitor {
    pub fn has_first_settings(&self) -> bool {
        self.tags.iter().any(|tag| tag == FIRST_SETTINGS_TAG)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct FloatingIp {
    pub id: String,
    pub floating_ip_address: IpAddr,
    pub floating_network_id: String,
    pub port_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub created_at: Option<String>,
    pub revision_number: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub created_at: Option<String>,
    #[serde(default)]
    pub security_group_rules: Vec<Rule>,
}

#[derive(Debug, Deserialize)]
pub struct Rule {
    pub id: String,
    pub direction: String,
    pub ethertype: String,
    pub protocol: Option<String>,
    pub port_range_min: Option<u16>,
    pub port_range_max: Option<u16>,
    pub remote_ip_prefix: Option<String>,
    pub remote_group_id: Option<String>,
    pub remote_address_group_id: Option<String>,
}

impl Rule {
    /// The range that the rule admits. `None` if it is for egress, or admits a group.
    pub fn source(&self) -> Option<IpNet> {
        if self.direction != "ingress"
            || self.remote_group_id.is_some()
            || self.remote_address_group_id.is_some()
        {
            return None;
        }
        match &self.remote_ip_prefix {
            Some(prefix) => Some(prefix.parse::<IpNet>().ok()?.trunc()),
            None => Some(everywhere(self.ethertype == "IPv6")),
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Port {
    pub id: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    pub security_groups: Vec<String>,
    /// Whether security groups apply. It is missing where Neutron lacks the extension, and they then always do.
    pub port_security_enabled: Option<bool>,
}

impl Port {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().map(|ip| ip.ip_address)
    }
}

#[derive(Debug, Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
    pub subnet_id: String,
}

#[derive(Debug, Deserialize)]
pub struct Subnet {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub cidr: String,
    pub network_id: String,
    #[serde(default)]
    pub tags: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Network {
    pub id: String,
    #[serde(default)]
    pub subnets: Vec<String>,
}

macro_rules! rows {
    ($($kind:ty),*) => {$(
        impl Row for $kind {
            fn id(&self) -> &str {
                &self.id
            }
        }
    )*};
}

rows!(LoadBalancer, Id, Status, Listener, Pool, Member, FloatingIp, SecurityGroup, Port, Subnet, Network);

/// Seconds since 1970. Octavia leaves out the `Z` that Neutron writes.
pub fn seconds_of(created_at: Option<&str>) -> Option<i64> {
    let time: DateTime = created_at?.trim_end_matches('Z').parse().ok()?;
    TimeZone::UTC.to_timestamp(time).ok().map(Timestamp::as_second)
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
