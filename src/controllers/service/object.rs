//! A Service as it is cached. Most Services have no load balancer, and of those only what a cleanup needs is kept.

use std::sync::Arc;

use ccm_provider::load_balancer::{Finalizer, Service};

/// The Go controllers' finalizer, so that either can finish what the other began.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// Set together with the finalizer, to tell ours from one that the Go controller left.
pub const OWN_FINALIZER: &str = "ccm-rs/load-balancer-finalizer";

#[derive(Debug)]
pub struct ServiceObject {
    /// `namespace/name`.
    pub key: String,
    pub uid: String,
    pub resource_version: String,
    pub service: Arc<Service>,
    /// `None` where they are not kept, or no finalizer can be added.
    pub finalizers: Option<Vec<String>>,
}

impl ServiceObject {
    /// Whether it wants a load balancer of ours, or has the finalizer for one. Users can edit both away.
    pub fn shows_a_load_balancer(&self) -> bool {
        self.service.is_wanted || self.service.finalizer != Finalizer::Absent
    }
}
