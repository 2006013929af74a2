//! Asks the cloud about many nodes at once, in such a way that a fault costs only the nodes it touches.
//!
//! `queues` gathers requests into batches. `splitting` decides which calls a batch takes, `batch` hands
//! the answers out, and `cloud_caller` makes one call, with its witnesses.

mod batch;
mod cloud_caller;
mod last_answers;
mod queues;
mod splitting;

pub use cloud_caller::{CloudCaller, LookupRequest};
pub use queues::{LookupQueue, Lookups};
