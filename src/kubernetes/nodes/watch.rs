//! Keeps the cache in step with the API server: a list, and then a watch that resumes where it ended.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::Backoff;
use k8s_openapi::api::core::v1;
use kube::{
    Client,
    core::params::{ListParams, WatchParams},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Node, NodeCache, audit, cache::is_older};
use crate::{
    kubernetes::client::{ApiError, Change, Collection, Pages, Watch},
    logging::ThrottledLog,
};

/// After so many failures in a row, the list starts again. The API server may have been away for long
/// enough to have its etcd restored, and a watch would then resume without an error and miss changes.
const MOST_FAILURES: usize = 4;
/// A watch that is going to be refused says so in its first event, and well within this time.
const WATCH_PROVEN_AFTER: Duration = Duration::from_secs(1);
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(1);
const MOST_NODES: usize = 200_000;

pub async fn follow(client: Client, cache: Arc<NodeCache>) -> Infallible {
    let follower =
        Follower { client, cache, nodes: Collection::of::<v1::Node>(None), version: Mutex::default() };
    let mut retries = Retries::new();
    loop {
        follower.cache.set_synced(false);
        if follower.list(&mut retries).await.is_err() {
            continue;
        }
        let Follower { client, cache, version, .. } = &follower;
        tokio::select! {
            biased;
            StartAgain = follower.watch(&mut retries) => {}
            evidence = audit::until_stale(client, cache, version) => {
                tracing::warn!("listing nodes again, since the watch has missed changes: {evidence}");
            }
        }
    }
}

struct Follower {
    client: Client,
    cache: Arc<NodeCache>,
    nodes: Collection,
    /// The resourceVersion up to which the cache has every change.
    version: Mutex<String>,
}

/// Only a new list can help.
struct StartAgain;

impl Follower {
    async fn list(&self, retries: &mut Retries) -> Result<(), StartAgain> {
        let mut pages = Pages::new(&self.client, &self.nodes, ListParams::default());
        let (known, mut listed) = (self.cache.names(), HashSet::new());
        loop {
            let mut page = match pages.next::<Node>().await {
                Ok(page) => page,
                Err(error) => {
                    retries.pause(&error).await?;
                    continue;
                }
            };
            retries.note_progress();
            for node in page.items.drain(..) {
                listed.insert(node.name.clone());
                self.cache.put(node);
            }
            if page.is_last() {
                self.cache.retain(&listed);
                self.cache.set_synced(true);
                *self.version.lock() = page.metadata.resource_version;
                return Ok(());
            }
            if listed.len() > MOST_NODES {
                // A list that did not end shows no deletion, so only what it added is dropped.
                self.cache.retain(&known);
                retries.pause(&ApiError::Transport(format!("the list has over {MOST_NODES} nodes"))).await?;
                return Err(StartAgain);
            }
        }
    }

    async fn watch(&self, retries: &mut Retries) -> StartAgain {
        loop {
            if let Err(error) = self.watch_once(retries).await {
                self.cache.set_synced(false);
                if let Err(start_again) = retries.pause(&error).await {
                    return start_again;
                }
            }
        }
    }

    async fn watch_once(&self, retries: &mut Retries) -> Result<(), ApiError> {
        let version = self.version.lock().clone();
        let mut watch = Watch::open(&self.client, &self.nodes, WatchParams::default(), &version).await?;
        let opened = Instant::now();
        if let Ok(first) = timeout(WATCH_PROVEN_AFTER, watch.next()).await {
            self.record(first?.ok_or(ApiError::Transport("the watch ended at once".into()))?)?;
        }
        self.cache.set_synced(true);
        retries.note_success();
        while let Some(change) = watch.next().await? {
            self.record(change)?;
        }
        // A proxy that cuts each watch short must not make us spin.
        sleep_until(opened + WATCH_PROVEN_AFTER).await;
        Ok(())
    }

    fn record(&self, change: Change<Node>) -> Result<(), ApiError> {
        let reached = match &change {
            Change::Put(node) | Change::Delete(node) => &node.resource_version,
            Change::Bookmark(reached) => reached,
        };
        let mut version = self.version.lock();
        if is_older(reached, &version) {
            return Err(ApiError::Refused {
                code: 410,
                message: "it went back in time".into(),
                retry_after: None,
            });
        }
        version.clone_from(reached);
        match change {
            Change::Put(node) => self.cache.put_if_newer(node),
            Change::Delete(node) => self.cache.remove(&node.name),
            Change::Bookmark(_) => {}
        }
        Ok(())
    }
}

struct Retries {
    backoff: Backoff,
    /// In a row, and not counting 429s, which show that the API server is there.
    failures: usize,
    log: ThrottledLog,
}

impl Retries {
    fn new() -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
        Self { backoff, failures: 0, log: ThrottledLog::default() }
    }

    /// Waits before the next try, and says whether the same request is worth one.
    async fn pause(&mut self, error: &ApiError) -> Result<(), StartAgain> {
        if !error.is_expired() {
            self.log.report("cannot watch nodes, and will keep trying", error);
        }
        if error.is_throttled() {
            sleep(error.retry_after().max(PAUSE_WHEN_THROTTLED)).await;
            return Ok(());
        }
        self.failures += 1;
        sleep(self.backoff.next_delay().max(error.retry_after())).await;
        if error.is_expired() || self.failures >= MOST_FAILURES { Err(StartAgain) } else { Ok(()) }
    }

    /// The pauses stay long, since a list can work while every watch fails.
    fn note_progress(&mut self) {
        self.failures = 0;
    }

    fn note_success(&mut self) {
        self.failures = 0;
        self.backoff.reset();
        self.log.end("nodes are being watched again");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_does_not_end_deletes_no_node_and_leaves_none_behind() {
        let pages = Arc::new(AtomicUsize::new(0));
        let endless = tower::service_fn(move |_| {
            let page = pages.fetch_add(1, Ordering::Relaxed);
            let nodes = (0..10_000).map(|number| format!(r#"{{"metadata": {{"name": "{page}-{number}"}}}}"#));
            let items = Vec::from_iter(nodes).join(",");
            let body = format!(r#"{{"items": [{items}], "metadata": {{"continue": "{page}"}}}}"#);
            std::future::ready(http::Response::builder().body(body))
        });
        let follower = Follower {
            client: Client::new(endless, "default"),
            cache: Arc::default(),
            nodes: Collection::of::<v1::Node>(None),
            version: Mutex::default(),
        };
        follower.cache.put(Node { name: "known".into(), ..Node::default() });

        assert!(follower.list(&mut Retries::new()).await.is_err());
        assert_eq!(follower.cache.names(), HashSet::from(["known".to_owned()]));
    }
}
