//! A Service as it is cached. Most Services have no load balancer, and of those only the name is kept.

use std::sync::Arc;

use ccm_provider::load_balancer::Service;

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
    /// `None` unless it wants a load balancer of ours, or may still have one.
    pub service: Option<Arc<Service>>,
    /// Kept only beside a `service`.
    pub finalizers: Vec<String>,
}
