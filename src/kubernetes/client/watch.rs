//! One watch request. kube's `watcher` is not used, since it hides `Retry-After`, reads events of any
//! size, and starts a list again when one page fails.

use std::{io, time::Duration};

use ccm_http::LARGEST_BODY;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{
    Client,
    core::{WatchEvent, params::WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    time::{Instant, timeout_at},
};
use tokio_util::io::StreamReader;

use super::{ApiError, Collection};

/// The server ends each watch after this time, which shows that its connection is alive.
const WATCH_SECONDS: u32 = 15;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 3);

pub struct Watch {
    body: StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>,
    line: Vec<u8>,
    last_heard: Instant,
}

pub enum WatchUpdate<T> {
    Put(T),
    Delete(T),
    /// Nothing has changed up to this resourceVersion.
    Bookmark(String),
}

impl Watch {
    /// Watches from this resourceVersion on. "0" starts with the objects as the server has them.
    pub async fn open(
        client: &Client,
        collection: &Collection,
        selectors: WatchParams,
        version: &str,
    ) -> Result<Self, ApiError> {
        let body = collection.watch(&selectors.timeout(WATCH_SECONDS), version).open(client).await?;
        let body = StreamReader::new(body.into_data_stream().map_err(io::Error::other).boxed());
        Ok(Self { body, line: Vec::new(), last_heard: Instant::now() })
    }

    /// The next change, or `None` once the server has ended the watch. Dropping the future loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<WatchUpdate<T>>, ApiError> {
        let mut bounded = (&mut self.body).take((LARGEST_BODY - self.line.len()) as u64);
        let read =
            timeout_at(self.last_heard + LONGEST_SILENCE, bounded.read_until(b'\n', &mut self.line)).await;
        read.map_err(|_| ApiError::Timeout(LONGEST_SILENCE))?.map_err(ApiError::transport)?;
        self.last_heard = Instant::now();
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return Ok(None);
        }
        if line.len() == LARGEST_BODY {
            return Err(ApiError::TooLarge);
        }
        match serde_json::from_slice(&line).map_err(ApiError::transport)? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => Ok(Some(WatchUpdate::Put(object))),
            WatchEvent::Deleted(object) => Ok(Some(WatchUpdate::Delete(object))),
            WatchEvent::Bookmark(bookmark) => {
                Ok(Some(WatchUpdate::Bookmark(bookmark.metadata.resource_version)))
            }
            WatchEvent::Error(status) => Err(ApiError::Refused {
                code: status.code,
                retry_after: status
                    .details
                    .map(|details| Duration::from_secs(details.retry_after_seconds.into())),
                message: status.message,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures::stream;
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    /// How a watch fails whose server sends one event, and then these bytes so many times.
    async fn failure_after(bytes: Bytes, times: usize) -> String {
        let server = tower::service_fn(move |_| {
            let first = Bytes::from("{\"type\": \"ADDED\", \"object\": 7}\n");
            let chunks = stream::iter([first]).chain(stream::repeat(bytes.clone()).take(times));
            let body = Body::from_stream(chunks.map(io::Result::Ok).chain(stream::pending()));
            std::future::ready(http::Response::builder().body(body))
        });
        let client = Client::new(server, "default");
        let nodes = Collection::of::<Node>(None);
        let mut watch = Watch::open(&client, &nodes, WatchParams::default(), "1").await.unwrap();
        assert!(matches!(watch.next().await, Ok(Some(WatchUpdate::Put(7_u8)))));
        watch.next::<u8>().await.err().unwrap().to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_ends_on_silence_and_on_an_endless_event() {
        assert_eq!(failure_after(Bytes::new(), 0).await, "the API server did not answer within 18s");
        assert!(failure_after(vec![b' '; 1 << 20].into(), usize::MAX).await.contains("limit of 16 MiB"));
    }
}
