//! Asks the cloud about many nodes at once, in such a way that a fault costs only the nodes it touches.
//!
//! `lanes` gathers requests into batches. `splitting` decides which calls a batch takes, `batch` hands
//! the answers out, and `inquiry` makes one call, with its witnesses.

mod batch;
mod inquiry;
mod lanes;
mod sightings;
mod splitting;

pub use inquiry::{Inquirer, Question};
pub use lanes::{Lane, Lookups};
