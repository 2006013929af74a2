//! Paces the writes about routes. EC2 allows a burst of 50, and then 5 a second.

use std::{collections::HashMap, time::Duration};

use ccm_provider::{Cooldown, Leadership};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::failure::{Failure, Kind};

const TRIES_WHEN_THROTTLED: usize = 8;
/// How long a refusal is given to like writes without a call: enough for the rest of a plan to fail, and less than
/// the pause before any retry.
const REFUSAL_STANDS_FOR: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Writer {
    /// The writes' own pause, since EC2 counts reads and writes apart.
    cooldown: Cooldown,
    /// The failures that other writes of the same kind would share, such as a full table, and when each came.
    refusals: Mutex<HashMap<String, (Instant, String)>>,
}

impl Writer {
    /// Makes one write. One that was throttled was not made, and so is sent again.
    pub async fn write<F: Future<Output = Result<(), Failure>>>(
        &self,
        kind: &str,
        leadership: &dyn Leadership,
        send: impl Fn() -> F,
    ) -> Result<(), String> {
        let mut tries = 0;
        loop {
            self.cooldown.wait().await;
            if !leadership.holds() {
                return Err("this replica no longer leads".into());
            }
            if let Some(cause) = self.standing_refusal(kind) {
                return Err(cause);
            }
            let Err(failure) = send().await else {
                self.cooldown.recover();
                return Ok(());
            };
            tries += 1;
            if failure.is_lasting() || failure.code.as_deref() == Some("RouteLimitExceeded") {
                self.refusals.lock().insert(kind.into(), (Instant::now(), failure.to_string()));
            }
            if failure.kind != Kind::Throttled || tries == TRIES_WHEN_THROTTLED {
                return Err(failure.to_string());
            }
            self.cooldown.slow_down(None);
        }
    }

    fn standing_refusal(&self, kind: &str) -> Option<String> {
        let mut refusals = self.refusals.lock();
        refusals.retain(|_, (at, _)| at.elapsed() < REFUSAL_STANDS_FOR);
        refusals.get(kind).map(|(_, cause)| cause.clone())
    }
}
