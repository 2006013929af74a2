//! One pass over every node, to tell whether it is safe to swap controllers.

use std::{io::Write, process::ExitCode, sync::Arc};

use ccm_provider::{Factory, Provider, Setup};
use indicatif::ProgressBar;
use k8s_openapi::api::core::v1::Service;
use kube::Client;

use super::{
    assessment::{self, CloudAccess},
    objects,
    plan_report::PlanReport,
    terminal::{print, spinner},
};
use crate::{
    cli::{Format, Options, RouteRequest},
    cloud::SettingsCheck,
    text::printable,
};

const WOULD_CHANGE: u8 = 3;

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
    let mut report = PlanReport::default();
    report.notes = notes(options, &setup)?;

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
    nodes: &[crate::kubernetes::nodes::Node],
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
