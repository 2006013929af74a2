//! The life of one node: look, decide, write, wait.

mod apply;
mod lookup_inputs;
mod warnings;

use std::sync::Arc;

use ccm_provider::{Answer, Detail, Provider};
use lookup_inputs::LookupInputs;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use warnings::Warnings;

use super::{Term, claims::Claim};
use crate::{
    controllers::node::{
        Lane,
        rules::{self, History, Recheck, is_skipped},
    },
    kubernetes::nodes::{Node, Ready, Slot, keys},
    metrics::Counted,
};

struct Worker {
    term: Arc<Term>,
    slot: Arc<Slot>,
    provider: watch::Receiver<Arc<dyn Provider>>,
    /// The node as the last look left it.
    handled: Option<LookupInputs>,
    lookup_at: Instant,
    refresh_at: Instant,
    history: History,
    was_initialized: bool,
    claim: Option<Claim>,
    warnings: Warnings,
    held: Option<Counted>,
    skipped: Option<Counted>,
    /// What `--dry-run` last printed.
    last_dry_run: Vec<String>,
}

/// Runs until the Node is deleted.
pub async fn run(term: Arc<Term>, slot: Arc<Slot>) {
    let mut worker = Worker {
        provider: term.provider.subscribe(),
        term,
        slot,
        handled: None,
        lookup_at: Instant::now(),
        refresh_at: Instant::now(),
        history: History::default(),
        was_initialized: false,
        claim: None,
        warnings: Warnings::default(),
        held: None,
        skipped: None,
        last_dry_run: Vec::new(),
    };
    let mut was_excluded = false;
    while let Some(node) = worker.slot.node() {
        let exclusion = worker.exclusion(&node);
        worker.slot.set_managed(exclusion.is_none());
        if let Some(why) = exclusion {
            if !was_excluded && node.is_uninitialized() {
                tracing::info!(
                    node = node.name,
                    "leaving this uninitialized node to another controller: {why}"
                );
            }
            (worker.handled, worker.held, worker.skipped, worker.history) = Default::default();
            worker.slot.changed().await;
        } else {
            // Boxed, because most workers are idle and should be small.
            Box::pin(worker.step(node)).await;
            tokio::select! {
                biased;
                () = worker.slot.changed() => {}
                () = sleep_until(worker.lookup_at) => {}
            }
        }
        was_excluded = exclusion.is_some();
    }
}

impl Worker {
    fn exclusion(&self, node: &Node) -> Option<&'static str> {
        rules::exclusion(node, &self.term.context.policy, &**self.provider.borrow())
    }

    async fn step(&mut self, node: Arc<Node>) {
        let term = self.term.clone();
        let _progress = term.context.watchdog.begin();
        if self.provider.has_changed().unwrap_or(false) {
            self.provider.mark_unchanged();
            (self.lookup_at, self.refresh_at) = (Instant::now(), Instant::now());
        }
        let needs_lookup = self.handled.as_ref().is_none_or(|handled| self.needs_lookup(handled, &node));
        if needs_lookup
            && (is_recovering(&node)
                || self.handled.as_ref().is_some_and(|old| old.provided_ip != node.provided_ip))
        {
            // A machine that was stopped may be back with another address or size.
            self.refresh_at = Instant::now();
        }
        let is_due = needs_lookup || self.lookup_at <= Instant::now();
        if node.ready == Ready::True && !Box::pin(self.apply(&node, None)).await {
            self.lookup_at = self.lookup_at.min(term.schedule.time_of(Recheck::Retry));
        }
        if is_due {
            self.observe(node).await;
        }
    }

    /// Whether a change to the Node calls for a new answer from the cloud.
    fn needs_lookup(&self, old: &LookupInputs, new: &Node) -> bool {
        let came_up =
            new.ready == Ready::True && !self.history.is_kept() && !new.has_taint(keys::SHUTDOWN_TAINT);
        (old.ready != new.ready && !came_up) || !old.holds_for(new)
    }

    async fn observe(&mut self, node: Arc<Node>) {
        let (term, slot) = (self.term.clone(), self.slot.clone());
        let policy = &term.context.policy;
        let is_waiting = node.is_uninitialized() || (policy.adopt && is_skipped(&node));
        let is_refresh = self.refresh_at <= Instant::now();
        let detail =
            if policy.initialize && (is_waiting || is_refresh) { Detail::Full } else { Detail::State };
        let lane = match () {
            () if is_waiting && self.handled.is_none() => Lane::Joining,
            () if node.ready == Ready::True && !is_waiting => Lane::Refreshing,
            () => Lane::Monitoring,
        };

        // A cloud that hangs must not keep the shutdown taint on a node that is back.
        let recovery = async {
            while node.ready == Ready::True || !slot.node().as_deref().is_some_and(is_recovering) {
                slot.changed().await;
            }
        };
        let observation = tokio::select! {
            biased;
            observation = term.observer.observe(&node, lane, detail, &mut self.history, policy) => Some(observation),
            () = recovery => None,
        };
        // Changes during the lookup woke `recovery`, and must still be seen by the main loop.
        slot.wake();
        let Some((observation, _permit)) = observation else { return };
        self.handled = Some(LookupInputs::of(&node));

        let is_answer = !matches!(observation.answer, Answer::Failed(_));
        if is_answer {
            slot.set_found(matches!(observation.answer, Answer::Found(_)));
        }
        self.lookup_at = term.schedule.next_refresh();
        let is_done = Box::pin(self.apply(&node, Some(&observation))).await;
        if !is_done {
            self.lookup_at = self.lookup_at.min(term.schedule.time_of(Recheck::Retry));
            return;
        }
        if is_refresh {
            // A refresh needs more of the cloud than the state does, and must not stand in its way.
            let retry = (!is_answer).then(|| term.schedule.time_of(Recheck::Minute));
            self.refresh_at = retry.into_iter().fold(term.schedule.next_refresh(), Instant::min);
        }
        self.lookup_at = self.lookup_at.min(self.refresh_at);
    }
}

fn is_recovering(node: &Node) -> bool {
    node.ready == Ready::True && node.has_taint(keys::SHUTDOWN_TAINT)
}
