//! Leader election on a Lease, by the same rules as client-go, so that the two exclude each other.

mod elector;
mod lease;
mod watch;

pub use elector::Elector;
pub use lease::ElectionOptions;
