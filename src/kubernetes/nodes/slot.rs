//! One Node in the cache, which any number of tasks can watch.
//!
//! tokio's `watch` channel does the same, but costs some 400 bytes for each node.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Node;

/// One Node's place in the cache, from its creation to its deletion. A new Node of the same name gets a new slot.
#[derive(Debug)]
pub struct Slot {
    node: Mutex<Option<Arc<Node>>>,
    /// How many changes have been announced.
    changes: AtomicU64,
    changed: Notify,
}

impl Slot {
    pub fn new(node: Node) -> Arc<Self> {
        Arc::new(Self {
            node: Mutex::new(Some(Arc::new(node))),
            changes: AtomicU64::new(0),
            changed: Notify::new(),
        })
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.node.lock().clone()
    }

    pub fn watch(self: &Arc<Self>) -> NodeWatch {
        NodeWatch { slot: self.clone(), changes_seen: self.changes.load(Ordering::Acquire) }
    }

    /// Stores a version and wakes the watchers, unless only the resourceVersion differs, as it does after a
    /// heartbeat. Says whether it woke them.
    pub fn update(&self, mut node: Node) -> bool {
        let mut current = self.node.lock();
        let Some(known) = current.as_deref() else { return false };
        let version = std::mem::replace(&mut node.resource_version, known.resource_version.clone());
        let has_changed = node != *known;
        node.resource_version = version;
        *current = Some(Arc::new(node));
        drop(current);
        if has_changed {
            self.announce_change();
        }
        has_changed
    }

    pub fn delete(&self) {
        *self.node.lock() = None;
        self.announce_change();
    }

    pub fn announce_change(&self) {
        self.changes.fetch_add(1, Ordering::AcqRel);
        self.changed.notify_waiters();
    }
}

/// One task's view of one Node. A clone keeps its own count of what it has seen.
#[derive(Clone, Debug)]
pub struct NodeWatch {
    slot: Arc<Slot>,
    changes_seen: u64,
}

impl NodeWatch {
    /// The latest version, or `None` once the Node is deleted.
    pub fn node(&self) -> Option<Arc<Node>> {
        self.slot.node()
    }

    /// Returns once the Node has changed since this last returned.
    pub async fn changed(&mut self) {
        loop {
            // This is made before the count is read, so that a change in between is not missed.
            let announcement = self.slot.changed.notified();
            let changes = self.slot.changes.load(Ordering::Acquire);
            if changes != self.changes_seen {
                self.changes_seen = changes;
                return;
            }
            announcement.await;
        }
    }
}
