//! Builds the provider, and holds the one that is in use.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ccm_provider::{Factory, Provider, Setup, SetupError};
use tokio::{runtime::Handle, sync::watch, time::timeout};

use super::{
    Credentials,
    guarded::{GuardedProvider, guard},
    health::Health,
};
use crate::{task::off_thread, text::printable};

/// How long a build may take. One that waits for the cloud has ended by then, so a later one waits for a file.
pub(super) const FILES_DEADLINE: Duration = Duration::from_secs(65);

#[derive(Clone, Debug, Default)]
pub struct CloudOptions {
    pub provider: Option<String>,
    pub config: Option<PathBuf>,
    pub user_agents: Vec<String>,
    /// `--cluster-name`, under `--manage-load-balancers`.
    pub load_balancer_cluster: Option<String>,
    pub adopts_load_balancers: bool,
    pub manages_routes: bool,
}

pub struct Cloud {
    pub factory: Arc<dyn Factory>,
    options: CloudOptions,
    /// The provider in use. `None` until the first build succeeds.
    pub provider: watch::Sender<Option<Arc<dyn Provider>>>,
    pub health: Arc<Health>,
    /// Why the files on disk are not the ones in use.
    pub problem: watch::Sender<Option<String>>,
}

/// One attempt to build the provider.
pub struct Build {
    /// The files that the build read, and its warnings.
    pub setup: Setup,
    pub result: Result<Arc<dyn Provider>, SetupError>,
}

impl Cloud {
    pub fn new(factory: Arc<dyn Factory>, options: CloudOptions) -> Self {
        let provider = watch::Sender::new(None);
        let problem = watch::Sender::new(None);
        Self { factory, options, provider, health: Arc::default(), problem }
    }

    pub fn current(&self) -> Option<Arc<dyn Provider>> {
        self.provider.borrow().clone()
    }

    pub fn put_into_use(&self, provider: Arc<dyn Provider>, credentials: Credentials) {
        self.health.start_over(credentials);
        self.provider.send_replace(Some(Arc::new(GuardedProvider { provider, health: self.health.clone() })));
    }

    /// Builds the first provider, which is used without being checked.
    pub async fn start(&self) -> Build {
        let build = self.build().await;
        log_warnings(&build.setup);
        if let Ok(provider) = &build.result {
            self.put_into_use(provider.clone(), Credentials::Unchecked);
        }
        build
    }

    pub(super) async fn build(&self) -> Build {
        let mut setup = Setup::new(self.options.config.clone())
            .with_environment(std::env::vars_os())
            .with_load_balancers(self.options.load_balancer_cluster.clone())
            .with_adoption(self.options.adopts_load_balancers)
            .with_routes(self.options.manages_routes)
            .with_user_agents(self.options.user_agents.clone());
        let factory = self.factory.clone();
        let unread = setup.clone();
        let building = off_thread(move || {
            let built = Handle::current().block_on(guard(async { factory.build(&mut setup).await }));
            (setup, built)
        });
        let stuck =
            |_| (unread, Err("a file could not be read in time: look for a pipe or a hung mount".into()));
        let (setup, built) = timeout(FILES_DEADLINE, building).await.unwrap_or_else(stuck);
        Build { setup, result: built.unwrap_or_else(|cause| Err(SetupError::Unavailable(cause))) }
    }
}

pub(super) fn log_warnings(setup: &Setup) {
    for warning in setup.warnings() {
        tracing::warn!("{}", printable(warning));
    }
}
