//! When to ask the cloud again. Times are rounded up to a multiple of their period, so that the
//! lookups of many nodes fall together and share a batch.

use std::time::Duration;

use tokio::time::Instant;

use super::rules::Recheck;

const RETRY_PERIOD: Duration = Duration::from_secs(5);
/// The number of nodes up to which retries never back off.
const FEW: u32 = 5;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Periods {
    /// `--node-monitor-period`.
    pub monitor: Duration,
    /// `--node-status-update-frequency`.
    pub refresh: Duration,
    /// `--cloud-poll-period`. Zero switches the poll off.
    pub poll: Duration,
}

/// How many nodes are being retried, where that limits the backoff. Looking up a few costs next to
/// nothing, and a new instance should be found as soon as it appears.
#[derive(Clone, Copy)]
pub enum RetryCap {
    ForNodes(u32),
    Minute,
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

    /// The time of a retry after so many failed tries in a row. The first two come at the usual pace, and
    /// then the pause doubles up to a minute. `jitter`, from 0 to 1, shortens it by up to a quarter.
    pub fn time_of_retry(&self, failed_tries: u32, cap: RetryCap, jitter: f64, now: Instant) -> Instant {
        let usual = RETRY_PERIOD.min(self.periods.monitor);
        let longest = match cap {
            RetryCap::ForNodes(nodes) => MINUTE.min(usual.saturating_mul(nodes) / FEW),
            RetryCap::Minute => MINUTE,
        };
        let pause = usual.saturating_mul(2_u32.saturating_pow(failed_tries.saturating_sub(2))).min(longest);
        self.round_up(now + pause.saturating_sub(usual).mul_f64(1.0 - jitter / 4.0), usual)
    }

    fn round_up(&self, time: Instant, period: Duration) -> Instant {
        let remainder = (time - self.start).as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
        time + period - Duration::from_nanos(remainder as u64)
    }
}
