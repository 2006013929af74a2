//! The controllers. They know no cloud, and do not import each other.

mod controller;
pub mod node;
pub mod preview;
#[cfg(any(feature = "load-balancers", feature = "routes"))]
mod retries;
#[cfg(feature = "routes")]
pub mod route;
#[cfg(feature = "load-balancers")]
pub mod service;

pub use controller::{Controller, Shared, Term};
