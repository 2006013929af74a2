//! Nodes: the fields that we use, and the cache that holds them.

mod audit;
mod cache;
pub mod keys;
mod labels;
mod node;
mod selector;
mod slot;
mod taint;
mod watch;
mod wire;

pub use cache::NodeCache;
#[cfg(feature = "load-balancers")]
pub use cache::is_older;
pub use labels::Labels;
pub use node::{LEASE_NAMESPACE, Network, Node, Ready};
pub use selector::Selector;
pub use slot::NodeWatch;
pub use taint::Taint;
pub use watch::follow;
