//! The life of one node: look, decide, write, wait.

mod acting;
mod basis;
mod warnings;

use std::sync::Arc;

use basis::Basis;
use ccm_provider::{Answer, Detail, Provider};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use warnings::Warnings;

use super::{Term, claims::Claim};
use crate::{
    controllers::node::{
        Lane,
        rules::{self, Next, Vigil, is_skipped},
    },
    kubernetes::nodes::{Node, Ready, Slot, keys},
    metrics::Counted,
};

struct Worker {
    term: Arc<Term>,
    slot: Arc<Slot>,
    provider: watch::Receiver<Arc<dyn Provider>>,
    /// The node as the last look left it.
    handled: Option<Basis>,
    look_at: Instant,
    refresh_at: Instant,
    vigil: Vigil,
    was_initialized: bool,
    claim: Option<Claim>,
    warnings: Warnings,
    held: Option<Counted>,
    skipped: Option<Counted>,
    /// What `--dry-run` last printed.
    rehearsed: Vec<String>,
}

/// Runs until the Node is deleted.
pub async fn tend(term: Arc<Term>, slot: Arc<Slot>) {
    let mut worker = Worker {
        provider: term.provider.subscribe(),
        term,
        slot,
        handled: None,
        look_at: Instant::now(),
        refresh_at: Instant::now(),
        vigil: Vigil::default(),
        was_initialized: false,
        claim: None,
        warnings: Warnings::default(),
        held: None,
        skipped: None,
        rehearsed: Vec::new(),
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
            (worker.handled, worker.held, worker.skipped, worker.vigil) = Default::default();
            worker.slot.changed().await;
        } else {
            // Boxed, because most workers are idle and should be small.
            Box::pin(worker.step(node)).await;
            tokio::select! {
                biased;
                () = worker.slot.changed() => {}
                () = sleep_until(worker.look_at) => {}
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
            (self.look_at, self.refresh_at) = (Instant::now(), Instant::now());
        }
        let has_news = self.handled.as_ref().is_none_or(|handled| self.has_news(handled, &node));
        if has_news
            && (is_recovering(&node)
                || self.handled.as_ref().is_some_and(|old| old.provided_ip != node.provided_ip))
        {
            // A machine that was stopped may be back with another address or size.
            self.refresh_at = Instant::now();
        }
        let is_due = has_news || self.look_at <= Instant::now();
        if node.ready == Ready::True && !Box::pin(self.carry_out(&node, None)).await {
            self.look_at = self.look_at.min(term.schedule.time_of(Next::Retry));
        }
        if is_due {
            self.look(node).await;
        }
    }

    /// Whether a change to the Node calls for a new answer from the cloud.
    fn has_news(&self, old: &Basis, new: &Node) -> bool {
        let came_up =
            new.ready == Ready::True && !self.vigil.is_kept() && !new.has_taint(keys::SHUTDOWN_TAINT);
        (old.ready != new.ready && !came_up) || !old.holds_for(new)
    }

    async fn look(&mut self, node: Arc<Node>) {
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
        let sight = tokio::select! {
            biased;
            sight = term.observer.look(&node, lane, detail, &mut self.vigil, policy) => Some(sight),
            () = recovery => None,
        };
        // Changes during the lookup woke `recovery`, and must still be seen by the main loop.
        slot.wake();
        let Some((sight, _place)) = sight else { return };
        self.handled = Some(Basis::of(&node));

        let is_answer = !matches!(sight.answer, Answer::Failed(_));
        if is_answer {
            slot.set_found(matches!(sight.answer, Answer::Found(_)));
        }
        self.look_at = term.schedule.next_refresh();
        let is_done = Box::pin(self.carry_out(&node, Some(&sight))).await;
        if !is_done {
            self.look_at = self.look_at.min(term.schedule.time_of(Next::Retry));
            return;
        }
        if is_refresh {
            // A refresh needs more of the cloud than the state does, and must not stand in its way.
            let retry = (!is_answer).then(|| term.schedule.time_of(Next::Minute));
            self.refresh_at = retry.into_iter().fold(term.schedule.next_refresh(), Instant::min);
        }
        self.look_at = self.look_at.min(self.refresh_at);
    }
}

fn is_recovering(node: &Node) -> bool {
    node.ready == Ready::True && node.has_taint(keys::SHUTDOWN_TAINT)
}
