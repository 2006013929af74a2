//! The count of writes to the API server that failed.

use prometheus_client::metrics::{counter::Counter, family::Family};

use super::{ApiError, Call};

/// The failed writes, by verb.
#[derive(Clone)]
pub struct WriteFailures(pub Family<[(&'static str, &'static str); 1], Counter>);

impl Default for WriteFailures {
    fn default() -> Self {
        let by_verb = Family::<_, Counter>::default();
        for verb in ["create", "update", "patch", "delete"] {
            by_verb.get_or_create(&[("verb", verb)]).inc_by(0);
        }
        Self(by_verb)
    }
}

impl WriteFailures {
    /// Counts a failed write. A conflict, or an object that is gone, is no failure.
    pub fn count(&self, call: &Call, error: &ApiError) {
        let is_routine = error.is_conflict()
            || error.is_not_found()
            || matches!(error, ApiError::NotLeader | ApiError::OutOfDate | ApiError::NamespaceTerminating);
        if let Some(verb) = call.write_verb()
            && !is_routine
        {
            self.0.get_or_create(&[("verb", verb)]).inc();
        }
    }
}
