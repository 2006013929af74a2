//! Each check adds its findings to the report, or says why it was skipped.

pub mod cloud;
mod command_line;
pub mod control_plane;
pub mod installation;
pub mod lease;
#[cfg(feature = "routes")]
pub mod managed_routes;
pub mod nodes;
mod pods;
pub mod rbac;
pub mod rivals;
pub mod routes;
pub mod scheduling;
pub mod services;
pub mod taints;
mod workload;
