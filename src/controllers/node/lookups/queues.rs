//! Gathers single lookups into batches, without making a lone one wait.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    batch::{Batch, QueuedRequest, Reply},
    cloud_caller::{CloudCaller, LookupRequest, LookupResult},
    splitting,
};

/// The most requests in a batch, which is as many values as one EC2 filter takes.
const BATCH_SIZE: usize = 200;
/// How many batches a queue has under way, not counting those that are slow.
const BATCHES_AT_ONCE: usize = 3;
/// How many answers may wait to be acted on. Lookups run only this far ahead of writes, so that answers neither
/// pile up nor grow old.
const ANSWERS_AT_ONCE: usize = 2 * BATCH_SIZE;
/// How long a batch waits for that. Writes that are stuck must not keep a node which could be written from being
/// looked up.
const LONGEST_WAIT_FOR_WRITES: Duration = Duration::from_secs(5);
/// How long an idle queue gathers requests: enough for nodes that were woken together to arrive together.
const WAIT_WHEN_IDLE: Duration = Duration::from_millis(2);
/// How long a queue gathers requests while a call is under way. It is bounded so that a slow call holds nobody for
/// long.
const WAIT_WHEN_BUSY: Duration = Duration::from_millis(250);
/// A call is slow once it has taken twice as long as the quickest of the queue's last three batches, within
/// these limits. One slow batch may be one slow instance.
const EARLIEST_SLOW: Duration = Duration::from_secs(5);
const LATEST_SLOW: Duration = Duration::from_secs(20);

/// A queue of lookups. Each has its own batches, so that joining nodes never queue behind routine work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LookupQueue {
    /// The first lookup of a node that waits to be initialized.
    Joining,
    /// Nodes that are not Ready, and first retries.
    Monitoring,
    /// Ready, initialized nodes, and nodes that are backing off.
    Refreshing,
    /// Any node whose last lookup failed or was slow, so that it spoils no other's.
    Failing,
}

pub struct Lookups {
    caller: Arc<CloudCaller>,
    /// The queues, in the order of [`LookupQueue`]. A worker has at most one request waiting, so the number of nodes
    /// bounds them.
    queues: [mpsc::UnboundedSender<QueuedRequest>; 4],
}

impl Lookups {
    /// Starts the queues. Lookups are answered for as long as the returned future is polled.
    pub fn start(caller: CloudCaller) -> (Self, impl Future<Output = Infallible>) {
        let caller = Arc::new(caller);
        let mut serving = Vec::new();
        let queues = [(); 4].map(|()| {
            let (sender, queued) = mpsc::unbounded_channel();
            serving.push(Box::pin(serve(caller.clone(), queued)));
            sender
        });
        (Self { caller, queues }, async { futures::future::select_all(serving).await.0 })
    }

    pub async fn ask(&self, queue: LookupQueue, request: LookupRequest) -> Reply {
        let queue = if self.caller.last_answers.bad_lookups(&request.node) > 0 {
            LookupQueue::Failing
        } else {
            queue
        };
        let (reply, answered) = oneshot::channel();
        if let Some(queue) = self.queues.get(queue as usize) {
            let _ = queue.send(QueuedRequest { request, reply });
        }
        let unanswered =
            |_| Reply { result: LookupResult::failed("the provider gave no answer"), permit: None };
        answered.await.unwrap_or_else(unanswered)
    }
}

async fn serve(caller: Arc<CloudCaller>, mut queued: mpsc::UnboundedReceiver<QueuedRequest>) -> Infallible {
    // Each task in `recent` ends when its batch does, or once that is slow.
    let mut batches = JoinSet::new();
    let mut recent = JoinSet::new();
    let mut pacer = Pacer::new();
    let mut last_times = [Duration::ZERO; 3];
    let mut gathered = Vec::new();
    let mut opened = Instant::now();
    loop {
        let wait = if recent.is_empty() { WAIT_WHEN_IDLE } else { WAIT_WHEN_BUSY };
        let may_send = !gathered.is_empty() && recent.len() < BATCHES_AT_ONCE;
        let is_full = gathered.len() == BATCH_SIZE;
        tokio::select! {
            biased;
            Some(ended) = batches.join_next() => if let Ok(Some(taken)) = ended {
                let [_, older, last] = last_times;
                last_times = [older, last, taken];
            },
            Some(_) = recent.join_next() => {}
            Some(queued_request) = queued.recv(), if !is_full => {
                if gathered.is_empty() {
                    opened = Instant::now();
                }
                gathered.push(queued_request);
            }
            () = sleep_until(if is_full { opened } else { opened + wait }), if may_send => {
                let requests = std::mem::take(&mut gathered);
                let (under_way, ended) = oneshot::channel();
                let quickest = last_times.into_iter().min().unwrap_or_default();
                let slow_after = (quickest * 2).clamp(EARLIEST_SLOW, LATEST_SLOW);
                let permits = pacer.permits(requests.len()).await;
                let Some(provider) = caller.shared.cloud.current() else { continue };
                batches.spawn(run(Batch::new(caller.clone(), provider, requests, permits), slow_after, under_way));
                recent.spawn(timeout(slow_after, ended));
            }
            else => return std::future::pending().await,
        }
    }
}

/// Returns how long it took for the cloud to answer most of the batch, if it did.
async fn run(batch: Batch, slow_after: Duration, _under_way: oneshot::Sender<()>) -> Option<Duration> {
    let started = Instant::now();
    splitting::answer(&batch, slow_after).await;
    batch.half_answered_at().map(|at| at - started)
}

/// Keeps lookups from running far ahead of the writes that follow from them.
struct Pacer {
    permits: Arc<Semaphore>,
    are_writes_stuck: bool,
}

impl Pacer {
    fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(ANSWERS_AT_ONCE)), are_writes_stuck: false }
    }

    async fn permits(&mut self, count: usize) -> Option<OwnedSemaphorePermit> {
        let wait = if self.are_writes_stuck { Duration::ZERO } else { LONGEST_WAIT_FOR_WRITES };
        let permits = timeout(wait, self.permits.clone().acquire_many_owned(count as u32)).await;
        self.are_writes_stuck = permits.is_err();
        permits.ok()?.ok()
    }
}
