//! Watches Services, and runs a worker for each that wants a load balancer or may still have one.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::async_trait;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
};

use super::{
    Backends, backends,
    cache::{ServiceCache, ServiceWatch},
    context::Context,
    health_poll, inventory,
    metrics::ServiceMetrics,
    worker,
};
use crate::{
    cloud::GuardedLoadBalancers,
    controllers::{Controller, Shared, Term},
    kubernetes::follow::follow,
    task::{pass_on_panic, spawn_scoped},
};

const SERVICES_AT_ONCE: usize = 16;

pub struct ServiceController {
    shared: Arc<Shared>,
    client: Client,
    refresh: Duration,
    drain_timeout: Duration,
    metrics: Arc<ServiceMetrics>,
}

impl ServiceController {
    pub fn new(
        shared: Arc<Shared>,
        client: Client,
        refresh: Duration,
        drain_timeout: Duration,
        registry: &mut Registry,
    ) -> Self {
        Self { shared, client, refresh, drain_timeout, metrics: Arc::new(ServiceMetrics::new(registry)) }
    }

    async fn lead(self: Arc<Self>, term: Term) -> Infallible {
        let Shared { nodes, .. } = &*self.shared;
        nodes.synced().await;
        let (cache, new_watches) = ServiceCache::new(self.metrics.clone());
        let context = Arc::new(Context {
            shared: self.shared.clone(),
            fence: term.fence,
            recorder: term.recorder,
            metrics: self.metrics.clone(),
            cache: Arc::new(cache),
            backends: watch::Sender::new(Arc::new(Backends::in_cache(nodes))),
            permits: Semaphore::new(SERVICES_AT_ONCE),
            refresh: self.refresh,
        });
        tokio::select! {
            biased;
            never = backends::follow(nodes, &context.backends, self.drain_timeout) => never,
            never = follow_provider(&context) => never,
            never = follow(self.client.clone(), context.cache.clone()) => never,
            never = inventory::follow(&context) => never,
            never = health_poll::follow(&context) => never,
            never = run_workers(&context, new_watches) => never,
        }
    }
}

#[async_trait]
impl Controller for ServiceController {
    async fn run(self: Arc<Self>, term: Term) -> Infallible {
        spawn_scoped(self.lead(term)).await
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn readiness_fault(&self) -> Option<&'static str> {
        if self.metrics.is_watch_failing() { Some("Services are not being watched") } else { None }
    }

    /// Does nothing, since each worker keeps its own state counted.
    fn update_metrics(&self) {}
}

async fn run_workers(
    context: &Arc<Context>,
    mut new_watches: mpsc::UnboundedReceiver<ServiceWatch>,
) -> Infallible {
    // A plan may depend on the other Services.
    context.cache.synced().await;
    let mut workers = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(ending) = workers.join_next() => ending.unwrap_or_else(pass_on_panic),
            Some(watch) = new_watches.recv() => drop(workers.spawn(worker::run(watch, context.clone()))),
        }
    }
}

async fn follow_provider(context: &Context) -> Infallible {
    let mut rebuilt = context.shared.cloud.provider.subscribe();
    loop {
        let provider = context.shared.cloud.current();
        if provider.is_some_and(|provider| GuardedLoadBalancers::of(&*provider).is_none()) {
            tracing::warn!(
                "--manage-load-balancers does nothing, since the provider or its config offers none"
            );
        }
        // The cloud holds the sender, so this cannot fail.
        let _ = rebuilt.changed().await;
        context.wake_all();
    }
}
