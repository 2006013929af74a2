//! Builds the provider, and builds it again when its files change.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use ccm_provider::{Backoff, Factory, Provider, Setup, SetupError};
use tokio::{
    runtime::Handle,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::guarded::{Guarded, guard};
use crate::{logging::ThrottledLog, task::off_thread, text::printable};

/// A build that waits for the cloud has ended by then, so this one waits for a file.
const FILES_DEADLINE: Duration = Duration::from_secs(65);
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// Lets an editor finish a file that was caught half-written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct CloudOptions {
    pub provider: Option<String>,
    pub config: Option<PathBuf>,
    pub user_agents: Vec<String>,
}

pub struct Cloud {
    pub factory: Arc<dyn Factory>,
    options: CloudOptions,
    /// `None` until the first build succeeds.
    pub provider: watch::Sender<Option<Arc<dyn Provider>>>,
    /// Why the files on disk are not the ones in use.
    pub problem: watch::Sender<Option<String>>,
}

/// One attempt to build the provider.
pub struct Build {
    /// The files that it read, and its warnings.
    pub setup: Setup,
    pub result: Result<(), SetupError>,
}

impl Cloud {
    pub fn new(factory: Arc<dyn Factory>, options: CloudOptions) -> Self {
        Self { factory, options, provider: watch::Sender::new(None), problem: watch::Sender::new(None) }
    }

    pub fn current(&self) -> Option<Arc<dyn Provider>> {
        self.provider.borrow().clone()
    }

    pub fn put_into_use(&self, provider: Arc<dyn Provider>) {
        self.provider.send_replace(Some(Arc::new(Guarded(provider))));
    }

    /// Puts a new provider into use. On failure the old one stays.
    pub async fn build(&self) -> Build {
        let mut setup = Setup::new(self.options.config.clone())
            .with_environment(std::env::vars_os())
            .with_user_agents(self.options.user_agents.clone());
        let (factory, unread) = (self.factory.clone(), setup.clone());
        let building = off_thread(move || {
            let built = Handle::current().block_on(guard(async { factory.build(&mut setup).await }));
            (setup, built)
        });
        let stuck =
            |_| (unread, Err("a file could not be read in time: look for a pipe or a hung mount".into()));
        let (setup, built) = timeout(FILES_DEADLINE, building).await.unwrap_or_else(stuck);
        let built = built.unwrap_or_else(|cause| Err(SetupError::Unavailable(cause)));
        for warning in setup.warnings() {
            tracing::warn!("{}", printable(warning));
        }
        if let Ok(provider) = &built {
            self.put_into_use(provider.clone());
        }
        Build { setup, result: built.map(|_| ()) }
    }

    /// Builds again whenever a file changes, or while a build is waiting for something outside.
    pub async fn maintain(&self, mut build: Build) -> Infallible {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        let mut failure_log = ThrottledLog::default();
        loop {
            let mut retry = None;
            match &build.result {
                Ok(()) => {
                    backoff.reset();
                    failure_log.end("the cloud provider is set up");
                    self.problem.send_replace(None);
                }
                Err(SetupError::Invalid(problems)) => {
                    let problem = format!("The changed cloud config is not in use: {}", problems.join("; "));
                    tracing::warn!("{}", printable(&problem));
                    self.problem.send_replace(Some(problem));
                }
                Err(error) => {
                    failure_log.report("cannot set up the cloud provider, and will keep trying", error);
                    retry = Some(Instant::now() + backoff.next_delay());
                }
            }

            let reason_to_rebuild = async {
                let setup = Arc::new(build.setup);
                while retry.is_none_or(|at| Instant::now() < at) && !files_changed(setup.clone()).await {
                    sleep(POLL_PERIOD).await;
                }
                sleep(SETTLING_TIME).await;
            };
            tokio::select! {
                () = reason_to_rebuild => {}
                never = self.check(build.result.is_ok()) => match never {},
            }
            build = self.build().await;
            if build.result.is_ok() && retry.is_none() {
                tracing::info!("the changed cloud config is in use");
            }
        }
    }

    /// Tells of bad credentials, or the wrong account, before a node depends on them, on standbys too.
    async fn check(&self, is_new: bool) -> Infallible {
        if let Some(provider) = self.current().filter(|_| is_new) {
            if let Err(error) = provider.check().await {
                tracing::warn!("the cloud cannot be used yet: {}", printable(&error.to_string()));
            }
            if let Some(scope) = provider.scope().await {
                tracing::info!("looking for instances in {}", printable(&scope.description));
                if let Some(warning) = &scope.warning {
                    tracing::warn!("{}", printable(warning));
                }
            }
        }
        std::future::pending().await
    }
}

/// Files that cannot be read in time count as changed, so that the next build reports them.
async fn files_changed(setup: Arc<Setup>) -> bool {
    timeout(FILES_DEADLINE, off_thread(move || setup.files_changed())).await.unwrap_or(true)
}
