//! What the cloud says of how a load balancer works.

use std::net::{IpAddr, SocketAddr};

/// Whether a Service's traffic gets through. Each text says which port is affected, why, and what to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// This plan cannot tell, so the last answer stands.
    #[default]
    Unchecked,
    /// The cloud knows of nothing wrong.
    Healthy,
    /// Every port works, but not with all that it should have.
    Degraded(String),
    /// Some port serves nobody.
    Down(String),
}

/// A Service's load balancer as `explain` shows it. Each status is in the cloud's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// What the cloud's own tools take.
    pub id: String,
    /// Which kind it is, where the cloud has several.
    pub provider: Option<String>,
    /// Of the load balancer as a whole.
    pub status: String,
    /// The public ones first.
    pub addresses: Vec<IpAddr>,
    /// One for each of the Service's ports that it has.
    pub listeners: Vec<Listener>,
}

impl Description {
    /// One with no address and no listener.
    pub fn new(id: impl Into<String>, status: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            provider: None,
            status: status.into(),
            addresses: Vec::new(),
            listeners: Vec::new(),
        }
    }
}

/// One port of a load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// Such as `TCP`.
    pub protocol: String,
    /// Its number.
    pub port: u16,
    /// Of the listener itself.
    pub status: String,
    /// Those that most need attention first, since a long list is cut short.
    pub members: Vec<Member>,
}

impl Listener {
    /// One with no member.
    pub fn new(protocol: impl Into<String>, port: u16, status: impl Into<String>) -> Self {
        Self { protocol: protocol.into(), port, status: status.into(), members: Vec::new() }
    }
}

/// One place that a listener sends traffic to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Usually its node's.
    pub name: String,
    /// With the node port.
    pub address: SocketAddr,
    /// Its health.
    pub status: String,
}

impl Member {
    /// A member with these fields.
    pub fn new(name: impl Into<String>, address: SocketAddr, status: impl Into<String>) -> Self {
        Self { name: name.into(), address, status: status.into() }
    }
}
