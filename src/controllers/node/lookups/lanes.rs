//! Gathers single lookups into batches, without making a lone one wait.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{Answer, Detail};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::batch::{Batcher, Reply, Request};
use crate::kubernetes::nodes::Node;

/// As many values as one EC2 filter takes.
const BATCH_SIZE: usize = 200;
const BATCHES_AT_ONCE: usize = 3;
/// Lookups run only this far ahead of writes, so that answers neither pile up nor grow old.
const ANSWERS_AT_ONCE: usize = 2 * BATCH_SIZE;
/// Long enough for nodes that were woken together to arrive together.
const WAIT_WHEN_IDLE: Duration = Duration::from_millis(2);
/// While a call is under way the next batch fills up, but a slow call holds nobody for long.
const WAIT_WHEN_BUSY: Duration = Duration::from_millis(250);

/// Each lane has its own batches, so that joining nodes never queue behind routine work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// The first lookup of a node that waits to be initialized.
    Joining,
    /// Nodes that are not Ready, and retries.
    Monitoring,
    /// Ready, initialized nodes.
    Refreshing,
}

pub struct Lookups([mpsc::UnboundedSender<Request>; 3]);

impl Lookups {
    /// Lookups are answered for as long as the returned future is polled.
    pub fn start(batcher: Batcher) -> (Self, impl Future<Output = Infallible>) {
        let batcher = Arc::new(batcher);
        let [(a, joining), (b, monitoring), (c, refreshing)] = [(); 3].map(|()| mpsc::unbounded_channel());
        let lanes =
            [joining, monitoring, refreshing].map(|requests| Box::pin(serve(batcher.clone(), requests)));
        (Self([a, b, c]), async { futures::future::select_all(lanes).await.0 })
    }

    pub async fn ask(&self, lane: Lane, node: Arc<Node>, detail: Detail, wants_witness: bool) -> Reply {
        let (reply, answered) = oneshot::channel();
        if let Some(lane) = self.0.get(lane as usize) {
            let _ = lane.send(Request { node, detail, wants_witness, reply });
        }
        let crashed = |_| Reply {
            answer: Answer::Failed("the provider gave no answer".into()),
            has_witness: false,
            permit: None,
        };
        answered.await.unwrap_or_else(crashed)
    }
}

async fn serve(batcher: Arc<Batcher>, mut requests: mpsc::UnboundedReceiver<Request>) -> Infallible {
    let mut running = JoinSet::new();
    let permits = Arc::new(Semaphore::new(ANSWERS_AT_ONCE));
    let mut batch = Vec::new();
    let mut opened = Instant::now();
    loop {
        let wait = if running.is_empty() { WAIT_WHEN_IDLE } else { WAIT_WHEN_BUSY };
        let may_send = !batch.is_empty() && running.len() < BATCHES_AT_ONCE;
        let is_full = batch.len() == BATCH_SIZE;
        tokio::select! {
            biased;
            Some(_) = running.join_next() => {}
            Some(request) = requests.recv(), if !is_full => {
                if batch.is_empty() {
                    opened = Instant::now();
                }
                batch.push(request);
            }
            () = sleep_until(if is_full { opened } else { opened + wait }), if may_send => {
                let permits = permits.clone().acquire_many_owned(batch.len() as u32).await.ok();
                running.spawn(batcher.clone().answer(std::mem::take(&mut batch), permits));
            }
            else => return std::future::pending().await,
        }
    }
}
