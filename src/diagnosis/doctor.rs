//! Runs every check, and prints the report.

use std::{process::ExitCode, sync::Arc};

use ccm_provider::Factory;

use super::{
    assessment, checks,
    report::{Report, Severity},
    terminal::{print, spinner},
};
use crate::cli::{Format, Options};

pub async fn doctor(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let (client, nodes) = assessment::connect(options, &progress).await?;
    let mut report = Report::default();

    progress.set_message("checking the controller's installation");
    let workloads = checks::installation::find(&mut report, &client, options).await;
    checks::scheduling::check(&mut report, &nodes, workloads.as_deref().unwrap_or_default());
    checks::rbac::check(&mut report, &client, options, workloads.as_deref()).await;
    checks::control_plane::check(&mut report, &client, &nodes).await;
    checks::services::check(&mut report, &client).await;

    progress.set_message("waiting for the Lease to be renewed");
    let has_leader = checks::lease::check(&mut report, &client, options).await;
    if workloads.as_ref().is_some_and(|workloads| workloads.is_empty()) && has_leader == Some(false) {
        checks::installation::report_missing(&mut report, &nodes);
    }

    let (access, setup) = assessment::reach_cloud(options, factory, &client, &nodes, &progress).await;
    checks::routes::check(&mut report, options, &setup, workloads.as_deref().unwrap_or_default());
    match checks::cloud::check_access(&mut report, access, setup.warnings()) {
        Some(assessment) => {
            checks::cloud::check_scope(&mut report, assessment.provider.scope().await);
            let outcomes = assessment.outcomes(|_| true, &progress).await;
            checks::cloud::check_visibility(&mut report, &outcomes);
            checks::nodes::from_plans(&mut report, &nodes, &assessment, &outcomes, has_leader);
        }
        None => checks::nodes::from_events(&mut report, &client, &nodes, &options.policy, has_leader).await,
    }

    progress.finish_and_clear();
    print(&report.render(format));
    Ok(if report.count(Severity::Problem) > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
