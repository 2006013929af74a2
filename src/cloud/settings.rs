//! Tries what load balancers and routes need. A fault there keeps a replica from being ready, and never from
//! working on nodes.

use std::{convert::Infallible, time::Duration};

use ccm_provider::{Backoff, CheckError, Provider};
use tokio::time::{sleep, timeout};

use super::{
    guarded::guard,
    health::{Credentials, Health},
};
use crate::logging::ThrottledLog;

/// How long the check may take. A rollout waits this long for a cloud that hangs, and so does `doctor`.
const DEADLINE: Duration = Duration::from_secs(20);

/// The outcome of [`Provider::check_settings`].
#[derive(Debug, Default)]
pub struct SettingsCheck {
    /// What is wrong with the config or the credentials.
    pub refusals: Vec<String>,
    /// Why some setting could not be tried.
    pub failure: Option<String>,
}

impl SettingsCheck {
    pub async fn of(provider: &dyn Provider) -> Self {
        let errors = match timeout(DEADLINE, guard(async { provider.check_settings().await })).await {
            Ok(Ok(errors)) => errors,
            Ok(Err(cause)) => vec![CheckError::Failed(cause)],
            Err(_) => vec![CheckError::Failed(format!("no answer within {DEADLINE:?}"))],
        };
        let mut check = Self::default();
        for error in errors {
            match error {
                CheckError::Refused(cause) | CheckError::NoCredentials(cause) => check.refusals.push(cause),
                other => check.failure = Some(other.to_string()),
            }
        }
        check
    }

    pub fn has_passed(&self) -> bool {
        self.refusals.is_empty() && self.failure.is_none()
    }
}

/// Tries the settings of the provider in use once its credentials work, and again until they pass.
pub async fn follow(health: &Health, provider: &dyn Provider) -> Infallible {
    let mut backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(60));
    let mut failure_log = ThrottledLog::default();
    loop {
        let _ = health.credentials.subscribe().wait_for(|known| *known == Credentials::Accepted).await;
        let check = SettingsCheck::of(provider).await;
        // An outage does not take back a refusal.
        if check.failure.is_none() || !check.refusals.is_empty() {
            health.refused_settings.send_replace(check.refusals.clone());
        }
        health.note_settings_checked();
        if check.has_passed() {
            failure_log.end("the cloud accepts the settings for load balancers and routes");
            return std::future::pending().await;
        }
        match check.failure {
            Some(cause) => {
                failure_log.report("the settings for load balancers or routes cannot be tried yet", &cause)
            }
            None => failure_log.report(
                "the cloud refuses the settings for load balancers or routes",
                &check.refusals.join("; "),
            ),
        }
        sleep(backoff.next_delay()).await;
    }
}
