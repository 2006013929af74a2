//! The failures of separate changes. Each change backs off by itself, so that it holds up no other.

use std::{collections::BTreeMap, time::Duration};

use ccm_provider::Backoff;
use tokio::time::Instant;

pub const FIRST_RETRY: Duration = Duration::from_secs(2);

/// The changes whose last try failed, by their identity.
pub struct Retries<Id> {
    failures: BTreeMap<Id, Failure>,
    longest_pause: Duration,
}

struct Failure {
    cause: String,
    backoff: Backoff,
    retry_at: Instant,
}

impl<Id: Ord> Retries<Id> {
    pub fn new(longest_pause: Duration) -> Self {
        Self { failures: BTreeMap::new(), longest_pause }
    }

    pub fn note_failure(&mut self, id: Id, cause: String) {
        let mut backoff = match self.failures.remove(&id) {
            Some(earlier) => earlier.backoff,
            None => Backoff::new(FIRST_RETRY, self.longest_pause),
        };
        let retry_at = Instant::now() + backoff.next_delay();
        self.failures.insert(id, Failure { cause, backoff, retry_at });
    }

    pub fn forget(&mut self, id: &Id) {
        self.failures.remove(id);
    }

    pub fn retain(&mut self, is_needed: impl Fn(&Id) -> bool) {
        self.failures.retain(|id, _| is_needed(id));
    }

    /// Starts the backoff of these changes over, since something has happened that may cure them. Each is
    /// tried again within this time. Returns whether there was any.
    pub fn start_over(&mut self, within: Duration, may_be_cured: impl Fn(&Id) -> bool) -> bool {
        let mut has_any = false;
        for (_, failure) in self.failures.iter_mut().filter(|(id, _)| may_be_cured(id)) {
            failure.backoff.reset();
            failure.retry_at = failure.retry_at.min(Instant::now() + within);
            has_any = true;
        }
        has_any
    }

    /// When a change may be tried again, or `None` if it has not failed.
    pub fn retry_at(&self, id: &Id) -> Option<Instant> {
        self.failures.get(id).map(|failure| failure.retry_at)
    }

    pub fn is_backing_off(&self, id: &Id) -> bool {
        self.retry_at(id).is_some_and(|time| time > Instant::now())
    }

    /// When the first backoff ends, of those that end after this time.
    pub fn next_retry(&self, after: Instant) -> Option<Instant> {
        self.failures.values().map(|failure| failure.retry_at).filter(|&time| time > after).min()
    }

    #[cfg(feature = "routes")]
    pub fn cause(&self, id: &Id) -> Option<&str> {
        self.failures.get(id).map(|failure| failure.cause.as_str())
    }

    #[cfg(feature = "load-balancers")]
    pub fn causes(&self) -> impl Iterator<Item = &str> {
        self.failures.values().map(|failure| failure.cause.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_change_has_a_backoff_of_its_own() {
        let mut retries = Retries::new(Duration::from_secs(60));
        for _ in 0..10 {
            retries.note_failure("old", "no".into());
        }
        retries.note_failure("new", "no".into());
        tokio::time::advance(FIRST_RETRY).await;
        assert_eq!(["old", "new", "sound"].map(|id| retries.is_backing_off(&id)), [true, false, false]);
        assert_eq!(retries.next_retry(Instant::now()), retries.retry_at(&"old"));

        retries.start_over(Duration::ZERO, |_| true);
        assert!(!retries.is_backing_off(&"old"));
        retries.note_failure("old", "no".into());
        assert!(retries.retry_at(&"old").unwrap() <= Instant::now() + FIRST_RETRY);
    }
}
