//! HTTPS for probes and metrics.

mod access;
mod handler;
mod options;
mod server;
mod tls;
mod watchdog;

pub use handler::Status;
pub use options::ServingOptions;
pub use server::Server;
pub use watchdog::Watchdog;
