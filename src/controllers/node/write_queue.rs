//! The order in which nodes are written. Nodes whose writes hang or fail must not keep the others waiting.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Normal,
    /// The node's last write failed. Such nodes go last, and take at most half of the permits.
    Retry,
}

pub struct WriteQueue {
    concurrency: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    writing: usize,
    retrying: usize,
    normal: VecDeque<oneshot::Sender<WritePermit>>,
    retries: VecDeque<oneshot::Sender<WritePermit>>,
    is_newest_next: bool,
}

/// The right of one node to write, until it is dropped.
pub struct WritePermit(Option<(Arc<WriteQueue>, Priority)>);

impl WriteQueue {
    pub fn new(concurrency: usize) -> Arc<Self> {
        Arc::new(Self { concurrency, state: Mutex::default() })
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().writing >= self.concurrency
    }

    pub async fn acquire(self: &Arc<Self>, priority: Priority) -> WritePermit {
        let (sender, granted) = oneshot::channel();
        {
            let mut state = self.state.lock();
            match priority {
                Priority::Normal => state.normal.push_back(sender),
                Priority::Retry => state.retries.push_back(sender),
            }
            self.grant_free_permits(&mut state);
        }
        granted.await.unwrap_or(WritePermit(None))
    }

    fn grant_free_permits(self: &Arc<Self>, state: &mut State) {
        while state.writing < self.concurrency {
            let Some((waiter, priority)) = state.next_waiter(self.concurrency.div_ceil(2)) else { return };
            match waiter.send(WritePermit(Some((self.clone(), priority)))) {
                Ok(()) => {
                    state.writing += 1;
                    state.retrying += usize::from(priority == Priority::Retry);
                }
                // The node has stopped waiting, and a permit that was never counted must not be given back.
                Err(mut unused) => unused.0 = None,
            }
        }
    }
}

impl State {
    /// Picks the next node to write, the oldest and the newest by turns. Many nodes whose writes hang cannot be
    /// told from the rest until each has tried, and a node that joins meanwhile would wait for them all.
    fn next_waiter(&mut self, most_retrying: usize) -> Option<(oneshot::Sender<WritePermit>, Priority)> {
        let normal = if self.is_newest_next { self.normal.pop_back() } else { self.normal.pop_front() };
        if let Some(waiter) = normal {
            self.is_newest_next = !self.is_newest_next;
            return Some((waiter, Priority::Normal));
        }
        if self.retrying >= most_retrying {
            return None;
        }
        Some((self.retries.pop_front()?, Priority::Retry))
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        let Some((queue, priority)) = self.0.take() else { return };
        let mut state = queue.state.lock();
        state.writing -= 1;
        state.retrying -= usize::from(priority == Priority::Retry);
        queue.grant_free_permits(&mut state);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::{FutureExt, future::join_all};
    use tokio::time::{Instant, sleep};

    use super::{
        Priority::{Normal, Retry},
        *,
    };

    /// The second at which each gets its permit, if each keeps it for one.
    async fn starts(concurrency: usize, priorities: &[Priority]) -> Vec<u64> {
        let queue = WriteQueue::new(concurrency);
        let start = Instant::now();
        let write = async |&priority| {
            let _permit = queue.acquire(priority).await;
            let second = start.elapsed().as_secs();
            sleep(Duration::from_secs(1)).await;
            second
        };
        join_all(priorities.iter().map(write)).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_and_the_newest_alternate_and_retries_go_last_and_leave_room() {
        assert_eq!(starts(1, &[Normal, Retry, Normal, Normal, Normal, Normal]).await, [0, 5, 2, 4, 3, 1]);
        assert_eq!(starts(4, &[Retry, Retry, Retry, Normal]).await, [0, 0, 1, 0]);
    }

    #[tokio::test]
    async fn a_waiter_that_leaves_takes_no_permit_with_it() {
        let queue = WriteQueue::new(1);
        let first = queue.acquire(Normal).await;
        assert!(queue.acquire(Normal).now_or_never().is_none() && queue.is_full());
        drop(first);
        assert!(!queue.is_full() && queue.acquire(Retry).now_or_never().is_some());
    }
}
