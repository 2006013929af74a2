//! A list, one page at a time. A page that fails can be asked for again.

use std::{collections::HashSet, time::Duration};

use kube::{Client, core::params::ListParams};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::sleep;

use super::{ApiError, Collection, throttle::TRIES_WHEN_THROTTLED};

/// How many objects a page has. A page of nodes takes some 10 KiB for each.
const PAGE_SIZE: u32 = 100;
/// A page that is too large is asked for again, this many times smaller. No object is larger than 1.5 MiB in
/// etcd, and JSON can take six times that, so one always fits into a reply.
const SHRINKING: u32 = 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const MOST_PAGES: usize = 10_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    r#continue: String,
    remaining_item_count: Option<usize>,
}

impl<T> Page<T> {
    pub fn is_last(&self) -> bool {
        self.metadata.r#continue.is_empty()
    }

    /// How many objects this page and those after it hold, if the server says.
    pub fn count_to_end(&self) -> Option<usize> {
        let remaining = if self.is_last() { 0 } else { self.metadata.remaining_item_count? };
        Some(remaining.saturating_add(self.items.len()))
    }
}

pub struct Pages<'a> {
    client: &'a Client,
    collection: &'a Collection,
    parameters: ListParams,
    tokens_seen: HashSet<String>,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, collection: &'a Collection, selectors: ListParams) -> Self {
        Self { client, collection, parameters: selectors.limit(PAGE_SIZE), tokens_seen: HashSet::new() }
    }

    /// Reads the next page. `T` may be any part of the listed kind. Do not call this again after the last page.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Page<T>, ApiError> {
        let page: Page<T> = loop {
            let size = self.parameters.limit.unwrap_or(PAGE_SIZE);
            match self.ask().await {
                Err(ApiError::TooLarge) if size > 1 => self.parameters.limit = Some(size.div_ceil(SHRINKING)),
                Err(error) => return Err(error),
                Ok(page) => {
                    // A few huge objects must not make thousands of small ones come singly.
                    self.parameters.limit = Some(PAGE_SIZE.min(size * 2));
                    break page;
                }
            }
        };
        let token = &page.metadata.r#continue;
        if self.tokens_seen.len() == MOST_PAGES || !self.tokens_seen.insert(token.clone()) {
            let pages = self.tokens_seen.len();
            return Err(ApiError::Transport(format!("the list does not end: gave up after {pages} pages")));
        }
        self.parameters.continue_token = Some(token.clone());
        Ok(page)
    }

    /// Like [`next`](Self::next), but waits out a few 429s.
    pub async fn next_despite_throttling<T: DeserializeOwned>(&mut self) -> Result<Page<T>, ApiError> {
        for _ in 1..TRIES_WHEN_THROTTLED {
            match self.next().await {
                Err(error) if error.is_throttled() => sleep(error.retry_after().max(SHORTEST_PAUSE)).await,
                other => return other,
            }
        }
        self.next().await
    }

    async fn ask<T: DeserializeOwned>(&self) -> Result<Page<T>, ApiError> {
        self.collection.list(&self.parameters).send(self.client, PAGE_DEADLINE).await
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde::de::IgnoredAny;
    use serde_json::json;

    use super::*;

    /// The outcome of reading so many pages from a server that answers each query in this way.
    async fn read(count: usize, answer: fn(&str) -> String) -> Vec<Result<usize, String>> {
        let server = tower::service_fn(move |request: http::Request<_>| {
            std::future::ready(http::Response::builder().body(answer(request.uri().query().unwrap())))
        });
        let client = Client::new(server, "default");
        let nodes = Collection::of::<Node>(None);
        let mut pages = Pages::new(&client, &nodes, ListParams::default());
        let mut outcomes = Vec::new();
        for _ in 0..count {
            let page = pages.next::<IgnoredAny>().await;
            outcomes.push(page.map(|page| page.items.len()).map_err(|error| error.to_string()));
        }
        outcomes
    }

    #[tokio::test]
    async fn a_token_that_does_not_advance_ends_the_list() {
        let outcomes = read(2, |_| json!({"items": [1], "metadata": {"continue": "a"}}).to_string()).await;
        assert_eq!(outcomes, [Ok(1), Err("the list does not end: gave up after 1 pages".into())]);
    }

    #[tokio::test]
    async fn huge_objects_are_listed_in_small_pages() {
        let huge = |query: &str| {
            let items = vec!["x".repeat(200_000); if query.contains("limit=100") { 100 } else { 5 }];
            json!({"items": items, "metadata": {}}).to_string()
        };
        assert_eq!(read(1, huge).await, [Ok(5)]);
    }

    #[tokio::test]
    async fn the_largest_objects_are_listed_singly_and_pages_grow_again_after_them() {
        let outcomes = read(3, |query| {
            let limit = query.split('&').find_map(|pair| pair.strip_prefix("limit=")).unwrap();
            let count: usize = limit.parse().unwrap();
            let items = if query.contains("continue=") {
                vec![String::new(); count]
            } else {
                vec!["x".repeat(9 << 20); count.min(2)]
            };
            json!({"items": items, "metadata": {"continue": limit}}).to_string()
        });
        assert_eq!(outcomes.await, [Ok(1), Ok(2), Ok(4)]);
    }
}
