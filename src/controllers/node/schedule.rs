//! When to ask the cloud again. Times are rounded up to a multiple of their period, so that the
//! lookups of many nodes fall together and share a batch.

use std::time::Duration;

use tokio::time::Instant;

use super::rules::Recheck;

const RETRY_PERIOD: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Periods {
    /// `--node-monitor-period`.
    pub monitor: Duration,
    /// `--node-status-update-frequency`.
    pub refresh: Duration,
}

pub struct Schedule {
    periods: Periods,
    start: Instant,
}

impl Schedule {
    pub fn new(periods: Periods, start: Instant) -> Self {
        Self { periods, start }
    }

    pub fn next_refresh(&self, now: Instant) -> Instant {
        self.round_up(now, self.periods.refresh)
    }

    pub fn time_of(&self, recheck: Recheck, now: Instant) -> Instant {
        match recheck {
            Recheck::Confirmation(wait) => self.round_up(now + wait, Duration::from_secs(1)),
            Recheck::Retry => self.round_up(now, RETRY_PERIOD.min(self.periods.monitor)),
            Recheck::Monitor => self.round_up(now, self.periods.monitor),
            Recheck::Minute => self.round_up(now, MINUTE.max(self.periods.monitor)),
        }
    }

    fn round_up(&self, time: Instant, period: Duration) -> Instant {
        let remainder = (time - self.start).as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
        time + period - Duration::from_nanos(remainder as u64)
    }
}
