//! Watches the Lease, so that a standby takes over at once and a leader that is unseated stops at once.

use std::time::Duration;

use futures::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, core::params::WatchParams};
use tokio::time::{Instant, sleep_until};

use super::ElectionOptions;
use crate::kubernetes::client::{ApiError, Collection, Watch, WatchUpdate};

/// The least time from one watch to the next.
const REOPEN_AFTER: Duration = Duration::from_secs(2);

pub struct LeaseWatch {
    /// Each holder, or `None` where a watch failed. It is a stream so that a request outlives a caller that gives up.
    holders: BoxStream<'static, Option<String>>,
    is_watching: bool,
}

struct Watcher {
    client: Client,
    leases: Collection,
    selector: WatchParams,
    watch: Option<Watch>,
    reopen_at: Instant,
}

impl LeaseWatch {
    pub fn new(client: Client, options: &ElectionOptions) -> Self {
        let selector = WatchParams::default().fields(&format!("metadata.name={}", options.name));
        let watcher =
            Watcher { client, leases: options.leases(), selector, watch: None, reopen_at: Instant::now() };
        let holders = stream::unfold(watcher, async |mut watcher| match watcher.next_holder().await {
            // The upstream OpenStack chart's role may not watch Leases, and asking again would not help.
            Err(error) if error.is_forbidden() => None,
            holder => Some((holder.ok(), watcher)),
        });
        Self { holders: holders.fuse().boxed(), is_watching: false }
    }

    /// Whether a watch is open. If not, changes must be polled for.
    pub fn is_watching(&self) -> bool {
        self.is_watching
    }

    /// The holder after the next change, or as a new watch finds it. It may be out of date, so read the
    /// Lease before acting. Dropping the future loses nothing.
    pub async fn next_holder(&mut self) -> String {
        while let Some(holder) = self.holders.next().await {
            self.is_watching = holder.is_some();
            if let Some(holder) = holder {
                return holder;
            }
        }
        self.is_watching = false;
        std::future::pending().await
    }
}

impl Watcher {
    async fn next_holder(&mut self) -> Result<String, ApiError> {
        loop {
            match self.next_change().await {
                Ok(Some(WatchUpdate::Put(lease))) => {
                    return Ok(lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default());
                }
                Ok(Some(WatchUpdate::Delete(_))) => return Ok(String::new()),
                Ok(Some(WatchUpdate::Bookmark(_))) => {}
                Ok(None) => self.watch = None,
                Err(error) => {
                    self.watch = None;
                    self.reopen_at = Instant::now() + error.retry_after().max(REOPEN_AFTER);
                    return Err(error);
                }
            }
        }
    }

    async fn next_change(&mut self) -> Result<Option<WatchUpdate<Lease>>, ApiError> {
        if let Some(watch) = &mut self.watch {
            return watch.next().await;
        }
        sleep_until(self.reopen_at).await;
        self.reopen_at = Instant::now() + REOPEN_AFTER;
        let watch = Watch::open(&self.client, &self.leases, self.selector.clone(), "0").await?;
        self.watch.insert(watch).next().await
    }
}
