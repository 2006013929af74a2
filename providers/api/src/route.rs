//! The optional interface for routes to pods.
//!
//! A provider says what it sees, and makes the writes that it is told to. The controller decides which.

use std::{fmt, net::IpAddr};

use async_trait::async_trait;
pub use ipnet::IpNet;

use crate::Leadership;

/// A cloud's route tables. Each error is the cloud's reason, and is shown on the Node.
#[async_trait]
pub trait Routes: Send + Sync {
    /// Reads the tables and the machines afresh, and writes nothing.
    async fn survey(&self, cluster: &Cluster) -> Result<Survey, String>;

    /// The most routes that one call of [`create`](Self::create) or [`delete`](Self::delete) is given. Say 1
    /// where the cloud takes them singly, so that no node waits for another's route.
    fn routes_per_call(&self) -> usize {
        200
    }

    /// Creates these routes, which are all in one table. Returns a result for each, in order. One that is
    /// refused must not fail the others.
    async fn create(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>>;

    /// Deletes these routes, in the same way. One that is gone already is no error.
    async fn delete(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>>;

    /// Grants a [missing permit](Hop::missing_permit), once its route exists.
    async fn grant(&self, _permit: &Permit, _leadership: &dyn Leadership) -> Result<(), String> {
        Ok(())
    }

    /// Takes back [a route's permit](Found::permit), before the route is deleted.
    async fn revoke(&self, _permit: &Permit, _leadership: &dyn Leadership) -> Result<(), String> {
        Ok(())
    }
}

/// What a survey is about.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cluster {
    /// The ranges of `--cluster-cidr`.
    pub cidrs: Vec<IpNet>,
    /// Our nodes. Those that were deleted lately come last, and have no ranges.
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// A cluster with these ranges and nodes.
    pub fn new(cidrs: Vec<IpNet>, nodes: Vec<Node>) -> Self {
        Self { cidrs, nodes }
    }

    /// Whether a destination lies wholly inside `--cluster-cidr`.
    pub fn contains(&self, destination: &IpNet) -> bool {
        self.cidrs.iter().any(|cidr| cidr.contains(destination))
    }

    /// Whether a route to this destination belongs in the survey.
    pub fn is_concerned_with(&self, destination: &IpNet) -> bool {
        self.contains(destination) || self.nodes.iter().any(|node| node.pod_cidrs.contains(destination))
    }
}

/// A node that has a providerID of this cloud.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The UID, which tells the node from every other, an earlier Node of the same name included.
    pub uid: String,
    /// What [`Provider::instance_id`](crate::Provider::instance_id) makes of its providerID.
    pub instance_id: String,
    /// The node's InternalIP addresses, in order.
    pub ips: Vec<IpAddr>,
    /// The ranges of its pods.
    pub pod_cidrs: Vec<IpNet>,
}

impl Node {
    /// A node with these fields.
    pub fn new(uid: String, instance_id: String, ips: Vec<IpAddr>, pod_cidrs: Vec<IpNet>) -> Self {
        Self { uid, instance_id, ips, pod_cidrs }
    }
}

/// What the cloud has.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Survey {
    /// The IDs of the tables or routers. Each needs a route to every node's ranges.
    pub tables: Vec<String>,
    /// The routes that the cluster [is concerned with](Cluster::is_concerned_with).
    pub routes: Vec<Found>,
    /// One hop for each range of each node.
    pub hops: Vec<Hop>,
}

/// One entry of one table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The table's ID.
    pub table: String,
    /// The range that it routes.
    pub destination: IpNet,
    /// An address or an ID, as the cloud names it.
    pub next_hop: String,
}

impl Route {
    /// A route with these fields.
    pub fn new(table: impl Into<String>, destination: IpNet, next_hop: impl Into<String>) -> Self {
        Self { table: table.into(), destination, next_hop: next_hop.into() }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the route to {} via {} in {}", self.destination, self.next_hop, self.table)
    }
}

/// A route that exists.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found {
    /// The route itself.
    pub route: Route,
    /// What its next hop is.
    pub target: Target,
    /// The permit that should go with the route. Leave out one that a [`Hop`] relies on.
    pub permit: Option<Permit>,
}

impl Found {
    /// A route with no permit.
    pub fn new(route: Route, target: Target) -> Self {
        Self { route, target, permit: None }
    }
}

/// What a next hop is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The machine of the node with this UID. Where several nodes have it, the first.
    Node(String),
    /// Certainly nothing. Routes are deleted on this answer, so a failure or a doubt must never become it.
    Dead,
    /// Anything else, as a noun phrase such as `the instance i-0abc`.
    Foreign(String),
}

/// Where one range of one node should lead.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hop {
    /// The node's UID.
    pub node: String,
    /// The range.
    pub destination: IpNet,
    /// The next hop, spelled as in the [`Route`] that has it, or why there is none.
    pub next_hop: Result<String, String>,
    /// The permit that the machine still needs.
    pub missing_permit: Option<Permit>,
}

impl Hop {
    /// A hop that needs no permit.
    pub fn new(node: &Node, destination: IpNet, next_hop: Result<String, String>) -> Self {
        Self { node: node.uid.clone(), destination, next_hop, missing_permit: None }
    }
}

/// A setting without which the cloud drops what a machine sends for its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permit {
    /// The ID of the port, interface or instance that has the setting.
    pub holder: String,
    /// The range that it is needed for.
    pub range: IpNet,
    /// The change, as a phrase that starts with a verb.
    pub change: String,
}

impl Permit {
    /// A permit with these fields.
    pub fn new(holder: impl Into<String>, range: IpNet, change: String) -> Self {
        Self { holder: holder.into(), range, change }
    }
}
