//! Keeps a lasting fault from filling the log.

use crate::text::printable;

/// Reports a lasting fault when it starts, once a minute while it lasts, and when it ends.
#[derive(Debug, Default)]
pub struct ThrottledLog {
    last_report: Option<tokio::time::Instant>,
}

impl ThrottledLog {
    pub fn report(&mut self, what: &str, cause: &dyn std::fmt::Display) {
        if self.last_report.is_none_or(|at| at.elapsed().as_secs() >= 60) {
            tracing::warn!("{what}: {}", printable(&cause.to_string()));
            self.last_report = Some(tokio::time::Instant::now());
        }
    }

    /// Reports the end once the fault has not been seen for a while. Where it touches only some calls, one success
    /// proves little.
    pub fn end_if_quiet(&mut self, what: &str) {
        if self.last_report.is_some_and(|at| at.elapsed().as_secs() >= 120) {
            self.end(what);
        }
    }

    pub fn end(&mut self, what: &str) {
        if self.last_report.take().is_some() {
            tracing::info!("{what}");
        }
    }
}
