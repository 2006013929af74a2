//! Tries the credentials in use: at start, so that standbys know too, and again whenever they are in doubt.

use std::{convert::Infallible, time::Duration};

use ccm_provider::{Backoff, Provider};
use tokio::time::sleep;

use super::{Cloud, Credentials, settings};
use crate::{logging::ThrottledLog, text::printable};

/// The least time between two checks, since lookups can fail all the time for other reasons.
const LEAST_PAUSE: Duration = Duration::from_secs(10);

pub async fn follow(cloud: &Cloud) -> Infallible {
    let mut rebuilt = cloud.provider.subscribe();
    loop {
        let provider = rebuilt.borrow_and_update().clone();
        let follow_one = async {
            match &provider {
                Some(provider) => tokio::select! {
                    biased;
                    never = follow_provider(cloud, &**provider) => never,
                    never = settings::follow(&cloud.health, &**provider) => never,
                },
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Ok(()) = rebuilt.changed() => {}
            never = follow_one => return never,
        }
    }
}

async fn follow_provider(cloud: &Cloud, provider: &dyn Provider) -> Infallible {
    let is_accepted = || *cloud.health.credentials.borrow() == Credentials::Accepted;
    let mut failure_log = ThrottledLog::default();
    if !is_accepted() {
        check(cloud, provider, &mut failure_log).await;
    }
    if let Some(scope) = provider.scope().await {
        tracing::info!("looking for instances in {}", printable(&scope.description));
        if let Some(warning) = &scope.warning {
            tracing::warn!("{}", printable(warning));
        }
    }
    let mut backoff = Backoff::new(LEAST_PAUSE, Duration::from_secs(60));
    loop {
        if is_accepted() {
            backoff.reset();
            cloud.health.lookup_failed.notified().await;
            check(cloud, provider, &mut failure_log).await;
            sleep(LEAST_PAUSE).await;
        } else {
            sleep(backoff.next_delay()).await;
            check(cloud, provider, &mut failure_log).await;
        }
    }
}

async fn check(cloud: &Cloud, provider: &dyn Provider, failure_log: &mut ThrottledLog) {
    let credentials = Credentials::from(provider.check().await);
    match &credentials {
        Credentials::Refused(cause) => {
            failure_log.report("the cloud cannot be used with these credentials", cause)
        }
        Credentials::Unreachable(cause) => failure_log.report("the cloud cannot be used yet", cause),
        Credentials::Accepted | Credentials::Unchecked => {
            failure_log.end("the cloud accepts the credentials")
        }
    }
    cloud.health.note(credentials);
}
