//! What is said of one Service's progress, in Events and in metrics.

use std::{collections::HashMap, time::Duration};

use ccm_provider::load_balancer::{Error, Plan, Service};
use tokio::time::Instant;

use super::{context::Context, metrics::State};
use crate::{
    kubernetes::events::{Notice, Reason, StandingWarnings, Subject},
    metrics::Counted,
    text::{list, printable},
};

/// An amphora takes a minute or two to boot, and a large pool some minutes to change.
const SLOW_AFTER: Duration = Duration::from_secs(300);
/// So many writes of one change, with no rest between them, mean that something undoes it.
const MOST_REPEATS: u8 = 4;
const CHANGES_SHOWN: usize = 5;

pub struct Progress {
    subject: Subject,
    state: Option<(State, Counted)>,
    standing: StandingWarnings,
    /// The work since the load balancer was last as it should be.
    run: Option<Run>,
}

#[derive(Default)]
struct Run {
    is_new: bool,
    is_deletion: bool,
    times_made: HashMap<String, u8>,
    first_made: Vec<String>,
    pending_since: Option<Instant>,
}

impl Progress {
    pub fn new(subject: Subject) -> Self {
        Self { subject, state: None, standing: StandingWarnings::default(), run: None }
    }

    /// The cloud needs a change, or the Service does.
    pub fn begin(&mut self, service: &Service, context: &Context) {
        if self.run.as_ref().is_some_and(|run| run.is_deletion != service.is_wanted) {
            return;
        }
        let (is_new, is_deletion) = (service.is_wanted && service.ingress.is_empty(), !service.is_wanted);
        self.run = Some(Run { is_new, is_deletion, ..Run::default() });
        if is_new {
            self.record(Reason::EnsuringLoadBalancer, "Making the load balancer", context);
        } else if is_deletion {
            self.record(Reason::DeletingLoadBalancer, "Deleting the load balancer", context);
        }
        if self.state.as_ref().is_none_or(|&(state, _)| state != State::Failing) {
            self.enter(State::Changing, context);
        }
    }

    /// Fails if the cloud keeps needing this same change.
    pub fn check_repeats(&mut self, change: &str) -> Result<(), Error> {
        let Some(run) = &mut self.run else { return Ok(()) };
        if run.times_made.get(change).is_none_or(|&times| times < MOST_REPEATS) {
            return Ok(());
        }
        run.times_made.clear();
        Err(Error::Failed(format!(
            "this change does not last: {change}. Check that no other controller manages the load balancer"
        )))
    }

    pub fn made(&mut self, service: &Service, change: &str, context: &Context) {
        tracing::info!(%service, "changed the cloud: {}", printable(change));
        context.metrics.changes.inc();
        let Some(run) = &mut self.run else { return };
        run.pending_since = None;
        *run.times_made.entry(change.into()).or_default() += 1;
        if run.first_made.len() < CHANGES_SHOWN {
            run.first_made.push(change.into());
        }
    }

    pub fn waiting(&mut self, service: &Service, what: &str, context: &Context) {
        let Some(run) = &mut self.run else { return };
        if run.pending_since.get_or_insert_with(Instant::now).elapsed() >= SLOW_AFTER {
            let cause = format!(
                "{what}, and has been for over five minutes. Only the cloud's administrator can end that"
            );
            self.failed(service, &Error::Failed(cause), context);
        }
    }

    pub fn failed(&mut self, service: &Service, error: &Error, context: &Context) {
        let notice = failure_notice(service, error);
        let is_refused = matches!(error, Error::Refused(_));
        self.enter(if is_refused { State::Refused } else { State::Failing }, context);
        self.raise(vec![notice], context);
    }

    /// The cloud and the Service are as the plan wants them.
    pub fn settled(&mut self, service: &Service, plan: &Plan, context: &Context) {
        match self.run.take() {
            Some(Run { is_deletion: true, .. }) => {
                self.record(Reason::DeletedLoadBalancer, "Deleted the load balancer", context)
            }
            Some(Run { is_new: true, .. }) if plan.unavailable.is_none() => {
                let message =
                    format!("The load balancer is ready, at {}", list(plan.ingress.iter().flatten()));
                self.record(Reason::EnsuredLoadBalancer, &message, context);
            }
            Some(Run { first_made, times_made, .. }) if !first_made.is_empty() => {
                let more = if times_made.len() > first_made.len() { "; and more" } else { "" };
                let message = format!("Changed the load balancer: {}{more}", first_made.join("; "));
                self.record(Reason::UpdatedLoadBalancer, &message, context);
            }
            _ => {}
        }
        self.raise(plan_notices(plan), context);
        if service.is_wanted {
            self.enter(if plan.unavailable.is_some() { State::Unavailable } else { State::Ready }, context);
        } else {
            self.state = None;
        }
    }

    /// The Service is not ours, or no longer.
    pub fn leave(&mut self, context: &Context) {
        (self.run, self.state) = (None, None);
        self.raise(Vec::new(), context);
    }

    pub fn record(&self, reason: Reason, message: &str, context: &Context) {
        context.recorder.record(self.subject.clone(), Notice::new(reason, message));
    }

    fn enter(&mut self, state: State, context: &Context) {
        self.state = Some((state, context.metrics.count_in(state)));
    }

    /// These are now all the Warnings that stand.
    fn raise(&mut self, current: Vec<Notice>, context: &Context) {
        self.standing.set(&context.recorder, Some(&self.subject), &current);
    }
}

pub fn failure_notice(service: &Service, error: &Error) -> Notice {
    match error {
        _ if !service.is_wanted => Notice::new(
            Reason::DeleteLoadBalancerFailed,
            format!("The load balancer cannot be deleted yet: {error}"),
        ),
        Error::Refused(why) => {
            Notice::new(Reason::LoadBalancerRefused, format!("Nothing is changed, since {why}"))
        }
        _ => Notice::new(
            Reason::SyncLoadBalancerFailed,
            format!("The load balancer is not up to date: {error}"),
        ),
    }
}

pub fn plan_notices(plan: &Plan) -> Vec<Notice> {
    let mut notices =
        Vec::from_iter(plan.unavailable.iter().map(|why| Notice::new(Reason::UnAvailableLoadBalancer, why)));
    if !plan.warnings.is_empty() {
        notices.push(Notice::new(Reason::LoadBalancerDiffers, plan.warnings.join("; ")));
    }
    notices
}
