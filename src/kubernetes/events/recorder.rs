//! Writes core/v1 Events in the background. kube's recorder uses `events.k8s.io`, which the Go
//! controllers' roles do not grant.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    iter,
    time::Duration,
};

use ccm_provider::Backoff;
use futures::{StreamExt, stream::FuturesUnordered};
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::Notice;
use crate::{
    controllers::node::Writer,
    kubernetes::{
        client::{ApiError, Call},
        nodes::Node,
    },
    logging::ThrottledLog,
};

/// For Warnings and for the rest, each. When a queue is full its oldest entry is dropped.
const QUEUE_LENGTH: usize = 8192;
const WRITES_AT_ONCE: usize = 16;
const TRIES: usize = 8;

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub name: String,
    pub uid: String,
    /// A Lease has one, and a Node has none.
    pub namespace: Option<String>,
}

impl From<&Node> for Subject {
    fn from(node: &Node) -> Self {
        Self { name: node.name.clone(), uid: node.uid.clone(), namespace: None }
    }
}

pub struct Recorder {
    provider: &'static str,
    dry_run: bool,
    warnings: Mutex<VecDeque<Entry>>,
    others: Mutex<VecDeque<Entry>>,
    filled: Notify,
    /// By name, for the Events that were repeated.
    counts: Mutex<HashMap<String, u32>>,
    failure_log: Mutex<ThrottledLog>,
}

struct Entry {
    subject: Subject,
    notice: Notice,
    time: Timestamp,
}

impl Recorder {
    pub fn new(provider: &'static str, dry_run: bool) -> Self {
        Self {
            provider,
            dry_run,
            warnings: Mutex::default(),
            others: Mutex::default(),
            filled: Notify::new(),
            counts: Mutex::default(),
            failure_log: Mutex::default(),
        }
    }

    /// Logs the notice, and queues its Event.
    pub fn record(&self, subject: Subject, notice: Notice) {
        let (reason, message) = (notice.reason, &notice.message);
        let node = subject.namespace.is_none().then_some(subject.name.as_str());
        match reason.is_warning() {
            true => tracing::warn!(node, ?reason, "{message}"),
            false => tracing::info!(node, ?reason, "{message}"),
        }
        self.queue(subject, notice);
    }

    pub fn queue(&self, subject: Subject, notice: Notice) {
        if !self.dry_run {
            let mut queue =
                if notice.reason.is_warning() { self.warnings.lock() } else { self.others.lock() };
            if queue.len() == QUEUE_LENGTH {
                queue.pop_front();
            }
            queue.push_back(Entry { subject, notice, time: Timestamp::now() });
            self.filled.notify_one();
        }
    }

    /// Writes the queued Events, but only one a second while `nodes_are_busy`.
    pub async fn deliver(&self, writer: &Writer, nodes_are_busy: impl Fn() -> bool) -> Infallible {
        loop {
            for _ in (0..20).take_while(|_| nodes_are_busy()) {
                sleep(Duration::from_millis(50)).await;
            }
            // Under a rate limit, a joining node would wait behind every Event that has its turn.
            let must_yield = nodes_are_busy() || writer.api.has_rate_limit();
            let entries = self.take(if must_yield { 1 } else { WRITES_AT_ONCE });
            if entries.is_empty() {
                self.filled.notified().await;
            }
            let writes = entries.iter().map(|entry| self.write_patiently(writer, entry));
            writes.collect::<FuturesUnordered<_>>().collect::<()>().await;
        }
    }

    /// Warnings go first, and singly, so that an older wording cannot overtake a newer one.
    fn take(&self, most: usize) -> Vec<Entry> {
        if let Some(warning) = self.warnings.lock().pop_front() {
            return vec![warning];
        }
        let mut others = self.others.lock();
        iter::from_fn(|| others.pop_front()).take(most).collect()
    }

    async fn write_patiently(&self, writer: &Writer, entry: &Entry) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
        for _ in 0..TRIES {
            let Err(error) = self.write(writer, entry).await else {
                return self.failure_log.lock().end("Events are being written again");
            };
            self.failure_log.lock().report("cannot write Events", &error);
            if matches!(error, ApiError::Refused { code: 400 | 422, .. }) {
                return;
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn write(&self, writer: &Writer, entry: &Entry) -> Result<(), ApiError> {
        let Entry { subject, notice: Notice { reason, message }, time } = entry;
        let name = self.event_name(entry);
        let events =
            format!("/api/v1/namespaces/{}/events", subject.namespace.as_deref().unwrap_or("default"));
        let (kind, version) =
            subject.namespace.as_ref().map_or(("Node", "v1"), |_| ("Lease", "coordination.k8s.io/v1"));
        let time = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": version, "kind": kind, "name": subject.name, "uid": subject.uid,
                "namespace": subject.namespace},
            "type": if reason.is_warning() { "Warning" } else { "Normal" },
            "reason": format!("{reason:?}"),
            "message": message,
            "source": {"component": reason.component()},
            "reportingComponent": reason.component(),
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
        });
        match writer.api.write::<IgnoredAny>(&Call::write(Method::POST, &events, &event), &writer.fence).await
        {
            Err(error) if error.is_conflict() => {}
            other => return other.map(drop),
        }

        let call = {
            let mut counts = self.counts.lock();
            if counts.len() == QUEUE_LENGTH {
                counts.clear();
            }
            let count = counts.entry(name.clone()).or_insert(1);
            *count += 1;
            let repeat = json!({"message": message, "count": count, "lastTimestamp": time});
            Call::write(Method::PATCH, format!("{events}/{name}"), &repeat)
        };
        writer.api.write::<IgnoredAny>(&call, &writer.fence).await.map(drop)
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

    use serde_json::Value;
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::kubernetes::{
        client::{ApiOptions, Throttled},
        election::Fence,
        events::Reason,
    };

    /// When each Event was sent, in milliseconds, to a server that takes 100 ms for each.
    async fn deliveries(reasons: &[Reason], nodes_are_busy: bool, qps: Option<f64>) -> Vec<(u128, String)> {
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
        let (writer, recorder) =
            (Writer { api: Arc::new(api), fence: Fence::open() }, Recorder::new("fake", false));
        for (number, &reason) in reasons.iter().enumerate() {
            recorder.queue((&Node::default()).into(), Notice::new(reason, number.to_string()));
        }
        let _ = timeout(Duration::from_secs(10), recorder.deliver(&writer, || nodes_are_busy)).await;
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
