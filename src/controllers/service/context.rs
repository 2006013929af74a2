use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use super::{Backends, cache::ServiceCache, metrics::ServiceMetrics};
use crate::{
    controllers::Shared,
    kubernetes::{client::Fence, events::Recorder},
};

/// The longest that a call keeps its permit, so that calls that hang cannot keep others from the cloud.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// What the workers of one term share.
pub struct Context {
    pub shared: Arc<Shared>,
    pub fence: Fence,
    pub recorder: Arc<Recorder>,
    pub metrics: Arc<ServiceMetrics>,
    pub cache: Arc<ServiceCache>,
    /// The nodes that get traffic. Each send has every Service planned again, which costs no cloud call unless
    /// something differs.
    pub backends: watch::Sender<Arc<Backends>>,
    /// Limits how many Services call the cloud at once. A Service that only waits for its load balancer holds no
    /// permit.
    pub permits: Semaphore,
    /// How often each load balancer is read afresh.
    pub refresh: Duration,
}

impl Context {
    /// Starts the work once a permit is free.
    pub async fn with_permit<T>(&self, work: impl Future<Output = T>) -> T {
        let permit = self.permits.acquire().await;
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(LONGEST_HOLD, &mut work).await {
            return outcome;
        }
        drop(permit);
        work.await
    }

    pub fn wake_all(&self) {
        self.backends.send_modify(|_| {});
    }
}
