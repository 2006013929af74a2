//! The HTTP calls to Keystone, Nova and Neutron.

mod catalog;
mod client;
mod keystone;
mod request;
mod response;
mod token;

pub use client::{Api, Row};
pub use request::{Request, Service};
pub use response::Failure;
