//! Paces the calls that grow with the number of nodes. The Lease's renewal does not pass through
//! here, so that no burst can starve it.

use std::time::Duration;

use ccm_provider::Backoff;
use kube::Client;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ApiError, ApiOptions, Call, DEADLINE, Fence, WriteFailures, concurrency::Concurrency};

pub(super) const TRIES_WHEN_THROTTLED: usize = 8;

pub struct Throttled {
    client: Client,
    bucket: Option<TokenBucket>,
    concurrency: Concurrency,
    pub write_failures: WriteFailures,
}

impl Throttled {
    pub fn new(client: Client, options: &ApiOptions) -> Self {
        let bucket = options.qps.map(|qps| TokenBucket::new(qps, options.burst));
        Self { client, bucket, concurrency: Concurrency::default(), write_failures: WriteFailures::default() }
    }

    pub fn has_rate_limit(&self) -> bool {
        self.bucket.is_some()
    }

    /// Sends a read or an Event, which need no fence.
    pub async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, ApiError> {
        self.paced(None, || call.send(&self.client, DEADLINE))
            .await
            .inspect_err(|error| self.write_failures.count(call, error))
    }

    /// Sends a write. The fence is asked after every wait, just before the request leaves. A write that was
    /// throttled is not sent again after `expiry`.
    pub async fn write<T: DeserializeOwned>(
        &self,
        call: &Call,
        fence: &Fence,
        expiry: Option<Instant>,
    ) -> Result<T, ApiError> {
        self.paced(expiry, || async {
            let guard = fence.enter().await.ok_or(ApiError::NotLeader)?;
            call.send(&self.client, DEADLINE.min(guard.time_left)).await
        })
        .await
        .inspect_err(|error| self.write_failures.count(call, error))
    }

    async fn paced<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        expiry: Option<Instant>,
        send: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
        let mut tries = 0;
        loop {
            if let Some(bucket) = &self.bucket {
                sleep_until(bucket.reserve()).await;
            }
            let in_flight = self.concurrency.admit().await;
            if tries > 0 && expiry.is_some_and(|expiry| Instant::now() >= expiry) {
                return Err(ApiError::OutOfDate);
            }
            let error = match send().await {
                Err(error) => error,
                success => return success,
            };
            if error.is_throttled() {
                in_flight.was_rejected();
                sleep(backoff.next_delay().max(error.retry_after())).await;
            }
            tries += 1;
            if !error.is_throttled() || tries == TRIES_WHEN_THROTTLED {
                return Err(error);
            }
        }
    }
}

struct TokenBucket {
    interval: Duration,
    allowance: Duration,
    full_at: Mutex<Instant>,
}

impl TokenBucket {
    fn new(qps: f64, burst: u32) -> Self {
        let interval = Duration::from_secs_f64(1.0 / qps.max(0.001));
        Self { interval, allowance: interval * burst.saturating_sub(1), full_at: Mutex::new(Instant::now()) }
    }

    /// Takes a token, and says when it may be used.
    fn reserve(&self) -> Instant {
        let now = Instant::now();
        let mut full_at = self.full_at.lock();
        let backlog = full_at.saturating_duration_since(now);
        *full_at = now + backlog + self.interval;
        now + backlog.saturating_sub(self.allowance)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Node;

    use super::*;
    use crate::kubernetes::client::Collection;

    /// When each request arrived, in milliseconds, at a server that throttles the first few.
    async fn arrivals(options: ApiOptions, throttled: usize, calls: usize) -> Vec<u128> {
        let start = Instant::now();
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = times.clone();
        let server = tower::service_fn(move |_| {
            seen.lock().push(start.elapsed().as_millis());
            let status = if seen.lock().len() <= throttled { 429 } else { 200 };
            let response = http::Response::builder().status(status).header("Retry-After", "3");
            std::future::ready(response.body(kube::client::Body::from(b"1".to_vec())))
        });
        let api = Throttled::new(Client::new(server, "default"), &options);
        for _ in 0..calls {
            assert_eq!(api.send::<u8>(&Collection::of::<Node>(None).get("a")).await.unwrap(), 1);
        }
        times.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn qps_applies_after_the_burst_and_only_when_given() {
        let limited = ApiOptions { qps: Some(10.0), burst: 3, ..ApiOptions::default() };
        assert_eq!(arrivals(limited, 0, 5).await, [0, 0, 0, 100, 200]);
        assert_eq!(arrivals(ApiOptions::default(), 0, 100).await, [0; 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_429_is_retried_after_the_time_it_names() {
        assert_eq!(arrivals(ApiOptions::default(), 2, 1).await, [0, 3000, 6000]);
    }
}
