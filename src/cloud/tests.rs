use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use ccm_provider::{Answer, CheckError, Factory, KeyKind, Provider, Query, Setup, SetupError, async_trait};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// The password that the cloud takes, or `None` while it is down, and how often one was tried.
#[derive(Clone)]
struct Server(Arc<Mutex<Option<&'static str>>>, Arc<AtomicUsize>);

/// Its config is a password, and perhaps a role after a space.
struct Account {
    server: Server,
    config: String,
}

#[async_trait]
impl Factory for Server {
    fn name(&self) -> &'static str {
        "test"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        let config = setup.read(&setup.cloud_config().unwrap())?;
        if config.contains(' ') {
            setup.declare_key("the role", KeyKind::Setting);
        }
        Ok(Arc::new(Account { server: self.clone(), config }))
    }
}

#[async_trait]
impl Provider for Account {
    /// Shows which config is in use.
    fn instance_id(&self, _: &str) -> Option<String> {
        Some(self.config.clone())
    }

    async fn lookup(&self, _: &[Query]) -> Vec<Answer> {
        vec![
            self.check()
                .await
                .map_or_else(|error| Answer::Failed(error.to_string()), |()| Answer::Absent("ID".into())),
        ]
    }

    async fn check(&self) -> Result<(), CheckError> {
        self.server.1.fetch_add(1, Ordering::Relaxed);
        match *self.server.0.lock() {
            Some(_) if self.config.starts_with("elsewhere") => Err(CheckError::Failed("no such host".into())),
            Some(password) if self.config.starts_with(password) => Ok(()),
            Some(_) => Err(CheckError::Refused("401".into())),
            None => Err(CheckError::Failed("down".into())),
        }
    }

    /// A role that begins with `no-` is refused, and with one that is `slow` there is no answer.
    async fn check_settings(&self) -> Vec<CheckError> {
        let error = |role: &str| match role {
            "slow" => Some(CheckError::Failed("timeout".into())),
            _ => role.strip_prefix("no-").map(|lacking| CheckError::Refused(format!("lacks {lacking}"))),
        };
        self.config.split(' ').filter_map(error).collect()
    }
}

struct Lab {
    server: Server,
    file: NamedTempFile,
    cloud: Arc<Cloud>,
    _maintenance: AbortOnDropHandle<std::convert::Infallible>,
}

impl Lab {
    async fn start(password: Option<&'static str>, config: &str) -> Self {
        let server = Server(Arc::new(Mutex::new(password)), Arc::default());
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let options = CloudOptions { config: Some(file.path().into()), ..CloudOptions::default() };
        let cloud = Arc::new(Cloud::new(Arc::new(server.clone()), options));
        let first = cloud.start().await;
        let maintained = cloud.clone();
        let maintenance =
            AbortOnDropHandle::new(tokio::spawn(async move { maintain(&maintained, first).await }));
        let lab = Self { server, file, cloud, _maintenance: maintenance };
        lab.until(|| lab.credentials() != Credentials::Unchecked).await;
        lab
    }

    fn write(&self, config: &str) {
        std::fs::write(&self.file, config).unwrap();
    }

    fn in_use(&self) -> String {
        self.cloud.current().unwrap().instance_id("").unwrap()
    }

    fn credentials(&self) -> Credentials {
        self.cloud.health.credentials.borrow().clone()
    }

    fn has_problem(&self, text: &str) -> bool {
        self.cloud.problem.borrow().as_ref().is_some_and(|problem| problem.contains(text))
    }

    /// The clock is real, since files are read on other threads.
    async fn until(&self, holds: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(100);
        while !holds() {
            assert!(Instant::now() < deadline, "{} {:?}", self.in_use(), self.cloud.problem.borrow());
            sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test]
async fn working_settings_stay_until_the_cloud_accepts_others() {
    let lab = Lab::start(Some("old"), "old admin").await;
    for (config, problem) in [
        ("typo admin", "the cloud refuses it: 401"),
        ("old", "no longer sets the role"),
        ("elsewhere admin", "only with the old settings"),
    ] {
        lab.write(config);
        lab.until(|| lab.has_problem(problem)).await;
        assert_eq!((lab.in_use().as_str(), lab.credentials()), ("old admin", Credentials::Accepted));
    }
    lab.write("old reader");
    lab.until(|| lab.in_use() == "old reader" && !lab.has_problem("")).await;
}

#[tokio::test]
async fn a_secret_that_came_too_early_is_used_once_the_old_one_is_refused() {
    let lab = Lab::start(Some("old"), "old").await;
    lab.write("new");
    lab.until(|| lab.has_problem("refuses")).await;
    *lab.server.0.lock() = Some("new");
    lab.cloud.current().unwrap().lookup(&[Query::new("a")]).await;
    lab.until(|| lab.in_use() == "new" && lab.credentials() == Credentials::Accepted).await;
}

#[tokio::test]
async fn refused_settings_are_replaced_by_any_that_lose_no_key() {
    let lab = Lab::start(Some("right"), "wrong admin").await;
    lab.write("right");
    lab.until(|| lab.has_problem("no longer sets the role")).await;
    assert_eq!(lab.in_use(), "wrong admin");
    lab.write("elsewhere admin");
    lab.until(|| lab.in_use() == "elsewhere admin").await;
}

#[tokio::test]
async fn an_outage_is_no_refusal() {
    assert_eq!(Lab::start(None, "old").await.credentials(), Credentials::Unreachable("down".into()));
    assert_eq!(Lab::start(Some("new"), "old").await.credentials(), Credentials::Refused("401".into()));

    let lab = Lab::start(Some("old"), "old").await;
    *lab.server.0.lock() = None;
    let mut problems = lab.cloud.problem.subscribe();
    problems.mark_unchanged();
    lab.write("new");
    let checks = lab.server.1.load(Ordering::Relaxed);
    // Each try checks the new settings and then the old.
    lab.until(|| lab.server.1.load(Ordering::Relaxed) >= checks + 4).await;
    assert!(lab.in_use() == "old" && !problems.has_changed().unwrap());
    *lab.server.0.lock() = Some("new");
    lab.until(|| lab.in_use() == "new").await;
}

#[tokio::test]
async fn settings_for_load_balancers_that_are_refused_or_unanswered_do_not_replace_working_ones() {
    let lab = Lab::start(Some("old"), "old admin").await;
    for (config, problem) in
        [("old no-role", "refuses it: lacks role"), ("old slow", "only with the old settings")]
    {
        lab.write(config);
        lab.until(|| lab.has_problem(problem)).await;
        assert_eq!(lab.in_use(), "old admin");
    }
}

#[tokio::test]
async fn a_refused_setting_stops_no_lookup_and_no_change_of_password() {
    let lab = Lab::start(Some("old"), "old no-subnet").await;
    let refused = || lab.cloud.health.refused_settings.borrow().clone();
    lab.until(|| refused() == ["lacks subnet"]).await;
    assert_eq!(lab.credentials(), Credentials::Accepted);

    lab.write("old no-subnet no-role");
    lab.until(|| lab.has_problem("refuses it: lacks role")).await;
    lab.write("older no-subnet");
    lab.until(|| lab.in_use() == "older no-subnet").await;
    lab.write("older admin");
    lab.until(|| refused().is_empty()).await;
}
