//! What the manager gives each controller, and asks of it.

use std::{convert::Infallible, sync::Arc};

use ccm_provider::{Provider, async_trait};

use crate::{
    cloud::Cloud,
    kubernetes::{
        client::{Fence, Throttled},
        events::{Recorder, Subject},
        nodes::NodeCache,
    },
    serving::Watchdog,
};

#[async_trait]
pub trait Controller: Send + Sync {
    /// Works for one term as leader. The future is dropped when the term ends.
    async fn run(self: Arc<Self>, term: Term) -> Infallible;

    /// Whether the controller has as many writes under way as it may. Events then wait.
    fn is_busy(&self) -> bool;

    /// Why the controller cannot do its work, if a fault keeps it from seeing what it works on.
    fn readiness_fault(&self) -> Option<&'static str> {
        None
    }

    /// Brings the gauges up to date. It is called before each scrape, on standbys too.
    fn update_metrics(&self);
}

/// What all controllers share, for the life of the process.
pub struct Shared {
    pub api: Arc<Throttled>,
    /// The provider in use.
    pub cloud: Arc<Cloud>,
    pub nodes: Arc<NodeCache>,
    pub watchdog: Watchdog,
    /// Whether changes are logged instead of made.
    pub dry_run: bool,
}

/// What all controllers share for one term as leader.
#[derive(Clone)]
pub struct Term {
    /// The provider that was in use when the term began.
    pub provider: Arc<dyn Provider>,
    /// The check that every write must pass.
    pub fence: Fence,
    pub recorder: Arc<Recorder>,
    /// The Lease, which takes the Events that are about no other object. `None` without leader election.
    pub lease: Option<Subject>,
}
