//! Keeps a lasting problem from being reported after every lookup.

use std::time::Duration;

use tokio::time::Instant;

use crate::kubernetes::events::Notice;

/// Events expire after an hour, and a stuck node must not outlast its explanation.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// A cloud's error may read differently each time, so a new wording waits this long.
const REWORD_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Warnings(Vec<(Notice, Instant)>);

impl Warnings {
    /// Whether to raise this warning now. If so, it counts as raised.
    pub fn is_due(&mut self, notice: &Notice) -> bool {
        let is_recent = |(raised, at): &(Notice, Instant)| {
            raised.reason == notice.reason
                && at.elapsed() < if raised == notice { REPEAT_AFTER } else { REWORD_AFTER }
        };
        let is_due = !self.0.iter().any(is_recent);
        if is_due {
            self.0.retain(|(raised, _)| raised.reason != notice.reason);
            self.0.push((notice.clone(), Instant::now()));
        }
        is_due
    }
}
