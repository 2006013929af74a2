//! Requests to the API server.

mod calls;
mod connect;
mod failover;
mod fence;
mod kubeconfig;
mod throttle;
mod transport;

pub use calls::{ApiError, Call, Collection, DEADLINE};
pub use connect::{ApiOptions, connect};
pub use fence::Fence;
pub use throttle::Throttled;
