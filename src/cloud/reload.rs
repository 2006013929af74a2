//! Builds the provider again when its files change. New settings replace working ones only after the
//! cloud has accepted them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{Backoff, Provider, Setup, SetupError};
use tokio::time::{sleep, timeout};

use super::{
    Build, Cloud, Credentials, SettingsCheck, guarded,
    in_use::{FILES_DEADLINE, log_warnings},
};
use crate::{logging::ThrottledLog, task::off_thread, text::printable};

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// The pause after a change, in which an editor can finish a file that was caught half-written.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// Why the files are not in use.
enum Rejection {
    /// The files are wrong, and only another change to them can help.
    Invalid(String),
    /// The cloud refused the new settings, or answers only to the old ones. It may yet be told of a new secret.
    NotAccepted(String),
    /// Something outside is down, which is not held against the files.
    Unavailable(String),
}

pub async fn follow_files(cloud: &Cloud, first: Build) -> Infallible {
    let mut outcome = first.result.map(drop).map_err(Rejection::from);
    let mut in_use = if outcome.is_ok() { first.setup.clone() } else { Setup::default() };
    let mut latest = Arc::new(first.setup);
    let mut pauses = Pauses::new();
    loop {
        let pause = pauses.after(cloud, &outcome);
        tokio::select! {
            biased;
            () = files_change(&latest) => pauses.start_over(),
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            () = cloud.health.refusal(), if pause.is_some() && cloud.health.are_proven() => {}
        }
        (latest, outcome) = replace(cloud, &in_use).await;
        if outcome.is_ok() {
            in_use = Setup::clone(&latest);
        }
    }
}

/// Puts the files into use if they should be, and returns what was read.
async fn replace(cloud: &Cloud, in_use: &Setup) -> (Arc<Setup>, Result<(), Rejection>) {
    loop {
        let Build { setup, result } = cloud.build().await;
        let setup = Arc::new(setup);
        let provider = match result {
            Ok(provider) => provider,
            Err(error) => return (setup, Err(error.into())),
        };
        let vetted = tokio::select! {
            biased;
            vetted = vet(cloud, &*provider, &setup, in_use) => vetted,
            () = files_change(&setup) => continue,
        };
        let outcome = vetted.map(|credentials| {
            let is_first = cloud.current().is_none();
            cloud.put_into_use(provider, credentials);
            log_warnings(&setup);
            if !is_first {
                tracing::info!("the changed cloud config is in use");
            }
        });
        return (setup, outcome);
    }
}

async fn vet(
    cloud: &Cloud,
    new: &dyn Provider,
    setup: &Setup,
    in_use: &Setup,
) -> Result<Credentials, Rejection> {
    let lost = setup.lost_since(in_use);
    if !lost.is_empty() {
        return Err(Rejection::Invalid(format!(
            "it no longer sets {}, so it may be cut short. If that is meant, restart the controller",
            lost.join(", ")
        )));
    }
    if !cloud.health.are_proven() || setup.needs_no_check() {
        return Ok(Credentials::Unchecked);
    }
    let Some(old) = cloud.current() else {
        return Ok(Credentials::Unchecked);
    };
    match Credentials::from(guarded::check(new).await) {
        Credentials::Refused(cause) => Err(Rejection::NotAccepted(format!("the cloud refuses it: {cause}"))),
        Credentials::Unreachable(cause) if old.check().await.is_ok() => {
            Err(Rejection::NotAccepted(format!("the cloud answers only with the old settings: {cause}")))
        }
        Credentials::Unreachable(cause) => Err(Rejection::Unavailable(cause)),
        accepted => vet_settings(new, &*old).await.map(|()| accepted),
    }
}

/// Tries the new settings for load balancers and routes. What the cloud refuses of the old ones too is not held
/// against the new, which may bring a needed password.
async fn vet_settings(new: &dyn Provider, old: &dyn Provider) -> Result<(), Rejection> {
    let SettingsCheck { mut refusals, failure } = SettingsCheck::of(new).await;
    if refusals.is_empty() && failure.is_none() {
        return Ok(());
    }
    let of_old = SettingsCheck::of(old).await;
    refusals.retain(|refusal| !of_old.refusals.contains(refusal));
    if !refusals.is_empty() {
        return Err(Rejection::NotAccepted(format!("the cloud refuses it: {}", refusals.join("; "))));
    }
    match failure {
        Some(cause) if of_old.has_passed() => {
            Err(Rejection::NotAccepted(format!("the cloud answers only with the old settings: {cause}")))
        }
        Some(cause) => Err(Rejection::Unavailable(cause)),
        None => Ok(()),
    }
}

/// The pauses before files that are not in use are tried again.
struct Pauses {
    in_an_outage: Backoff,
    /// The longer pauses after a refusal, since Keystone can lock an account after too many wrong passwords.
    after_a_refusal: Backoff,
    failure_log: ThrottledLog,
}

impl Pauses {
    fn new() -> Self {
        Self {
            in_an_outage: Backoff::new(Duration::from_secs(1), Duration::from_secs(10)),
            after_a_refusal: Backoff::new(Duration::from_secs(10), Duration::from_secs(300)),
            failure_log: ThrottledLog::default(),
        }
    }

    fn start_over(&mut self) {
        self.in_an_outage.reset();
        self.after_a_refusal.reset();
    }

    /// Reports an outcome, and says when to try the same files again.
    fn after(&mut self, cloud: &Cloud, outcome: &Result<(), Rejection>) -> Option<Duration> {
        let (cause, pause) = match outcome {
            Ok(()) => {
                self.failure_log.end("the cloud provider is set up");
                cloud.problem.send_replace(None);
                return None;
            }
            Err(Rejection::Unavailable(cause)) => {
                self.failure_log.report("cannot set up the cloud provider, and will keep trying", cause);
                return Some(self.in_an_outage.next_delay());
            }
            Err(Rejection::Invalid(cause)) => (cause, None),
            Err(Rejection::NotAccepted(cause)) => (cause, Some(self.after_a_refusal.next_delay())),
        };
        let problem = format!("The changed cloud config is not in use: {cause}");
        tracing::warn!("{}", printable(&problem));
        cloud.problem.send_replace(Some(problem));
        pause
    }
}

impl From<SetupError> for Rejection {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Invalid(problems) => Self::Invalid(problems.join("; ")),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// Returns once the files change. Files that cannot be read in time count as changed, so that the next build
/// reports them.
async fn files_change(setup: &Arc<Setup>) {
    loop {
        let setup = setup.clone();
        if timeout(FILES_DEADLINE, off_thread(move || setup.files_changed())).await.unwrap_or(true) {
            return sleep(SETTLING_TIME).await;
        }
        sleep(POLL_PERIOD).await;
    }
}
