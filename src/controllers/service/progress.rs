//! What is said of one Service's progress, in Events and in metrics.

use std::{collections::BTreeSet, time::Duration};

use ccm_provider::load_balancer::{Health, Ingress, Plan, Service};
use k8s_openapi::api::core::v1;
use tokio::time::Instant;

use super::{
    context::Context,
    metrics::{Problem, State},
    notices,
};
use crate::{
    kubernetes::events::{Notice, Reason, StandingWarnings, Subject},
    metrics::GaugeGuard,
    text::{list, printable},
};

/// How long the cloud may be busy before that counts as a failure. An amphora takes a minute or two to boot, and a
/// large pool some minutes to change.
const SLOW_AFTER: Duration = Duration::from_secs(300);
const CHANGES_SHOWN: usize = 5;
/// The most failures in one Event, into which more would not fit.
const FAILURES_SHOWN: usize = 10;

pub struct Progress {
    pub subject: Subject,
    /// This Service's share of `ccm_load_balancers`.
    state: Option<GaugeGuard>,
    problems: Vec<Problem>,
    standing: StandingWarnings,
    /// The Warnings of the last plan that saw the whole load balancer.
    planned: Vec<Notice>,
    /// The Warning of the last plan that could tell whether the load balancer works.
    health: Option<Notice>,
    /// What the cloud is busy with, and since when.
    pending: Option<(String, Instant)>,
    /// What the plans since the last rest have left in the cloud on purpose.
    kept: BTreeSet<String>,
    /// The work since the load balancer was last at rest.
    run: Option<Run>,
}

struct Run {
    kind: RunKind,
    first_made: Vec<String>,
    count_made: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum RunKind {
    Creation,
    Update,
    Deletion,
}

impl Progress {
    pub fn new(service: &Service) -> Self {
        let Service { namespace, name, uid, .. } = service;
        Self {
            subject: Subject::new::<v1::Service>(Some(namespace.clone()), name.clone(), uid.clone()),
            state: None,
            standing: StandingWarnings::default(),
            problems: Vec::new(),
            planned: Vec::new(),
            health: None,
            pending: None,
            kept: BTreeSet::new(),
            run: None,
        }
    }

    /// Notes that work begins, since the cloud needs a change or the Service does.
    pub fn begin(&mut self, service: &Service, context: &Context) {
        let is_deletion = !service.is_wanted;
        let was_deletion = self.run.as_ref().map(|run| run.kind == RunKind::Deletion);
        if was_deletion == Some(is_deletion) {
            return;
        }
        let kind = if is_deletion {
            self.record(Reason::DeletingLoadBalancer, "Deleting the load balancer", context);
            RunKind::Deletion
        } else if service.ingress.is_empty() {
            self.record(Reason::EnsuringLoadBalancer, "Making the load balancer", context);
            RunKind::Creation
        } else {
            RunKind::Update
        };
        self.run = Some(Run { kind, first_made: Vec::new(), count_made: 0 });
    }

    pub fn note_plan<W>(&mut self, service: &Service, plan: &Plan<W>) {
        if plan.health != Health::Unchecked || !service.is_wanted {
            self.health = notices::of_health(&plan.health);
        }
        self.kept.extend(plan.kept.iter().cloned());
        let since = self.pending.take().map_or_else(Instant::now, |(_, since)| since);
        match &plan.pending {
            Some(what) => self.pending = Some((what.clone(), since)),
            None => self.planned = notices::of_plan(plan),
        }
    }

    pub fn note_refusal(&mut self, service: &Service, why: &str) {
        self.planned = vec![notices::refusal(service, why)];
    }

    pub fn note_made(&mut self, service: &Service, summary: String, context: &Context) {
        tracing::info!(%service, "changed the cloud: {}", printable(&summary));
        context.metrics.changes.inc();
        let Some(run) = &mut self.run else { return };
        run.count_made += 1;
        if run.first_made.len() < CHANGES_SHOWN {
            run.first_made.push(summary);
        }
    }

    /// Notes that nothing is pending and nothing can be tried. The work on a new Service ends only once it has an
    /// address, and a cleanup once it `is_finished`.
    pub fn note_rest(&mut self, ingress: &[Ingress], is_finished: bool, context: &Context) {
        let Some(Run { kind, first_made, count_made }) = &self.run else { return self.kept.clear() };
        let kept: String = self.kept.iter().map(|sentence| format!(". {sentence}")).collect();
        match kind {
            RunKind::Deletion if !is_finished => return,
            RunKind::Deletion => {
                let message = format!("Nothing in the cloud serves this Service any more{kept}");
                self.record(Reason::DeletedLoadBalancer, &message, context);
            }
            RunKind::Creation if ingress.is_empty() => return,
            RunKind::Creation => {
                let outcome = if self.health.is_some() { "made" } else { "ready" };
                let message = format!("The load balancer is {outcome}, at {}{kept}", list(ingress));
                self.record(Reason::EnsuredLoadBalancer, &message, context);
            }
            RunKind::Update if first_made.is_empty() => {}
            RunKind::Update => {
                let more = if *count_made > first_made.len() { "; and more" } else { "" };
                let message = format!("Changed the load balancer: {}{more}{kept}", first_made.join("; "));
                self.record(Reason::UpdatedLoadBalancer, &message, context);
            }
        }
        self.kept.clear();
        self.run = None;
    }

    /// Sets the Service's Warnings and its state. Returns when a Warning is next due.
    pub fn report(
        &mut self,
        service: &Service,
        mut failures: Vec<String>,
        context: &Context,
    ) -> Option<Instant> {
        if let Some((what, since)) = &self.pending
            && since.elapsed() >= SLOW_AFTER
        {
            failures.push(format!(
                "{what}, and has been for over five minutes. Only the cloud's administrator can end that"
            ));
        }
        failures.truncate(FAILURES_SHOWN);
        let mut current = self.planned.clone();
        current.extend(self.health.clone());
        if !failures.is_empty() {
            let failure = notices::failure(service, &failures.join("; "));
            current.retain(|notice| notice.reason != failure.reason);
            current.push(failure);
        }
        self.standing.set(&context.recorder, Some(&self.subject), &current);

        let problems: BTreeSet<_> = current.iter().filter_map(|notice| State::of(notice.reason)).collect();
        let without_a_problem = if self.run.is_some() { State::Changing } else { State::Ready };
        self.state = Some(context.metrics.count_in(problems.first().copied().unwrap_or(without_a_problem)));
        self.problems.retain(|shown| problems.contains(&shown.state));
        for state in problems {
            if self.problems.iter().all(|shown| shown.state != state) {
                self.problems.push(context.metrics.show_problem(service, state));
            }
        }
        current.iter().map(|notice| self.standing.due_at(notice)).min()
    }

    /// Ends the Warnings and gauges of a Service that is not ours, or no longer.
    pub fn leave(&mut self, context: &Context) {
        self.run = None;
        self.state = None;
        self.pending = None;
        self.problems.clear();
        self.planned.clear();
        self.health = None;
        self.standing.set(&context.recorder, Some(&self.subject), &[]);
    }

    pub fn record(&self, reason: Reason, message: &str, context: &Context) {
        context.recorder.record(self.subject.clone(), Notice::new(reason, message));
    }
}
