//! Gathers single lookups into batches, without making a lone one wait.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    batch::{Batch, Reply, Request},
    cloud_caller::{Finding, Inquirer, Question},
    splitting,
};

/// As many values as one EC2 filter takes.
const BATCH_SIZE: usize = 200;
/// Not counting those that are slow.
const BATCHES_AT_ONCE: usize = 3;
/// Lookups run only this far ahead of writes, so that answers neither pile up nor grow old.
const ANSWERS_AT_ONCE: usize = 2 * BATCH_SIZE;
/// Writes that are stuck must not keep a node which could be written from being looked up.
const LONGEST_WAIT_FOR_WRITES: Duration = Duration::from_secs(5);
/// Long enough for nodes that were woken together to arrive together.
const WAIT_WHEN_IDLE: Duration = Duration::from_millis(2);
/// While a call is under way the next batch fills up, but a slow call holds nobody for long.
const WAIT_WHEN_BUSY: Duration = Duration::from_millis(250);
/// A call is slow once it has taken twice as long as the quickest of the lane's last three batches, within
/// these limits. One slow batch may be one slow instance.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(20);

/// Each lane has its own batches, so that joining nodes never queue behind routine work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// The first lookup of a node that waits to be initialized.
    Joining,
    /// Nodes that are not Ready, and first retries.
    Monitoring,
    /// Ready, initialized nodes, and nodes that are backing off.
    Refreshing,
    /// Any node whose last lookup failed or was slow, so that it spoils no other's.
    Troubled,
}

pub struct Lookups {
    inquirer: Arc<Inquirer>,
    /// A worker has at most one request waiting, so the number of nodes bounds these.
    lanes: [mpsc::UnboundedSender<Request>; 4],
}

impl Lookups {
    /// Lookups are answered for as long as the returned future is polled.
    pub fn start(inquirer: Inquirer) -> (Self, impl Future<Output = Infallible>) {
        let (inquirer, mut serving) = (Arc::new(inquirer), Vec::new());
        let lanes = [(); 4].map(|()| {
            let (sender, requests) = mpsc::unbounded_channel();
            serving.push(Box::pin(serve(inquirer.clone(), requests)));
            sender
        });
        (Self { inquirer, lanes }, async { futures::future::select_all(serving).await.0 })
    }

    pub async fn ask(&self, lane: Lane, question: Question) -> Reply {
        let lane = if self.inquirer.sightings.troubles(&question.node) > 0 { Lane::Troubled } else { lane };
        let (reply, answered) = oneshot::channel();
        if let Some(lane) = self.lanes.get(lane as usize) {
            let _ = lane.send(Request { question, reply });
        }
        let unanswered = |_| Reply { finding: Finding::failed("the provider gave no answer"), permit: None };
        answered.await.unwrap_or_else(unanswered)
    }
}

async fn serve(inquirer: Arc<Inquirer>, mut requests: mpsc::UnboundedReceiver<Request>) -> Infallible {
    // Each task in `recent` ends when its batch does, or once that is slow.
    let (mut batches, mut recent) = (JoinSet::new(), JoinSet::new());
    let (mut pacer, mut last_times) = (Pacer::new(), [Duration::ZERO; 3]);
    let (mut gathered, mut opened) = (Vec::new(), Instant::now());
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
            Some(request) = requests.recv(), if !is_full => {
                if gathered.is_empty() {
                    opened = Instant::now();
                }
                gathered.push(request);
            }
            () = sleep_until(if is_full { opened } else { opened + wait }), if may_send => {
                let (requests, (under_way, ended)) = (std::mem::take(&mut gathered), oneshot::channel());
                let quickest = last_times.into_iter().min().unwrap_or_default();
                let patience = (quickest * 2).clamp(LEAST_PATIENCE, MOST_PATIENCE);
                let permits = pacer.permits(requests.len()).await;
                let Some(provider) = inquirer.shared.cloud.current() else { continue };
                batches.spawn(run(Batch::new(inquirer.clone(), provider, requests, permits), patience, under_way));
                recent.spawn(timeout(patience, ended));
            }
            else => return std::future::pending().await,
        }
    }
}

/// Returns how long it took for the cloud to answer most of the batch, if it did.
async fn run(batch: Batch, patience: Duration, _under_way: oneshot::Sender<()>) -> Option<Duration> {
    let started = Instant::now();
    splitting::answer(&batch, patience).await;
    batch.half_answered_at().map(|at| at - started)
}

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
