use std::{sync::Arc, time::Duration};

use ccm_provider::load_balancer::Service;
use kube::runtime::reflector::Store;
use tokio::sync::{Semaphore, watch};

use super::{Backends, ServiceObject, metrics::ServiceMetrics};
use crate::{
    controllers::Shared,
    kubernetes::{client::Fence, events::Recorder},
};

/// What the workers of one term share.
pub struct Context {
    pub shared: Arc<Shared>,
    pub fence: Fence,
    pub recorder: Arc<Recorder>,
    pub metrics: Arc<ServiceMetrics>,
    pub store: Store<ServiceObject>,
    /// Each send has every Service planned again, which costs no cloud call unless something differs.
    pub backends: watch::Sender<Arc<Backends>>,
    /// For talking to the cloud. Waiting for it takes none.
    pub permits: Semaphore,
    /// How often each load balancer is read afresh.
    pub refresh: Duration,
}

impl Context {
    pub fn services(&self) -> Vec<Arc<Service>> {
        self.store.state().iter().filter_map(|object| object.service.clone()).collect()
    }

    pub fn wake_all(&self) {
        self.backends.send_modify(|_| {});
    }
}
