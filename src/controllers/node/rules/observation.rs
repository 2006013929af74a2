//! What one look at a node showed, in the light of earlier looks. All times are our own monotonic
//! clock's: a node's clock is never compared with ours.

use std::time::Duration;

use ccm_provider::{Answer, Detail, State};
use serde::Deserialize;
use tokio::time::Instant;

use crate::kubernetes::nodes::{Node, Ready};

/// A kubelet renews its Lease four times in each duration, so usually every 10 s.
const USUAL_LEASE_DURATION: Duration = Duration::from_secs(40);

/// A little more than the usual time between two renewals.
pub const CONFIRMATION_DELAY: Duration = Duration::from_secs(12);

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub answer: Answer,
    pub detail: Detail,
    /// Whether witnesses have vouched for every answer in the last [`CONFIRMATION_DELAY`] or more.
    pub has_witness: bool,
    /// From the first answer that the instance is gone, or off, to this question.
    pub unchanged_for: Duration,
    pub heartbeat: Heartbeat,
}

/// What the kubelet's Lease shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Heartbeat {
    NotRead,
    Unreadable(String),
    Read {
        /// The Lease's own duration.
        duration: Duration,
        /// Between the first and the latest read that showed today's `renewTime`.
        unrenewed_for: Duration,
        /// It was renewed within the last lease duration.
        renewed_lately: bool,
        /// It was renewed at least this long after the instance was first called gone.
        outlived_instance_by: Duration,
    },
}

/// The part of a kubelet's Lease that shows its heartbeat. A missing Lease is the default.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletLease {
    renew_time: Option<String>,
    lease_duration_seconds: Option<i64>,
}

impl KubeletLease {
    /// A shorter Lease than the usual one does not hasten a deletion.
    fn duration(&self) -> Duration {
        let seconds = self.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        Duration::from_secs(seconds.unwrap_or_default()).max(USUAL_LEASE_DURATION)
    }
}

/// The memory between looks at a node whose instance is gone or off.
#[derive(Debug, Default)]
pub struct History {
    since: Option<(InstanceCondition, Instant)>,
    lease: Option<LeaseReads>,
    witnessed_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum InstanceCondition {
    Gone,
    Off,
}

#[derive(Debug)]
struct LeaseReads {
    renew_time: Option<String>,
    first_answered: Instant,
    last_asked: Instant,
    renewed_after: Option<Instant>,
}

impl History {
    pub fn is_kept(&self) -> bool {
        self.since.is_some()
    }

    pub fn suspects_gone(&self) -> bool {
        matches!(self.since, Some((InstanceCondition::Gone, _)))
    }

    /// Notes the cloud's answer, and returns [`Observation::unchanged_for`].
    pub fn note_answer(&mut self, answer: &Answer, asked: Instant, answered: Instant) -> Duration {
        let condition = match answer {
            // A failure neither agrees nor disagrees.
            Answer::Failed(_) => return Duration::ZERO,
            Answer::Terminated | Answer::Absent(_) => Some(InstanceCondition::Gone),
            Answer::Found(instance) if instance.state == State::Stopped => Some(InstanceCondition::Off),
            _ => None,
        };
        if self.since.map(|(known, _)| known) != condition {
            *self = Self { since: condition.map(|condition| (condition, answered)), ..Self::default() };
        }
        self.since.map_or(Duration::ZERO, |(_, since)| asked.saturating_duration_since(since))
    }

    /// Notes whether an answer had a witness, and returns [`Observation::has_witness`]. Answers without
    /// one may have come from the wrong account, and must not be the first of the two that agree.
    pub fn note_witness(&mut self, has_witness: bool, asked: Instant, answered: Instant) -> bool {
        self.witnessed_since = has_witness.then(|| self.witnessed_since.unwrap_or(answered));
        self.witnessed_since.is_some_and(|since| asked >= since + CONFIRMATION_DELAY)
    }

    /// Silence starts to count anew: an API server that we could not reach, the kubelet could not either.
    pub fn note_unreadable_lease(&mut self, cause: String) -> Heartbeat {
        self.lease = None;
        Heartbeat::Unreadable(cause)
    }

    pub fn note_lease(
        &mut self,
        node: &Node,
        lease: KubeletLease,
        asked: Instant,
        answered: Instant,
    ) -> Heartbeat {
        let (duration, renew_time) = (lease.duration(), lease.renew_time);
        let mut reads = match self.lease.take() {
            Some(reads) if reads.renew_time == renew_time => LeaseReads { last_asked: asked, ..reads },
            earlier => LeaseReads {
                // All that a change proves is a renewal at some time after the previous read.
                renewed_after: earlier.filter(|_| renew_time.is_some()).map(|reads| reads.last_asked),
                renew_time,
                first_answered: answered,
                last_asked: asked,
            },
        };
        // Silence counts only from the last time that the node was Ready.
        if node.ready == Ready::True {
            reads.first_answered = answered;
        }
        let outlived =
            reads.renewed_after.zip(self.since).map(|(at, (_, since))| at.saturating_duration_since(since));
        let heartbeat = Heartbeat::Read {
            duration,
            unrenewed_for: asked.saturating_duration_since(reads.first_answered),
            renewed_lately: reads.renewed_after.is_some_and(|at| asked - at < duration),
            outlived_instance_by: outlived.unwrap_or_default(),
        };
        self.lease = Some(reads);
        heartbeat
    }
}
