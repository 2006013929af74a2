//! The part of `plan` that is about routes.

use serde::Serialize;

use super::explain::sections;
use crate::controllers::preview::PlanCounts;

/// What `plan` says of routes. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
pub struct RoutePass {
    pub changes: Vec<String>,
    /// Why some nodes would get no route.
    pub problems: Vec<String>,
    pub foreign: Vec<String>,
    /// The counts of the nodes that have a range.
    pub counts: PlanCounts,
}

#[cfg(feature = "routes")]
impl From<crate::controllers::route::RoutePreview> for RoutePass {
    fn from(preview: crate::controllers::route::RoutePreview) -> Self {
        let mut pass = Self { changes: preview.removals, foreign: preview.foreign, ..Self::default() };
        for (name, node) in preview.nodes {
            pass.counts.add(node.status);
            pass.changes.extend(node.changes.iter().map(|change| format!("{name}: {change}")));
            pass.problems.extend(node.warnings.iter().map(|warning| format!("{name}: {}", warning.message)));
        }
        pass
    }
}

impl RoutePass {
    pub fn lines(&self) -> Vec<String> {
        sections(&[
            ("Changes to routes", &self.changes),
            ("Nodes that would get no route", &self.problems),
            ("Routes that are not ours, and would be kept", &self.foreign),
        ])
    }
}
