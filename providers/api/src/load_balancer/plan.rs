//! What a provider answers about a Service.

use std::collections::{BTreeMap, HashSet};

use super::{Change, Health, Ingress};

/// What should change for one Service. The default changes nothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan<W> {
    /// The writes that the cloud can take now, as far as they are known. Those of one part are tried in order.
    pub changes: Vec<Change<W>>,
    /// What the cloud is still busy with. The controller waits for it once no change is left to try.
    pub pending: Option<String>,
    /// Why some part cannot be read or changed for now. The controller backs off, and opens a new session.
    pub failures: Vec<String>,
    /// Why the Service is not reachable, or not restricted, as it asks. Each says how to correct that.
    pub refusals: Vec<String>,
    /// What else the operator should know, such as a setting that has no effect.
    pub warnings: Vec<String>,
    /// What the Service gives up and is left in the cloud on purpose, or adopts, each as a sentence. An Event says so.
    pub kept: Vec<String>,
    /// Why the Service has nowhere to send traffic.
    pub unavailable: Option<String>,
    /// Whether what has been made works.
    pub health: Health,
    /// The Service's status. `None` leaves it as it is. A first address is written only once nothing is
    /// pending, and every change has been tried.
    pub ingress: Option<Vec<Ingress>>,
    /// Annotations to set on the Service. `None` removes one.
    pub annotations: BTreeMap<String, Option<String>>,
}

impl<W> Default for Plan<W> {
    fn default() -> Self {
        Self {
            changes: Vec::new(),
            pending: None,
            failures: Vec::new(),
            refusals: Vec::new(),
            warnings: Vec::new(),
            kept: Vec::new(),
            unavailable: None,
            health: Health::Unchecked,
            ingress: None,
            annotations: BTreeMap::new(),
        }
    }
}

impl<W> Plan<W> {
    /// Whether the cloud is known to need no further write and no further time.
    pub fn is_settled(&self) -> bool {
        self.changes.is_empty() && self.pending.is_none() && self.failures.is_empty()
    }

    /// The changes that wait for no other, each with its index, the most urgent first.
    pub fn ready_changes(&self) -> Vec<(usize, &Change<W>)> {
        let planned: HashSet<_> = self.changes.iter().map(|change| &change.id).collect();
        let is_waiting = |change: &Change<W>| change.waits_for.iter().any(|id| planned.contains(id));
        let mut ready: Vec<_> =
            self.changes.iter().enumerate().filter(|(_, change)| !is_waiting(change)).collect();
        ready.sort_by_key(|(_, change)| change.id.part);
        ready
    }

    /// The summary of each change, by part.
    pub fn summaries(&self) -> Vec<String> {
        let mut changes: Vec<_> = self.changes.iter().collect();
        changes.sort_by_key(|change| change.id.part);
        changes.into_iter().map(|change| change.summary.clone()).collect()
    }

    pub(super) fn map_writes<V>(self, map: impl Fn(W) -> V) -> Plan<V> {
        let Self {
            changes,
            pending,
            failures,
            refusals,
            warnings,
            kept,
            unavailable,
            health,
            ingress,
            annotations,
        } = self;
        let map_change =
            |Change { id, summary, waits_for, write }| Change { id, summary, waits_for, write: map(write) };
        let changes = changes.into_iter().map(map_change).collect();
        Plan {
            changes,
            pending,
            failures,
            refusals,
            warnings,
            kept,
            unavailable,
            health,
            ingress,
            annotations,
        }
    }
}

/// Why there is no plan at all, or why a change was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing can be done for the Service, not even for its members. The text says how to correct that.
    /// Use [`Plan::refusals`] wherever some part can go ahead.
    #[error("{0}")]
    Refused(String),
    /// The cloud failed or did not answer.
    #[error("{0}")]
    Failed(String),
    /// A creation got no answer, and may still be under way unseen. For a minute it is not tried again, and
    /// the Service is not cleaned up.
    #[error("{0}")]
    Unconfirmed(String),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load_balancer::Part;

    #[test]
    fn the_most_urgent_change_that_waits_for_no_other_comes_first() {
        let change = |part: Part, key| Change::<()>::new(part.id(key), key, ());
        let pool = change(Part::Ports, "pool");
        let plan = Plan {
            changes: vec![
                change(Part::Address, "address").after([&change(Part::Ports, "made already")]),
                change(Part::Members, "members").after([&pool]),
                pool,
                change(Part::Ports, "monitor"),
                change(Part::Restrictions, "ranges"),
            ],
            ..Plan::default()
        };
        let ready: Vec<_> = plan.ready_changes().into_iter().map(|(index, _)| index).collect();
        assert_eq!(ready, [4, 2, 3, 0]);
    }
}
