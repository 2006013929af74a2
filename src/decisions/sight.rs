//! What one look at a node showed, in the light of earlier looks. All times are our own monotonic
//! clock's: a node's clock is never compared with ours.

use std::time::Duration;

use ccm_provider::{Answer, Detail, State};
use tokio::time::Instant;

use crate::nodes::{Node, Ready};

/// A kubelet renews its Lease every 10 s, and is given up on after 40 s.
pub const LEASE_DURATION: Duration = Duration::from_secs(40);

/// A node that is `Unknown` has already missed its heartbeats, so one more period settles it.
pub const SECOND_LOOK_AFTER: Duration = Duration::from_secs(12);

#[derive(Clone, Debug, PartialEq)]
pub struct Sight {
    pub answer: Answer,
    pub detail: Detail,
    /// Whether witnesses have vouched for every answer in the last [`SECOND_LOOK_AFTER`] or more.
    pub has_witness: bool,
    /// From the first answer that the instance is gone, or off, to this question.
    pub steady_for: Duration,
    pub pulse: Pulse,
}

/// What the kubelet's Lease shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Pulse {
    NotRead,
    Unreadable(String),
    Read {
        /// Between the first and the latest read that showed today's `renewTime`.
        still_for: Duration,
        /// It was renewed within the last lease duration.
        renewed_lately: bool,
        /// It was renewed at least this long after the instance was first called gone.
        outlived_by: Duration,
    },
}

impl Sight {
    /// Whether the answer to a question about `asked` holds for `current`.
    pub fn still_applies(&self, asked: &Node, current: &Node) -> bool {
        let found_id = match &self.answer {
            Answer::Found(instance) => Some(&instance.provider_id),
            _ => None,
        };
        let got_our_id = asked.provider_id.is_none() && current.provider_id.as_ref() == found_id;
        asked.uid == current.uid
            && asked.provided_ip == current.provided_ip
            && (asked.provider_id == current.provider_id || got_our_id)
    }
}

/// The memory between looks at a node whose instance is gone or off.
#[derive(Debug, Default)]
pub struct Vigil {
    since: Option<(Trouble, Instant)>,
    lease: Option<LeaseReads>,
    witnessed_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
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

impl Vigil {
    pub fn is_kept(&self) -> bool {
        self.since.is_some()
    }

    pub fn suspects_gone(&self) -> bool {
        matches!(self.since, Some((Trouble::Gone, _)))
    }

    /// Notes the cloud's answer, and returns [`Sight::steady_for`].
    pub fn note_answer(&mut self, answer: &Answer, asked: Instant, answered: Instant) -> Duration {
        let trouble = match answer {
            // A failure neither agrees nor disagrees.
            Answer::Failed(_) => return Duration::ZERO,
            Answer::Terminated | Answer::Absent(_) => Some(Trouble::Gone),
            Answer::Found(instance) if instance.state == State::Stopped => Some(Trouble::Off),
            _ => None,
        };
        if self.since.map(|(known, _)| known) != trouble {
            *self = Self { since: trouble.map(|trouble| (trouble, answered)), ..Self::default() };
        }
        self.since.map_or(Duration::ZERO, |(_, since)| asked.saturating_duration_since(since))
    }

    /// Notes whether an answer had a witness, and returns [`Sight::has_witness`]. Answers without
    /// one may have come from the wrong account, and must not be the first of the two that agree.
    pub fn note_witness(&mut self, has_witness: bool, asked: Instant, answered: Instant) -> bool {
        self.witnessed_since = has_witness.then(|| self.witnessed_since.unwrap_or(answered));
        self.witnessed_since.is_some_and(|since| asked >= since + SECOND_LOOK_AFTER)
    }

    /// Silence starts to count anew: an API server that we could not reach, the kubelet could not either.
    pub fn note_unreadable_lease(&mut self, cause: String) -> Pulse {
        self.lease = None;
        Pulse::Unreadable(cause)
    }

    /// Notes the Lease's `renewTime`, which is `None` for a missing Lease.
    pub fn note_lease(
        &mut self,
        node: &Node,
        renew_time: Option<String>,
        asked: Instant,
        answered: Instant,
    ) -> Pulse {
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
        let pulse = Pulse::Read {
            still_for: asked.saturating_duration_since(reads.first_answered),
            renewed_lately: reads.renewed_after.is_some_and(|at| asked - at < LEASE_DURATION),
            outlived_by: outlived.unwrap_or_default(),
        };
        self.lease = Some(reads);
        pulse
    }
}
