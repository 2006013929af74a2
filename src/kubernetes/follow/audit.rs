//! Notices a cache that has gone stale without an error, as it does when etcd is restored to an older
//! revision or a watch stops delivering. A list of one object gives the revision, the count and a sample.

use std::time::Duration;

use kube::{Client, core::params::ListParams};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Cache, is_older};
use crate::kubernetes::client::{DEADLINE, Page};

const PERIOD: Duration = Duration::from_secs(15);

/// Returns once the cache is stale, with the sign of that. `version` is where the watch has got to.
pub async fn until_stale<C: Cache>(client: &Client, cache: &C, version: &Mutex<String>) -> String {
    let call = C::collection().list(&ListParams::default().limit(1));
    let mut last_difference = None;
    let mut pause = PERIOD;
    loop {
        sleep(pause).await;
        let reached = version.lock().clone();
        let page = call.send::<Page<C::Object>>(client, DEADLINE).await;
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

fn difference<C: Cache>(page: &Page<C::Object>, cache: &C) -> Option<String> {
    let theirs = page.count_to_end().unwrap_or(cache.len());
    let ours = cache.len();
    if theirs != ours {
        let side = if theirs > ours { "more" } else { "fewer" };
        return Some(format!(
            "the API server has {side} {} than we know of, by {}",
            C::PLURAL,
            theirs.abs_diff(ours)
        ));
    }
    let sample = page.items.first()?;
    let known = cache.cached_version(C::key(sample)).unwrap_or_default();
    if known == C::version(sample) {
        return None;
    }
    Some(format!("{} is no longer at version {known}", C::key(sample)))
}
