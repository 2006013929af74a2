use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Delays that double up to a limit, each shortened at random by up to half.
///
/// Retry crates pace one call. This one lives across calls, and under [`Cooldown`] across callers.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    /// Starts at `first`, and never exceeds `limit`.
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, next: first }
    }

    /// The delay after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next.min(self.limit);
        self.next = delay.saturating_mul(2);
        delay.mul_f64(1.0 - fastrand::f64() / 2.0)
    }

    /// Forgets past failures.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// A pause shared by all callers of one API, so that being throttled slows them all.
#[derive(Debug)]
pub struct Cooldown(Mutex<(Backoff, Option<Instant>)>);

impl Default for Cooldown {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
        Self(Mutex::new((backoff, None)))
    }
}

impl Cooldown {
    /// The longest `Retry-After` that is obeyed, so that a misconfigured proxy cannot switch the controller off for
    /// a day.
    const LONGEST_PAUSE: Duration = Duration::from_secs(300);
    const RECENT_FOR: Duration = Duration::from_secs(10);

    /// Returns once calls may be made.
    pub async fn wait(&self) {
        while !self.remaining().is_zero() {
            tokio::time::sleep(self.remaining()).await;
        }
    }

    /// How long calls must still wait.
    pub fn remaining(&self) -> Duration {
        self.0.lock().1.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Whether a pause is on, or ended in the last few seconds.
    pub fn is_recent(&self) -> bool {
        self.0.lock().1.is_some_and(|until| Instant::now() < until + Self::RECENT_FOR)
    }

    /// Starts a pause, of at least `retry_after` where the server named one.
    pub fn slow_down(&self, retry_after: Option<Duration>) {
        let (backoff, until) = &mut *self.0.lock();
        let now = Instant::now();
        let until = until.get_or_insert(now);
        // Calls that were under way together count as one failure.
        if *until <= now {
            *until = now + backoff.next_delay();
        }
        *until = (*until).max(now + retry_after.unwrap_or_default().min(Self::LONGEST_PAUSE));
    }

    /// Notes a success, so that the next pause is short again.
    pub fn recover(&self) {
        self.0.lock().0.reset();
    }
}
