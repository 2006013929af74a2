//! Node initialization and node lifecycle. They are one controller here, so that one lookup serves both.
//!
//! Each node has a `worker`, which gets an observation from the `observer`, has the [`rules`] decide,
//! and applies the plan through the `writer`.

mod changed_nodes;
mod context;
mod controller;
mod first_pass;
mod lookups;
mod metrics;
mod observer;
mod ownership;
mod poll;
pub mod rules;
mod schedule;
mod shutdowns;
mod worker;
mod write_queue;
mod writer;

pub use controller::{NodeController, NodeOptions};
pub use lookups::LookupQueue;
pub use metrics::NodeMetrics;
pub use observer::Observer;
pub use ownership::{config_warnings, why_none_is_managed};
pub use schedule::Periods;
