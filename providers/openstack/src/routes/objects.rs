//! The fields of Neutron's objects that routes depend on.

use std::net::IpAddr;

use ccm_provider::route::IpNet;
use serde::Deserialize;

use crate::api::Row;

#[derive(Deserialize)]
pub struct RouterReply {
    pub router: RouterObject,
}

#[derive(Deserialize)]
pub struct RouterObject {
    /// The routes, or `None` without the extension `extraroute`.
    pub routes: Option<Vec<ExtraRoute>>,
}

#[derive(Deserialize)]
pub struct ExtraRoute {
    destination: String,
    nexthop: String,
}

impl ExtraRoute {
    pub fn parsed(&self) -> Option<(IpNet, IpAddr)> {
        self.destination.parse().ok().zip(self.nexthop.parse().ok())
    }
}

#[derive(Clone, Deserialize)]
pub struct Port {
    pub id: String,
    #[serde(default)]
    pub device_id: Option<String>,
    #[serde(default)]
    pub fixed_ips: Vec<FixedIp>,
    port_security_enabled: Option<bool>,
    /// The pairs, or `None` without the extension `allowed-address-pairs`.
    allowed_address_pairs: Option<Vec<AddressPair>>,
}

#[derive(Clone, Deserialize)]
pub struct FixedIp {
    pub ip_address: Option<IpAddr>,
    pub subnet_id: String,
}

#[derive(Clone, Deserialize)]
struct AddressPair {
    ip_address: String,
}

impl Port {
    pub fn is_of(&self, device: &str) -> bool {
        self.device_id.as_deref().is_some_and(|id| id.eq_ignore_ascii_case(device))
    }

    pub fn subnet_of(&self, ip: IpAddr) -> Option<&str> {
        self.fixed_ips.iter().find(|fixed| fixed.ip_address == Some(ip)).map(|fixed| fixed.subnet_id.as_str())
    }

    pub fn has_pair(&self, range: IpNet) -> bool {
        self.pairs().any(|pair| pair == range)
    }

    /// Whether the port may answer for this address of the subnet, as keepalived does. A pair for the whole subnet
    /// only switches the port's filter off.
    pub fn holds_as_a_pair(&self, ip: IpAddr, subnet: IpNet) -> bool {
        self.pairs().any(|pair| pair.contains(&ip) && pair.prefix_len() > subnet.prefix_len())
    }

    /// Whether the port still needs a pair for this range. Some installers allow the whole cluster's range on each
    /// port.
    pub fn needs_pair(&self, range: IpNet) -> bool {
        self.port_security_enabled != Some(false)
            && self.allowed_address_pairs.is_some()
            && !self.pairs().any(|pair| pair.contains(&range))
    }

    fn pairs(&self) -> impl Iterator<Item = IpNet> {
        self.allowed_address_pairs.iter().flatten().filter_map(AddressPair::range)
    }
}

impl AddressPair {
    /// The pair's range. Neutron takes a bare address too.
    fn range(&self) -> Option<IpNet> {
        self.ip_address.parse().ok().or_else(|| self.ip_address.parse::<IpAddr>().ok().map(IpNet::from))
    }
}

#[derive(Deserialize)]
pub struct Subnet {
    id: String,
    pub network_id: String,
    pub cidr: String,
    #[serde(default)]
    pub project_id: Option<String>,
}

impl Row for Port {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Row for Subnet {
    fn id(&self) -> &str {
        &self.id
    }
}
