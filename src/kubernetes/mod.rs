//! Talking to the API server.

mod calls;
mod connect;
mod failover;
pub mod permissions;
mod throttle;

pub use calls::{ApiError, Call, DEADLINE};
pub use connect::{ApiOptions, connect};
pub use throttle::Throttled;
