//! Nodes: the fields that we use, the cache that holds them, and the writes that change them.

mod cache;
mod labels;
mod node;
mod selector;
mod watch;
mod wire;

pub use cache::{NodeCache, Slot};
pub use labels::Labels;
pub use node::{Node, Ready, keys};
pub use selector::Selector;
pub use watch::follow;

/// Where kubelets renew the Leases that are their heartbeats.
pub const LEASE_NAMESPACE: &str = "kube-node-lease";
