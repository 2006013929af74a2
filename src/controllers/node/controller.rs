//! Starts a worker for each node, so that no node can delay another. The workers meet in batched
//! lookups and in a bounded number of writes.
//!
//! kube-runtime's `Controller` is not used. It needs whole Nodes in its store, reconciles on every
//! heartbeat, keeps no state for an object, and cannot interrupt a reconcile that waits for the cloud.

use std::{convert::Infallible, sync::Arc};

use ccm_provider::async_trait;
use prometheus_client::registry::Registry;
use tokio::{sync::watch, task::JoinSet, time::Instant};

use super::{
    NodeMetrics, Observer, Periods,
    changed_nodes::ChangedNodes,
    config_warnings,
    context::Context,
    first_pass::FirstPass,
    poll,
    rules::{Policy, exclusion, matching::Reservations},
    schedule::Schedule,
    worker,
    write_queue::WriteQueue,
    writer::Writer,
};
use crate::{
    controllers::{Controller, Shared, Term},
    task::pass_on_panic,
};

pub struct NodeOptions {
    pub policy: Policy,
    pub periods: Periods,
    /// How many nodes are written to at once.
    pub concurrency: usize,
}

pub struct NodeController {
    shared: Arc<Shared>,
    options: NodeOptions,
    write_queue: Arc<WriteQueue>,
    metrics: Arc<NodeMetrics>,
}

impl NodeController {
    pub fn new(shared: Arc<Shared>, options: NodeOptions, registry: &mut Registry) -> Self {
        let write_queue = WriteQueue::new(options.concurrency);
        Self { shared, options, write_queue, metrics: Arc::new(NodeMetrics::new(registry)) }
    }
}

#[async_trait]
impl Controller for NodeController {
    async fn run(self: Arc<Self>, term: Term) -> Infallible {
        let Self { shared, options, write_queue, metrics } = &*self;
        let (observer, answer_lookups) =
            Observer::start(shared.clone(), options.policy.clone(), metrics.clone());
        let context = Arc::new(Context {
            shared: shared.clone(),
            policy: options.policy.clone(),
            schedule: Schedule::new(options.periods, Instant::now()),
            provider: watch::Sender::new(term.provider),
            observer,
            changed_nodes: ChangedNodes::default(),
            reservations: Reservations::default(),
            writer: Writer { api: shared.api.clone(), fence: term.fence },
            write_queue: write_queue.clone(),
            recorder: term.recorder,
            metrics: metrics.clone(),
            first_pass: if shared.dry_run {
                FirstPass::over(&shared.nodes.nodes())
            } else {
                FirstPass::default()
            },
        });
        let poll_period = options.periods.poll;
        tokio::select! {
            biased;
            never = start_workers(context.clone()) => never,
            never = poll::run(&context, poll_period), if context.policy.has_work() && !poll_period.is_zero() => never,
            never = answer_lookups => never,
        }
    }

    fn is_busy(&self) -> bool {
        self.write_queue.is_full()
    }

    fn update_metrics(&self) {
        let mut ours = self.shared.nodes.nodes();
        let count = ours.len();
        if let Some(provider) = self.shared.cloud.current() {
            ours.retain(|node| exclusion(node, &self.options.policy, &*provider).is_none());
        }
        self.metrics.set_counts(ours.len(), count - ours.len());
        ours.retain(|node| node.is_uninitialized());
        self.metrics.set_uninitialized(&ours);
    }
}

async fn start_workers(context: Arc<Context>) -> Infallible {
    let Shared { nodes, cloud, .. } = &*context.shared;
    let mut rebuilt = cloud.provider.subscribe();
    rebuilt.mark_changed();
    let mut new_nodes = nodes.subscribe();
    let mut workers = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Ok(()) = rebuilt.changed() => if let Some(provider) = cloud.current() {
                nodes.index_with(provider.clone());
                for warning in config_warnings(&nodes.nodes(), &*provider) {
                    tracing::warn!("{warning}");
                }
                context.provider.send_replace(provider);
                nodes.wake_watchers();
            },
            Some(ended) = workers.join_next() => ended.unwrap_or_else(pass_on_panic),
            Some(node) = new_nodes.recv() => if context.policy.has_work() {
                workers.spawn(worker::run(context.clone(), node));
            }
        }
    }
}
