//! What has become of one Service's changes so far, and which of them is tried next.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use ccm_provider::load_balancer::{Applied, Change, ChangeId, Error, Part, Plan};
use tokio::time::Instant;

use crate::controllers::retries::Retries;

pub const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// The time within which a creation that got no answer has ended, one way or the other.
const UNCONFIRMED_PAUSE: Duration = Duration::from_secs(60);
/// The least time from any failure to any retry, so that a Service of a thousand failing changes costs little.
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(1);
/// So many writes of one change, with no rest between them, mean that something undoes it.
const MOST_REPEATS: u8 = 4;
/// The most outdated plans in a row. Services that share a load balancer outdate each other's now and then, but not
/// this often.
const MOST_OUTDATED_PLANS: u8 = 20;

pub struct Attempts {
    retries: Retries<ChangeId>,
    /// The creations that got no answer, and when each will have ended. Nothing shortens that wait.
    unconfirmed: HashMap<ChangeId, Instant>,
    times_made: HashMap<ChangeId, u8>,
    outdated_plans: u8,
    no_retry_before: Instant,
}

/// What to do about a plan's changes.
pub enum NextChange {
    /// Try the change with this index.
    Try(usize),
    /// Each change that could be tried is backing off, and the first until this time.
    RetryAt(Instant),
    Nothing,
}

impl Attempts {
    pub fn new() -> Self {
        Self {
            retries: Retries::new(LONGEST_RETRY),
            unconfirmed: HashMap::new(),
            times_made: HashMap::new(),
            outdated_plans: 0,
            no_retry_before: Instant::now(),
        }
    }

    /// Picks the next change. Within a part, one that has not failed goes first, and then the one that has waited
    /// longest.
    pub fn next<W>(&self, plan: &Plan<W>, may_create: bool) -> NextChange {
        let mut candidates = Vec::new();
        for (index, Change { id, .. }) in plan.ready_changes() {
            if may_create || !id.part.may_create() {
                candidates.push((id.part, self.retry_at(id), index));
            }
        }
        let now = Instant::now();
        let may_retry = now >= self.no_retry_before;
        let due =
            candidates.iter().filter(|(_, retry_at, _)| retry_at.is_none_or(|time| may_retry && time <= now));
        if let Some(&(_, _, index)) = due.min() {
            return NextChange::Try(index);
        }
        match candidates.iter().filter_map(|&(_, retry_at, _)| retry_at).min() {
            Some(time) => NextChange::RetryAt(time.max(self.no_retry_before)),
            None => NextChange::Nothing,
        }
    }

    fn retry_at(&self, id: &ChangeId) -> Option<Instant> {
        self.retries.retry_at(id).max(self.unconfirmed.get(id).copied())
    }

    /// Fails if the cloud keeps needing this same change.
    pub fn check_repeats(&mut self, id: &ChangeId) -> Result<(), Error> {
        if self.times_made.get(id).is_some_and(|&times| times >= MOST_REPEATS) {
            self.times_made.remove(id);
            return Err(Error::Failed(
                "this change does not last. Check that no other controller manages the load balancer".into(),
            ));
        }
        if self.outdated_plans >= MOST_OUTDATED_PLANS {
            self.outdated_plans = 0;
            return Err(Error::Failed("the load balancer keeps changing before this can be written".into()));
        }
        Ok(())
    }

    pub fn note(&mut self, id: ChangeId, summary: &str, outcome: &Result<Applied, Error>) {
        match outcome {
            Ok(Applied::Made) => {
                *self.times_made.entry(id).or_default() += 1;
                self.outdated_plans = 0;
            }
            Ok(Applied::PlanOutdated) => self.outdated_plans += 1,
            Err(error) => {
                if matches!(error, Error::Unconfirmed(_)) {
                    self.unconfirmed.insert(id.clone(), Instant::now() + UNCONFIRMED_PAUSE);
                }
                self.retries.note_failure(id, format!("cannot {summary}: {error}"));
                self.no_retry_before = Instant::now() + PAUSE_AFTER_A_FAILURE;
            }
        }
    }

    /// Notes a plan with nothing pending and nothing to try. A change has stopped failing only once such a plan
    /// lacks it, since a write that succeeds may be undone.
    pub fn note_rest<W>(&mut self, plan: &Plan<W>) {
        let planned: HashSet<_> = plan.changes.iter().map(|change| &change.id).collect();
        self.retries.retain(|id| planned.contains(id));
        self.times_made.clear();
    }

    /// Ends every backoff, since the Service or the config has changed, which may be the cure.
    pub fn start_over(&mut self) {
        self.retries.start_over(Duration::ZERO, |_| true);
        self.times_made.clear();
    }

    /// Forgets all failures. What failed while the load balancer was wanted says nothing of its cleanup, nor the
    /// other way round.
    pub fn forget_failures(&mut self) {
        self.retries.retain(|_| false);
    }

    /// Notes that the nodes have changed. Members that are written again for other nodes are no repeat.
    pub fn note_other_nodes(&mut self) {
        self.times_made.retain(|id, _| id.part != Part::Members);
    }

    /// When the next of the creations that got no answer will have ended.
    pub fn unconfirmed_until(&self) -> Option<Instant> {
        self.unconfirmed.values().min().copied()
    }

    /// Whether such a creation has ended since this was last asked. The cloud must then be read afresh.
    pub fn take_ended_creation(&mut self) -> bool {
        self.unconfirmed.extract_if(|_, until| *until <= Instant::now()).count() > 0
    }

    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.retries.causes()
    }
}
