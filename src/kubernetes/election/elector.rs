//! When to try for the Lease, renew it, and give it up.

use std::{future::ready, pin::pin, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event, watcher},
};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{
    ElectionOptions,
    lease::{Attempt, Candidate},
};
use crate::{
    kubernetes::{client::Fence, events::Subject},
    logging::ThrottledLog,
    text::printable,
};

/// How often a standby reads a Lease that it cannot watch.
const POLL_PERIOD: Duration = Duration::from_millis(500);
/// With long timings, `retry_period` alone would leave the cluster without a leader after an outage.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const RELEASE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Elector {
    candidate: Candidate,
    renewed: Instant,
}

impl Elector {
    pub fn new(client: Client, options: ElectionOptions, identity: String) -> Self {
        Self { candidate: Candidate { client, options, identity, observed: None }, renewed: Instant::now() }
    }

    /// Returns once the Lease is ours, with the fence for this term and the Lease as a subject for Events.
    pub async fn acquire(&mut self) -> (Fence, Subject) {
        let ElectionOptions { name, namespace, retry_period, .. } = self.candidate.options.clone();
        let leases = Api::<Lease>::namespaced(self.candidate.client.clone(), &namespace);
        let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(30);
        // The upstream OpenStack chart's role may not list Leases. The stream then ends, and we only poll.
        let changes = watcher(leases, config).take_while(|event| ready(!is_forbidden(event)));
        let mut changes = pin!(changes.fuse());
        let (mut failure_log, mut leader) = (ThrottledLog::default(), None);
        loop {
            let retry = Instant::now() + retry_period.min(LONGEST_RETRY).mul_f64(1.0 + fastrand::f64() / 5.0);
            let next_attempt = match self.candidate.attempt().await {
                Ok(Attempt::Held { since, lease_uid }) => {
                    let fence = Fence::open();
                    self.extend(&fence, since);
                    return (fence, Subject::new::<Lease>(Some(namespace), name, lease_uid));
                }
                Ok(Attempt::Taken { holder, expiry }) => {
                    failure_log.end("the Lease can be read again");
                    if leader.replace(holder.clone()).as_ref() != Some(&holder) {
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
                    sleep_until(retry).await;
                    continue;
                }
            };
            let _ = timeout_at(next_attempt, next_change(&mut changes)).await;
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
                sleep_until(next_attempt).await;
                self.candidate.attempt().await
            };
            match timeout_at(deadline, attempt).await {
                Ok(Ok(Attempt::Held { since, .. })) => {
                    self.extend(fence, since);
                    next_attempt = since + retry_period;
                }
                Ok(Ok(Attempt::Taken { holder, .. })) => return format!("{holder} holds the Lease"),
                Ok(Err(error)) => {
                    cause = error.to_string();
                    next_attempt = Instant::now() + retry_period.min(LONGEST_RETRY) / 2;
                }
                Err(_) => return format!("the Lease was not renewed within {renew_deadline:?}: {cause}"),
            }
        }
    }

    /// Lets a standby start at once. Call it only when writes have stopped.
    pub async fn release(&self) {
        let release = async {
            match self.candidate.release().await {
                // Our own last renewal may have landed in between.
                Err(error) if error.is_conflict() => self.candidate.release().await,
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

/// Returns when the Lease may have changed. A watch that fails thereby turns into polling.
async fn next_change(changes: &mut (impl Stream<Item = watcher::Result<Event<Lease>>> + Unpin)) {
    loop {
        match changes.next().await {
            Some(Ok(Event::Init | Event::InitApply(_))) => {}
            Some(Ok(_)) => return,
            Some(Err(_)) | None => return sleep(POLL_PERIOD).await,
        }
    }
}

fn is_forbidden(event: &watcher::Result<Event<Lease>>) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match event {
        Err(
            InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status))
            | WatchError(status),
        ) => status.code == 403,
        _ => false,
    }
}
