//! Logs, as text or JSON on standard error.

mod queue;
mod setup;
mod throttled;

pub use setup::{LogOptions, start};
pub use throttled::ThrottledLog;
