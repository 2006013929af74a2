//! The provider in use.

mod guarded;
mod reload;

pub use reload::{Cloud, CloudOptions};
