//! Tells a stalled controller from an idle or a failing one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The time without progress that counts as a stall. Every call has a deadline well below this, so in an outage
/// work still ends, as a failure.
const STALLED_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Watchdog(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    under_way: usize,
    last_progress: Option<Instant>,
}

/// A piece of work that is under way until this is dropped.
pub struct WorkInProgress<'a>(&'a Watchdog);

impl Watchdog {
    pub fn begin(&self) -> WorkInProgress<'_> {
        let mut state = self.0.lock();
        if state.under_way == 0 {
            state.last_progress = Some(Instant::now());
        }
        state.under_way += 1;
        WorkInProgress(self)
    }

    /// Whether there is work, and none has ended for a long time.
    pub fn is_stalled(&self) -> bool {
        let state = self.0.lock();
        state.under_way > 0 && state.last_progress.is_some_and(|at| at.elapsed() > STALLED_AFTER)
    }
}

impl Drop for WorkInProgress<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.under_way -= 1;
        state.last_progress = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_work_that_never_ends_is_a_stall() {
        let watchdog = Watchdog::default();
        advance(STALLED_AFTER * 2).await;
        let stuck = watchdog.begin();
        assert!(!watchdog.is_stalled(), "being idle does not count");

        advance(STALLED_AFTER).await;
        drop(watchdog.begin());
        advance(STALLED_AFTER).await;
        assert!(!watchdog.is_stalled(), "other work has ended since");

        advance(Duration::from_secs(1)).await;
        assert!(watchdog.is_stalled());
        drop(stuck);
        assert!(!watchdog.is_stalled());
    }
}
