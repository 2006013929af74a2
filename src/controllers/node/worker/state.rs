//! What a worker remembers between lookups, and the pure step from one state to the next.

use std::{sync::Arc, time::Duration};

use ccm_provider::Detail;
use tokio::time::Instant;

use crate::{
    controllers::node::{
        LookupQueue,
        rules::{Policy, Recheck, is_skipped, staleness::LookupInputs},
        schedule::{RetryCap, Schedule},
        write_queue::Priority,
    },
    kubernetes::nodes::{Labels, Node, Ready, Taint},
};

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The node is not ours.
    Excluded,
    /// Nothing is to be done until the Node changes or a lookup is due.
    Waiting(Timers),
    /// The node is Ready, and any shutdown taints are being lifted. That does not wait for the cloud.
    Recovering { timers: Timers, is_lookup_due: bool },
    /// The node is being looked up, and the answer acted on.
    Observing { timers: Timers, is_refresh: bool },
}

/// When the node is next looked up, and what that time depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Timers {
    /// The node as the last lookup left it. `None` makes a lookup due at once.
    last: Option<LookupInputs>,
    lookup_at: Instant,
    /// The time from which a lookup also asks for addresses and labels.
    refresh_at: Instant,
    /// How many tries in a row have come to nothing.
    failed_tries: u32,
    /// The Node's labels when a write was last refused. Webhooks and policies select by label.
    refused_with: Option<Labels>,
    /// Ready as it was last seen. A node that has not been Ready yet counts as booting, and has `None`.
    was_ready: Option<bool>,
    /// Whether the machine may be going down. Its lookup must then not wait behind routine ones.
    is_urgent: bool,
    /// Whether the poll has named the instance. Its state is asked for first, which needs less of the cloud, and
    /// then its labels.
    may_have_new_labels: bool,
}

/// What the worker is to do next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Forget the node's history and gauges, and wait for it to change.
    Release,
    /// Wait for a change to the Node or the provider, or until this time if there is one.
    Wait(Option<Instant>),
    /// Apply the plan that needs no answer, and report [`Event::Recovered`].
    Recover,
    /// Look the node up and apply the plan, and report [`Event::Applied`] or [`Event::Interrupted`].
    Observe(LookupQueue, Detail),
}

/// How the last action ended.
#[derive(Debug)]
pub enum Event {
    /// A wait ended, and the node is not ours.
    Excluded,
    /// A wait ended, and the node is ours.
    Woken(WakeReasons),
    Recovered(Outcome),
    /// The node came back during the lookup, which was given up.
    Interrupted,
    Applied {
        outcome: Outcome,
        has_cloud_failed: bool,
    },
}

/// What a worker knows as a wait ends, besides the Node.
#[derive(Clone, Copy, Debug, Default)]
pub struct WakeReasons {
    pub is_new_provider: bool,
    /// Whether the poll has named the node's instance.
    pub has_changed_in_cloud: bool,
    pub was_gone_or_off: bool,
}

/// How applying a plan ended.
#[derive(Debug)]
pub enum Outcome {
    /// Nothing is left to write. Carries the Node as it now is, and the last plan's rechecks.
    Settled(Arc<Node>, Vec<Recheck>),
    /// As `Settled`, except that a write was refused, was undone or timed out.
    Refused(Arc<Node>, Vec<Recheck>),
    /// The Node is deleted, or no longer ours.
    Gone,
    /// The Node changed, so that the answer no longer applies.
    Stale,
    /// The evidence for a deletion grew old before it could be sent.
    Expired,
    /// The writes were given up, for a reason that is not this node's: a conflict, the loss of the Lease,
    /// or an API server that is down or throttles us.
    Abandoned,
}

/// Everything that a step depends on, besides the state and the event.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The Node as it was when the last wait ended.
    pub node: &'a Node,
    pub policy: &'a Policy,
    pub schedule: &'a Schedule,
    pub now: Instant,
    /// How many nodes are being retried.
    pub retrying: u32,
    /// A random number from 0 to 1.
    pub jitter: f64,
}

impl State {
    pub fn new(now: Instant) -> Self {
        Self::Waiting(Timers::all_due(now))
    }

    pub fn has_failed_tries(&self) -> bool {
        self.timers().is_some_and(|timers| timers.failed_tries > 0)
    }

    pub fn write_priority(&self) -> Priority {
        match self.timers() {
            Some(Timers { refused_with: Some(_), .. }) => Priority::Retry,
            _ => Priority::Normal,
        }
    }

    fn timers(&self) -> Option<&Timers> {
        match self {
            Self::Excluded => None,
            Self::Waiting(timers) | Self::Recovering { timers, .. } | Self::Observing { timers, .. } => {
                Some(timers)
            }
        }
    }

    pub fn step(self, event: Event, inputs: Inputs) -> (Self, Action) {
        match (self, event) {
            (Self::Excluded, Event::Excluded) => (Self::Excluded, Action::Wait(None)),
            (_, Event::Excluded) => (Self::Excluded, Action::Release),
            (Self::Waiting(timers), Event::Woken(reasons)) => wake(timers, reasons, inputs),
            (Self::Recovering { mut timers, is_lookup_due }, Event::Recovered(outcome)) => {
                if !outcome.is_complete() && timers.refused_with.is_none() {
                    timers.recheck(Recheck::Retry, inputs);
                }
                if is_lookup_due { observe(timers, inputs) } else { wait(timers) }
            }
            (Self::Observing { timers, .. }, Event::Interrupted) => wait(timers),
            (Self::Observing { timers, is_refresh }, Event::Applied { outcome, has_cloud_failed }) => {
                wait(after_lookup(timers, outcome, is_refresh, has_cloud_failed, inputs))
            }
            // An excluded node has become ours. No other pair occurs, and starting afresh would suit any.
            _ => wake(Timers::all_due(inputs.now), WakeReasons::default(), inputs),
        }
    }
}

impl Timers {
    fn all_due(now: Instant) -> Self {
        Self {
            last: None,
            lookup_at: now,
            refresh_at: now,
            failed_tries: 0,
            refused_with: None,
            was_ready: None,
            is_urgent: false,
            may_have_new_labels: false,
        }
    }

    fn recheck(&mut self, recheck: Recheck, inputs: Inputs) {
        self.lookup_at = self.lookup_at.min(inputs.schedule.time_of(recheck, inputs.now));
    }

    fn time_of_retry(&self, Inputs { schedule, now, retrying, jitter, .. }: Inputs) -> Instant {
        let cap = if self.refused_with.is_some() { RetryCap::Minute } else { RetryCap::ForNodes(retrying) };
        schedule.time_of_retry(self.failed_tries, cap, jitter, now)
    }
}

impl Outcome {
    fn is_complete(&self) -> bool {
        matches!(self, Self::Settled(..) | Self::Gone)
    }
}

/// Whether a node is Ready again after a shutdown.
pub fn is_back(node: &Node) -> bool {
    node.is_freshly_ready() && node.taints.iter().any(Taint::is_ours)
}

fn wake(mut timers: Timers, reasons: WakeReasons, inputs: Inputs) -> (State, Action) {
    let Inputs { node, now, .. } = inputs;
    let WakeReasons { is_new_provider, has_changed_in_cloud, was_gone_or_off } = reasons;
    timers.is_urgent = has_changed_in_cloud || was_gone_or_off;
    if has_changed_in_cloud {
        timers.lookup_at = now;
        timers.may_have_new_labels = true;
    }
    if is_new_provider {
        timers.lookup_at = now;
        timers.refresh_at = now;
        timers.failed_tries = 0;
    }
    let has_other_labels = timers.refused_with.as_ref().is_some_and(|labels| *labels != node.labels);
    if has_other_labels {
        timers.refused_with = None;
        timers.lookup_at = now;
    }
    let has_changed = timers.last.as_ref().is_none_or(|last| last.needs_lookup(node, was_gone_or_off));
    let has_other_ip = timers.last.as_ref().is_some_and(|last| last.has_other_provided_ip(node));
    let has_recovered = node.ready == Ready::True && timers.was_ready == Some(false);
    let is_booting = node.ready == Ready::False && timers.was_ready.is_none();
    if !is_booting {
        timers.was_ready = Some(node.ready == Ready::True);
    }
    // A machine that was down may be back with another address or size.
    if has_recovered || (has_changed && (is_back(node) || has_other_ip)) {
        timers.refresh_at = now;
    }

    let is_lookup_due = has_changed || has_recovered || timers.lookup_at <= now;
    let may_write = is_lookup_due || timers.refused_with.is_none();
    if node.ready == Ready::True && may_write {
        (State::Recovering { timers, is_lookup_due }, Action::Recover)
    } else if is_lookup_due {
        observe(timers, inputs)
    } else {
        wait(timers)
    }
}

fn observe(timers: Timers, Inputs { node, policy, now, .. }: Inputs) -> (State, Action) {
    let is_waiting = node.is_uninitialized() || (policy.adopt && is_skipped(node));
    let is_refresh = timers.refresh_at <= now;
    let detail = if policy.initialize && (is_waiting || is_refresh) { Detail::Full } else { Detail::State };
    let is_routine = node.ready == Ready::True && !is_waiting && !timers.is_urgent;
    let is_backing_off = timers.failed_tries > 2;
    let queue = if is_waiting && timers.last.is_none() {
        LookupQueue::Joining
    } else if is_routine || is_backing_off {
        LookupQueue::Refreshing
    } else {
        LookupQueue::Monitoring
    };
    (State::Observing { timers, is_refresh }, Action::Observe(queue, detail))
}

fn after_lookup(
    mut timers: Timers,
    outcome: Outcome,
    is_refresh: bool,
    has_cloud_failed: bool,
    inputs: Inputs,
) -> Timers {
    let Inputs { node: asked, schedule, now, .. } = inputs;
    timers.lookup_at = schedule.next_refresh(now);
    let (current, rechecks) = match &outcome {
        Outcome::Settled(current, rechecks) | Outcome::Refused(current, rechecks) => (current, rechecks),
        Outcome::Gone => return Timers { last: Some(LookupInputs::of(asked)), ..timers },
        Outcome::Stale => {
            timers.last = None;
            timers.recheck(Recheck::Retry, inputs);
            return timers;
        }
        Outcome::Expired => {
            timers.last = Some(LookupInputs::of(asked));
            timers.recheck(Recheck::Confirmation(Duration::ZERO), inputs);
            return timers;
        }
        Outcome::Abandoned => {
            timers.last = Some(LookupInputs::of(asked));
            timers.recheck(Recheck::Retry, inputs);
            return timers;
        }
    };
    let is_refused = !outcome.is_complete();
    let has_failed = is_refused || has_cloud_failed || rechecks.contains(&Recheck::Retry);
    timers.last = Some(LookupInputs::after_writes(asked, current));
    timers.failed_tries = if has_failed { timers.failed_tries.saturating_add(1) } else { 0 };
    timers.refused_with = if is_refused { Some(current.labels.clone()) } else { None };
    let retry_at = timers.time_of_retry(inputs);
    if is_refused {
        timers.lookup_at = retry_at;
        return timers;
    }

    for &recheck in rechecks {
        match recheck {
            Recheck::Retry => timers.lookup_at = timers.lookup_at.min(retry_at),
            _ => timers.recheck(recheck, inputs),
        }
    }
    if is_refresh {
        timers.refresh_at = schedule.next_refresh(now);
        // A refresh needs more of the cloud than a node's state does. One that failed waits a minute,
        // so that the lookups in between can succeed without it.
        if has_cloud_failed {
            timers.refresh_at = timers.refresh_at.min(schedule.time_of(Recheck::Minute, now));
        }
    }
    // Without a recheck, the machine runs and the node is Ready.
    if rechecks.is_empty() && timers.may_have_new_labels {
        timers.may_have_new_labels = false;
        if !is_refresh && inputs.policy.initialize {
            timers.refresh_at = now;
        }
    }
    timers.lookup_at = timers.lookup_at.min(timers.refresh_at);
    if has_cloud_failed {
        timers.lookup_at = timers.lookup_at.max(retry_at);
    }
    timers
}

fn wait(timers: Timers) -> (State, Action) {
    let until = timers.lookup_at;
    (State::Waiting(timers), Action::Wait(Some(until)))
}
