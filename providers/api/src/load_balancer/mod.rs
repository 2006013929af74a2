//! The optional interface for Services of type `LoadBalancer`.
//!
//! The controller repeats one step for each Service. It asks a [`Session`] for a [`Plan`], writes what the
//! plan says to the Service, and has the session make the most urgent [`Change`] that is not backing off.

mod change;
mod health;
mod plan;
mod service;
mod session;

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use async_trait::async_trait;
pub use change::{Applied, Change, ChangeId, Part};
pub use health::{Description, Health, Listener, Member};
pub use plan::{Error, Plan};
pub use service::{Backend, Finalizer, Ingress, IpMode, Oversized, Port, Protocol, Service};
pub use session::{BoxedSession, BoxedWrite, Cluster, Session, boxed};

/// A cloud's load balancers.
#[async_trait]
pub trait LoadBalancers: Send + Sync {
    /// Whose Service this is. Makes no cloud call.
    fn claim(&self, _service: &Service) -> Claim {
        Claim::Ours
    }

    /// Starts work on one Service. Makes no cloud call. Pass your [`Session`] through [`boxed`].
    fn open(self: Arc<Self>) -> BoxedSession;

    /// Lists all that was made for Services, and writes nothing. It is given every Service of the cluster, of any
    /// type. Without it, a Service that loses its type and its finalizer while no replica leads is never cleaned up.
    async fn inventory(&self, _services: &[Arc<Service>]) -> Result<Inventory, Error> {
        Ok(Inventory::default())
    }

    /// The UIDs of the Services whose [`Health`] may have changed since the last call. It is called twice a minute,
    /// and only has those Services read afresh. Without it, that waits for the next refresh.
    async fn changed_services(&self) -> Result<HashSet<String>, Error> {
        Ok(HashSet::new())
    }
}

/// Which controller a Service belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// The provider serves the Service.
    Ours,
    /// The named controller serves the Service, and has a finalizer of its own. Ours is taken off.
    ServedBy(&'static str),
    /// The provider cannot serve the Service, for this reason. It is left exactly as it is.
    Unsupported(String),
}

/// Whose the things in the cloud are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inventory {
    /// The UID of each Service that something in the cloud is marked with. One that wants nothing is cleaned up.
    pub service_uids: HashSet<String>,
    /// What was made for this cluster, and belongs to none of its Services. It is shown, never deleted.
    pub orphans: Vec<Orphan>,
    /// The other values of `--cluster-name` under which load balancers of these Services were made.
    pub other_cluster_names: BTreeSet<String>,
}

/// Something in the cloud whose Service is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Orphan {
    /// The kind and ID, such as `floating IP 203.0.113.7`.
    pub name: String,
    /// What the orphan was made for.
    pub detail: String,
}

impl Orphan {
    /// An orphan with this name and detail.
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into() }
    }
}
