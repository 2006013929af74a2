//! HTTPS for probes and metrics.

mod access;
mod options;
mod server;
mod site;
mod tls;
mod watchdog;

pub use options::ServingOptions;
pub use server::Server;
pub use site::Status;
pub use watchdog::Watchdog;
