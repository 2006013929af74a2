//! The HTTP calls to Keystone and the services of its catalog.

mod catalog;
mod client;
mod keystone;
mod request;
mod response;
#[cfg(any(feature = "load-balancers", feature = "routes"))]
mod revision;
mod token;

pub use client::{Api, Row};
pub use request::{Request, Service};
pub use response::Failure;
#[cfg(any(feature = "load-balancers", feature = "routes"))]
pub use revision::ListField;
