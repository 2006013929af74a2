//! What every controller needs of Kubernetes: the client, the node cache, Events and the Lease.

pub mod client;
pub mod election;
pub mod events;
pub mod follow;
pub mod nodes;
pub mod permissions;
