//! When to try for the Lease, renew it, and give it up.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{
    ElectionOptions,
    lease::{Attempt, LeaseCandidate},
    watch::LeaseWatch,
};
use crate::{
    kubernetes::{
        client::{Fence, WriteFailures},
        events::Subject,
    },
    logging::ThrottledLog,
    text::printable,
};

/// How often a standby reads a Lease that it cannot watch.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// The longest pause after a failure. With long timings, `retry_period` alone would leave the cluster without a
/// leader after an outage.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const RELEASE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Elector {
    candidate: LeaseCandidate,
    watch: LeaseWatch,
    renewed: Instant,
}

impl Elector {
    pub fn new(
        client: Client,
        write_failures: WriteFailures,
        options: ElectionOptions,
        identity: String,
    ) -> Self {
        let watch = LeaseWatch::new(client.clone(), &options);
        let candidate =
            LeaseCandidate { client, write_failures, options, identity, observed: None, free_since: None };
        Self { candidate, watch, renewed: Instant::now() }
    }

    /// Returns once the Lease is ours, with the fence for this term and the Lease as a subject for Events.
    /// Each attempt first waits until this replica is `able` to work, which gives the head start that it
    /// leaves to the others.
    pub async fn acquire<F: Future<Output = Duration>>(&mut self, able: impl Fn() -> F) -> (Fence, Subject) {
        let ElectionOptions { name, namespace, retry_period, .. } = self.candidate.options.clone();
        let mut failure_log = ThrottledLog::default();
        let mut leader = None;
        loop {
            let head_start = able().await;
            let retry = Instant::now() + retry_period.min(LONGEST_RETRY).mul_f64(1.0 + fastrand::f64() / 5.0);
            let mut next_attempt = match self.candidate.acquire(head_start).await {
                Ok(Attempt::Held { since, lease_uid }) => {
                    let fence = Fence::open();
                    self.extend(&fence, since);
                    return (fence, Subject::new::<Lease>(Some(namespace), name, lease_uid));
                }
                Ok(Attempt::Taken { holder, expiry }) => {
                    failure_log.end("the Lease can be read again");
                    if !holder.is_empty() && leader.replace(holder.clone()).as_ref() != Some(&holder) {
                        tracing::info!(
                            "standing by: {} holds the Lease {namespace}/{name}",
                            printable(&holder)
                        );
                    }
                    expiry.min(Instant::now() + retry_period)
                }
                Err(error) if error.is_conflict() => retry,
                Err(error) => {
                    failure_log.report("cannot campaign for the Lease, and will keep trying", &error);
                    sleep_until(retry.max(Instant::now() + error.retry_after())).await;
                    continue;
                }
            };
            if !self.watch.is_watching() {
                next_attempt = next_attempt.min(Instant::now() + POLL_PERIOD);
            }
            let _ = timeout_at(next_attempt, self.watch.next_holder()).await;
        }
    }

    /// Renews the Lease for as long as that works, and then says why it stopped.
    pub async fn hold(&mut self, fence: &Fence) -> String {
        let ElectionOptions { renew_deadline, retry_period, .. } = self.candidate.options;
        let mut cause = "no answer".to_owned();
        let mut next_attempt = self.renewed + retry_period;
        loop {
            let deadline = self.renewed + renew_deadline;
            let attempt = async {
                let unseated = async { while self.watch.next_holder().await == self.candidate.identity {} };
                let _ = timeout_at(next_attempt, unseated).await;
                self.candidate.renew().await
            };
            match timeout_at(deadline, attempt).await {
                Ok(Ok(Attempt::Held { since, .. })) => {
                    self.extend(fence, since);
                    next_attempt = since + retry_period;
                }
                Ok(Ok(Attempt::Taken { holder, .. })) if holder.is_empty() => {
                    return "the Lease's holder was cleared".into();
                }
                Ok(Ok(Attempt::Taken { holder, .. })) => return format!("{holder} holds the Lease"),
                Ok(Err(error)) => {
                    cause = error.to_string();
                    next_attempt =
                        Instant::now() + error.retry_after().max(retry_period.min(LONGEST_RETRY) / 2);
                }
                Err(_) => return format!("the Lease was not renewed within {renew_deadline:?}: {cause}"),
            }
        }
    }

    /// Releases the Lease, so that a standby can start at once. Call it only when writes have stopped.
    pub async fn release(&mut self) {
        let candidate = &self.candidate;
        let release = async {
            match candidate.release().await {
                // Our own last renewal may have landed in between.
                Err(error) if error.is_conflict() => candidate.release().await,
                other => other,
            }
        };
        match timeout(RELEASE_DEADLINE, release).await {
            Ok(Ok(true)) => tracing::info!("released the Lease"),
            Ok(Ok(false)) => {}
            Ok(Err(error)) => tracing::warn!("cannot release the Lease: {}", printable(&error.to_string())),
            Err(_) => tracing::warn!("cannot release the Lease: no answer"),
        }
    }

    fn extend(&mut self, fence: &Fence, since: Instant) {
        let options = &self.candidate.options;
        self.renewed = since;
        fence.lease(since + options.renew_deadline, since + options.lease_duration);
    }
}
