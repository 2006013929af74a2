//! Every Node in the cluster. Standbys keep it too, so that they can take over at once.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ccm_provider::Provider;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use super::Node;

/// One Node, from its creation to its deletion. Another under the same name gets another slot.
#[derive(Debug)]
pub struct Slot {
    node: Mutex<Option<Arc<Node>>>,
    changed: Notify,
    /// Whether the cloud found its instance when last asked, which makes it a good witness.
    found: AtomicBool,
    managed: AtomicBool,
}

impl Slot {
    /// `None` once it is deleted.
    pub fn node(&self) -> Option<Arc<Node>> {
        self.node.lock().clone()
    }

    /// Waits for a change since the last call. A heartbeat is none. There is one waiter at a time.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn wake(&self) {
        self.changed.notify_one();
    }

    pub fn was_found(&self) -> bool {
        self.found.load(Ordering::Relaxed)
    }

    /// Whether the node is ours. The cloud is asked about no other, not even as a witness.
    pub fn is_managed(&self) -> bool {
        self.managed.load(Ordering::Relaxed)
    }

    pub fn set_managed(&self, managed: bool) {
        self.managed.store(managed, Ordering::Relaxed);
    }

    pub fn set_found(&self, found: bool) {
        self.found.store(found, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct NodeCache {
    inner: Mutex<Inner>,
    synced: watch::Sender<bool>,
}

#[derive(Default)]
struct Inner {
    slots: BTreeMap<String, Arc<Slot>>,
    /// Instance IDs, with the names of the nodes whose providerIDs name them.
    holders: BTreeSet<(String, String)>,
    provider: Option<Arc<dyn Provider>>,
    subscriber: Option<mpsc::UnboundedSender<Arc<Slot>>>,
}

impl NodeCache {
    /// Records a node from a list, whatever its version: etcd may have been restored.
    pub fn put(&self, node: Node) {
        self.inner.lock().put(node);
    }

    /// Records a node from the watch, which may lag behind our own writes.
    pub fn put_if_newer(&self, node: Node) {
        let mut inner = self.inner.lock();
        if inner.get(&node.name).is_none_or(|known| !is_older(&node, &known)) {
            inner.put(node);
        }
    }

    /// Records a node from a reply. Only the watch adds and replaces nodes.
    pub fn update(&self, node: Node) {
        let mut inner = self.inner.lock();
        if inner.get(&node.name).is_some_and(|known| known.uid == node.uid && !is_older(&node, &known)) {
            inner.put(node);
        }
    }

    pub fn remove(&self, name: &str) {
        self.inner.lock().remove(name);
    }

    pub fn retain(&self, names: &HashSet<String>) {
        let mut inner = self.inner.lock();
        let gone: Vec<_> = inner.slots.keys().filter(|&name| !names.contains(name)).cloned().collect();
        gone.iter().for_each(|name| inner.remove(name));
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.inner.lock().slots.values().cloned().collect()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.inner.lock().slots.values().filter_map(|slot| slot.node()).collect()
    }

    /// Every slot there is, then each new one. Replaces the previous subscriber.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Arc<Slot>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut inner = self.inner.lock();
        inner.slots.values().for_each(|slot| drop(sender.send(slot.clone())));
        inner.subscriber = Some(sender);
        receiver
    }

    /// Sets the provider that reads providerIDs for [`holders`](Self::holders).
    pub fn index_with(&self, provider: Arc<dyn Provider>) {
        let mut inner = self.inner.lock();
        inner.provider = Some(provider);
        inner.holders = inner.slots.values().filter_map(|slot| inner.holding(&*slot.node()?)).collect();
    }

    /// The nodes whose providerIDs, in any spelling, name this instance.
    pub fn holders(&self, instance_id: &str) -> Vec<Arc<Node>> {
        let inner = self.inner.lock();
        let holders = inner.holders.range((instance_id.to_owned(), String::new())..);
        holders.take_while(|(id, _)| id == instance_id).filter_map(|(_, name)| inner.get(name)).collect()
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub fn set_synced(&self, synced: bool) {
        self.synced.send_replace(synced);
    }

    pub async fn synced(&self) {
        let _ = self.synced.subscribe().wait_for(|&synced| synced).await;
    }
}

impl Inner {
    fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.slots.get(name)?.node()
    }

    fn holding(&self, node: &Node) -> Option<(String, String)> {
        Some((self.provider.as_ref()?.instance_id(node.provider_id.as_ref()?)?, node.name.clone()))
    }

    fn put(&mut self, mut node: Node) {
        let known = self.get(&node.name).filter(|known| known.uid == node.uid);
        match &known {
            Some(known) if known.provider_id == node.provider_id => {}
            Some(known) => {
                self.holding(known).map(|holding| self.holders.remove(&holding));
                self.holders.extend(self.holding(&node));
            }
            None => {
                self.remove(&node.name);
                self.holders.extend(self.holding(&node));
            }
        }

        if let Some((known, slot)) = known.zip(self.slots.get(&node.name)) {
            let version = std::mem::replace(&mut node.resource_version, known.resource_version.clone());
            let is_heartbeat = node == *known;
            node.resource_version = version;
            *slot.node.lock() = Some(Arc::new(node));
            if !is_heartbeat {
                slot.wake();
            }
        } else {
            let name = node.name.clone();
            let node = Mutex::new(Some(Arc::new(node)));
            let slot =
                Arc::new(Slot { node, changed: Notify::new(), found: false.into(), managed: false.into() });
            self.subscriber.take_if(|subscriber| subscriber.send(slot.clone()).is_err());
            self.slots.insert(name, slot);
        }
    }

    fn remove(&mut self, name: &str) {
        let Some(slot) = self.slots.remove(name) else { return };
        let node = slot.node.lock().take();
        node.and_then(|node| self.holding(&node)).map(|holding| self.holders.remove(&holding));
        slot.wake();
    }
}

/// Versions that are not numbers count as newer. That costs a conflict at worst.
fn is_older(node: &Node, known: &Node) -> bool {
    let version = |node: &Node| node.resource_version.parse::<u128>().ok();
    version(node).zip(version(known)).is_some_and(|(new, known)| new < known)
}
