//! One write to the cloud, as a value.

/// One write to the cloud. It succeeds, fails and backs off by itself.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change<W> {
    /// The change's identity, which is the same in every plan that has it.
    pub id: ChangeId,
    /// The change for people, as a phrase that starts with a verb.
    pub summary: String,
    /// The changes that keep this one from being tried while they are in the plan. Name only what it would be wrong
    /// without, since a change that keeps failing holds up all that wait for it.
    pub waits_for: Vec<ChangeId>,
    /// What [`Session::apply`](super::Session::apply) is given.
    pub write: W,
}

impl<W> Change<W> {
    /// A change that waits for no other.
    pub fn new(id: ChangeId, summary: impl Into<String>, write: impl Into<W>) -> Self {
        Self { id, summary: summary.into(), waits_for: Vec::new(), write: write.into() }
    }

    /// Has this change wait for the others.
    #[must_use]
    pub fn after<'a>(mut self, others: impl IntoIterator<Item = &'a Self>) -> Self
    where
        W: 'a,
    {
        self.waits_for.extend(others.into_iter().map(|other| other.id.clone()));
        self
    }
}

/// What tells a change from the others of its Service. Its backoff is kept under this.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct ChangeId {
    /// The part that the change belongs to, which says how urgent it is.
    pub part: Part,
    /// What is written, such as `members of pool 7`, without the values.
    pub key: String,
}

/// The parts of a load balancer, the most urgent first.
///
/// Changes of the first two are made even while the finalizer cannot be written, so they must create nothing
/// that could be left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// Who may connect.
    Restrictions,
    /// Which nodes get the traffic.
    Members,
    /// The load balancer itself, and what each port needs on it.
    Ports,
    /// The address in front of it.
    Address,
}

impl Part {
    /// Whether its changes may create what a cleanup must find, and so wait for the finalizer.
    pub fn may_create(self) -> bool {
        self > Self::Members
    }

    /// The identity of a change of this part.
    pub fn id(self, key: impl Into<String>) -> ChangeId {
        ChangeId { part: self, key: key.into() }
    }
}

/// How a write ended that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The cloud took the write.
    Made,
    /// Nothing was changed, and the next plan will know better.
    PlanOutdated,
}
