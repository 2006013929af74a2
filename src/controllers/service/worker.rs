//! The work on one Service. Each step makes at most one change to the cloud, so the next starts from the
//! newest Service and the newest nodes.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use ccm_provider::{
    Backoff, Leadership, Provider,
    load_balancer::{Applied, BoxedWrite, Change, Claim, Error, Plan, Service},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Backends, ServiceObject,
    attempts::{Attempts, LONGEST_RETRY, NextChange},
    backends::View,
    cache::ServiceWatch,
    context::Context,
    open_session::OpenSession,
    progress::Progress,
    rules::{self, Edit, FinalizerEdit},
    writer::ServiceWriter,
};
use crate::{
    cloud::GuardedLoadBalancers,
    controllers::{preview::DryRunLog, retries::FIRST_RETRY},
    kubernetes::events::Reason,
};

/// The pause after each step, so that a worker cannot spin whatever a provider answers.
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_millis(10);

struct Worker {
    context: Arc<Context>,
    provider: Option<Arc<dyn Provider>>,
    /// The nodes of the last plan, to tell when they change.
    backends: Weak<Backends>,
    writer: ServiceWriter,
    open: Option<OpenSession>,
    /// Why the last plan could not be made, or not for every part.
    read_failures: Vec<String>,
    read_backoff: Backoff,
    /// The end of the wait after a plan that could not be made. A change of the Service or the config ends it
    /// early, and one of the nodes does not.
    no_plan_before: Option<Instant>,
    attempts: Attempts,
    progress: Progress,
    dry_run: DryRunLog,
}

/// What a worker waits for after a step, beside a change of its Service.
enum Wait {
    /// This time, if any, or a change of the nodes.
    Until(Option<Instant>),
    Cloud,
    Nothing,
}

/// Works on one Service, and returns once that is deleted.
pub async fn run(mut watch: ServiceWatch, context: Arc<Context>) {
    let mut backends = context.backends.subscribe();
    let mut worker = None;
    // A version that was never looked at does not count once the Service is deleted.
    while watch.has_changed().is_ok() {
        let object = watch.borrow_and_update().clone();
        backends.mark_unchanged();
        let wait = if context.cache.may_have_a_load_balancer(&object) {
            let worker = worker.get_or_insert_with(|| Worker::new(&object, context.clone()));
            Box::pin(worker.step(&object, &object.service)).await
        } else {
            // Another Service may be waiting for a port that this one had.
            if let Some(mut ended) = worker.take() {
                ended.progress.leave(&context);
                context.wake_all();
            }
            Wait::Until(None)
        };
        let waiting = async {
            match (wait, &mut worker) {
                (Wait::Until(Some(time)), _) => drop(timeout_at(time, backends.changed()).await),
                (Wait::Cloud, Some(worker)) => worker.wait_for_cloud().await,
                (Wait::Nothing, _) => {}
                _ => drop(backends.changed().await),
            }
        };
        sleep(PAUSE_BETWEEN_STEPS).await;
        tokio::select! {
            biased;
            _ = watch.changed() => {}
            () = waiting => {}
        }
    }
    if worker.is_some() {
        context.wake_all();
    }
}

impl Worker {
    fn new(object: &Arc<ServiceObject>, context: Arc<Context>) -> Self {
        Self {
            provider: None,
            backends: Weak::new(),
            writer: ServiceWriter::new(object.clone()),
            open: None,
            read_failures: Vec::new(),
            read_backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            no_plan_before: None,
            attempts: Attempts::new(),
            progress: Progress::new(&object.service),
            dry_run: DryRunLog::default(),
            context,
        }
    }

    async fn step(&mut self, object: &Arc<ServiceObject>, service: &Service) -> Wait {
        let context = self.context.clone();
        let started = Instant::now();
        self.take_in(object);
        let Some(load_balancers) = self.provider.as_deref().and_then(GuardedLoadBalancers::of) else {
            self.progress.leave(&context);
            return Wait::Until(None);
        };
        if self.no_plan_before.is_some_and(|time| started < time) {
            return Wait::Until(self.no_plan_before);
        }

        let outcome = match load_balancers.claim(service) {
            Ok(Claim::Ours) => context.with_permit(self.serve(service, &load_balancers)).await,
            Ok(Claim::ServedBy(other)) => {
                self.release(service, other).await;
                context.cache.note_finished(&self.writer.object);
                return Wait::Until(self.writer.next_retry(started));
            }
            Ok(_) => {
                self.progress.leave(&context);
                context.cache.note_finished(object);
                return Wait::Until(None);
            }
            Err(error) => Err(error),
        };
        if let Some(open) = &mut self.open {
            open.is_at_work = matches!(outcome, Ok(Wait::Cloud | Wait::Nothing));
        }
        let wait = outcome.unwrap_or_else(|error| {
            self.give_up_session(service, &error);
            Wait::Until(self.no_plan_before)
        });
        let warning_due = self.report(service);
        match wait {
            Wait::Until(time) => {
                let times =
                    [time, warning_due, self.writer.next_retry(started), self.attempts.unconfirmed_until()];
                Wait::Until(times.into_iter().flatten().min())
            }
            other => other,
        }
    }

    /// Takes in the newest Service and provider. What was read is dropped when the provider changes, or somebody
    /// else changes the Service.
    fn take_in(&mut self, object: &Arc<ServiceObject>) {
        let provider = self.context.shared.cloud.current();
        let is_same_provider =
            provider.as_ref().zip(self.provider.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        let is_edited = object.service != self.writer.object.service;
        // A Service that shares this one's load balancer may be waiting for that edit.
        if is_edited {
            self.context.wake_all();
        }
        if !is_same_provider || is_edited {
            self.open = None;
            self.no_plan_before = None;
            self.attempts.start_over();
            self.writer.start_over();
        }
        if object.service.is_wanted != self.writer.object.service.is_wanted {
            self.attempts.forget_failures();
        }
        self.provider = provider;
        self.writer.object = object.clone();

        if self.context.cache.take_change_in_cloud(object)
            && let Some(open) = &mut self.open
        {
            open.end_within(Duration::ZERO);
        }
        let has_expired = self.open.as_ref().is_some_and(|open| open.has_expired(self.context.refresh));
        if self.attempts.take_ended_creation() || has_expired {
            self.open = None;
            self.writer.forget_conflict();
        }
    }

    async fn serve(
        &mut self,
        service: &Service,
        load_balancers: &GuardedLoadBalancers,
    ) -> Result<Wait, Error> {
        let context = self.context.clone();
        // What an unconfirmed creation makes could land after the cleanup, and stay for ever.
        if !service.is_wanted && self.attempts.unconfirmed_until().is_some() {
            return Ok(Wait::Until(None));
        }
        let (mut plan, expires) = self.plan(service, load_balancers).await?;
        if context.shared.dry_run {
            self.dry_run.log(Some(&self.progress.subject), rules::describe(&self.writer.object, &plan), None);
            return Ok(Wait::Until(Some(expires)));
        }

        let is_cleaned_up = !service.is_wanted && plan.is_settled();
        let has_work =
            plan.pending.is_some() || matches!(self.attempts.next(&plan, true), NextChange::Try(_));
        let edit = rules::edit(&self.writer.object, &plan, has_work);
        if has_work || edit.finalizer != FinalizerEdit::Leave {
            self.progress.begin(service, &context);
        }
        let was_outdated = self.writer.is_outdated();
        self.writer.write(service, &edit, &context).await;
        // The Services that share its load balancer have the same address.
        if !service.ingress.is_empty() && self.writer.object.service.ingress != service.ingress {
            context.wake_all();
        }
        // The newer Service may want something else. If the watch does not bring it, the work goes on.
        if self.writer.is_outdated() && !was_outdated {
            return Ok(Wait::Until(Some(Instant::now() + FIRST_RETRY)));
        }

        let may_create = self.writer.has_finalizer() || !service.is_wanted;
        let retry_at = match self.attempts.next(&plan, may_create) {
            NextChange::Try(index) => {
                self.apply(service, plan.changes.swap_remove(index)).await;
                return Ok(Wait::Nothing);
            }
            _ if plan.pending.is_some() => return Ok(Wait::Cloud),
            NextChange::RetryAt(time) => time.min(expires),
            NextChange::Nothing => expires,
        };
        self.attempts.note_rest(&plan);
        let is_finished = is_cleaned_up && !self.writer.has_finalizer();
        self.progress.note_rest(&self.writer.object.service.ingress, is_finished, &context);
        if is_finished {
            context.cache.note_finished(&self.writer.object);
        }
        Ok(Wait::Until(Some(retry_at)))
    }

    /// Returns the plan, and when the cloud is to be read afresh.
    async fn plan(
        &mut self,
        service: &Service,
        load_balancers: &GuardedLoadBalancers,
    ) -> Result<(Plan<BoxedWrite>, Instant), Error> {
        let context = &self.context;
        let backends = context.backends.borrow().clone();
        if !self.backends.ptr_eq(&Arc::downgrade(&backends)) {
            self.attempts.note_other_nodes();
            self.backends = Arc::downgrade(&backends);
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => OpenSession::new(load_balancers.open()?, context.refresh),
        };
        let view = View { backends: &backends, services: &|| context.cache.services() };
        let plan = open.session.plan(service, &view).await?;
        open.note_plan(&plan, &mut self.read_backoff);
        self.read_failures.clone_from(&plan.failures);
        self.progress.note_plan(service, &plan);
        Ok((plan, self.open.insert(open).expires))
    }

    async fn apply(&mut self, service: &Service, change: Change<BoxedWrite>) {
        let Change { id, summary, write, .. } = change;
        let Some(open) = &mut self.open else { return };
        let outcome = match self.attempts.check_repeats(&id) {
            Err(error) => Err(error),
            Ok(()) => match open.session.apply(write, &self.context.fence).await {
                Ok(outcome) => outcome,
                // The write may have left, and the session may be in any state.
                Err(cause) => {
                    self.open = None;
                    Err(if id.part.may_create() { Error::Unconfirmed(cause) } else { Error::Failed(cause) })
                }
            },
        };
        self.attempts.note(id, &summary, &outcome);
        if outcome == Ok(Applied::Made) {
            self.progress.note_made(service, summary, &self.context);
        }
    }

    async fn wait_for_cloud(&mut self) {
        let Some(open) = &mut self.open else { return };
        match open.session.wait().await {
            Ok(()) => open.note_wait(),
            Err(error) => {
                let service = self.writer.object.service.clone();
                self.give_up_session(&service, &error);
                self.report(&service);
            }
        }
    }

    fn give_up_session(&mut self, service: &Service, error: &Error) {
        self.open = None;
        if let Error::Refused(why) = error {
            self.progress.note_refusal(service, why);
            self.read_failures.clear();
            self.no_plan_before = Some(Instant::now() + LONGEST_RETRY);
        } else {
            self.read_failures = vec![error.to_string()];
            self.no_plan_before = Some(Instant::now() + self.read_backoff.next_delay());
        }
    }

    /// Sets the Service's Warnings, and returns when one is next due.
    fn report(&mut self, service: &Service) -> Option<Instant> {
        // Writes that the fence stopped are no fault of the Service's.
        if !self.context.fence.holds() {
            return None;
        }
        let mut failures = self.read_failures.clone();
        failures.extend(self.writer.failures().chain(self.attempts.failures()).map(str::to_owned));
        self.progress.report(service, failures, &self.context)
    }

    async fn release(&mut self, service: &Service, other: &str) {
        let context = self.context.clone();
        let edit = rules::release(service);
        if context.shared.dry_run {
            self.dry_run.log(Some(&self.progress.subject), edit.describe(), None);
        } else if edit != Edit::default() {
            self.writer.write(service, &edit, &context).await;
            if self.writer.has_finalizer() {
                self.report(service);
                return;
            }
            let message = format!("Removed the Go controller's finalizer, since {other} serves this Service");
            self.progress.record(Reason::ReleasedLoadBalancer, &message, &context);
        }
        self.progress.leave(&context);
    }
}
