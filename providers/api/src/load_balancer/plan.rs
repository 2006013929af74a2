//! What a provider answers about a Service.

use std::collections::BTreeMap;

use super::Ingress;

/// What should change for one Service. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The writes to the cloud, in order, as far as they are known. Each is a phrase that starts with a verb.
    pub changes: Vec<String>,
    /// What the cloud is still busy with. No change is made meanwhile.
    pub pending: Option<String>,
    /// Why the Service has nowhere to send traffic.
    pub unavailable: Option<String>,
    /// The Service's status. `None` leaves it as it is.
    pub ingress: Option<Vec<Ingress>>,
    /// Annotations to set on the Service before any change is made. `None` removes one.
    pub annotations: BTreeMap<String, Option<String>>,
    /// What the operator should know, though the load balancer works.
    pub warnings: Vec<String>,
}

impl Plan {
    /// Whether the cloud needs no further write and no further time.
    pub fn is_settled(&self) -> bool {
        self.changes.is_empty() && self.pending.is_none()
    }
}

/// Why there is no plan, or why a change was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What the Service asks for cannot be done, so nothing is. The text says how to correct that.
    #[error("{0}")]
    Refused(String),
    /// The cloud failed or did not answer.
    #[error("{0}")]
    Failed(String),
    /// A creation got no answer, and may still be under way unseen. The Service is left alone for a minute.
    #[error("{0}")]
    Unconfirmed(String),
}
