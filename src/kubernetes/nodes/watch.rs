//! Keeps the cache in step with the API server.

use std::{borrow::Cow, collections::HashSet, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use ccm_provider::{Backoff, error_chain};
use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    core::{ClusterResourceScope, ObjectMeta},
    runtime::watcher::{self, Event, watcher},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::{Node, NodeCache};
use crate::logging::ThrottledLog;

/// A page is held three times over while it is decoded, at some 10 KiB a node.
const PAGE_SIZE: u32 = 100;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// Also how long a connection that died without a word can hide changes.
const WATCH_SECONDS: u32 = 30;

pub async fn follow(client: Client, cache: Arc<NodeCache>) -> Infallible {
    // kube's own backoff starts over at each attempt to list.
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
    let mut failure_log = ThrottledLog::default();
    loop {
        let started = Instant::now();
        let ending = list_and_watch(client.clone(), &cache, &mut failure_log).await;
        cache.set_synced(false);
        if started.elapsed() > PAGE_DEADLINE {
            backoff.reset();
        }
        if let Ending::Failed(error) = ending {
            failure_log.report("cannot watch nodes, and will keep trying", &error);
        }
        sleep(backoff.next_delay()).await;
    }
}

enum Ending {
    /// The watch fell too far behind, or its stream ended. A new list is all that it takes.
    Expired,
    Failed(String),
}

async fn list_and_watch(client: Client, cache: &NodeCache, failure_log: &mut ThrottledLog) -> Ending {
    let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let mut events = pin!(watcher(Api::<Watched>::all(client), config));
    let mut listed = HashSet::new();
    loop {
        let event = match timeout(PAGE_DEADLINE, events.next()).await {
            Ok(Some(event)) => event,
            Ok(None) => return Ending::Expired,
            Err(_) if cache.is_synced() => {
                // Dropping `next` loses nothing: the stream keeps its request.
                continue;
            }
            Err(_) => return Ending::Failed(format!("no answer within {PAGE_DEADLINE:?}")),
        };
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(Watched { node, .. })) => {
                listed.insert(node.name.clone());
                cache.put(node);
            }
            Ok(Event::InitDone) => {
                cache.retain(&std::mem::take(&mut listed));
                cache.set_synced(true);
                failure_log.end("nodes are being watched again");
            }
            Ok(Event::Apply(Watched { node, .. })) => cache.put_if_newer(node),
            Ok(Event::Delete(Watched { node, .. })) => cache.remove(&node.name),
            Err(watcher::Error::WatchError(status)) if status.code == 410 => return Ending::Expired,
            Err(error) => return Ending::Failed(describe(&error)),
        }
    }
}

fn describe(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) => {
            format!("{} (HTTP {})", status.message, status.code)
        }
        InitialListFailed(kube::Error::Service(cause)) | WatchStartFailed(kube::Error::Service(cause)) => {
            cause.to_string()
        }
        other => error_chain(other),
    }
}

/// A [`Node`] with the metadata that kube's watcher reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Node")]
struct Watched {
    metadata: ObjectMeta,
    node: Node,
}

impl From<Node> for Watched {
    fn from(node: Node) -> Self {
        Self {
            metadata: ObjectMeta {
                resource_version: Some(node.resource_version.clone()),
                ..Default::default()
            },
            node,
        }
    }
}

impl Resource for Watched {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }
    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }
    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }
    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
