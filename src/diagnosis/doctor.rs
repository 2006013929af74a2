//! Runs every check, and prints the report.

use std::{process::ExitCode, sync::Arc};

use ccm_provider::Factory;

use super::{
    assessment,
    checks::{self, services::LoadBalancers},
    report::{Report, Severity},
    shell::Shell,
    terminal::{print, spinner},
    warnings::Warnings,
};
use crate::{
    cli::{Format, Options},
    cloud::SettingsCheck,
};

pub async fn doctor(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    format: Format,
) -> Result<ExitCode, Vec<String>> {
    let progress = spinner();
    let client = assessment::connect(options)?;
    let nodes = assessment::list_nodes(&client, &progress).await?;
    let mut report = Report::new(Shell::new(options));

    progress.set_message("checking the controller's installation");
    let installed = checks::installation::check(&mut report, &client, options).await;
    let workloads = installed.as_ref().map(|installed| installed.ours.as_slice());
    checks::scheduling::check(&mut report, &nodes, workloads.unwrap_or_default());
    checks::rbac::check(&mut report, &client, options, workloads).await;
    checks::control_plane::check(&mut report, &client, &nodes).await;

    progress.set_message("waiting for the Lease to be renewed");
    let has_leader = checks::lease::check(&mut report, &client, options).await;
    let load_balancers = LoadBalancers::of(options, installed.as_ref(), has_leader);
    checks::services::check(&mut report, &client, options, installed.as_ref(), load_balancers).await;
    if let Some(installed) = &installed {
        checks::rivals::check(&mut report, options, installed, has_leader);
    }
    let is_uninstalled = workloads.is_some_and(<[_]>::is_empty) && has_leader == Some(false);
    if is_uninstalled {
        checks::installation::report_missing(&mut report, options, &nodes);
    }
    checks::taints::check(&mut report, &nodes, &options.policy.selector, is_uninstalled);
    let warnings = Warnings::read(&client, options).await;
    let warnings = report.or_skip("the controller's Warnings", warnings).unwrap_or_default();
    checks::lease::report_warnings(&mut report, &warnings.on_lease);

    let (access, setup) = assessment::reach_cloud(options, factory, &client, &nodes, &progress).await;
    checks::routes::check(&mut report, options, &setup, workloads.unwrap_or_default());
    checks::nodes::from_events(&mut report, &nodes, &warnings, &options.policy, has_leader);
    let assessment = checks::cloud::check_access(&mut report, access, setup.warnings());
    let settings = match &assessment {
        Some(assessment) => SettingsCheck::of(&*assessment.provider).await,
        None => SettingsCheck::default(),
    };
    checks::cloud::check_settings(&mut report, &settings, &warnings.on_lease);
    #[cfg_attr(not(any(feature = "load-balancers", feature = "routes")), allow(unused_variables))]
    let provider = match &assessment {
        Some(assessment) => {
            checks::cloud::check_scope(&mut report, assessment).await;
            let outcomes = assessment.outcomes(|_| true, &progress).await;
            let is_another_account = checks::cloud::check_visibility(&mut report, &outcomes);
            checks::nodes::from_plans(
                &mut report,
                &nodes,
                &warnings,
                assessment,
                &outcomes,
                is_another_account,
            );
            if is_another_account {
                Err("the credentials seem to be for another account")
            } else {
                Ok(&*assessment.provider)
            }
        }
        None => Err("the cloud cannot be asked, as this report says"),
    };
    #[cfg(feature = "routes")]
    {
        progress.set_message("reading routes");
        checks::managed_routes::check(
            &mut report,
            options,
            installed.as_ref(),
            &nodes,
            &warnings,
            provider,
            &settings,
        )
        .await;
    }
    #[cfg(feature = "load-balancers")]
    if load_balancers == LoadBalancers::On {
        progress.set_message("reading load balancers");
        super::load_balancers::check(
            &mut report,
            &client,
            options,
            installed.as_ref(),
            &nodes,
            provider,
            &settings,
        )
        .await;
    }

    progress.finish_and_clear();
    print(&report.render(format));
    Ok(if report.count(Severity::Problem) > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
