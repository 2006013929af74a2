//! The part of `plan` that is about Services.

use serde::Serialize;

use super::explain::sections;
use crate::controllers::preview::PlanCounts;

/// What `plan` says of Services. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
pub struct ServiceReport {
    /// The Services of which there is something to say.
    pub items: Vec<ServiceItem>,
    pub counts: PlanCounts,
}

#[derive(Serialize)]
pub struct ServiceItem {
    pub service: String,
    pub changes: Vec<String>,
    pub remarks: Vec<String>,
}

impl ServiceReport {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for ServiceItem { service, changes, remarks } in &self.items {
            let items = changes.iter().map(|change| format!("would {change}")).chain(remarks.iter().cloned());
            lines.extend(sections(&[(&format!("Service {service}"), &items.collect())]));
        }
        lines
    }
}
