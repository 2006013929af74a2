//! Carries out the actions that a worker's state asks for.

use std::sync::Arc;

use ccm_provider::{Answer, Detail, Provider};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use super::{
    apply::Applier,
    state::{Action, Event, Inputs, Outcome, State, WakeReasons, is_back},
};
use crate::{
    controllers::node::{LookupQueue, context::Context, observer::TimedObservation, rules::History},
    kubernetes::nodes::{Node, NodeWatch, Ready},
    metrics::GaugeGuard,
};

struct Worker {
    context: Arc<Context>,
    /// The provider in use. It is not waited for, since the controller wakes `watch` when it changes.
    provider: watch::Receiver<Arc<dyn Provider>>,
    watch: NodeWatch,
    state: State,
    history: History,
    applier: Applier,
    /// This node's share of `ccm_retrying_nodes`.
    retrying: Option<GaugeGuard>,
}

/// Runs until the Node is deleted. Every node has one of these futures, so its size matters: an
/// `async fn` would keep its arguments beside the worker.
pub fn run(context: Arc<Context>, watch: NodeWatch) -> impl Future<Output = ()> {
    let mut worker = Worker {
        provider: context.provider.subscribe(),
        context,
        watch,
        state: State::new(Instant::now()),
        history: History::default(),
        applier: Applier::default(),
        retrying: None,
    };
    async move {
        loop {
            // Working and waiting are boxed, so that a worker pays only for the one that it is doing.
            let work = {
                let Some(node) = worker.watch.node() else { break };
                let span = tracing::debug_span!("node", name = node.name);
                Box::pin(worker.work(node).instrument(span))
            };
            let wait = {
                let until = work.await;
                Box::pin(change_or_time(&mut worker.watch, until))
            };
            wait.await;
        }
        worker.applier.note_node_deleted(&worker.context);
        worker.context.first_pass.forget_deleted(&worker.context.shared.nodes);
    }
}

impl Worker {
    /// Steps until the state says to wait, and returns until when.
    async fn work(&mut self, node: Arc<Node>) -> Option<Instant> {
        let is_new_provider = self.provider.borrow_and_update().has_changed();
        let context = self.context.clone();
        let _progress = context.shared.watchdog.begin();
        let has_changed_in_cloud = context.changed_nodes.take(&node);
        let was_gone_or_off = !self.history.is_empty();
        let mut event = match context.exclusion(&node) {
            Some(_) => Event::Excluded,
            None => Event::Woken(WakeReasons { is_new_provider, has_changed_in_cloud, was_gone_or_off }),
        };
        loop {
            event = match self.step(event, &node) {
                Action::Wait(until) => return until,
                Action::Release => {
                    self.release(&node);
                    return None;
                }
                Action::Recover => Event::Recovered(self.apply(&node, None).await),
                Action::Observe(queue, detail) => self.observe(&node, queue, detail).await,
            };
        }
    }

    fn step(&mut self, event: Event, node: &Node) -> Action {
        let Context { policy, schedule, metrics, .. } = &*self.context;
        let state = std::mem::replace(&mut self.state, State::Excluded);
        let retrying = metrics.retrying.get().try_into().unwrap_or_default();
        let jitter = fastrand::f64();
        let inputs = Inputs { node, policy, schedule, now: Instant::now(), retrying, jitter };
        let (state, action) = state.step(event, inputs);
        self.retrying =
            if state.has_failed_tries() { Some(GaugeGuard::new(&metrics.retrying)) } else { None };
        self.state = state;
        action
    }

    fn release(&mut self, node: &Node) {
        if node.is_uninitialized()
            && let Some(why) = self.context.exclusion(node)
        {
            tracing::info!(node = node.name, "leaving this uninitialized node to another controller: {why}");
        }
        self.history = History::default();
        self.applier.release(&self.context, node);
    }

    async fn observe(&mut self, node: &Arc<Node>, queue: LookupQueue, detail: Detail) -> Event {
        let (timed, _permit) = tokio::select! {
            biased;
            observed = self.context.observer.observe(node, queue, detail, &mut self.history) => observed,
            // A cloud that hangs must not keep the shutdown taint on a node that is back.
            () = comes_back(self.watch.clone()), if node.ready != Ready::True => return Event::Interrupted,
        };
        let outcome = self.apply(node, Some(&timed)).await;
        if matches!(outcome, Outcome::Stale) {
            self.history = History::default();
        }
        Event::Applied { outcome, has_cloud_failed: matches!(timed.observation.answer, Answer::Failed(_)) }
    }

    async fn apply(&mut self, asked: &Node, timed: Option<&TimedObservation>) -> Outcome {
        let priority = self.state.write_priority();
        Box::pin(self.applier.apply(&self.context, &self.watch, asked, timed, priority)).await
    }
}

async fn change_or_time(watch: &mut NodeWatch, until: Option<Instant>) {
    tokio::select! {
        biased;
        () = watch.changed() => {}
        () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
    }
}

async fn comes_back(mut watch: NodeWatch) {
    while !watch.node().as_deref().is_some_and(is_back) {
        watch.changed().await;
    }
}
