//! One pass over every node, to tell whether it is safe to swap controllers.

use std::{collections::BTreeMap, io::Write, process::ExitCode, sync::Arc};

use anstyle::{AnsiColor, Style};
use ccm_provider::{Factory, Provider, Setup};
use indicatif::ProgressBar;
use k8s_openapi::api::core::v1::Service;
use kube::Client;
use serde::Serialize;

use super::{
    assessment::{self, Assessment, CloudAccess, Outcome},
    explain::sections,
    objects,
    route_report::RouteReport,
    service_report::ServiceReport,
    terminal::{paragraph, print, spinner},
};
use crate::{
    cli::{Format, Options, RouteRequest},
    cloud::SettingsCheck,
    controllers::{
        node::rules::{Difference, differences, plan_status},
        preview::{PlanCounts, PlanStatus},
    },
    kubernetes::{events::Notice, nodes::Node},
    text::printable,
};

const WOULD_CHANGE: u8 = 3;
const NAMES_SHOWN: usize = 3;

/// What `plan` prints. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct PlanReport {
    scope: Option<String>,
    /// Notes about the config and the flags.
    notes: Vec<String>,
    /// What the cloud refuses of the settings for load balancers and routes.
    refused_settings: Vec<String>,
    /// The Services that have a controller now, and would have none.
    abandoned_services: Vec<String>,
    changes: Vec<Change>,
    warnings: Vec<Remark>,
    no_answer: Vec<Remark>,
    not_ours: Vec<Remark>,
    counts: PlanCounts,
    /// The part about Services, under `--manage-load-balancers`.
    #[serde(skip_serializing_if = "Option::is_none")]
    services: Option<ServiceReport>,
    /// The part about routes, under `--manage-routes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    routes: Option<RouteReport>,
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

/// Why `plan` has no report.
enum PlanError {
    /// The flags or the config cannot be used, in each of these ways.
    Unusable(Vec<String>),
    /// The API server or the cloud gave no answer.
    NoAnswer(String),
}

pub async fn plan(
    options: &Options,
    factory: Arc<dyn Factory>,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let outcome = make_report(options, factory, &progress).await;
    progress.finish_and_clear();
    let report = match outcome {
        Ok(report) => report,
        Err(PlanError::Unusable(problems)) => return Err(problems),
        Err(PlanError::NoAnswer(cause)) => {
            let _ = writeln!(std::io::stderr(), "error: {}", printable(&cause));
            return Ok(ExitCode::FAILURE);
        }
    };

    print(&match format {
        Format::Text => report.text(),
        Format::Json => serde_json::to_string_pretty(&report).unwrap_or_default(),
    });
    Ok(if report.obstacle().is_some() {
        ExitCode::FAILURE
    } else if report.would_change() {
        WOULD_CHANGE.into()
    } else {
        ExitCode::SUCCESS
    })
}

async fn make_report(
    options: &Options,
    factory: Arc<dyn Factory>,
    progress: &ProgressBar,
) -> Result<PlanReport, PlanError> {
    let client = assessment::connect(options).map_err(PlanError::Unusable)?;
    let nodes = assessment::list_nodes(&client, progress).await;
    let nodes = nodes.map_err(|problems| PlanError::NoAnswer(problems.join("; ")))?;
    let (access, setup) = assessment::reach_cloud(options, Some(factory), &client, &nodes, progress).await;
    let mut report = PlanReport { notes: notes(options, &setup)?, ..PlanReport::default() };

    let (assessment, refusal) = match access {
        CloudAccess::Working(assessment) => (assessment, None),
        CloudAccess::Refused(cause, assessment) => (assessment, Some(cause)),
        CloudAccess::BadConfig(problems) => return Err(PlanError::Unusable(problems)),
        CloudAccess::Unavailable(why) => {
            return Err(PlanError::NoAnswer(format!("cannot ask the cloud: {why}")));
        }
    };
    let provider = &*assessment.provider;
    for node in &nodes {
        report.add_unasked(node, &assessment, refusal.as_deref());
    }
    if refusal.is_none() {
        for outcome in assessment.outcomes(|_| true, progress).await {
            report.add(&outcome);
        }
        report.refused_settings = refused_settings(provider).await?;
        if options.asks_for_services {
            report.abandoned_services = served_services(&client).await?;
        }
        #[cfg(feature = "load-balancers")]
        if options.manages_load_balancers() {
            progress.set_message("reading load balancers");
            add_services(&mut report, provider, &client, &nodes).await?;
        }
    }
    #[cfg(feature = "routes")]
    if let Some(scope) = options.route_scope() {
        progress.set_message("reading routes");
        match crate::controllers::route::preview(provider, &nodes, &scope).await {
            Ok(preview) => report.routes = Some(preview.into()),
            Err(cause) if !report.refused_settings.is_empty() => report.notes.push(cause),
            Err(cause) => return Err(PlanError::NoAnswer(cause)),
        }
    }
    if let Some(scope) = provider.scope().await {
        report.scope = Some(printable(&scope.description));
        report.notes.extend(scope.warning.as_deref().map(printable));
    }
    report.notes.extend(assessment.none_managed().await.as_deref().map(printable));
    Ok(report)
}

/// The notes about the config and the flags. Fails where the controller would not start with them.
fn notes(options: &Options, setup: &Setup) -> Result<Vec<String>, PlanError> {
    let mut notes: Vec<_> = setup.warnings().iter().map(|note| printable(note)).collect();
    if let Some(request) = options.routes
        && !setup.has_no_routes()
    {
        match request {
            RouteRequest::AllocateNodeCidrs => return Err(PlanError::Unusable(vec![request.message()])),
            RouteRequest::ClusterCidr => notes.push(request.message()),
        }
    }
    notes.extend(options.warning.clone());
    Ok(notes)
}

async fn refused_settings(provider: &dyn Provider) -> Result<Vec<String>, PlanError> {
    let settings = SettingsCheck::of(provider).await;
    if let Some(cause) = settings.failure {
        return Err(PlanError::NoAnswer(format!("cannot ask about load balancers or routes: {cause}")));
    }
    Ok(settings.refusals.iter().map(|refusal| printable(refusal)).collect())
}

#[cfg(feature = "load-balancers")]
async fn add_services(
    report: &mut PlanReport,
    provider: &dyn Provider,
    client: &Client,
    nodes: &[Node],
) -> Result<(), PlanError> {
    let Some(cloud) = crate::cloud::GuardedLoadBalancers::of(provider) else {
        let problem = "--manage-load-balancers is given, and the provider or its config offers none";
        return Err(PlanError::Unusable(vec![problem.into()]));
    };
    let services = super::load_balancers::ServiceList::read(client, nodes).await;
    let services = services.map_err(|error| PlanError::NoAnswer(format!("cannot list Services: {error}")))?;
    let unsupported = services.unsupported(&cloud);
    report.abandoned_services.retain(|name| unsupported.contains(name));
    match services.report(&cloud).await {
        Ok((services, notes)) => {
            report.services = Some(services);
            report.notes.extend(notes);
        }
        // The refused settings are the cause, and are in the report.
        Err(_) if !report.refused_settings.is_empty() => {}
        Err(error) => return Err(PlanError::NoAnswer(format!("cannot list the load balancers: {error}"))),
    }
    Ok(())
}

/// The names of the Services of no class that a service controller has begun to serve.
async fn served_services(client: &Client) -> Result<Vec<String>, PlanError> {
    let mut services = objects::all::<Service>(client, None).await.map_err(|error| {
        PlanError::NoAnswer(format!(
            "cannot list Services, to see whether any would be left unserved: {error}"
        ))
    })?;
    services.retain(|service| {
        let has_a_class = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_some());
        objects::has_finalizer(service) && !has_a_class
    });
    Ok(services.iter().map(objects::qualified_name).collect())
}

impl Remark {
    fn new(node: &Node, detail: impl ToString) -> Self {
        Self { node: node.name.clone(), detail: printable(&detail.to_string()) }
    }
}

impl PlanReport {
    /// Why a swap is not shown to be safe, as a sentence.
    fn obstacle(&self) -> Option<&'static str> {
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
            _ => {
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
        let mut lines: Vec<_> = self.scope.iter().map(|scope| paragraph("Looking in ", scope, 2)).collect();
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
            if !remarks.is_empty() {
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
