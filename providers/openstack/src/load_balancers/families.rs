//! IPv4, IPv6, or both.

use ccm_provider::load_balancer::Service;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Families {
    Ipv4,
    Ipv6,
    Both,
}

impl Families {
    pub fn only(is_ipv6: bool) -> Self {
        if is_ipv6 { Self::Ipv6 } else { Self::Ipv4 }
    }

    /// The families that the Service asks for.
    pub fn of(service: &Service) -> Self {
        if service.is_dual_stack { Self::Both } else { Self::only(service.is_ipv6) }
    }

    /// Each family, as whether it is IPv6.
    pub fn each(self) -> &'static [bool] {
        match self {
            Self::Ipv4 => &[false],
            Self::Ipv6 => &[true],
            Self::Both => &[false, true],
        }
    }

    pub fn include(self, is_ipv6: bool) -> bool {
        self.each().contains(&is_ipv6)
    }

    /// The ranges that hold every address.
    pub fn everywhere(self) -> Vec<IpNet> {
        self.each().iter().copied().map(everywhere).collect()
    }
}

pub fn family_name(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "IPv6" } else { "IPv4" }
}

#[derive(Clone, Debug, Default)]
pub struct ByFamily<T> {
    pub ipv4: T,
    pub ipv6: T,
}

impl<T> ByFamily<T> {
    pub fn get(&self, is_ipv6: bool) -> &T {
        if is_ipv6 { &self.ipv6 } else { &self.ipv4 }
    }

    pub fn get_mut(&mut self, is_ipv6: bool) -> &mut T {
        if is_ipv6 { &mut self.ipv6 } else { &mut self.ipv4 }
    }
}

/// The range of every address, which Octavia and Neutron mean where they name none.
pub fn everywhere(is_ipv6: bool) -> IpNet {
    if is_ipv6 { Ipv6Net::default().into() } else { Ipv4Net::default().into() }
}
