//! From an observation to writes, Events and metrics.

use ccm_provider::{Answer, Detail};

use super::{state::Outcome, warnings::Warnings};
use crate::{
    controllers::node::{
        context::Context,
        rules::{
            self, Binding, Facts, Observation, Plan, Write, is_skipped,
            matching::{self, Claim},
            staleness,
        },
    },
    kubernetes::{
        client::ApiError,
        events::{Notice, Reason},
        nodes::{Node, NodeWatch},
    },
    metrics::Counted,
};

/// Initialization takes two writes. The rest are for conflicts, which are common while a node joins.
const MOST_WRITES: usize = 10;

/// Applies one node's plans, and keeps what earlier plans left behind.
#[derive(Default)]
pub struct Applier {
    /// Whether this Node was ever seen with its providerID and cloud labels.
    was_initialized: bool,
    /// Held from the decision to tie the node to an instance until the cache shows that write.
    claim: Option<Claim>,
    warnings: Warnings,
    /// This node's share of `ccm_held_deletions`.
    held: Option<Counted>,
    /// Its share of `ccm_skipped_nodes`.
    skipped: Option<Counted>,
    /// The changes that `--dry-run` last logged.
    last_dry_run: Vec<String>,
}

impl Applier {
    /// Makes one write at a time, and decides again on the latest Node before each. `asked` is the
    /// Node that the observation is about.
    pub async fn apply(
        &mut self,
        context: &Context,
        watch: &NodeWatch,
        asked: &Node,
        observation: Option<&Observation>,
    ) -> Outcome {
        let mut permit = None;
        let mut refusal = None;
        for _ in 0..=MOST_WRITES {
            let Some(node) = watch.node().filter(|node| context.exclusion(node).is_none()) else {
                return Outcome::Gone;
            };
            if observation.is_some_and(|observation| staleness::is_stale(&observation.answer, asked, &node)) {
                return Outcome::Stale;
            }
            let plan = self.decide(context, &node, observation);
            if let Some(refusal) = &refusal {
                self.warn(context, &node, refusal);
                self.report(context, &node, observation, &plan);
                return Outcome::Refused(node, plan.rechecks);
            }
            let Some(write) = plan.next_write().filter(|_| !context.shared.dry_run) else {
                self.report(context, &node, observation, &plan);
                return Outcome::Settled(node, plan.rechecks);
            };
            if permit.is_none() {
                // The wait may be long, so the plan is made again after it, and takes no memory meanwhile.
                drop(plan);
                permit = Some(context.write_permits.acquire().await);
                continue;
            }
            match Box::pin(write_and_announce(context, &node, &plan, write)).await {
                Ok(()) if plan.delete => return Outcome::Gone,
                Ok(()) => {}
                Err(ApiError::NotLeader) => return Outcome::Abandoned,
                Err(error) if error.is_not_found() => return Outcome::Abandoned,
                // Whatever changed may be a recovery, so a deletion starts again from a new lookup.
                Err(error) if error.is_conflict() && plan.delete => return Outcome::Abandoned,
                Err(error) => refusal = Some(refusal_notice(&node, write, &error)),
            }
        }
        let message =
            "Another writer keeps changing this Node or undoing our changes. Look for a mutating webhook";
        self.warn(context, asked, &Notice::new(Reason::NodeUpdateFailed, message));
        Outcome::Abandoned
    }

    pub fn clear_gauges(&mut self) {
        (self.held, self.skipped) = (None, None);
    }

    fn decide(&mut self, context: &Context, node: &Node, observation: Option<&Observation>) -> Plan {
        self.was_initialized |= !node.is_uninitialized() && !is_skipped(node);
        let answer = observation.map(|observation| &observation.answer);
        let holder = answer.and_then(|answer| self.claim_instance(context, node, answer).err());
        let facts =
            Facts { node, observation, holder: holder.as_deref(), was_initialized: self.was_initialized };
        let plan = rules::decide(facts, &context.policy);
        // A write whose reply was lost may have been made, so a failed lookup does not end a claim.
        if plan.binding.is_none() && matches!(answer, Some(Answer::Found(_))) {
            self.claim = None;
        }
        plan
    }

    /// Fails with the name of the node that holds the matched instance, or that claimed it first.
    fn claim_instance(&mut self, context: &Context, node: &Node, answer: &Answer) -> Result<(), String> {
        let provider = context.provider.borrow().clone();
        if let Some(holder) = context.observer.holder(node, answer, &*provider) {
            return Err(holder);
        }
        match matching::matched_instance(node, answer, &*provider) {
            Some(instance_id) => context.claims.claim(&mut self.claim, instance_id, &node.name),
            None => Ok(()),
        }
    }

    /// Everything that a plan asks for, other than writes.
    fn report(&mut self, context: &Context, node: &Node, observation: Option<&Observation>, plan: &Plan) {
        let has_full_detail = observation.is_some_and(|observation| observation.detail == Detail::Full);
        if context.shared.dry_run && (has_full_detail || plan.next_write().is_some()) {
            self.log_dry_run(node, plan);
        }
        let Some(observation) = observation else { return };
        for warning in plan.notices.iter().filter(|notice| notice.reason.is_warning()) {
            self.warn(context, node, warning);
        }
        if !matches!(observation.answer, Answer::Failed(_)) {
            self.held = plan.hold.map(|hold| context.metrics.held(hold));
        }
        if has_full_detail {
            self.skipped = plan.skip.map(|_| context.metrics.skipped());
        }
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

    fn warn(&mut self, context: &Context, node: &Node, notice: &Notice) {
        if self.warnings.is_due(notice) {
            context.recorder.record(node.as_subject(), notice.clone());
        }
    }
}

/// A conflict is no failure here, unless the write was a deletion: the cache gets the latest Node.
async fn write_and_announce(
    context: &Context,
    node: &Node,
    plan: &Plan,
    write: Write<'_>,
) -> Result<(), ApiError> {
    let Context { shared, writer, recorder, metrics, .. } = context;
    match writer.write(node, write).await {
        Ok(Some(written)) => shared.nodes.update(written),
        Ok(None) => {
            metrics.deletions.inc();
        }
        Err(error) if error.is_conflict() && !plan.delete => {
            shared.nodes.update(writer.read(node).await?);
            return Ok(());
        }
        Err(error) => return Err(error),
    }

    let is_addresses = matches!(write, Write::Addresses(_));
    if !is_addresses {
        if plan.binding == Some(Binding::Initialize) {
            metrics.count_initialization(node);
        }
        for notice in plan.notices.iter().filter(|notice| !notice.reason.is_warning()) {
            recorder.record(node.as_subject(), notice.clone());
        }
    }
    // A binding or a deletion has been logged with its Event.
    if plan.binding.is_none() && !plan.delete {
        let mut changes = plan.changes(node);
        if is_addresses {
            changes.truncate(1);
        }
        tracing::info!(node = node.name, "updated: {}", changes.join("; "));
    }
    Ok(())
}

fn refusal_notice(node: &Node, write: Write, error: &ApiError) -> Notice {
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
