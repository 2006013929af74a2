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
    /// The ID that the cloud's own tools take.
    pub id: String,
    /// The kind of load balancer, where the cloud has several.
    pub provider: Option<String>,
    /// The status of the load balancer as a whole.
    pub status: String,
    /// The addresses, with the public ones first.
    pub addresses: Vec<IpAddr>,
    /// One listener for each of the Service's ports that the load balancer has.
    pub listeners: Vec<Listener>,
}

impl Description {
    /// A description with no address and no listener.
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
    /// The protocol, such as `TCP`.
    pub protocol: String,
    /// The port's number.
    pub port: u16,
    /// The status of the listener itself.
    pub status: String,
    /// The members, with those that most need attention first, since a long list is cut short.
    pub members: Vec<Member>,
}

impl Listener {
    /// A listener with no member.
    pub fn new(protocol: impl Into<String>, port: u16, status: impl Into<String>) -> Self {
        Self { protocol: protocol.into(), port, status: status.into(), members: Vec::new() }
    }
}

/// One place that a listener sends traffic to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The member's name, which is usually its node's.
    pub name: String,
    /// The node's IP, with the node port.
    pub address: SocketAddr,
    /// The member's health.
    pub status: String,
}

impl Member {
    /// A member with these fields.
    pub fn new(name: impl Into<String>, address: SocketAddr, status: impl Into<String>) -> Self {
        Self { name: name.into(), address, status: status.into() }
    }
}
