//! Checks what the flags name, and starts every part of a replica.

use std::{convert::Infallible, sync::Arc};

use ccm_provider::{Factory, Setup, SetupError};

use super::{leadership, rbac::needed_permissions, replica::Replica, signals::stop_on_signal};
use crate::{
    cli::{Options, RouteRequest},
    cloud::{self, Cloud},
    kubernetes::{
        client::connect,
        events::{Notice, Reason},
        permissions,
    },
    logging,
    serving::Server,
    task::off_thread,
    text::printable,
};

/// Runs a replica until it is told to stop. Fails only at start, and only for what is wrong with the flags and the
/// files that they name. It then names every such problem.
pub async fn run(options: &Options, factory: Arc<dyn Factory>) -> Result<(), Vec<String>> {
    let _log = logging::start(&options.logging, factory.logged_crates());
    let stop = stop_on_signal().map_err(|error| vec![format!("cannot handle signals: {error}")])?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), provider = factory.name(), "starting");
    for note in &options.notes {
        tracing::info!("{}", printable(note));
    }

    let cloud = Arc::new(Cloud::new(factory, options.cloud.clone()));
    let Some(build) = stop.run_until_cancelled(cloud.start()).await else { return Ok(()) };
    let mut problems = Vec::new();
    if let Err(SetupError::Invalid(in_config)) = &build.result {
        problems.extend_from_slice(in_config);
    }
    let warnings = check_controllers(options, &build.setup, &mut problems);
    let api = options.api.clone();
    let serving = options.serving.clone();
    let opened = off_thread(move || (connect(&api, false), serving.as_ref().map(Server::bind).transpose()));
    let Some(opened) = stop.run_until_cancelled(opened).await else { return Ok(()) };
    let (client, server) = match opened {
        (Ok(client), Ok(server)) if problems.is_empty() => (client, server),
        (client, server) => {
            problems.extend(client.err());
            problems.extend(server.err().unwrap_or_default());
            return Err(problems);
        }
    };

    let replica = Arc::new(Replica::new(options, client.clone(), cloud.clone()));
    let serve = async {
        match server {
            Some(server) => server.serve(replica.clone(), client.clone()).await,
            None => std::future::pending().await,
        }
    };
    let report_rbac = async {
        permissions::report_missing(client.clone(), needed_permissions(options)).await;
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        () = leadership::operate(&replica, options, &warnings, &stop) => Ok(()),
        never = cloud::maintain(&cloud, build) => match never {},
        never = serve => match never {},
        never = report_rbac => match never {},
    }
}

/// Logs and returns the Warnings about what the flags ask for and this process does not do.
fn check_controllers(options: &Options, setup: &Setup, problems: &mut Vec<String>) -> Vec<Notice> {
    let mut warnings = Vec::new();
    if let Some(warning) = &options.warning {
        warnings.push(Notice::new(Reason::ControllersNotRun, warning));
    }
    let route_request = if setup.has_no_routes() { None } else { options.routes };
    match route_request {
        Some(request @ RouteRequest::AllocateNodeCidrs) => problems.push(request.message()),
        Some(request @ RouteRequest::ClusterCidr) => {
            warnings.push(Notice::new(Reason::RoutesNotCreated, request.message()))
        }
        None => {}
    }
    for warning in &warnings {
        tracing::warn!("{}", warning.message);
    }
    warnings
}
