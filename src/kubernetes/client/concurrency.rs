//! How many requests may be under way. There is no limit until the API server answers 429.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

/// The limit rises by one in this time. The API server lengthens its `Retry-After` once it rejects
/// three requests a second, and finding its limit again this slowly stays well below that.
const RISE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Concurrency {
    state: Mutex<State>,
    /// The line of waiting requests. The first in it holds this lock.
    line: tokio::sync::Mutex<()>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    under_way: usize,
    /// The limit that the last 429 set, and when it came.
    lowered: Option<(usize, Instant)>,
}

/// A request that is under way until this is dropped.
pub struct InFlight<'a>(&'a Concurrency);

impl Concurrency {
    pub async fn admit(&self) -> InFlight<'_> {
        let _first_in_line = self.line.lock().await;
        while !self.state.lock().try_admit() {
            let _ = timeout(RISE_PERIOD, self.freed.notified()).await;
        }
        InFlight(self)
    }
}

impl State {
    fn try_admit(&mut self) -> bool {
        let is_free = self.under_way < self.limit();
        self.under_way += usize::from(is_free);
        is_free
    }

    fn limit(&self) -> usize {
        let Some((limit, since)) = self.lowered else { return usize::MAX };
        limit + since.elapsed().div_duration_f64(RISE_PERIOD) as usize
    }
}

impl InFlight<'_> {
    /// Notes a 429. The server has room for the other requests that are under way, at most.
    pub fn was_rejected(self) {
        let mut state = self.0.state.lock();
        let limit = ((state.under_way - 1) * 3 / 4).clamp(1, state.limit());
        state.lowered = Some((limit, Instant::now()));
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state.lock().under_way -= 1;
        self.0.freed.notify_one();
    }
}
