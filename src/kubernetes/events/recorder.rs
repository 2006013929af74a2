//! Writes core/v1 Events in the background. kube's recorder is not used: it writes `events.k8s.io`,
//! which the Go controllers' roles do not grant, and it would make each caller wait for the write.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    convert::Infallible,
    time::Duration,
};

use ccm_provider::Backoff;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::{AcquireError, Notify, Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep},
};

use super::{Notice, Reason, Subject};
use crate::{
    kubernetes::client::{ApiError, Collection, Throttled},
    logging::ThrottledLog,
};

/// The length of the queue for Warnings, and of that for the rest. When a queue is full its oldest entry is
/// dropped.
const QUEUE_LENGTH: usize = 8192;
const WRITES_AT_ONCE: u32 = 16;
/// How many Events may be between their tries. In an outage the rest stay queued, and so keep theirs.
const MOST_UNDER_WAY: usize = 256;
const LONGEST_YIELD: Duration = Duration::from_secs(1);
const TRIES: usize = 8;

/// The annotation on a Warning whose cause has ended. The upstream roles may not delete Events.
pub const RESOLVED: &str = "ccm-rs/resolved";
/// The annotation that carries [`Notice::cause`].
pub const CAUSE: &str = "ccm-rs/cause";

pub struct Recorder {
    provider: &'static str,
    dry_run: bool,
    warnings: Mutex<EventQueue>,
    others: Mutex<EventQueue>,
    /// The Events that are being written or retried. What is queued for the same Event waits, so that an older
    /// wording cannot overtake a newer one.
    under_way: Mutex<HashSet<EventKey>>,
    /// Tells that an entry was queued, or is no longer under way.
    changed: Notify,
    writes: Semaphore,
    /// Whether nothing is queued or being written.
    is_idle: watch::Sender<bool>,
    /// The counts of the Events that were repeated, by name.
    counts: Mutex<HashMap<String, u32>>,
    failure_log: Mutex<ThrottledLog>,
}

/// The Events that wait to be written. A burst queues thousands. Boxed, they reuse the memory that each finished
/// worker frees, whereas one large buffer would need new memory each time that it doubles.
type EventQueue = VecDeque<Box<Entry>>;

struct Entry {
    subject: Subject,
    notice: Notice,
    time: Timestamp,
    is_resolved: bool,
}

/// The subject's UID and the reason. Entries with the same key fold into one Event.
type EventKey = (Box<str>, Reason);

type EventPermit<'a> = Result<SemaphorePermit<'a>, AcquireError>;

impl Entry {
    fn key(&self) -> EventKey {
        (self.subject.uid.clone(), self.notice.reason)
    }
}

impl Recorder {
    pub fn new(provider: &'static str, dry_run: bool) -> Self {
        Self {
            provider,
            dry_run,
            warnings: Mutex::default(),
            others: Mutex::default(),
            under_way: Mutex::default(),
            changed: Notify::new(),
            writes: Semaphore::new(WRITES_AT_ONCE as usize),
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

    /// Queues the Event of a notice that has been logged already.
    pub(super) fn queue(&self, subject: Subject, notice: Notice) {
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
            self.changed.notify_one();
        }
    }

    /// Returns once every queued Event has been written or given up.
    pub async fn flushed(&self) {
        let _ = self.is_idle.subscribe().wait_for(|&is_idle| is_idle).await;
    }

    /// Writes the queued Events, but only one a second while a controller `is_busy` with its own writes.
    /// They pass no fence, since they only tell what was done, and must be told after a term too.
    pub async fn deliver(&self, api: &Throttled, is_busy: impl Fn() -> bool) -> Infallible {
        let entries = stream::repeat(()).then(|()| self.next(api, &is_busy));
        let write = |(entry, permit)| self.write_with_retries(api, entry, permit);
        entries.for_each_concurrent(MOST_UNDER_WAY, write).await;
        std::future::pending().await
    }

    /// Waits for an entry that may be written, and for a permit to write it.
    async fn next(&self, api: &Throttled, is_busy: &impl Fn() -> bool) -> (Box<Entry>, EventPermit<'_>) {
        loop {
            let waiting_since = Instant::now();
            while is_busy() && waiting_since.elapsed() < LONGEST_YIELD {
                sleep(Duration::from_millis(50)).await;
            }
            let permit = self.permit(api).await;
            if let Some(entry) = self.take() {
                return (entry, permit);
            }
            drop(permit);
            if self.under_way.lock().is_empty() {
                self.is_idle.send_replace(true);
            }
            self.changed.notified().await;
        }
    }

    /// Waits for a permit to write. Under a rate limit Events go singly, since each takes a token that a joining
    /// node needs.
    async fn permit(&self, api: &Throttled) -> EventPermit<'_> {
        self.writes.acquire_many(if api.has_rate_limit() { WRITES_AT_ONCE } else { 1 }).await
    }

    /// Takes the next entry whose Event is not under way. Warnings go first.
    fn take(&self) -> Option<Box<Entry>> {
        let mut under_way = self.under_way.lock();
        for queue in [&self.warnings, &self.others] {
            let mut queue = queue.lock();
            if let Some(index) = queue.iter().position(|entry| under_way.insert(entry.key())) {
                return queue.remove(index);
            }
        }
        None
    }

    /// Writes one entry. It holds no permit between its tries, so one that keeps failing delays no other.
    async fn write_with_retries(&self, api: &Throttled, entry: Box<Entry>, permit: EventPermit<'_>) {
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
        let mut outcome = self.write(api, &entry).await;
        drop(permit);
        for tries in 1..=TRIES {
            let error = match outcome {
                Ok(()) => {
                    self.failure_log.lock().end_if_quiet("Events are being written again");
                    break;
                }
                // The Event's subject goes with the namespace, or has gone.
                Err(ApiError::NamespaceTerminating | ApiError::Refused { code: 404, .. }) => break,
                Err(error) => error,
            };
            self.failure_log.lock().report("cannot write Events", &error);
            if tries == TRIES || matches!(error, ApiError::Refused { code: 400 | 422, .. }) {
                break;
            }
            sleep(backoff.next_delay().max(error.retry_after())).await;
            let _permit = self.permit(api).await;
            outcome = self.write(api, &entry).await;
        }
        self.under_way.lock().remove(&entry.key());
        self.changed.notify_one();
    }

    async fn write(&self, api: &Throttled, entry: &Entry) -> Result<(), ApiError> {
        let Entry { subject, notice: Notice { reason, message, cause }, time, is_resolved } = entry;
        let name = self.event_name(entry);
        let events = Collection::of::<Event>(Some(subject.event_namespace()));
        if *is_resolved {
            let mark = json!({"metadata": {"annotations": {RESOLVED: "true"}}});
            return match api.send::<IgnoredAny>(&events.patch(&name, &mark)).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            };
        }
        let annotations = cause.clone().map(|cause| [(CAUSE.to_owned(), cause)].into());
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), annotations, ..ObjectMeta::default() },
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
        let repeat = json!({
            "metadata": {"annotations": {RESOLVED: null, CAUSE: cause}},
            "message": message,
            "count": self.count_repeat(&name),
            "lastTimestamp": Time(*time),
        });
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

    /// An Event's name. It is the same for each repeat, from any replica, so that repeats fold into one Event.
    fn event_name(&self, Entry { subject, notice, .. }: &Entry) -> String {
        let name: String = subject.name.chars().take(180).collect();
        let uid: String = subject.uid.chars().take(8).collect();
        format!("{}.{}.{:?}.{uid}", name.trim_end_matches(['.', '-']), self.provider, notice.reason)
            .to_lowercase()
    }
}
