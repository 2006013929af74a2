//! Load balancers for Services, under `--manage-load-balancers`.
//!
//! Each Service in the `cache` has a `worker`. That gets a plan from the provider, has the [`rules`] turn it
//! into writes to the Service, and has the provider make the change that its `attempts` so far make next. The
//! `inventory` finds the Services that have something in the cloud and do not show it.

mod attempts;
mod backends;
mod cache;
mod context;
mod controller;
mod health_poll;
mod inventory;
mod metrics;
mod notices;
mod object;
mod open_session;
mod preview;
mod progress;
pub mod rules;
mod wire;
mod worker;
mod writer;

pub use backends::Backends;
pub use controller::ServiceController;
pub use object::ServiceObject;
pub use preview::{ServicePreview, preview};
