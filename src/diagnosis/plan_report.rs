//! What `plan` has found, as text and as JSON.

use std::collections::BTreeMap;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::{
    assessment::{Assessment, Outcome},
    explain::sections,
    route_report::RouteReport,
    service_report::ServiceReport,
    terminal::paragraph,
};
use crate::{
    controllers::{
        node::rules::{Difference, differences, plan_status},
        preview::{PlanCounts, PlanStatus},
    },
    kubernetes::{events::Notice, nodes::Node},
    text::printable,
};

const NAMES_SHOWN: usize = 3;

/// What `plan` prints. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanReport {
    pub scope: Option<String>,
    /// Notes about the config and the flags.
    pub notes: Vec<String>,
    /// What the cloud refuses of the settings for load balancers and routes.
    pub refused_settings: Vec<String>,
    /// The Services that have a controller now, and would have none.
    pub abandoned_services: Vec<String>,
    changes: Vec<NodeChange>,
    warnings: Vec<NodeDetail>,
    no_answer: Vec<NodeDetail>,
    not_ours: Vec<NodeDetail>,
    counts: PlanCounts,
    /// The part about Services, under `--manage-load-balancers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<ServiceReport>,
    /// The part about routes, under `--manage-routes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<RouteReport>,
}

#[derive(Serialize)]
struct NodeChange {
    node: String,
    #[serde(flatten)]
    difference: Difference,
}

#[derive(Serialize)]
struct NodeDetail {
    node: String,
    detail: String,
}

impl NodeDetail {
    fn new(node: &Node, detail: impl ToString) -> Self {
        Self { node: node.name.clone(), detail: printable(&detail.to_string()) }
    }
}

impl PlanReport {
    /// Why a swap is not shown to be safe, as a sentence.
    pub fn obstacle(&self) -> Option<&'static str> {
        let services = self.services.as_ref().map(|services| &services.counts);
        if self.counts.no_answer > 0 {
            Some("Some nodes could not be checked, so this does not show that a swap is safe.")
        } else if self.counts.is_inconclusive() {
            Some("No node is this controller's, so nothing was checked.")
        } else if !self.refused_settings.is_empty() {
            Some("The cloud refuses some settings, so the controller would not become ready.")
        } else if !self.abandoned_services.is_empty() {
            Some(
                "Some Services would no longer be served. On OpenStack, pass --manage-load-balancers. If the Go \
                 controller is to go on serving them, pass --controllers=cloud-node,cloud-node-lifecycle.",
            )
        } else if services.is_some_and(|counts| counts.refused > 0) {
            Some("Some Services would be refused, so a swap is not safe yet.")
        } else if services.is_some_and(|counts| counts.no_answer > 0) {
            Some("Some Services could not be checked, so this does not show that a swap is safe.")
        } else if self.routes.as_ref().is_some_and(|routes| !routes.problems.is_empty()) {
            Some("Some nodes would get no route, so a swap is not safe yet.")
        } else {
            None
        }
    }

    pub fn would_change(&self) -> bool {
        self.counts.would_change > 0
            || self.routes.as_ref().is_some_and(|routes| !routes.changes.is_empty())
            || self.services.as_ref().is_some_and(|services| services.counts.would_change > 0)
    }

    pub fn add_unasked(&mut self, node: &Node, assessment: &Assessment, refusal: Option<&str>) {
        if let Some(why) = assessment.exclusion(node) {
            self.counts.add(PlanStatus::NotOurs);
            self.not_ours.push(NodeDetail::new(node, why));
        } else if let Some(cause) = refusal {
            self.counts.add(PlanStatus::NoAnswer);
            self.no_answer.push(NodeDetail::new(node, cause));
        }
    }

    pub fn add(&mut self, Outcome { node, observation, plan }: &Outcome) {
        let status = plan_status(&observation.answer, plan);
        self.counts.add(status);
        let change = |difference| NodeChange { node: node.name.clone(), difference };
        self.changes.extend(differences(plan, node).into_iter().map(change));
        match status {
            PlanStatus::NoAnswer => self.no_answer.push(NodeDetail::new(node, &observation.answer)),
            PlanStatus::NotOurs => self.not_ours.push(NodeDetail::new(node, &observation.answer)),
            _ => {
                let warnings = plan.notices.iter().filter(|notice| notice.reason.is_warning());
                let detail = |notice: &Notice| {
                    NodeDetail::new(node, format!("{:?}: {}", notice.reason, notice.message))
                };
                self.warnings.extend(warnings.map(detail));
            }
        }
    }

    pub fn text(&self) -> String {
        let bold = Style::new().bold();
        let [red, green] = [AnsiColor::Red, AnsiColor::Green].map(AnsiColor::on_default);
        let mut lines: Vec<_> = self.scope.iter().map(|scope| paragraph("Looking in ", scope, 2)).collect();
        lines.extend(self.notes.iter().map(|note| paragraph("Note: ", note, 2)));

        let mut by_kind = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for NodeChange { node, difference: Difference { kind, before, after } } in &self.changes {
            by_kind.entry(kind).or_default().entry((before, after)).or_default().push(node.as_str());
        }
        for (kind, by_values) in by_kind {
            lines.push(format!(
                "\n{bold}{kind}{bold:#}, on {}",
                nodes(by_values.values().map(Vec::len).sum())
            ));
            for ((before, after), names) in by_values {
                let [before, after] = [before, after].map(|value| value.as_deref().unwrap_or("(none)"));
                lines.push(paragraph("  ", &some_of(&names), 2));
                lines.push(format!("{red}{}{red:#}", paragraph("    - ", before, 6)));
                lines.push(format!("{green}{}{green:#}", paragraph("    + ", after, 6)));
            }
        }

        for (heading, details) in
            [("Warnings", &self.warnings), ("No answer", &self.no_answer), ("Not ours", &self.not_ours)]
        {
            let mut by_detail = BTreeMap::<_, Vec<_>>::new();
            for NodeDetail { node, detail } in details {
                by_detail.entry(detail).or_default().push(node.as_str());
            }
            if !details.is_empty() {
                lines.push(format!("\n{bold}{heading}{bold:#}"));
            }
            let shown = by_detail.iter().take(NAMES_SHOWN);
            lines.extend(
                shown.map(|(detail, names)| paragraph("  - ", &format!("{}: {detail}", some_of(names)), 4)),
            );
            if let hidden @ 1.. = by_detail.values().skip(NAMES_SHOWN).map(Vec::len).sum::<usize>() {
                lines.push(format!("  - and {hidden} more; -o json lists them all"));
            }
        }

        lines.extend(self.services.iter().flat_map(ServiceReport::lines));
        lines.extend(self.routes.iter().flat_map(RouteReport::lines));

        lines.extend(sections(&[
            ("Settings that the cloud refuses", &self.refused_settings),
            ("Services that would no longer be served", &self.abandoned_services),
        ]));

        let verdict = match self.obstacle() {
            Some(obstacle) => obstacle,
            None if self.would_change() => "The controller would make these changes. Nothing was written.",
            None => "The controller would change nothing.",
        };
        lines.push(format!("\n{}\n{bold}{}{bold:#}", paragraph("", verdict, 0), self.counts));
        lines.extend(
            self.services.iter().map(|services| format!("{bold}Services: {}{bold:#}", services.counts)),
        );
        lines.extend(self.routes.iter().map(|routes| format!("{bold}Routes: {}{bold:#}", routes.counts)));
        lines.join("\n").trim_start().to_owned()
    }
}

fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
