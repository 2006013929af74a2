//! From an observation to a plan, and from that to writes, Warnings and gauges.

use std::sync::Arc;

use ccm_provider::{Answer, Detail};
use tokio::time::{Instant, timeout_at};

use super::{
    state::Outcome,
    write::{RecordedWriter, Written},
};
use crate::{
    controllers::node::{
        context::Context,
        observer::TimedObservation,
        rules::{
            self, Facts, Observation, Plan, is_skipped,
            matching::{self, Reservation},
            staleness,
        },
        write_queue::Priority,
    },
    controllers::preview::{DryRunLog, PlanStatus},
    kubernetes::{
        events::{Notice, Reason, StandingWarnings},
        nodes::{Node, NodeWatch, Ready},
    },
    metrics::GaugeGuard,
};

/// The most writes for one observation. Initialization takes two, and the rest are for conflicts, which are common
/// while a node joins.
const MOST_WRITES: usize = 10;

/// Applies one node's plans, and keeps what earlier plans left behind.
#[derive(Default)]
pub struct Applier {
    /// Whether this Node was ever seen with its providerID and cloud labels.
    was_initialized: bool,
    /// The instance's reservation, from the decision to tie the node to it until the cache shows that write.
    reservation: Option<Reservation>,
    writer: RecordedWriter,
    warnings: StandingWarnings,
    /// Whether the standing `NodeUpdateFailed` is about a write, and not about the cloud's addresses.
    has_write_failed: bool,
    /// This node's share of `ccm_held_deletions`.
    held: Option<GaugeGuard>,
    /// This node's share of `ccm_skipped_nodes`.
    skipped: Option<GaugeGuard>,
    dry_run: DryRunLog,
}

impl Applier {
    /// Makes one write at a time, and decides again on the latest Node before each. `asked` is the
    /// Node that the observation is about.
    pub async fn apply(
        &mut self,
        context: &Context,
        watch: &NodeWatch,
        asked: &Node,
        timed: Option<&TimedObservation>,
        priority: Priority,
    ) -> Outcome {
        let observation = timed.map(|timed| &timed.observation);
        let mut permit = None;
        let mut refusal = None;
        let mut writes = 0;
        loop {
            let Some(node) = still_ours(context, watch) else { return Outcome::Gone };
            if observation.is_some_and(|observation| staleness::is_stale(&observation.answer, asked, &node)) {
                return Outcome::Stale;
            }
            let plan = self.decide(context, &node, observation);
            if let Some(warning) = &refusal {
                self.warn(context, &node, warning);
                self.report(context, &node, observation, &plan);
                return Outcome::Refused(node, plan.rechecks);
            }
            let write = if context.shared.dry_run { None } else { plan.next_write() };
            let Some(write) = write else {
                self.report(context, &node, observation, &plan);
                if let Some(observation) = observation {
                    self.resolve_warnings(context, &node, observation, &plan);
                }
                return Outcome::Settled(node, plan.rechecks);
            };
            let relied_on = if write.needs_fresh_evidence(&node) { timed } else { None };
            if relied_on.is_some_and(|timed| timed.resource_version != node.resource_version) {
                return Outcome::Expired;
            }
            let expiry = relied_on.map(|timed| timed.expiry);
            if permit.is_none() {
                // The wait may be long, so the plan is made again after it, and takes no memory meanwhile.
                drop(plan);
                permit = match expiry {
                    Some(expiry) => timeout_at(expiry, context.write_queue.acquire(priority)).await.ok(),
                    None => Some(context.write_queue.acquire(priority).await),
                };
                if permit.is_none() {
                    return Outcome::Expired;
                }
                continue;
            }
            if expiry.is_some_and(|expiry| expiry <= Instant::now()) {
                return Outcome::Expired;
            }
            writes += 1;
            match Box::pin(self.writer.write(context, &node, &plan, write, expiry)).await {
                Written::Deleted => return Outcome::Gone,
                Written::Expired => return Outcome::Expired,
                Written::Abandoned => return Outcome::Abandoned,
                Written::Updated if writes < MOST_WRITES => {}
                Written::Updated => {
                    refusal = Some(Notice::new(
                        Reason::NodeUpdateFailed,
                        "Another writer keeps changing this Node",
                    ));
                }
                Written::Failed { warning, is_lasting: true } => refusal = Some(warning),
                Written::Failed { warning, is_lasting: false } => {
                    return self.abandon(context, watch, &warning);
                }
            }
            self.has_write_failed |= refusal.is_some();
        }
    }

    fn abandon(&mut self, context: &Context, watch: &NodeWatch, warning: &Notice) -> Outcome {
        self.has_write_failed = true;
        let Some(node) = still_ours(context, watch) else { return Outcome::Gone };
        self.warn(context, &node, warning);
        Outcome::Abandoned
    }

    pub fn note_node_deleted(&mut self, context: &Context) {
        self.writer.confirm_deletion(context);
    }

    /// Ends the Warnings and gauges of a node that is no longer ours.
    pub fn release(&mut self, context: &Context, node: &Node) {
        self.held = None;
        self.skipped = None;
        self.warnings.set(&context.recorder, Some(&node.as_subject()), &[]);
        context.first_pass.note(&node.uid, PlanStatus::NotOurs);
    }

    /// Resolves each Warning that this plan could have raised, and did not. Call it when nothing is left to write.
    fn resolve_warnings(&mut self, context: &Context, node: &Node, observation: &Observation, plan: &Plan) {
        if matches!(observation.answer, Answer::Failed(_)) {
            return;
        }
        let has_write_failed = std::mem::take(&mut self.has_write_failed);
        let could_raise = |reason| match reason {
            Reason::InstanceGone | Reason::DeletionHeld | Reason::DeletingNodeFailed => {
                plan.confirmation_delay().is_none()
            }
            Reason::NodeUpdateFailed if has_write_failed => true,
            _ => observation.detail == Detail::Full,
        };
        self.warnings.set_among(&context.recorder, Some(&node.as_subject()), &plan.notices, could_raise);
    }

    fn decide(&mut self, context: &Context, node: &Node, observation: Option<&Observation>) -> Plan {
        self.was_initialized |= !node.is_uninitialized() && !is_skipped(node);
        let answer = observation.map(|observation| &observation.answer);
        let holder = answer.and_then(|answer| self.reserve_instance(context, node, answer).err());
        let facts =
            Facts { node, observation, holder: holder.as_deref(), was_initialized: self.was_initialized };
        let plan = rules::decide(facts, &context.policy);
        // A write whose reply was lost may have been made, so a failed lookup does not end a reservation.
        if plan.binding.is_none() && matches!(answer, Some(Answer::Found(_))) {
            self.reservation = None;
        }
        if node.deleting {
            self.writer.confirm_deletion(context);
        } else if node.ready == Ready::True || matches!(answer, Some(Answer::Found(_))) {
            self.writer.forget_deletion();
        }
        plan
    }

    /// Reserves the matched instance. Fails with the name of the node that holds it, or that reserved it first.
    fn reserve_instance(&mut self, context: &Context, node: &Node, answer: &Answer) -> Result<(), String> {
        let provider = context.provider.borrow().clone();
        if let Some(holder) = context.observer.holder(node, answer, &*provider) {
            return Err(holder);
        }
        match matching::matched_instance(node, answer, &*provider) {
            Some(instance_id) => context.reservations.reserve(&mut self.reservation, instance_id, &node.name),
            None => Ok(()),
        }
    }

    /// Does everything that a plan asks for, other than writes.
    fn report(&mut self, context: &Context, node: &Node, observation: Option<&Observation>, plan: &Plan) {
        let has_full_detail = observation.is_some_and(|observation| observation.detail == Detail::Full);
        if context.shared.dry_run && (has_full_detail || plan.next_write().is_some()) {
            self.log_dry_run(node, plan, observation.map(|observation| &observation.answer));
        }
        let Some(observation) = observation else { return };
        if context.shared.dry_run && plan.confirmation_delay().is_none() {
            context.first_pass.note(&node.uid, rules::plan_status(&observation.answer, plan));
        }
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

    fn log_dry_run(&mut self, node: &Node, plan: &Plan, answer: Option<&Answer>) {
        let predicted = rules::predictions(plan, answer).into_iter().find(|(reason, _)| !reason.is_warning());
        let why = predicted.map(|(_, text)| text).or(plan.reasons.first().cloned()).unwrap_or_default();
        self.dry_run.log(Some(&node.as_subject()), plan.changes(node), Some(&why));
    }

    fn warn(&mut self, context: &Context, node: &Node, notice: &Notice) {
        self.warnings.raise(&context.recorder, Some(&node.as_subject()), notice);
    }
}

fn still_ours(context: &Context, watch: &NodeWatch) -> Option<Arc<Node>> {
    watch.node().filter(|node| context.exclusion(node).is_none())
}
