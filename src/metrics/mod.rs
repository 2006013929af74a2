//! Prometheus metrics. Dashboards depend on the names. Every label set is closed, and starts at zero.

mod helpers;
#[cfg(target_os = "linux")]
pub mod process;

pub use helpers::{GaugeGuard, add};
