//! The fields of Octavia's and Neutron's objects that decisions depend on.

use std::net::IpAddr;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::names::{OWNER_PREFIX, PREFIX};
use crate::api::Row;

pub const ACTIVE: &str = "ACTIVE";
pub const ERROR: &str = "ERROR";
pub const DELETED: &str = "DELETED";

#[derive(Clone, Debug, Deserialize)]
pub struct LoadBalancer {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub project_id: String,
    pub provisioning_status: String,
    pub provider: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    pub created_at: Option<String>,
    pub vip_address: Option<IpAddr>,
    pub vip_port_id: Option<String>,
    pub vip_subnet_id: Option<String>,
    pub vip_network_id: Option<String>,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
}

impl LoadBalancer {
    pub fn is_pending(&self) -> bool {
        self.provisioning_status.starts_with("PENDING")
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|other| other == tag)
    }

    /// One for each Service on it.
    pub fn service_tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(String::as_str).filter(|tag| tag.starts_with(PREFIX))
    }

    pub fn owner_tag(&self) -> Option<&str> {
        self.tags.iter().map(String::as_str).find(|tag| tag.starts_with(OWNER_PREFIX))
    }
}

#[derive(Debug, Deserialize)]
pub struct Id {
    pub id: String,
}

#[derive(Debug, Deserialize)]
pub struct Listener {
    pub id: String,
    pub protocol: String,
    pub protocol_port: u16,
    pub provisioning_status: String,
    pub loadbalancers: Vec<Id>,
    pub default_pool_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub settings: Map<String, Value>,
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
    pub healthmonitor_id: Option<String>,
    pub lb_algorithm: String,
    pub session_persistence: Option<Persistence>,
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
}

#[derive(Debug, Deserialize)]
pub struct Monitor {
    pub id: String,
    pub r#type: String,
    #[serde(flatten)]
    pub settings: Map<String, Value>,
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
}

#[derive(Debug, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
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
}

#[derive(Debug, Deserialize)]
pub struct Port {
    pub id: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    pub security_groups: Vec<String>,
    /// Missing where Neutron lacks the extension, and security is then always on.
    pub port_security_enabled: Option<bool>,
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
    pub ip_version: u8,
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

rows!(LoadBalancer, Id, Listener, Pool, Member, FloatingIp, SecurityGroup, Port, Subnet, Network);

/// Seconds since 1970. Octavia leaves out the `Z` that Neutron writes.
pub fn seconds_of(created_at: Option<&str>) -> Option<i64> {
    let time: DateTime = created_at?.trim_end_matches('Z').parse().ok()?;
    TimeZone::UTC.to_timestamp(time).ok().map(Timestamp::as_second)
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}
