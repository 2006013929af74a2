//! The ports whose last update got no answer. Every Service needs the same ports, and each would otherwise wait
//! out a timeout of its own.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::Failure;

/// One Service tries such a port again after this time.
const PAUSE: Duration = Duration::from_secs(60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct SilentPorts(Mutex<HashMap<String, LastTimeout>>);

struct LastTimeout {
    failure: Failure,
    last_tried: Instant,
}

impl SilentPorts {
    /// Fails as the port's last update did, unless it is time for the caller to try it again.
    pub fn check(&self, port: &str) -> Result<(), Failure> {
        if let Some(silence) = self.0.lock().get_mut(port) {
            if silence.last_tried.elapsed() < PAUSE {
                return Err(silence.failure.clone());
            }
            silence.last_tried = Instant::now();
        }
        Ok(())
    }

    /// Fails if an update has got no answer since this time.
    pub fn check_since(&self, port: &str, time: Instant) -> Result<(), Failure> {
        match self.0.lock().get(port) {
            Some(silence) if silence.last_tried > time => Err(silence.failure.clone()),
            _ => Ok(()),
        }
    }

    pub fn note(&self, port: &str, outcome: &Result<(), Failure>) {
        let mut ports = self.0.lock();
        ports.retain(|id, silence| id != port && silence.last_tried.elapsed() < FORGOTTEN_AFTER);
        if let Err(failure) = outcome
            && failure.is_unanswered
        {
            ports.insert(port.into(), LastTimeout { failure: failure.clone(), last_tried: Instant::now() });
        }
    }
}
