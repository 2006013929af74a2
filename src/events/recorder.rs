//! Writes core/v1 Events in the background. kube's recorder uses `events.k8s.io`, which the Go
//! controllers' roles do not grant.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    time::Duration,
};

use ccm_provider::Backoff;
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::Notice;
use crate::{
    kubernetes::{ApiError, Call},
    logging::Outage,
    nodes::{Node, Writer},
};

/// For Warnings and for the rest, each. When a queue is full its oldest entry is dropped.
const QUEUE_LENGTH: usize = 8192;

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

    /// Writes Events one at a time, and only one a second while `nodes_are_busy`.
    pub async fn deliver(&self, writer: &Writer, nodes_are_busy: impl Fn() -> bool) -> Infallible {
        let mut counts = HashMap::new();
        let mut outage = Outage::default();
        loop {
            let next = self.warnings.lock().pop_front().or_else(|| self.others.lock().pop_front());
            let Some(entry) = next else {
                self.filled.notified().await;
                continue;
            };
            for _ in (0..20).take_while(|_| nodes_are_busy()) {
                sleep(Duration::from_millis(50)).await;
            }
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
            for _ in 0..8 {
                let Err(error) = self.write(writer, &entry, &mut counts).await else {
                    outage.end("Events are being written again");
                    break;
                };
                outage.report("cannot write Events", &error);
                if matches!(error, ApiError::Refused { code: 400 | 422, .. }) {
                    break;
                }
                sleep(backoff.next_delay()).await;
            }
        }
    }

    async fn write(
        &self,
        writer: &Writer,
        entry: &Entry,
        counts: &mut HashMap<String, u32>,
    ) -> Result<(), ApiError> {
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

        if counts.len() == QUEUE_LENGTH {
            counts.clear();
        }
        let call = {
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
