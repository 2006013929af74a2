//! What earlier lookups of a node showed. All times are from our own monotonic clock: a node's
//! clock is never compared with ours.

use std::time::Duration;

use ccm_provider::{Answer, State};
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    Heartbeat,
    witness::{WitnessCheck, WitnessedSince},
};
use crate::kubernetes::nodes::{Node, Ready};

/// The kubelet's default. It renews its Lease four times in each duration, so usually every 10 s.
const USUAL_LEASE_DURATION: Duration = Duration::from_secs(40);

/// The part of a kubelet's Lease that shows its heartbeat. A missing Lease is the default.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletLease {
    renew_time: Option<String>,
    lease_duration_seconds: Option<i64>,
}

impl KubeletLease {
    /// The Lease's duration, but at least the usual one, so that a shorter Lease does not hasten a deletion.
    fn duration(&self) -> Duration {
        let seconds = self.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        Duration::from_secs(seconds.unwrap_or_default()).max(USUAL_LEASE_DURATION)
    }
}

/// What earlier lookups of one node showed.
///
/// It is kept only while the instance is gone, off or shutting down. So it is empty for nearly all nodes, and the
/// box keeps their workers small.
#[derive(Debug, Default)]
pub struct History(Option<Box<AgreeingAnswers>>);

/// A run of answers that agree.
#[derive(Debug)]
struct AgreeingAnswers {
    condition: InstanceCondition,
    /// When the cloud first reported this condition.
    since: Instant,
    /// When the cloud first reported this condition, or that the instance was on its way there.
    down_since: Instant,
    not_ready_since: Option<Instant>,
    deletable_since: Option<Instant>,
    lease: Option<LeaseReads>,
    witnesses: WitnessedSince,
    zone_witnesses: WitnessedSince,
    zone_missing_since: Option<Instant>,
    is_absent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum InstanceCondition {
    Gone,
    Off,
    Terminating,
    Stopping,
}

impl InstanceCondition {
    fn of(answer: &Answer) -> Option<Self> {
        match answer {
            Answer::Terminated | Answer::Absent(_) => Some(Self::Gone),
            Answer::Found(instance) => match instance.state {
                State::Stopped => Some(Self::Off),
                State::Terminating => Some(Self::Terminating),
                State::Stopping => Some(Self::Stopping),
                _ => None,
            },
            _ => None,
        }
    }

    fn leads_to(self, next: Self) -> bool {
        matches!((self, next), (Self::Terminating, Self::Gone) | (Self::Stopping, Self::Off))
    }
}

/// Whether the cloud says that the machine is terminated or stopped, or on its way to one of them.
pub fn is_down(answer: &Answer) -> bool {
    InstanceCondition::of(answer).is_some() && !matches!(answer, Answer::Absent(_))
}

/// The reads that have shown one `renewTime`.
#[derive(Debug)]
struct LeaseReads {
    renew_time: Option<String>,
    first_answered: Instant,
    last_asked: Instant,
    /// Whether the node was Ready at the last read.
    was_ready: bool,
    /// The kubelet is known to have renewed the Lease after this time.
    renewed_after: Option<Instant>,
}

impl AgreeingAnswers {
    fn new(condition: InstanceCondition, since: Instant) -> Self {
        Self {
            condition,
            since,
            down_since: since,
            not_ready_since: None,
            deletable_since: None,
            lease: None,
            witnesses: WitnessedSince::default(),
            zone_witnesses: WitnessedSince::default(),
            zone_missing_since: None,
            is_absent: false,
        }
    }
}

/// For how long something has held at every lookup.
fn span(since: &mut Option<Instant>, holds: bool, asked: Instant, answered: Instant) -> Duration {
    if !holds {
        *since = None;
        return Duration::ZERO;
    }
    asked.saturating_duration_since(*since.get_or_insert(answered))
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the last answer, failures aside, was an absence.
    pub fn is_absent(&self) -> bool {
        self.0.as_ref().is_some_and(|answers| answers.is_absent)
    }

    /// Notes the cloud's answer, and returns [`Observation::unchanged_for`](super::Observation).
    pub fn note_answer(&mut self, answer: &Answer, asked: Instant, answered: Instant) -> Duration {
        // A failure neither agrees nor disagrees.
        if matches!(answer, Answer::Failed(_)) {
            return Duration::ZERO;
        }
        match (&mut self.0, InstanceCondition::of(answer)) {
            (Some(answers), Some(condition)) if answers.condition == condition => {}
            (Some(answers), Some(condition)) if answers.condition.leads_to(condition) => {
                answers.condition = condition;
                answers.since = answered;
                answers.not_ready_since = None;
                answers.deletable_since = None;
            }
            (_, condition) => {
                self.0 = condition.map(|condition| Box::new(AgreeingAnswers::new(condition, answered)))
            }
        }
        let Some(answers) = &mut self.0 else { return Duration::ZERO };
        answers.is_absent = matches!(answer, Answer::Absent(_));
        asked.saturating_duration_since(answers.since)
    }

    /// [`Observation::down_for`](super::Observation), for an answer that has been noted.
    pub fn down_for(&self, asked: Instant) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |answers| asked.saturating_duration_since(answers.down_since))
    }

    /// Notes whether the node is Ready, and returns [`Observation::not_ready_for`](super::Observation).
    pub fn note_readiness(&mut self, node: &Node, asked: Instant, answered: Instant) -> Duration {
        let Some(answers) = &mut self.0 else { return Duration::ZERO };
        span(&mut answers.not_ready_since, node.ready != Ready::True, asked, answered)
    }

    /// Notes whether the operator lets the Node go, and returns [`Observation::deletable_for`](super::Observation).
    pub fn note_exemption(
        &mut self,
        node: &Node,
        delay: Duration,
        asked: Instant,
        answered: Instant,
    ) -> Duration {
        let Some(answers) = &mut self.0 else { return Duration::ZERO };
        let is_deletable = node.ready != Ready::True && !node.keep && answered >= answers.since + delay;
        span(&mut answers.deletable_since, is_deletable, asked, answered)
    }

    /// Notes whether an answer had a witness, and returns [`Observation::has_witness`](super::Observation).
    pub fn note_witness(
        &mut self,
        answer: &Answer,
        has_witness: bool,
        asked: Instant,
        answered: Instant,
    ) -> bool {
        self.0.as_mut().is_some_and(|answers| answers.witnesses.note(answer, has_witness, asked, answered))
    }

    /// Notes what an answer showed of the node's zone, and returns [`Observation::zone_missing_for`](super::Observation).
    pub fn note_zone(
        &mut self,
        answer: &Answer,
        witness_check: WitnessCheck,
        asked: Instant,
        answered: Instant,
    ) -> Option<Duration> {
        let Some(answers) = &mut self.0 else { return Some(Duration::ZERO) };
        if answers.zone_witnesses.note(answer, !witness_check.is_zone_missing, asked, answered) {
            answers.zone_missing_since = None;
            return None;
        }
        // Time with the wrong credentials does not count, since every zone is missing then.
        if witness_check.has_witness && witness_check.is_zone_missing && matches!(answer, Answer::Absent(_)) {
            answers.zone_missing_since.get_or_insert(answered);
        }
        Some(
            answers.zone_missing_since.map_or(Duration::ZERO, |since| asked.saturating_duration_since(since)),
        )
    }

    /// Starts the count of silence again. If we could not reach the API server, the kubelet may not have either.
    pub fn note_unreadable_lease(&mut self, cause: String) -> Heartbeat {
        if let Some(answers) = &mut self.0 {
            answers.lease = None;
        }
        Heartbeat::Unreadable(cause)
    }

    pub fn note_lease(
        &mut self,
        node: &Node,
        lease: KubeletLease,
        asked: Instant,
        answered: Instant,
    ) -> Heartbeat {
        let duration = lease.duration();
        let renew_time = lease.renew_time;
        let is_ready = node.ready == Ready::True;
        // Without a history, one read stands alone.
        let mut alone = AgreeingAnswers::new(InstanceCondition::Gone, answered);
        let answers = self.0.as_deref_mut().unwrap_or(&mut alone);
        let mut reads = match answers.lease.take() {
            Some(reads) if reads.renew_time == renew_time => LeaseReads { last_asked: asked, ..reads },
            earlier => LeaseReads {
                // All that a change proves is a renewal at some time after the previous read.
                renewed_after: if renew_time.is_some() {
                    earlier.map(|reads| reads.last_asked)
                } else {
                    None
                },
                renew_time,
                first_answered: answered,
                last_asked: asked,
                was_ready: is_ready,
            },
        };
        // Only a kubelet makes its node Ready.
        if is_ready && !reads.was_ready {
            reads.first_answered = answered;
        }
        reads.was_ready = is_ready;
        let outlived = reads.renewed_after.map(|at| at.saturating_duration_since(answers.since));
        let heartbeat = Heartbeat::Read {
            duration,
            renew_time: reads.renew_time.clone(),
            unrenewed_for: asked.saturating_duration_since(reads.first_answered),
            renewed_lately: reads.renewed_after.is_some_and(|at| asked - at < duration),
            outlived_instance_by: outlived.unwrap_or_default(),
        };
        answers.lease = Some(reads);
        heartbeat
    }
}

#[cfg(test)]
mod tests {
    use ccm_provider::{Evidence, Instance};

    use super::*;

    fn found(state: State) -> Answer {
        Instance::new("x:///1", state, Evidence::ProviderId).into()
    }

    #[test]
    fn only_answers_that_agree_add_up_and_a_failure_does_not_interrupt_them() {
        let start = Instant::now();
        let mut history = History::default();
        for (second, answer, expected) in [
            (0, Answer::Absent("ID".into()), 0),
            (10, Answer::Terminated, 9),
            (20, Answer::Failed("503".into()), 0),
            (30, Answer::Absent("ID".into()), 29),
            (40, found(State::Stopped), 0),
            (50, found(State::Stopped), 9),
            (60, found(State::Suspended), 0),
            (62, found(State::Stopping), 0),
            (66, found(State::Stopping), 3),
            (70, found(State::Stopped), 0),
        ] {
            // Each lookup takes a second, which does not count.
            let asked = start + Duration::from_secs(second);
            let unchanged_for = history.note_answer(&answer, asked, asked + Duration::from_secs(1));
            assert_eq!(unchanged_for.as_secs(), expected, "at {second} s");
        }
    }

    #[test]
    fn silence_counts_from_the_last_renewal_readiness_or_failed_read() {
        let start = Instant::now();
        let mut history = History::default();
        history.note_answer(&Answer::Terminated, start, start);
        for (second, ready, renew_time, expected) in [
            (0, Ready::False, Some("a"), (0, false, 0)),
            (10, Ready::False, Some("a"), (10, false, 0)),
            (20, Ready::False, Some("b"), (0, true, 10)),
            (49, Ready::False, Some("b"), (29, true, 10)),
            (50, Ready::False, Some("b"), (30, false, 10)),
            (60, Ready::True, Some("b"), (0, false, 10)),
            (70, Ready::Unknown, Some("b"), (10, false, 10)),
            // A Lease that has been deleted was not renewed.
            (80, Ready::Unknown, None, (0, false, 0)),
            (90, Ready::Unknown, None, (10, false, 0)),
        ] {
            let node = Node { ready, ..Node::default() };
            let now = start + Duration::from_secs(second);
            let lease = KubeletLease { renew_time: renew_time.map(Into::into), lease_duration_seconds: None };
            let Heartbeat::Read { unrenewed_for, renewed_lately, outlived_instance_by, .. } =
                history.note_lease(&node, lease, now, now)
            else {
                panic!()
            };
            let read = (unrenewed_for.as_secs(), renewed_lately, outlived_instance_by.as_secs());
            assert_eq!(read, expected, "at {second} s");
        }

        history.note_unreadable_lease("403".into());
        let later = start + Duration::from_secs(500);
        let heartbeat = history.note_lease(&Node::default(), KubeletLease::default(), later, later);
        assert!(matches!(heartbeat, Heartbeat::Read { unrenewed_for: Duration::ZERO, .. }), "{heartbeat:?}");
    }

    #[test]
    fn a_lease_counts_as_at_least_the_usual_one() {
        for (seconds, expected) in [(None, 40), (Some(-1), 40), (Some(10), 40), (Some(240), 240)] {
            let lease = KubeletLease { renew_time: None, lease_duration_seconds: seconds };
            assert_eq!(lease.duration().as_secs(), expected);
        }
    }
}
