//! Requests to the API server.

mod calls;
mod concurrency;
mod connect;
mod error;
mod failover;
mod fence;
mod kubeconfig;
mod pages;
mod throttle;
mod transport;
mod watch;
mod write_failures;

pub use calls::{Call, Collection, DEADLINE};
pub use connect::{ApiOptions, connect};
pub use error::ApiError;
pub use fence::Fence;
pub use pages::{Page, Pages};
pub use throttle::Throttled;
pub use watch::{Watch, WatchUpdate};
pub use write_failures::WriteFailures;
