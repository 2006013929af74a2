//! Load balancers for Services, under `--manage-load-balancers`.
//!
//! Each Service has a `worker`, which gets a plan from the provider, has the [`rules`] turn it into writes
//! to the Service, and then has the provider make one change.

mod backends;
mod context;
mod controller;
mod metrics;
mod object;
mod preview;
mod progress;
pub mod rules;
mod worker;

pub use backends::Backends;
pub use controller::ServiceController;
pub use object::ServiceObject;
pub use preview::{Preview, preview};
