//! The Warnings that stand against one object. Each is renewed for as long as its cause lasts, and no more often.

use std::time::Duration;

use tokio::time::Instant;

use super::{Notice, Reason};

/// Events expire after an hour, and a stuck node must not outlast its explanation.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// A cloud's error may read differently each time, so a new wording waits this long.
const REWORD_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct StandingWarnings(Vec<(Notice, Instant)>);

impl StandingWarnings {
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

    /// Takes out those whose cause has ended.
    pub fn take_ended(&mut self, has_ended: impl Fn(Reason) -> bool) -> Vec<Notice> {
        self.0.extract_if(.., |(raised, _)| has_ended(raised.reason)).map(|(raised, _)| raised).collect()
    }
}
