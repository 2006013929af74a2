//! One pass over every node, to tell whether it is safe to swap controllers.

use std::{collections::BTreeMap, io::Write, process::ExitCode, sync::Arc};

use anstyle::{AnsiColor, Style};
use ccm_provider::Factory;
use serde::Serialize;

use super::{
    assessment::{self, Access, Assessment, Outcome},
    route_pass::RoutePass,
    service_pass::ServicePass,
    terminal::{paragraph, print, spinner},
};
use crate::{
    cli::{Format, Options, RouteRequest},
    controllers::{
        node::rules::{Difference, differences, plan_status},
        preview::{PlanCounts, PlanStatus},
    },
    kubernetes::{events::Notice, nodes::Node},
    text::printable,
};

const WOULD_CHANGE: u8 = 3;
const NAMES_SHOWN: usize = 3;

/// The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Pass {
    scope: Option<String>,
    /// About the config and the flags.
    notes: Vec<String>,
    changes: Vec<Change>,
    warnings: Vec<Remark>,
    no_answer: Vec<Remark>,
    not_ours: Vec<Remark>,
    counts: PlanCounts,
    /// Only under `--manage-load-balancers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    services: Option<ServicePass>,
    /// Only under `--manage-routes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    routes: Option<RoutePass>,
}

#[derive(Serialize)]
struct Change {
    node: String,
    #[serde(flatten)]
    difference: Difference,
}

#[derive(Serialize)]
struct Remark {
    node: String,
    detail: String,
}

pub async fn plan(
    options: &Options,
    factory: Arc<dyn Factory>,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let client = assessment::connect(options)?;
    let nodes = match assessment::list_nodes(&client, &progress).await {
        Ok(nodes) => nodes,
        Err(problems) => return Ok(progress.suspend(|| fail(&problems.join("; ")))),
    };
    let (access, setup) = assessment::reach_cloud(options, Some(factory), &client, &nodes, &progress).await;
    let mut pass =
        Pass { notes: setup.warnings().iter().map(|note| printable(note)).collect(), ..Pass::default() };
    match options.routes.filter(|_| !setup.has_no_routes()) {
        // The controller would not start.
        Some(request @ RouteRequest::AllocateNodeCidrs) => return Err(vec![request.message()]),
        request => pass.notes.extend(request.map(RouteRequest::message)),
    }
    pass.notes.extend(options.warning.clone());

    let (assessment, refusal) = match access {
        Access::Working(assessment) => (assessment, None),
        Access::Refused(cause, assessment) => (assessment, Some(cause)),
        Access::BadConfig(problems) => return Err(problems),
        Access::Unavailable(why) => {
            return Ok(progress.suspend(|| fail(&format!("cannot ask the cloud: {why}"))));
        }
    };
    for node in &nodes {
        pass.add_unasked(node, &assessment, refusal.as_deref());
    }
    if refusal.is_none() {
        assessment.outcomes(|_| true, &progress).await.iter().for_each(|outcome| pass.add(outcome));
    }
    #[cfg(feature = "load-balancers")]
    if options.manages_load_balancers() {
        progress.set_message("reading load balancers");
        let Some(cloud) = crate::cloud::GuardedLoadBalancers::of(&*assessment.provider) else {
            return Err(vec![
                "--manage-load-balancers is given, and the provider or its config offers none".into(),
            ]);
        };
        match super::load_balancers::Survey::read(&client, &nodes).await {
            Ok(survey) => pass.services = Some(survey.pass(&cloud).await),
            Err(error) => return Ok(progress.suspend(|| fail(&format!("cannot list Services: {error}")))),
        }
    }
    #[cfg(feature = "routes")]
    if let Some(scope) = options.route_scope() {
        progress.set_message("reading routes");
        match crate::controllers::route::preview(&*assessment.provider, &nodes, &scope).await {
            Ok(preview) => pass.routes = Some(preview.into()),
            Err(cause) => return Ok(progress.suspend(|| fail(&cause))),
        }
    }
    if let Some(scope) = assessment.provider.scope().await {
        pass.scope = Some(printable(&scope.description));
        pass.notes.extend(scope.warning.as_deref().map(printable));
    }
    pass.notes.extend(assessment.none_managed().await.as_deref().map(printable));

    progress.finish_and_clear();
    print(&match format {
        Format::Text => pass.text(),
        Format::Json => serde_json::to_string_pretty(&pass).unwrap_or_default(),
    });
    Ok(if pass.counts.is_inconclusive() || pass.has_unanswered_services() || pass.has_unrouted_nodes() {
        ExitCode::FAILURE
    } else if pass.would_change() {
        WOULD_CHANGE.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// For a failure that is not the flags' fault.
fn fail(cause: &str) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(cause));
    ExitCode::FAILURE
}

impl Remark {
    fn new(node: &Node, detail: impl ToString) -> Self {
        Self { node: node.name.clone(), detail: printable(&detail.to_string()) }
    }
}

impl Pass {
    fn has_unanswered_services(&self) -> bool {
        self.services.as_ref().is_some_and(|services| services.counts.no_answer > 0)
    }

    fn has_unrouted_nodes(&self) -> bool {
        self.routes.as_ref().is_some_and(|routes| !routes.problems.is_empty())
    }

    fn would_change(&self) -> bool {
        self.counts.would_change > 0
            || self.routes.as_ref().is_some_and(|routes| !routes.changes.is_empty())
            || self.services.as_ref().is_some_and(|services| services.counts.would_change > 0)
    }

    fn add_unasked(&mut self, node: &Node, assessment: &Assessment, refusal: Option<&str>) {
        if let Some(why) = assessment.exclusion(node) {
            self.counts.add(PlanStatus::NotOurs);
            self.not_ours.push(Remark::new(node, why));
        } else if let Some(cause) = refusal {
            self.counts.add(PlanStatus::NoAnswer);
            self.no_answer.push(Remark::new(node, cause));
        }
    }

    fn add(&mut self, Outcome { node, observation, plan }: &Outcome) {
        let status = plan_status(&observation.answer, plan);
        self.counts.add(status);
        let change = |difference| Change { node: node.name.clone(), difference };
        self.changes.extend(differences(plan, node).into_iter().map(change));
        match status {
            PlanStatus::NoAnswer => self.no_answer.push(Remark::new(node, &observation.answer)),
            PlanStatus::NotOurs => self.not_ours.push(Remark::new(node, &observation.answer)),
            PlanStatus::Unchanged | PlanStatus::WouldChange => {
                let warnings = plan.notices.iter().filter(|notice| notice.reason.is_warning());
                let remark =
                    |notice: &Notice| Remark::new(node, format!("{:?}: {}", notice.reason, notice.message));
                self.warnings.extend(warnings.map(remark));
            }
        }
    }

    fn text(&self) -> String {
        let bold = Style::new().bold();
        let [red, green] = [AnsiColor::Red, AnsiColor::Green].map(AnsiColor::on_default);
        let mut lines = Vec::from_iter(self.scope.iter().map(|scope| paragraph("Looking in ", scope, 2)));
        lines.extend(self.notes.iter().map(|note| paragraph("Note: ", note, 2)));

        let mut by_kind = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for Change { node, difference: Difference { kind, before, after } } in &self.changes {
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

        for (heading, remarks) in
            [("Warnings", &self.warnings), ("No answer", &self.no_answer), ("Not ours", &self.not_ours)]
        {
            let mut by_detail = BTreeMap::<_, Vec<_>>::new();
            for Remark { node, detail } in remarks {
                by_detail.entry(detail).or_default().push(node.as_str());
            }
            lines.extend((!remarks.is_empty()).then(|| format!("\n{bold}{heading}{bold:#}")));
            let shown = by_detail.iter().take(NAMES_SHOWN);
            lines.extend(
                shown.map(|(detail, names)| paragraph("  - ", &format!("{}: {detail}", some_of(names)), 4)),
            );
            if let hidden @ 1.. = by_detail.values().skip(NAMES_SHOWN).map(Vec::len).sum::<usize>() {
                lines.push(format!("  - and {hidden} more; -o json lists them all"));
            }
        }

        lines.extend(self.services.iter().flat_map(ServicePass::lines));
        lines.extend(self.routes.iter().flat_map(RoutePass::lines));

        let verdict = match &self.counts {
            counts if counts.no_answer > 0 => {
                "Some nodes could not be checked, so this does not show that a swap is safe."
            }
            counts if counts.is_inconclusive() => "No node is this controller's, so nothing was checked.",
            _ if self.has_unanswered_services() => {
                "Some Services would be refused or could not be checked, so a swap is not safe yet."
            }
            _ if self.has_unrouted_nodes() => "Some nodes would get no route, so a swap is not safe yet.",
            _ if self.would_change() => "The controller would make these changes. Nothing was written.",
            _ => "The controller would change nothing.",
        };
        lines.push(format!("\n{verdict}\n{bold}{}{bold:#}", self.counts));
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
