//! Requests to the API server.

mod calls;
mod connect;
mod failover;
mod kubeconfig;
mod throttle;
mod transport;

pub use calls::{ApiError, Call, DEADLINE};
pub use connect::{ApiOptions, connect};
pub use throttle::Throttled;
