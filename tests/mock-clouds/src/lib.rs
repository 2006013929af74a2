//! Loopback stand-ins for EC2 and OpenStack, for what real ones cannot show: faults and scale.
//! They enforce the real paging and filter limits, and record each call.

#![allow(
    missing_docs,
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a test helper fails by panicking"
)]

mod balancer;
pub mod ec2;
pub mod neutron;
mod objects;
pub mod octavia;
pub mod openstack;
pub mod probe_ports;
pub mod route_tables;
pub mod router;
mod server;
pub mod tls;

pub use server::{Call, Cloud, Fault, Mock, Reply};
