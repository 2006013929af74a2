//! The check that every write passes. It reads the clock itself, since a process that was frozen
//! may run a write before it runs the timer that ends its term.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::Instant,
};

#[derive(Clone, Debug)]
pub struct Fence(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    state: Mutex<State>,
    writes_under_way: RwLock<()>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Open,
    /// No write starts after `deadline`, and none may last beyond `expiry`.
    Leased {
        deadline: Instant,
        expiry: Instant,
    },
    Closed,
}

/// Permission for one write. The fence does not finish closing until this is dropped.
pub struct FenceGuard<'a> {
    pub time_left: Duration,
    _under_way: RwLockReadGuard<'a, ()>,
}

impl Fence {
    /// A fence with no time limit, until [`lease`](Self::lease) sets one.
    pub fn open() -> Self {
        Self(Arc::new(Inner { state: Mutex::new(State::Open), writes_under_way: RwLock::new(()) }))
    }

    pub fn lease(&self, deadline: Instant, expiry: Instant) {
        let mut state = self.0.state.lock();
        if !matches!(*state, State::Closed) {
            *state = State::Leased { deadline, expiry };
        }
    }

    pub async fn enter(&self) -> Option<FenceGuard<'_>> {
        let under_way = self.0.writes_under_way.read().await;
        Some(FenceGuard { time_left: self.time_left()?, _under_way: under_way })
    }

    /// How long a write that starts now may take. `None` if none may start.
    pub fn time_left(&self) -> Option<Duration> {
        let now = Instant::now();
        match *self.0.state.lock() {
            State::Open => Some(Duration::MAX),
            State::Leased { deadline, expiry } if now < deadline => Some(expiry - now),
            State::Leased { .. } | State::Closed => None,
        }
    }

    /// Refuses further writes, and returns when those under way have ended.
    pub async fn close(&self) {
        *self.0.state.lock() = State::Closed;
        drop(self.0.writes_under_way.write().await);
    }
}

impl ccm_provider::Leadership for Fence {
    fn holds(&self) -> bool {
        self.time_left().is_some()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_write_starts_after_the_deadline_or_outlasts_the_lease() {
        let fence = Fence::open();
        let start = Instant::now();
        fence.lease(start + Duration::from_secs(10), start + Duration::from_secs(15));
        tokio::time::advance(Duration::from_secs(9)).await;
        assert_eq!(fence.enter().await.unwrap().time_left, Duration::from_secs(6));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(fence.enter().await.is_none());
    }

    #[tokio::test]
    async fn closing_waits_for_writes_under_way() {
        let fence = Fence::open();
        let guard = fence.enter().await.unwrap();
        assert!(fence.close().now_or_never().is_none());
        drop(guard);
        fence.close().await;
        assert!(fence.enter().await.is_none());
    }
}
