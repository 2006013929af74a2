//! What a controller would do, for `plan`, `explain`, `doctor` and `--dry-run`.

use std::fmt;

use serde::Serialize;

use crate::{kubernetes::events::Subject, text::printable};

/// What a swap of controllers would mean for one Node or Service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanStatus {
    Unchanged,
    WouldChange,
    /// The cloud gave no answer about it, or none that shows how to serve it.
    NoAnswer,
    /// A Service that cannot have what it asks for.
    #[cfg(feature = "load-balancers")]
    Refused,
    NotOurs,
}

/// What a controller would do for one Service, or for one node's routes. All of its text is printable.
#[cfg(any(feature = "load-balancers", feature = "routes"))]
#[derive(Debug, PartialEq)]
pub struct Preview {
    pub status: PlanStatus,
    /// The changes, each as a phrase that starts with a verb.
    pub changes: Vec<String>,
    pub warnings: Vec<crate::kubernetes::events::Notice>,
}

#[cfg(any(feature = "load-balancers", feature = "routes"))]
impl Preview {
    /// `shortfall` is the status where the changes would not give the object all that it needs.
    pub fn new(
        changes: &[String],
        warnings: Vec<crate::kubernetes::events::Notice>,
        shortfall: Option<PlanStatus>,
    ) -> Self {
        let status = match shortfall {
            Some(status) => status,
            None if changes.is_empty() => PlanStatus::Unchanged,
            None => PlanStatus::WouldChange,
        };
        Self { status, changes: changes.iter().map(|change| printable(change)).collect(), warnings }
    }
}

/// How many objects have each status. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanCounts {
    pub checked: usize,
    pub unchanged: usize,
    pub would_change: usize,
    pub no_answer: usize,
    pub refused: usize,
    pub not_ours: usize,
}

impl PlanCounts {
    pub fn add(&mut self, status: PlanStatus) {
        self.checked += 1;
        match status {
            PlanStatus::Unchanged => self.unchanged += 1,
            PlanStatus::WouldChange => self.would_change += 1,
            PlanStatus::NoAnswer => self.no_answer += 1,
            #[cfg(feature = "load-balancers")]
            PlanStatus::Refused => self.refused += 1,
            PlanStatus::NotOurs => self.not_ours += 1,
        }
    }

    /// Whether the pass shows nothing about some object, or about any.
    pub fn is_inconclusive(&self) -> bool {
        self.no_answer > 0 || self.not_ours == self.checked
    }
}

impl fmt::Display for PlanCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { checked, unchanged, would_change, no_answer, refused, not_ours } = self;
        write!(f, "{checked} checked, {unchanged} unchanged, {would_change} would change, ")?;
        if *refused > 0 {
            write!(f, "{refused} refused, ")?;
        }
        write!(f, "{no_answer} no answer, {not_ours} not ours")
    }
}

/// The changes that `--dry-run` last logged for one object, so that each set of them is logged once.
#[derive(Default)]
pub struct DryRunLog(Box<[String]>);

impl DryRunLog {
    pub fn log(&mut self, subject: Option<&Subject>, changes: Vec<String>, why: Option<&str>) {
        if !changes.is_empty() && changes != *self.0 {
            let node = subject.and_then(Subject::node);
            let service = subject.and_then(Subject::service);
            let changes: Vec<_> = changes.iter().map(|change| printable(change)).collect();
            tracing::info!(node, service, why, "dry run: would {}", changes.join("; "));
        }
        self.0 = changes.into();
    }
}
