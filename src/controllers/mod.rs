//! The controllers. They know no cloud, and do not import each other.

mod controller;
pub mod node;

pub use controller::{Controller, Shared, Term};
