//! Notices a cache that has gone stale without an error, as it does when etcd is restored to an older
//! revision or a watch stops delivering. A list of one node gives the revision, the count and a sample.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::{Client, core::params::ListParams};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Node, NodeCache, cache::is_older};
use crate::kubernetes::client::{Collection, DEADLINE, Page};

const PERIOD: Duration = Duration::from_secs(15);

/// Returns the evidence. `version` is where the watch has got to.
pub async fn until_stale(client: &Client, cache: &NodeCache, version: &Mutex<String>) -> String {
    let call = Collection::of::<v1::Node>(None).list(&ListParams::default().limit(1));
    let (mut last_difference, mut pause) = (None, PERIOD);
    loop {
        sleep(pause).await;
        let reached = version.lock().clone();
        let page = call.send::<Page<Node>>(client, DEADLINE).await;
        pause = page.as_ref().map_or_else(|error| error.retry_after().max(PERIOD), |_| PERIOD);
        // The watch reports an API server that is down.
        let Ok(page) = page else { continue };

        let current = &page.metadata.resource_version;
        if is_older(current, &reached) {
            return format!("the API server is at revision {current}, and was at {reached} before");
        }
        // The watch may merely lag, so a difference counts once it has outlasted a period.
        match difference(&page, cache) {
            Some(difference) if last_difference.as_ref() == Some(&difference) => return difference,
            difference => last_difference = difference,
        }
    }
}

fn difference(page: &Page<Node>, cache: &NodeCache) -> Option<String> {
    let (theirs, ours) = (page.count_to_end().unwrap_or(cache.len()), cache.len());
    if theirs != ours {
        let side = if theirs > ours { "more" } else { "fewer" };
        return Some(format!(
            "the API server has {side} nodes than we know of, by {}",
            theirs.abs_diff(ours)
        ));
    }
    let sample = page.items.first()?;
    let known = cache.get(&sample.name).map(|node| node.resource_version.clone()).unwrap_or_default();
    (known != sample.resource_version)
        .then(|| format!("node {} is no longer at version {known}", sample.name))
}
