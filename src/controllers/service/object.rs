//! A Service as it is cached. Most Services have no load balancer, and of those only what a cleanup needs is kept.

use std::sync::Arc;

use ccm_provider::load_balancer::{Finalizer, Service};

/// The finalizer on a Service with a load balancer. It is the Go controllers', so that either can finish what the
/// other began.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The annotation that is set together with the finalizer, to tell ours from one that the Go controller left.
pub const OWN_FINALIZER: &str = "ccm-rs/load-balancer-finalizer";

#[derive(Debug)]
pub struct ServiceObject {
    /// `namespace/name`.
    pub key: String,
    pub uid: String,
    pub resource_version: String,
    pub service: Arc<Service>,
    /// All of the Service's finalizers, or `None` where they are not kept, or none can be added.
    pub finalizers: Option<Vec<String>>,
}

impl ServiceObject {
    /// Whether the Service wants a load balancer of ours, or has the finalizer for one. Users can edit both away.
    pub fn shows_a_load_balancer(&self) -> bool {
        self.service.is_wanted || self.service.finalizer != Finalizer::Absent
    }
}
