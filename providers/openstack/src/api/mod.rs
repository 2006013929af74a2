//! The HTTP calls to Keystone and the services of its catalog.

mod catalog;
mod client;
mod keystone;
mod request;
mod response;
mod token;

pub use client::{Api, Row};
pub use request::{Request, Service};
pub use response::Failure;
