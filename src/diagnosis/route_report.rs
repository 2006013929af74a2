//! The part of `plan` that is about routes.

use serde::Serialize;

use super::explain::sections;
use crate::controllers::preview::PlanCounts;

/// What `plan` says of routes. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
pub struct RouteReport {
    pub changes: Vec<String>,
    /// Why some nodes would get no route.
    pub problems: Vec<String>,
    pub foreign: Vec<String>,
    /// The counts of the nodes that have a range.
    pub counts: PlanCounts,
}

#[cfg(feature = "routes")]
impl From<crate::controllers::route::RoutePreview> for RouteReport {
    fn from(preview: crate::controllers::route::RoutePreview) -> Self {
        let mut report = Self { changes: preview.removals, foreign: preview.foreign, ..Self::default() };
        for (name, node) in preview.nodes {
            report.counts.add(node.status);
            report.changes.extend(node.changes.iter().map(|change| format!("{name}: {change}")));
            report
                .problems
                .extend(node.warnings.iter().map(|warning| format!("{name}: {}", warning.message)));
        }
        report
    }
}

impl RouteReport {
    pub fn lines(&self) -> Vec<String> {
        sections(&[
            ("Changes to routes", &self.changes),
            ("Nodes that would get no route", &self.problems),
            ("Routes that are not ours, and would be kept", &self.foreign),
        ])
    }
}
