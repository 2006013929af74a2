//! Whether Octavia is still at work on a load balancer that it calls `ACTIVE`, as OVN does after each step of a
//! change. The next write would race with the steps that are left.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    change::{OctaviaAction, Touched},
    history::ServiceHistory,
    members::PresentMembers,
    objects::{ERROR, is_pending},
    observation::Observation,
    reading::Reading,
};

/// The longest wait for a part, since some providers leave one pending for good.
const LONGEST_WAIT_FOR_A_PART: Duration = Duration::from_secs(60);
/// The wait after a monitor is deleted. OVN marks its members in the background, and nothing shows when it has.
const TIME_TO_MARK_MEMBERS: Duration = Duration::from_secs(5);

/// The change that Octavia is making to the load balancer.
pub struct Pending {
    pub touched: Touched,
    pub since: Instant,
    pub has_ended: bool,
}

impl Pending {
    pub fn new(touched: Touched) -> Self {
        Self { touched, since: Instant::now(), has_ended: false }
    }
}

/// What a write leads to, where no status shows that it is unfinished.
pub struct ExpectedOutcome {
    outcome: Outcome,
    since: Instant,
}

enum Outcome {
    /// The load balancer, listener, pool or monitor with this ID is gone.
    Gone(String),
    /// The monitor with this ID is gone, and OVN has had the time to mark its members.
    MembersMarked(String),
    /// The pool has these members.
    Members { pool: String, members: PresentMembers },
}

impl ExpectedOutcome {
    pub fn deletion(action: &OctaviaAction) -> Option<Self> {
        let (OctaviaAction::Delete(request)
        | OctaviaAction::ChangeListener { request, .. }
        | OctaviaAction::ChangePool { request, .. }) = action
        else {
            return None;
        };
        Some(Self { outcome: Outcome::Gone(request.deleted_id()?.to_owned()), since: Instant::now() })
    }

    pub fn marking(monitor: String) -> Self {
        Self { outcome: Outcome::MembersMarked(monitor), since: Instant::now() }
    }

    pub fn members(touched: &Touched) -> Option<Self> {
        let Touched::Members { pool, outcome: Some(members) } = touched else { return None };
        let outcome = Outcome::Members { pool: pool.clone(), members: members.clone() };
        Some(Self { outcome, since: Instant::now() })
    }

    pub fn is_deletion_of(&self, id: &str) -> bool {
        matches!(&self.outcome, Outcome::Gone(deleted) if deleted == id)
    }

    fn is_unfinished(&self, observation: &Observation) -> bool {
        if self.since.elapsed() > LONGEST_WAIT_FOR_A_PART {
            return false;
        }
        let exists = |id: &str| observation.statuses().any(|(other, status)| other == id && status != ERROR);
        match &self.outcome {
            Outcome::Gone(id) => exists(id),
            Outcome::MembersMarked(id) => exists(id) || self.since.elapsed() < TIME_TO_MARK_MEMBERS,
            Outcome::Members { pool, members } => {
                let present = observation.members.get(pool).and_then(Reading::get);
                present.is_some_and(|present| present.failed.is_empty() && present.ports != members.ports)
            }
        }
    }

    /// Makes due what may have changed since it was read.
    pub fn forget(&self, observation: &mut Observation) {
        match &self.outcome {
            Outcome::Gone(id) | Outcome::MembersMarked(id) => drop(observation.monitors.remove(id)),
            Outcome::Members { pool, .. } => drop(observation.members.remove(pool)),
        }
    }
}

/// The change that is still under way, if any, on a load balancer that is called `ACTIVE`. The longer it has been
/// unfinished, the later it is read again.
pub fn unfinished(
    observation: &Observation,
    expected: Option<&ExpectedOutcome>,
    history: &mut ServiceHistory,
) -> Option<Pending> {
    let has_pending_part = observation.statuses().any(|(_, status)| is_pending(status))
        || observation.members.values().filter_map(Reading::get).any(|members| members.is_pending);
    if has_pending_part {
        history.unfinished_since.get_or_insert_with(Instant::now);
    } else {
        history.unfinished_since = None;
    }

    let awaited_since =
        expected.filter(|expected| expected.is_unfinished(observation)).map(|expected| expected.since);
    let part_since = history.unfinished_since.filter(|since| since.elapsed() < LONGEST_WAIT_FOR_A_PART);
    let waited = awaited_since.or(part_since)?.elapsed();
    Some(Pending { since: Instant::now() + waited / 4, ..Pending::new(Touched::Anything) })
}
