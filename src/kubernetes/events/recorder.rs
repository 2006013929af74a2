//! Writes core/v1 Events in the background. kube's recorder is not used: it writes `events.k8s.io`,
//! which the Go controllers' roles do not grant, and it would make each caller wait for the write.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    iter,
    time::Duration,
};

use ccm_provider::Backoff;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{Notice, Reason, Subject};
use crate::{
    kubernetes::client::{ApiError, Collection, Throttled},
    logging::ThrottledLog,
};

/// For Warnings and for the rest, each. When a queue is full its oldest entry is dropped.
const QUEUE_LENGTH: usize = 8192;
const WRITES_AT_ONCE: usize = 16;
const LONGEST_YIELD: Duration = Duration::from_secs(1);
const TRIES: usize = 8;

/// The annotation on a Warning whose cause has ended. The upstream roles may not delete Events.
pub const RESOLVED: &str = "ccm-rs/resolved";

pub struct Recorder {
    provider: &'static str,
    dry_run: bool,
    warnings: Mutex<Queue>,
    others: Mutex<Queue>,
    filled: Notify,
    /// Whether nothing is queued or being written.
    is_idle: watch::Sender<bool>,
    /// By name, for the Events that were repeated.
    counts: Mutex<HashMap<String, u32>>,
    failure_log: Mutex<ThrottledLog>,
}

/// A burst queues thousands. Boxed, they reuse the memory that each finished worker frees, whereas one
/// large buffer would need new memory each time that it doubles.
type Queue = VecDeque<Box<Entry>>;

struct Entry {
    subject: Subject,
    notice: Notice,
    time: Timestamp,
    is_resolved: bool,
}

impl Recorder {
    pub fn new(provider: &'static str, dry_run: bool) -> Self {
        Self {
            provider,
            dry_run,
            warnings: Mutex::default(),
            others: Mutex::default(),
            filled: Notify::new(),
            is_idle: watch::Sender::new(true),
            counts: Mutex::default(),
            failure_log: Mutex::default(),
        }
    }

    /// Logs the notice, and queues its Event.
    pub fn record(&self, subject: Subject, notice: Notice) {
        notice.log(Some(&subject));
        self.queue(subject, notice);
    }

    /// For a notice that has been logged already.
    pub fn queue(&self, subject: Subject, notice: Notice) {
        self.push(subject, notice, false);
    }

    /// Marks the Event of a Warning as one whose cause has ended.
    pub(super) fn resolve(&self, subject: Subject, notice: Notice) {
        // The Node itself shows that it is initialized, which saves a write for each of a burst.
        if notice.reason != Reason::InitializationFailed {
            self.push(subject, notice, true);
        }
    }

    fn push(&self, subject: Subject, notice: Notice, is_resolved: bool) {
        if !self.dry_run {
            let mut queue =
                if notice.reason.is_warning() { self.warnings.lock() } else { self.others.lock() };
            if queue.len() == QUEUE_LENGTH {
                queue.pop_front();
            }
            queue.push_back(Box::new(Entry { subject, notice, time: Timestamp::now(), is_resolved }));
            self.is_idle.send_replace(false);
            self.filled.notify_one();
        }
    }

    /// Returns once every queued Event has been written or given up.
    pub async fn flushed(&self) {
        let _ = self.is_idle.subscribe().wait_for(|&is_idle| is_idle).await;
    }

    /// Writes the queued Events, but only one a second while a controller `is_busy` with its own writes.
    /// They pass no fence, since they only tell what was done, and must be told after a term too.
    pub async fn deliver(&self, api: &Throttled, is_busy: impl Fn() -> bool) -> Infallible {
        loop {
            let waiting_since = Instant::now();
            while is_busy() && waiting_since.elapsed() < LONGEST_YIELD {
                sleep(Duration::from_millis(50)).await;
            }
            // Under a rate limit, each Event that is under way takes a token that a joining node needs.
            let must_yield = is_busy() || api.has_rate_limit();
            let entries = self.take(if must_yield { 1 } else { WRITES_AT_ONCE });
            if entries.is_empty() {
                self.is_idle.send_replace(true);
                self.filled.notified().await;
            }
            let writes = entries.iter().map(|entry| self.write_with_retries(api, entry));
            writes.collect::<FuturesUnordered<_>>().collect::<()>().await;
        }
    }

    /// Warnings go first, and singly, so that an older wording cannot overtake a newer one.
    fn take(&self, most: usize) -> Vec<Entry> {
        if let Some(warning) = self.warnings.lock().pop_front() {
            return vec![*warning];
        }
        let mut others = self.others.lock();
        iter::from_fn(|| others.pop_front()).take(most).map(|entry| *entry).collect()
    }

    async fn write_with_retries(&self, api: &Throttled, entry: &Entry) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
        for _ in 0..TRIES {
            let Err(error) = self.write(api, entry).await else {
                return self.failure_log.lock().end("Events are being written again");
            };
            self.failure_log.lock().report("cannot write Events", &error);
            if matches!(error, ApiError::Refused { code: 400 | 422, .. }) {
                return;
            }
            sleep(backoff.next_delay().max(error.retry_after())).await;
        }
    }

    async fn write(&self, api: &Throttled, entry: &Entry) -> Result<(), ApiError> {
        let Entry { subject, notice: Notice { reason, message }, time, is_resolved } = entry;
        let name = self.event_name(entry);
        let events = Collection::of::<Event>(Some(subject.event_namespace()));
        if *is_resolved {
            let mark = json!({"metadata": {"annotations": {RESOLVED: "true"}}});
            return match api.send::<IgnoredAny>(&events.patch(&name, &mark)).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            };
        }
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            involved_object: subject.reference(),
            type_: Some(if reason.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(format!("{reason:?}")),
            message: Some(message.clone()),
            source: Some(EventSource { component: Some(reason.component().into()), host: None }),
            reporting_component: Some(reason.component().into()),
            count: Some(1),
            first_timestamp: Some(Time(*time)),
            last_timestamp: Some(Time(*time)),
            ..Event::default()
        };
        match api.send::<IgnoredAny>(&events.create(&event)).await {
            Ok(_) => return Ok(()),
            // The Event exists, so this is a repeat.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error),
        }
        let repeat = json!({"metadata": {"annotations": {RESOLVED: null}}, "message": message, "count": self.count_repeat(&name), "lastTimestamp": Time(*time)});
        api.send::<IgnoredAny>(&events.patch(&name, &repeat)).await?;
        Ok(())
    }

    fn count_repeat(&self, name: &str) -> u32 {
        let mut counts = self.counts.lock();
        if counts.len() == QUEUE_LENGTH {
            counts.clear();
        }
        let count = counts.entry(name.to_owned()).or_insert(1);
        *count += 1;
        *count
    }

    /// The same for each repeat, from any replica, so that repeats fold into one Event.
    fn event_name(&self, Entry { subject, notice, .. }: &Entry) -> String {
        let name: String = subject.name.chars().take(180).collect();
        let uid: String = subject.uid.chars().take(8).collect();
        format!("{}.{}.{:?}.{uid}", name.trim_end_matches(['.', '-']), self.provider, notice.reason)
            .to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Node;
    use serde_json::Value;
    use tokio::time::timeout;

    use super::*;
    use crate::kubernetes::client::ApiOptions;

    /// When each Event was sent, in milliseconds, to a server that takes 100 ms for each.
    async fn deliveries(reasons: &[Reason], is_busy: bool, qps: Option<f64>) -> Vec<(u128, String)> {
        let (start, sent) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let seen = sent.clone();
        let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let seen = seen.clone();
            async move {
                let event: Value =
                    serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap()).unwrap();
                seen.lock()
                    .push((start.elapsed().as_millis(), event["message"].as_str().unwrap().to_owned()));
                sleep(Duration::from_millis(100)).await;
                http::Response::builder().body(kube::client::Body::from(b"{}".to_vec()))
            }
        });
        let api = Throttled::new(
            kube::Client::new(server, "default"),
            &ApiOptions { qps, burst: 30, ..ApiOptions::default() },
        );
        let recorder = Recorder::new("fake", false);
        for (number, &reason) in reasons.iter().enumerate() {
            recorder.queue(
                Subject::new::<Node>(None, "a".into(), "1".into()),
                Notice::new(reason, number.to_string()),
            );
        }
        let _ = timeout(Duration::from_secs(10), recorder.deliver(&api, || is_busy)).await;
        sent.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn warnings_go_first_and_in_order_and_all_yield_to_node_writes() {
        let reasons = [Reason::Synced, Reason::DeletionHeld, Reason::Synced, Reason::DeletionHeld];
        let order = ["1", "3", "0", "2"].map(String::from);
        for (is_busy, qps, times) in [
            (false, None, [0, 100, 200, 200]),
            (false, Some(20.0), [0, 100, 200, 300]),
            (true, None, [1000, 2100, 3200, 4300]),
        ] {
            assert_eq!(
                deliveries(&reasons, is_busy, qps).await,
                Vec::from_iter(times.into_iter().zip(order.clone()))
            );
        }
    }
}
