//! When to look again. Times are rounded up to a common beat, so that lookups share batches.

use std::time::Duration;

use tokio::time::Instant;

use crate::controllers::node::rules::Recheck;

const RETRY_PERIOD: Duration = Duration::from_secs(5);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Periods {
    pub monitor: Duration,
    pub refresh: Duration,
}

pub struct Schedule {
    periods: Periods,
    start: Instant,
}

impl Schedule {
    pub fn new(periods: Periods) -> Self {
        Self { periods, start: Instant::now() }
    }

    pub fn next_refresh(&self) -> Instant {
        self.beat_after(Instant::now(), self.periods.refresh)
    }

    pub fn time_of(&self, next: Recheck) -> Instant {
        let now = Instant::now();
        match next {
            Recheck::Confirmation(wait) => self.beat_after(now + wait, Duration::from_secs(1)),
            Recheck::Retry => self.beat_after(now, RETRY_PERIOD.min(self.periods.monitor)),
            Recheck::Monitor => self.beat_after(now, self.periods.monitor),
            Recheck::Minute => self.beat_after(now, MINUTE.max(self.periods.monitor)),
        }
    }

    fn beat_after(&self, time: Instant, period: Duration) -> Instant {
        let past_beat = (time - self.start).as_nanos().checked_rem(period.as_nanos()).unwrap_or(0);
        time + period - Duration::from_nanos(past_beat as u64)
    }
}
