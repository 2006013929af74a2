//! The provider in use, and batched lookups through it.

mod batch;
mod lookups;
mod reload;

pub use lookups::{Lane, Lookups};
pub use reload::{BUILD_DEADLINE, Cloud, CloudOptions};
