//! One replica, from start to stop.

mod rbac;

use std::{convert::Infallible, sync::Arc};

use ccm_provider::{Factory, SetupError};
use futures::{FutureExt, future::OptionFuture};
use kube::Client;
pub use rbac::needed_permissions;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{Options, RouteRequest},
    cloud::Cloud,
    controllers::node::{self, Context},
    kubernetes::{
        self,
        client::{Fence, Throttled},
        election::Elector,
        events::{Notice, Reason, Recorder, Subject},
        permissions,
    },
    logging,
    metrics::{Counted, Metrics},
    serving::Server,
    task::spawn_scoped,
    text::printable,
};

/// Fails only at start, and only for what is wrong with the flags and the files that they name.
pub async fn run(options: &Options, factory: Arc<dyn Factory>) -> Result<(), Vec<String>> {
    logging::start(&options.logging);
    let stop = stop_on_signal().map_err(|error| vec![format!("cannot handle signals: {error}")])?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), provider = factory.name(), "starting");
    options.notes.iter().for_each(|note| tracing::info!("{}", printable(note)));

    let cloud = Arc::new(Cloud::new(factory, options.cloud.clone()));
    let Some(build) = stop.run_until_cancelled(cloud.build()).await else { return Ok(()) };
    let mut problems = match &build.result {
        Err(SetupError::Invalid(problems)) => problems.clone(),
        _ => Vec::new(),
    };
    let mut warnings =
        Vec::from_iter(options.warning.iter().map(|text| Notice::new(Reason::ControllersNotRun, text)));
    match options.routes.filter(|_| !build.setup.has_no_routes()) {
        Some(request @ RouteRequest::AllocateNodeCidrs) => problems.push(request.message()),
        Some(request @ RouteRequest::ClusterCidr) => {
            warnings.push(Notice::new(Reason::RoutesNotCreated, request.message()))
        }
        None => {}
    }
    warnings.iter().for_each(|warning| tracing::warn!("{}", warning.message));
    let client =
        kubernetes::client::connect(&options.api, false).map_err(|problem| problems.push(problem)).ok();
    let server = options.serving.as_ref().map(Server::bind).transpose();
    let server = server.map_err(|more| problems.extend(more)).ok().flatten();
    let Some(client) = client.filter(|_| problems.is_empty()) else { return Err(problems) };

    let context = context(options, client.clone(), cloud.clone());
    let serve = async {
        match server {
            Some(server) => server.serve(context.clone(), client.clone()).await,
            None => std::future::pending().await,
        }
    };
    let report_rbac = async {
        permissions::report_missing(client.clone(), needed_permissions(options)).await;
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        () = operate(options, &warnings, client.clone(), context.clone(), &stop) => Ok(()),
        never = cloud.maintain(build) => match never {},
        never = serve => match never {},
        never = report_rbac => match never {},
    }
}

pub fn context(options: &Options, client: Client, cloud: Arc<Cloud>) -> Arc<Context> {
    Arc::new(Context {
        api: Arc::new(Throttled::new(client, &options.api)),
        cloud,
        cache: Arc::default(),
        metrics: Arc::new(Metrics::new(options.election.as_ref().map(|election| election.name.as_str()))),
        watchdog: Arc::default(),
        policy: options.policy.clone(),
        periods: options.periods,
        concurrency: options.api.concurrency,
        dry_run: options.dry_run,
    })
}

/// Watches nodes, and works on them whenever this replica leads, until `stop`.
pub async fn operate(
    options: &Options,
    warnings: &[Notice],
    client: Client,
    context: Arc<Context>,
    stop: &CancellationToken,
) {
    let identity = format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
    let mut elector =
        options.election.clone().map(|election| Elector::new(client.clone(), election, identity.clone()));
    let terms = async {
        let mut has_drained = true;
        while let Some(ending) =
            serve_term(options, warnings, &context, elector.as_mut(), &identity, stop).await
        {
            has_drained = ending == Ending::Drained;
        }
        tracing::info!("stopping");
        // Writes that were abandoned may still land, so that Lease must run out by itself.
        OptionFuture::from(elector.as_ref().filter(|_| has_drained).map(Elector::release)).await;
    };
    tokio::select! {
        biased;
        () = terms => {}
        never = spawn_scoped(kubernetes::nodes::follow(client, context.cache.clone())) => match never {},
    }
}

#[derive(PartialEq)]
enum Ending {
    Drained,
    Lost,
}

/// Campaigns, then leads. Returns `None` if it is stopped before it leads.
async fn serve_term(
    options: &Options,
    warnings: &[Notice],
    context: &Arc<Context>,
    mut elector: Option<&mut Elector>,
    identity: &str,
    stop: &CancellationToken,
) -> Option<Ending> {
    // A replica that cannot work must not keep the Lease from one that can.
    let campaign = async {
        let provider = context.cloud.provider.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
        context.cache.synced().await;
        let won = OptionFuture::from(elector.as_mut().map(|elector| elector.acquire())).await;
        Some((provider, won))
    };
    let (provider, won) = stop.run_until_cancelled(campaign).await??;
    let (fence, lease) = won.map_or_else(|| (Fence::open(), None), |(fence, lease)| (fence, Some(lease)));
    let _leading = (!options.dry_run).then(|| Counted::new(&context.metrics.leading));

    let recorder = Arc::new(Recorder::new(context.cloud.factory.name(), options.dry_run));
    match &lease {
        Some(lease) => recorder
            .record(lease.clone(), Notice::new(Reason::LeaderElection, format!("{identity} became leader"))),
        None if options.dry_run => tracing::info!("dry run: nothing will be written, and no Lease is taken"),
        None => tracing::info!("working without leader election"),
    }
    let hold = async {
        match elector {
            Some(elector) => elector.hold(&fence).await,
            None => std::future::pending().await,
        }
    };
    let drain = async {
        stop.cancelled().await;
        // Each write has a deadline, so this ends.
        fence.close().await;
    };
    tokio::select! {
        biased;
        cause = hold => {
            fence.close().now_or_never();
            tracing::warn!("no longer the leader, and will campaign again: {}", printable(&cause));
            Some(Ending::Lost)
        }
        () = drain => Some(Ending::Drained),
        never = node::run(context.clone(), provider, fence.clone(), recorder.clone()) => match never {},
        never = warn_on_lease(warnings, &context.cloud, &recorder, lease) => match never {},
    }
}

/// Problems with the controller itself go on its Lease, where they can be read without its logs.
async fn warn_on_lease(
    warnings: &[Notice],
    cloud: &Cloud,
    recorder: &Recorder,
    lease: Option<Subject>,
) -> Infallible {
    if let Some(lease) = lease {
        for warning in warnings {
            recorder.queue(lease.clone(), warning.clone());
        }
        let mut problem = cloud.problem.subscribe();
        problem.mark_changed();
        while problem.changed().await.is_ok() {
            if let Some(problem) = &*problem.borrow() {
                recorder.queue(lease.clone(), Notice::new(Reason::CloudConfigInvalid, problem));
            }
        }
    }
    std::future::pending().await
}

/// The first signal stops in good order, and the second at once.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(1);
            }
            trigger.cancel();
        }
    });
    Ok(stop)
}
