//! Nodes: the fields that we use, and the cache that holds them.

mod cache;
pub mod keys;
mod labels;
mod node;
mod selector;
mod slot;
mod taint;
mod wire;

pub use cache::NodeCache;
pub use labels::Labels;
pub use node::{LEASE_NAMESPACE, Network, Node, Ready};
pub use selector::Selector;
pub use slot::NodeWatch;
pub use taint::Taint;
