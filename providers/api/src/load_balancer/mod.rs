//! The optional interface for Services of type `LoadBalancer`.
//!
//! The controller repeats one step for each Service. It asks a [`Session`] for a [`Plan`], writes what
//! the plan says to the Service, and has the session make the plan's first change.

mod plan;
mod service;

use std::sync::Arc;

use async_trait::async_trait;
pub use plan::{Error, Plan};
pub use service::{Backend, Finalizer, Ingress, IpMode, Port, Protocol, Service};

use crate::Leadership;

/// A cloud's load balancers.
#[async_trait]
pub trait LoadBalancers: Send + Sync {
    /// Whose Service this is. Makes no cloud call.
    fn claim(&self, _service: &Service) -> Claim {
        Claim::Ours
    }

    /// Starts work on one Service. Makes no cloud call.
    fn open(self: Arc<Self>) -> Box<dyn Session>;

    /// What was made for a Service of this cluster that is not among these. It is shown, never deleted.
    async fn orphans(&self, _services: &[Arc<Service>]) -> Result<Vec<Orphan>, Error> {
        Ok(Vec::new())
    }
}

/// The work on one Service's load balancer.
///
/// A session may remember what it has read. The controller opens a new one when the Service is edited,
/// after any failure, and at each refresh, which is how drift is found.
#[async_trait]
pub trait Session: Send {
    /// Says what should change, and writes nothing. For a Service that is not [wanted](Service::is_wanted),
    /// a plan with no change and nothing pending means that nothing of its own is left in the cloud.
    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan, Error>;

    /// Makes the first change of the last plan, with one write that is never repeated. Returns `false`
    /// without writing if the plan has gone out of date.
    async fn apply(&mut self, _leadership: &dyn Leadership) -> Result<bool, Error> {
        Ok(false)
    }

    /// Returns when what the last plan called [pending](Plan::pending) may have ended, and within 30 s.
    async fn wait(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// What a plan may depend on, beside its Service.
pub trait Cluster: Send + Sync {
    /// The nodes that may get traffic, by name.
    fn backends(&self) -> &[Backend];

    /// The nodes that only a label keeps from being backends, as kubeadm does for control planes.
    fn excluded_nodes(&self) -> &[Backend];

    /// Every Service that wants a load balancer or still has one.
    fn services(&self) -> Vec<Arc<Service>>;
}

/// Whose Service it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// The provider serves it.
    Ours,
    /// The named controller serves it, and has a finalizer of its own. Ours is taken off.
    ServedBy(&'static str),
    /// The provider cannot serve it, for this reason. It is left exactly as it is.
    Unsupported(String),
}

/// Something in the cloud whose Service is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Orphan {
    /// Its kind and ID, such as `floating IP 203.0.113.7`.
    pub name: String,
    /// What it was made for.
    pub detail: String,
}

impl Orphan {
    /// An orphan with this name and detail.
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into() }
    }
}
