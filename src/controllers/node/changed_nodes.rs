//! What the poll leaves for the workers.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::kubernetes::nodes::Node;

/// The UIDs of the nodes that a poll has named, and whose workers have not heard of it yet.
#[derive(Default)]
pub struct ChangedNodes(Mutex<HashSet<String>>);

impl ChangedNodes {
    pub fn add(&self, node: &Node) {
        self.0.lock().insert(node.uid.clone());
    }

    /// Whether the node has been named since this was last asked.
    pub fn take(&self, node: &Node) -> bool {
        self.0.lock().remove(&node.uid)
    }

    /// Bounds the set. Entries that are never taken belong to nodes that were deleted, or whose workers are still
    /// busy.
    pub fn clear_if_more_than(&self, count: usize) {
        let mut changed = self.0.lock();
        if changed.len() > count {
            changed.clear();
        }
    }
}
