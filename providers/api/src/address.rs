use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

/// One entry of a Node's `status.addresses`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Address {
    /// What the address is for.
    #[serde(rename = "type")]
    pub kind: AddressKind,
    /// An IP or a name, in the cloud's spelling.
    pub address: String,
}

/// The address types that Kubernetes defines, in its spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AddressKind {
    /// Reachable inside the cluster. The first one is the node's primary IP.
    InternalIP,
    /// Reachable from outside.
    ExternalIP,
    /// Resolves to an internal IP.
    InternalDNS,
    /// Resolves to an external IP.
    ExternalDNS,
    /// The machine's host name.
    Hostname,
}

impl Address {
    /// An address of the given kind.
    pub fn new(kind: AddressKind, address: impl Into<String>) -> Self {
        Self { kind, address: address.into() }
    }

    /// The address as an IP, unless it is a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.parse().ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.address)
    }
}
