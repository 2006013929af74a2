//! The Warnings that stand against one object. Each is renewed for as long as its cause lasts, and no more often.

use std::time::Duration;

use tokio::time::Instant;

use super::{Notice, Reason, Recorder, Subject};

/// How often a Warning is repeated. Events expire after an hour, and a stuck node must not outlast its explanation.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// How long a new wording waits, since a cloud's error may read differently each time.
const REWORD_AFTER: Duration = Duration::from_secs(30);

/// One object's Warnings, at most one for each reason. Where there is no subject, as there is no Lease
/// without leader election, they are only logged.
#[derive(Default)]
pub struct StandingWarnings(Vec<(Notice, Instant)>);

impl StandingWarnings {
    /// Raises the Warnings that are new or due again, and resolves the rest. Returns whether any was raised.
    pub fn set(&mut self, recorder: &Recorder, subject: Option<&Subject>, current: &[Notice]) -> bool {
        self.set_among(recorder, subject, current, |_| true)
    }

    /// Like [`set`](Self::set), for a caller that has checked only some reasons. The others go on standing.
    pub fn set_among(
        &mut self,
        recorder: &Recorder,
        subject: Option<&Subject>,
        current: &[Notice],
        was_checked: impl Fn(Reason) -> bool,
    ) -> bool {
        let has_ended = |reason| was_checked(reason) && current.iter().all(|notice| notice.reason != reason);
        for (ended, _) in self.0.extract_if(.., |(raised, _)| has_ended(raised.reason)) {
            if let Some(subject) = subject {
                recorder.resolve(subject.clone(), ended);
            }
        }
        let mut has_raised = false;
        for notice in current.iter().filter(|notice| notice.reason.is_warning()) {
            has_raised |= self.raise(recorder, subject, notice);
        }
        has_raised
    }

    /// Raises one Warning if it is new or due again, and says whether it was.
    pub fn raise(&mut self, recorder: &Recorder, subject: Option<&Subject>, notice: &Notice) -> bool {
        if self.due_at(notice) > Instant::now() {
            return false;
        }
        self.0.retain(|(raised, _)| raised.reason != notice.reason);
        self.0.push((notice.clone(), Instant::now()));
        if !notice.reason.is_logged_where_it_arises() {
            notice.log(subject);
        }
        if let Some(subject) = subject {
            recorder.queue(subject.clone(), notice.clone());
        }
        true
    }

    /// When this Warning will next be raised, if it still stands then.
    pub fn due_at(&self, notice: &Notice) -> Instant {
        match self.0.iter().find(|(raised, _)| raised.reason == notice.reason) {
            Some((raised, at)) if raised == notice => *at + REPEAT_AFTER,
            Some((_, at)) => *at + REWORD_AFTER,
            None => Instant::now(),
        }
    }
}
