//! Waits for load balancers that Octavia is changing. One list serves all that have the same status.

use std::{collections::HashSet, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};

use super::requests::{Kind, with_status};
use crate::api::{Api, Failure};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A slow change is asked about less often, down to once in this much more time.
const LONGEST_EXTRA_PAUSE: Duration = Duration::from_secs(1);
/// After this, Octavia has most likely lost the change.
const STUCK_AFTER: Duration = Duration::from_secs(600);
const PAUSE_WHEN_STUCK: Duration = Duration::from_secs(10);
/// The first list waits for about as long as the last change took, but never for longer than this.
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(3);
/// What is left of that pause after a change that had ended by then, and so may have been quicker.
const SHORTENING: f64 = 0.9;
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Poller {
    creating: Polls,
    updating: Polls,
    deleting: Polls,
}

/// The lists for one status.
#[derive(Default)]
struct Polls {
    last: Mutex<Option<Poll>>,
    first_pause: parking_lot::Mutex<Duration>,
}

struct Poll {
    started: Instant,
    next_at: Instant,
    ids: Result<HashSet<String>, Failure>,
}

impl Poller {
    /// Waits a while, and says whether the load balancer has left the status that it has had since then.
    pub async fn has_left(&self, api: &Api, id: &str, status: &str, since: Instant) -> Result<bool, Failure> {
        let polls = match status {
            "PENDING_CREATE" => &self.creating,
            "PENDING_DELETE" => &self.deleting,
            _ => &self.updating,
        };
        let end = Instant::now() + LONGEST_WAIT;
        let first_pause = *polls.first_pause.lock();
        let mut was_pending = false;
        sleep_until(since + first_pause).await;
        while Instant::now() < end {
            sleep(extra_pause(since.elapsed())).await;
            let asked = Instant::now();
            let mut last_poll = polls.last.lock().await;
            // Only a list that began after the question can answer it.
            let poll = match &mut *last_poll {
                Some(poll) if poll.started > asked => poll,
                stale => {
                    let next_at = stale.as_ref().map_or(asked, |poll| poll.next_at);
                    sleep_until(next_at.max(since + SHORTEST_PAUSE)).await;
                    stale.insert(Poll::make(api, status).await)
                }
            };
            if !poll.ids.as_ref().map_err(Failure::clone)?.contains(id) {
                let next = if was_pending { poll.started - since } else { first_pause.mul_f64(SHORTENING) };
                *polls.first_pause.lock() = next.min(LONGEST_FIRST_PAUSE);
                return Ok(true);
            }
            was_pending = true;
        }
        Ok(false)
    }
}

fn extra_pause(age: Duration) -> Duration {
    if age > STUCK_AFTER {
        PAUSE_WHEN_STUCK
    } else {
        (age.saturating_sub(LONGEST_WAIT) / 20).min(LONGEST_EXTRA_PAUSE)
    }
}

impl Poll {
    async fn make(api: &Api, status: &str) -> Self {
        let started = Instant::now();
        let ids = async {
            let request = Kind::LoadBalancer.list().with("project_id", api.project_id().await?);
            with_status(api, request, status).await
        };
        let ids = ids.await;
        // A busy Octavia gets at least as long a rest as the list took.
        Self { started, next_at: Instant::now() + started.elapsed().max(SHORTEST_PAUSE), ids }
    }
}
