//! Nodes: the fields that we use, the store that holds them, and the writes that change them.

mod labels;
mod node;
mod selector;
mod store;
mod watch;
mod wire;

pub use labels::Labels;
pub use node::{Node, Ready, keys};
pub use selector::Selector;
pub use store::{Slot, Store};
pub use watch::follow;

/// Where kubelets renew the Leases that are their heartbeats.
pub const LEASE_NAMESPACE: &str = "kube-node-lease";
