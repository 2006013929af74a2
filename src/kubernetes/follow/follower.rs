//! A list, and then a watch that resumes where it ended.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::Backoff;
use kube::{
    Client,
    core::params::{ListParams, WatchParams},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Cache, audit, is_older};
use crate::{
    kubernetes::client::{ApiError, Collection, Pages, Watch, WatchUpdate},
    logging::ThrottledLog,
};

/// After so many failures in a row, the list starts again. The API server may have been away for long
/// enough to have its etcd restored, and a watch would then resume without an error and miss changes.
const MOST_FAILURES: usize = 4;
/// The time after which a watch counts as working. One that is going to be refused says so in its first event, and
/// well before then.
const WATCH_PROVEN_AFTER: Duration = Duration::from_secs(1);
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(1);
const MOST_OBJECTS: usize = 200_000;

pub async fn follow<C: Cache>(client: Client, cache: Arc<C>) -> Infallible {
    let follower = Follower { client, cache, collection: C::collection(), version: Mutex::default() };
    let mut retries = WatchRetries::new(&*follower.cache);
    loop {
        follower.cache.set_synced(false);
        if follower.list(&mut retries).await.is_err() {
            continue;
        }
        let Follower { client, cache, version, .. } = &follower;
        tokio::select! {
            biased;
            StartAgain = follower.watch(&mut retries) => {}
            evidence = audit::until_stale(client, &**cache, version) => {
                tracing::warn!("listing {} again, since the watch has missed changes: {evidence}", C::PLURAL);
            }
        }
    }
}

struct Follower<C> {
    client: Client,
    cache: Arc<C>,
    collection: Collection,
    /// The resourceVersion up to which the cache has every change.
    version: Mutex<String>,
}

/// A failure that only a new list can cure.
struct StartAgain;

impl<C: Cache> Follower<C> {
    async fn list(&self, retries: &mut WatchRetries<'_, C>) -> Result<(), StartAgain> {
        let mut pages = Pages::new(&self.client, &self.collection, ListParams::default());
        let known = self.cache.keys();
        let mut listed = HashSet::new();
        loop {
            let mut page = match pages.next::<C::Object>().await {
                Ok(page) => page,
                Err(error) => {
                    retries.pause(&error).await?;
                    continue;
                }
            };
            retries.note_progress();
            for object in page.items.drain(..) {
                listed.insert(C::key(&object).to_owned());
                self.cache.put(object);
            }
            if page.is_last() {
                self.cache.retain(&listed);
                self.cache.set_synced(true);
                *self.version.lock() = page.metadata.resource_version;
                return Ok(());
            }
            if listed.len() > MOST_OBJECTS {
                // A list that did not end shows no deletion, so only what it added is dropped.
                self.cache.retain(&known);
                let cause = format!("the list has over {MOST_OBJECTS} {}", C::PLURAL);
                retries.pause(&ApiError::Transport(cause)).await?;
                return Err(StartAgain);
            }
        }
    }

    async fn watch(&self, retries: &mut WatchRetries<'_, C>) -> StartAgain {
        loop {
            if let Err(error) = self.watch_once(retries).await {
                self.cache.set_synced(false);
                if let Err(start_again) = retries.pause(&error).await {
                    return start_again;
                }
            }
        }
    }

    async fn watch_once(&self, retries: &mut WatchRetries<'_, C>) -> Result<(), ApiError> {
        let version = self.version.lock().clone();
        let mut watch = Watch::open(&self.client, &self.collection, WatchParams::default(), &version).await?;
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

    fn record(&self, change: WatchUpdate<C::Object>) -> Result<(), ApiError> {
        let reached = match &change {
            WatchUpdate::Put(object) | WatchUpdate::Delete(object) => C::version(object),
            WatchUpdate::Bookmark(reached) => reached,
        };
        let mut version = self.version.lock();
        if is_older(reached, &version) {
            return Err(ApiError::Refused {
                code: 410,
                message: "it went back in time".into(),
                retry_after: None,
            });
        }
        reached.clone_into(&mut version);
        match change {
            WatchUpdate::Put(object) => self.cache.put_if_newer(object),
            WatchUpdate::Delete(object) => self.cache.remove(C::key(&object)),
            WatchUpdate::Bookmark(_) => {}
        }
        Ok(())
    }
}

struct WatchRetries<'a, C> {
    cache: &'a C,
    backoff: Backoff,
    /// The failures in a row, not counting 429s, which show that the API server is there.
    failures: usize,
    log: ThrottledLog,
}

impl<'a, C: Cache> WatchRetries<'a, C> {
    fn new(cache: &'a C) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
        Self { cache, backoff, failures: 0, log: ThrottledLog::default() }
    }

    /// Waits before the next try, and says whether the same request is worth one.
    async fn pause(&mut self, error: &ApiError) -> Result<(), StartAgain> {
        if !error.is_expired() {
            self.log.report(&format!("cannot watch {}, and will keep trying", C::PLURAL), error);
            self.cache.note_attempt(false);
        }
        if error.is_throttled() {
            sleep(error.retry_after().max(PAUSE_WHEN_THROTTLED)).await;
            return Ok(());
        }
        self.failures += 1;
        sleep(self.backoff.next_delay().max(error.retry_after())).await;
        if error.is_expired() || self.failures >= MOST_FAILURES { Err(StartAgain) } else { Ok(()) }
    }

    /// Notes a page that was read. The pauses stay long, since a list can work while every watch fails.
    fn note_progress(&mut self) {
        self.failures = 0;
    }

    fn note_success(&mut self) {
        self.failures = 0;
        self.backoff.reset();
        self.cache.note_attempt(true);
        self.log.end(&format!("{} are being watched again", C::PLURAL));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::kubernetes::nodes::{Node, NodeCache};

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
            cache: Arc::new(NodeCache::default()),
            collection: NodeCache::collection(),
            version: Mutex::default(),
        };
        follower.cache.put(Node { name: "known".into(), ..Node::default() });

        assert!(follower.list(&mut WatchRetries::new(&*follower.cache)).await.is_err());
        assert_eq!(follower.cache.keys(), HashSet::from(["known".to_owned()]));
    }
}
