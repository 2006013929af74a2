//! The life of one node: look, decide, write, wait.

use std::sync::Arc;

use ccm_provider::{Answer, Detail, Provider};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    Term,
    claims::{self, Claim},
    warnings::Warnings,
};
use crate::{
    cloud::Lane,
    decisions::{self, Facts, Next, Plan, Sight, Vigil, is_skipped},
    events::{Notice, Reason},
    kubernetes::ApiError,
    metrics::Counted,
    nodes::{Node, Ready, Slot, Write, keys},
    text::printable,
};

/// Initialization takes two writes. The rest are for conflicts, which are common while a node joins.
const WRITES_PER_LOOK: usize = 10;

struct Worker {
    term: Arc<Term>,
    slot: Arc<Slot>,
    provider: watch::Receiver<Arc<dyn Provider>>,
    /// The node as the last look left it.
    handled: Option<Arc<Node>>,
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
        decisions::exclusion(node, &self.term.context.policy, &**self.provider.borrow())
    }

    async fn step(&mut self, node: Arc<Node>) {
        let term = self.term.clone();
        let _progress = term.context.watchdog.begin();
        if self.provider.has_changed().unwrap_or(false) {
            self.provider.mark_unchanged();
            (self.look_at, self.refresh_at) = (Instant::now(), Instant::now());
        }
        let is_recovering = node.ready == Ready::True && node.has_taint(keys::SHUTDOWN_TAINT);
        let has_news = self.handled.as_ref().is_none_or(|handled| self.has_news(handled, &node));
        if has_news
            && (is_recovering || self.handled.as_ref().is_some_and(|old| old.provided_ip != node.provided_ip))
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
    fn has_news(&self, old: &Node, new: &Node) -> bool {
        let came_up =
            new.ready == Ready::True && !self.vigil.is_kept() && !new.has_taint(keys::SHUTDOWN_TAINT);
        let evidence = |node: &'_ Node| {
            (
                node.provider_id.clone(),
                node.provided_ip.clone(),
                node.system_uuid.clone(),
                node.is_uninitialized(),
                node.keep,
            )
        };
        (old.ready != new.ready && !came_up) || evidence(old) != evidence(new)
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
            let is_back = |now: Arc<Node>| now.ready == Ready::True && now.has_taint(keys::SHUTDOWN_TAINT);
            while node.ready == Ready::True || !slot.node().is_some_and(is_back) {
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
        self.handled = Some(node.clone());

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

    /// Makes one write at a time, deciding anew on the latest Node before each. Returns whether
    /// nothing is left to do.
    async fn carry_out(&mut self, asked: &Arc<Node>, sight: Option<&Sight>) -> bool {
        let term = self.term.clone();
        let mut turn = None;
        let mut failure = None;
        for _ in 0..=WRITES_PER_LOOK {
            let Some(node) = self.slot.node().filter(|node| self.exclusion(node).is_none()) else {
                return true;
            };
            if sight.is_some_and(|sight| !sight.still_applies(asked, &node)) {
                (self.handled, self.vigil) = Default::default();
                return false;
            }
            let plan = self.decide(&node, sight);
            let write = plan.next_write().filter(|_| !term.context.dry_run);
            let Some(write) = write.filter(|_| failure.is_none()) else {
                let is_done = failure.is_none();
                failure.inspect(|notice| self.warn(&node, notice));
                self.conclude(asked, &node, sight, &plan);
                return is_done;
            };
            if turn.is_none() {
                drop(plan);
                turn = Some(term.write_turns.acquire().await);
                continue;
            }
            match Box::pin(self.write(&node, &plan, write)).await {
                Ok(()) if plan.delete => return true,
                Ok(()) => {}
                Err(ApiError::NotLeader) => return false,
                Err(error) if error.is_not_found() => return false,
                // Whatever changed may be a recovery, so a deletion starts from a new look.
                Err(error) if error.is_conflict() && plan.delete => return false,
                Err(error) => failure = Some(failure_notice(&node, write, &error)),
            }
        }
        let message =
            "Another writer keeps changing this Node or undoing our changes. Look for a mutating webhook";
        self.warn(asked, &Notice::new(Reason::NodeUpdateFailed, message));
        false
    }

    async fn write(&self, node: &Node, plan: &Plan, write: Write<'_>) -> Result<(), ApiError> {
        let Term { context, writer, recorder, .. } = &*self.term;
        let written = match writer.write(node, write).await {
            Err(error) if error.is_conflict() && !plan.delete => {
                let current = writer.read(node).await?;
                context.store.update(current);
                return Ok(());
            }
            result => result?,
        };
        match written {
            Some(written) => context.store.update(written),
            None => drop(context.metrics.deletions.inc()),
        }
        if !matches!(write, Write::Addresses(_)) {
            for notice in plan.notices.iter().filter(|notice| !notice.reason.is_warning()) {
                if notice.reason == Reason::Synced {
                    context.metrics.count_initialization(node);
                }
                recorder.record(node.into(), notice.clone());
            }
        }
        if !plan.binds() && !plan.delete {
            let changes = plan.changes(node);
            let made = match write {
                Write::Addresses(_) => changes.into_iter().take(1).collect(),
                _ => changes,
            };
            tracing::info!(node = node.name, "updated: {}", made.join("; "));
        }
        Ok(())
    }

    fn decide(&mut self, node: &Node, sight: Option<&Sight>) -> Plan {
        let Term { context, claims, .. } = &*self.term;
        let provider = self.provider.borrow().clone();
        self.was_initialized |= !node.is_uninitialized() && !is_skipped(node);

        let mut rival =
            sight.and_then(|sight| claims::rival(node, &sight.answer, &*provider, &context.store));
        if let Some(id) = sight.and_then(|sight| claims::courted(node, &sight.answer, &*provider))
            && rival.is_none()
            && self.claim.as_ref().is_none_or(|claim| claim.instance_id != id)
        {
            match claims.claim(id, &node.name) {
                Ok(claim) => self.claim = Some(claim),
                Err(first) => rival = Some(first),
            }
        }
        let facts = Facts { node, sight, rival: rival.as_deref(), was_initialized: self.was_initialized };
        let plan = decisions::decide(facts, &context.policy);
        // A write whose reply was lost may have been made, so only a new match ends a claim.
        if !plan.binds() && sight.is_some_and(|sight| matches!(sight.answer, Answer::Found(_))) {
            self.claim = None;
        }
        plan
    }

    /// Everything that a plan asks for, other than writes.
    fn conclude(&mut self, asked: &Arc<Node>, node: &Arc<Node>, sight: Option<&Sight>, plan: &Plan) {
        let term = self.term.clone();
        if term.context.dry_run
            && (sight.is_some_and(|s| s.detail == Detail::Full) || plan.next_write().is_some())
        {
            self.rehearse(node, plan);
        }
        let Some(sight) = sight else { return };
        plan.notices
            .iter()
            .filter(|notice| notice.reason.is_warning())
            .for_each(|notice| self.warn(node, notice));
        if !matches!(sight.answer, Answer::Failed(_)) {
            self.held = plan.hold.map(|hold| term.context.metrics.held(hold));
        }
        if sight.detail == Detail::Full {
            self.skipped = plan.skipped.then(|| term.context.metrics.skipped());
        }
        self.look_at =
            plan.next.iter().map(|&next| term.schedule.time_of(next)).fold(self.look_at, Instant::min);
        // What changed during the lookup, other than by our own writes, is still news.
        let missed_news = asked.ready != node.ready || (node.is_uninitialized() && !asked.is_uninitialized());
        self.handled = Some(if missed_news { asked } else { node }.clone());
    }

    fn rehearse(&mut self, node: &Node, plan: &Plan) {
        let changes = plan.changes(node);
        if !changes.is_empty() && changes != self.rehearsed {
            let why = plan
                .notices
                .iter()
                .filter(|notice| !notice.reason.is_warning())
                .map(|notice| &notice.message);
            let why = why.chain(&plan.reasons).next().map_or("", String::as_str);
            tracing::info!(node = node.name, why, "dry run: would {}", changes.join("; "));
        }
        self.rehearsed = changes;
    }

    fn warn(&mut self, node: &Node, notice: &Notice) {
        if self.warnings.is_due(notice) {
            self.term.recorder.record(node.into(), notice.clone());
        }
    }
}

fn failure_notice(node: &Node, write: Write, error: &ApiError) -> Notice {
    let (reason, action) = match write {
        Write::Delete => (Reason::DeletingNodeFailed, "delete"),
        _ if node.is_uninitialized() => (Reason::InitializationFailed, "initialize"),
        _ => (Reason::NodeUpdateFailed, "update"),
    };
    let cause = printable(&error.to_string());
    Notice::new(
        reason,
        format!("Cannot {action} this node: {cause}. Check the controller's RBAC and any admission policy"),
    )
}
