//! A provider's session for one Service, and how long what it has read is trusted.

use std::time::Duration;

use ccm_provider::{
    Backoff,
    load_balancer::{BoxedWrite, Health, Plan},
};
use tokio::time::Instant;

use super::attempts::LONGEST_RETRY;
use crate::cloud::GuardedSession;

pub struct OpenSession {
    pub session: GuardedSession,
    /// When the cloud is to be read afresh.
    pub expires: Instant,
    has_failed_reads: bool,
    /// Whether the last plan had something to try or to wait for.
    pub is_at_work: bool,
}

impl OpenSession {
    pub fn new(session: GuardedSession, refresh: Duration) -> Self {
        // The jitter spreads the refreshes of Services that were first read together.
        let expires = Instant::now() + refresh.mul_f64(0.9 - fastrand::f64() * 0.3);
        Self { session, expires, has_failed_reads: false, is_at_work: false }
    }

    /// Ends the session early if this plan calls for another look at the cloud.
    pub fn note_plan(&mut self, plan: &Plan<BoxedWrite>, read_backoff: &mut Backoff) {
        if !plan.failures.is_empty() && !self.has_failed_reads {
            self.has_failed_reads = true;
            self.end_within(read_backoff.next_delay());
        } else if plan.is_settled() {
            read_backoff.reset();
        }
        // The cure for these may be in the cloud, where no watch sees it.
        if !plan.refusals.is_empty() || matches!(plan.health, Health::Down(_) | Health::Degraded(_)) {
            self.end_within(LONGEST_RETRY);
        }
    }

    pub fn end_within(&mut self, time: Duration) {
        self.expires = self.expires.min(Instant::now() + time);
    }

    /// Extends the session after a wait. Nothing can drift while the cloud is busy, and a new session would not
    /// know how long it has been.
    pub fn note_wait(&mut self) {
        self.expires = self.expires.max(Instant::now() + Duration::from_secs(1));
    }

    /// Whether the cloud must be read afresh. Work under way may go on for longer, since reading everything again
    /// could take as long as a session lasts.
    pub fn has_expired(&self, refresh: Duration) -> bool {
        let grace = match (self.is_at_work, self.has_failed_reads) {
            (false, _) => Duration::ZERO,
            (true, true) => LONGEST_RETRY,
            (true, false) => refresh,
        };
        self.expires + grace <= Instant::now()
    }
}
