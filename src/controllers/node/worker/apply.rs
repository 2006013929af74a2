//! From an observation to writes, Events and metrics.

use ccm_provider::{Answer, Detail};
use tokio::time::Instant;

use super::{LookupInputs, Worker};
use crate::{
    controllers::node::{
        Term, claims,
        rules::{self, Facts, Observation, Plan, Write, is_skipped},
    },
    kubernetes::{
        client::ApiError,
        events::{Notice, Reason},
        nodes::Node,
    },
};

/// Initialization takes two writes. The rest are for conflicts, which are common while a node joins.
const MOST_WRITES: usize = 10;

impl Worker {
    /// Makes one write at a time, deciding anew on the latest Node before each. Returns whether
    /// nothing is left to do.
    pub(super) async fn apply(&mut self, asked: &Node, observation: Option<&Observation>) -> bool {
        let term = self.term.clone();
        let mut permit = None;
        let mut failure = None;
        for _ in 0..=MOST_WRITES {
            let Some(node) = self.slot.node().filter(|node| self.exclusion(node).is_none()) else {
                return true;
            };
            if observation.is_some_and(|observation| rules::is_stale(&observation.answer, asked, &node)) {
                (self.handled, self.history) = Default::default();
                return false;
            }
            let plan = self.decide(&node, observation);
            let write = plan.next_write().filter(|_| !term.context.dry_run);
            let Some(write) = write.filter(|_| failure.is_none()) else {
                let is_done = failure.is_none();
                failure.inspect(|notice| self.warn(&node, notice));
                self.conclude(asked, &node, observation, &plan);
                return is_done;
            };
            if permit.is_none() {
                drop(plan);
                permit = Some(term.write_permits.acquire().await);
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
                context.cache.update(current);
                return Ok(());
            }
            result => result?,
        };
        match written {
            Some(written) => context.cache.update(written),
            None => drop(context.metrics.deletions.inc()),
        }
        if !matches!(write, Write::Addresses(_)) {
            for notice in plan.notices.iter().filter(|notice| !notice.reason.is_warning()) {
                if notice.reason == Reason::Synced {
                    context.metrics.count_initialization(node);
                }
                recorder.record(node.as_subject(), notice.clone());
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

    fn decide(&mut self, node: &Node, observation: Option<&Observation>) -> Plan {
        let Term { context, claims, .. } = &*self.term;
        let provider = self.provider.borrow().clone();
        self.was_initialized |= !node.is_uninitialized() && !is_skipped(node);

        let mut holder = observation
            .and_then(|observation| claims::holder(node, &observation.answer, &*provider, &context.cache));
        if let Some(id) = observation
            .and_then(|observation| claims::matched_instance(node, &observation.answer, &*provider))
            && holder.is_none()
            && self.claim.as_ref().is_none_or(|claim| claim.instance_id != id)
        {
            match claims.claim(id, &node.name) {
                Ok(claim) => self.claim = Some(claim),
                Err(first) => holder = Some(first),
            }
        }
        let facts =
            Facts { node, observation, holder: holder.as_deref(), was_initialized: self.was_initialized };
        let plan = rules::decide(facts, &context.policy);
        // A write whose reply was lost may have been made, so only a new match ends a claim.
        if !plan.binds()
            && observation.is_some_and(|observation| matches!(observation.answer, Answer::Found(_)))
        {
            self.claim = None;
        }
        plan
    }

    /// Everything that a plan asks for, other than writes.
    fn conclude(&mut self, asked: &Node, node: &Node, observation: Option<&Observation>, plan: &Plan) {
        let term = self.term.clone();
        if term.context.dry_run
            && (observation.is_some_and(|s| s.detail == Detail::Full) || plan.next_write().is_some())
        {
            self.log_dry_run(node, plan);
        }
        let Some(observation) = observation else { return };
        plan.notices
            .iter()
            .filter(|notice| notice.reason.is_warning())
            .for_each(|notice| self.warn(node, notice));
        if !matches!(observation.answer, Answer::Failed(_)) {
            self.held = plan.hold.map(|hold| term.context.metrics.held(hold));
        }
        if observation.detail == Detail::Full {
            self.skipped = plan.skipped.then(|| term.context.metrics.skipped());
        }
        self.lookup_at =
            plan.next.iter().map(|&next| term.schedule.time_of(next)).fold(self.lookup_at, Instant::min);
        // What changed during the lookup, other than by our own writes, is still news.
        let missed_news = asked.ready != node.ready || (node.is_uninitialized() && !asked.is_uninitialized());
        self.handled = Some(LookupInputs::of(if missed_news { asked } else { node }));
    }

    fn log_dry_run(&mut self, node: &Node, plan: &Plan) {
        let changes = plan.changes(node);
        if !changes.is_empty() && changes != self.last_dry_run {
            let why = plan
                .notices
                .iter()
                .filter(|notice| !notice.reason.is_warning())
                .map(|notice| &notice.message);
            let why = why.chain(&plan.reasons).next().map_or("", String::as_str);
            tracing::info!(node = node.name, why, "dry run: would {}", changes.join("; "));
        }
        self.last_dry_run = changes;
    }

    fn warn(&mut self, node: &Node, notice: &Notice) {
        if self.warnings.is_due(notice) {
            self.term.recorder.record(node.as_subject(), notice.clone());
        }
    }
}

fn failure_notice(node: &Node, write: Write, error: &ApiError) -> Notice {
    let (reason, action) = match write {
        Write::Delete => (Reason::DeletingNodeFailed, "delete"),
        _ if node.is_uninitialized() => (Reason::InitializationFailed, "initialize"),
        _ => (Reason::NodeUpdateFailed, "update"),
    };
    Notice::new(
        reason,
        format!("Cannot {action} this node: {error}. Check the controller's RBAC and any admission policy"),
    )
}
