//! Every Node in the cluster. Standbys keep it too, so that they can take over at once.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use ccm_provider::Provider;
use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{
    Node,
    slot::{NodeWatch, Slot},
};
use crate::kubernetes::{
    client::Collection,
    follow::{Cache, is_older},
};

/// kube's reflector store is not used, since it takes no node from the reply to a write, and so
/// would lag behind our own changes.
#[derive(Default)]
pub struct NodeCache {
    inner: Mutex<Inner>,
    /// Whether the watch is running, after a complete list.
    synced: watch::Sender<bool>,
}

#[derive(Default)]
struct Inner {
    /// By node name.
    slots: BTreeMap<Box<str>, Arc<Slot>>,
    /// Instance IDs, with the names of the nodes whose providerIDs name them.
    holders: BTreeSet<(Box<str>, Box<str>)>,
    provider: Option<Arc<dyn Provider>>,
    subscribers: Vec<mpsc::UnboundedSender<NodeWatch>>,
    any_change: watch::Sender<()>,
}

impl NodeCache {
    /// Records a node from a reply. Only the watch adds and replaces nodes.
    pub fn update(&self, node: Node) {
        let mut inner = self.inner.lock();
        if inner.get(&node.name).is_some_and(|known| {
            known.uid == node.uid && !is_older(&node.resource_version, &known.resource_version)
        }) {
            inner.put(node);
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.inner.lock().get(name)
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.inner.lock().slots.values().filter_map(|slot| slot.node()).collect()
    }

    /// A watch on every node there is, and then on each new one.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<NodeWatch> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut inner = self.inner.lock();
        for slot in inner.slots.values() {
            // The receiver is still here, so this cannot fail.
            let _ = sender.send(slot.watch());
        }
        inner.subscribers.push(sender);
        receiver
    }

    /// Ends the wait of every watch, as a change to its node would.
    pub fn wake_watchers(&self) {
        for slot in self.inner.lock().slots.values() {
            slot.announce_change();
        }
    }

    /// Ends the wait of every watch on one node.
    pub fn wake_watchers_of(&self, name: &str) {
        if let Some(slot) = self.inner.lock().slots.get(name) {
            slot.announce_change();
        }
    }

    /// Tells of each node that comes, changes or goes, but not which.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn changes(&self) -> watch::Receiver<()> {
        self.inner.lock().any_change.subscribe()
    }

    /// Sets the provider that reads providerIDs for [`holders`](Self::holders).
    pub fn index_with(&self, provider: Arc<dyn Provider>) {
        let mut inner = self.inner.lock();
        inner.provider = Some(provider);
        inner.holders = inner.slots.values().filter_map(|slot| inner.index_entry(&*slot.node()?)).collect();
    }

    /// The nodes whose providerIDs, in any spelling, name this instance.
    pub fn holders(&self, instance_id: &str) -> Vec<Arc<Node>> {
        let inner = self.inner.lock();
        let holders = inner.holders.range((instance_id.into(), Box::default())..);
        holders.take_while(|(id, _)| **id == *instance_id).filter_map(|(_, name)| inner.get(name)).collect()
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    pub async fn synced(&self) {
        let _ = self.synced.subscribe().wait_for(|&synced| synced).await;
    }

    /// Returns once the cache has been out of step for this long at a stretch.
    pub async fn unsynced_for(&self, duration: Duration) {
        loop {
            let _ = self.synced.subscribe().wait_for(|&synced| !synced).await;
            if timeout(duration, self.synced()).await.is_err() {
                return;
            }
        }
    }
}

impl Cache for NodeCache {
    type Object = Node;
    const PLURAL: &'static str = "nodes";

    fn collection() -> Collection {
        Collection::of::<v1::Node>(None)
    }

    fn key(node: &Node) -> &str {
        &node.name
    }

    fn version(node: &Node) -> &str {
        &node.resource_version
    }

    fn put(&self, node: Node) {
        self.inner.lock().put(node);
    }

    fn put_if_newer(&self, node: Node) {
        let mut inner = self.inner.lock();
        if inner
            .get(&node.name)
            .is_none_or(|known| !is_older(&node.resource_version, &known.resource_version))
        {
            inner.put(node);
        }
    }

    fn remove(&self, name: &str) {
        self.inner.lock().remove(name);
    }

    fn retain(&self, names: &HashSet<String>) {
        let mut inner = self.inner.lock();
        let gone: Vec<_> = inner.slots.keys().filter(|&name| !names.contains(&**name)).cloned().collect();
        for name in gone {
            inner.remove(&name);
        }
    }

    fn keys(&self) -> HashSet<String> {
        self.inner.lock().slots.keys().map(|name| name.to_string()).collect()
    }

    fn len(&self) -> usize {
        self.inner.lock().slots.len()
    }

    fn set_synced(&self, synced: bool) {
        self.synced.send_replace(synced);
    }

    fn cached_version(&self, name: &str) -> Option<String> {
        self.get(name).map(|node| node.resource_version.clone())
    }
}

impl Inner {
    fn get(&self, name: &str) -> Option<Arc<Node>> {
        self.slots.get(name)?.node()
    }

    fn index_entry(&self, node: &Node) -> Option<(Box<str>, Box<str>)> {
        let instance_id = self.provider.as_ref()?.instance_id(node.provider_id.as_ref()?)?;
        Some((instance_id.into(), node.name.as_str().into()))
    }

    fn put(&mut self, node: Node) {
        let Some(known) = self.get(&node.name).filter(|known| known.uid == node.uid) else {
            return self.add(node);
        };
        if known.provider_id != node.provider_id {
            self.unindex(&known);
            self.holders.extend(self.index_entry(&node));
        }
        if let Some(slot) = self.slots.get(node.name.as_str())
            && slot.update(node)
        {
            self.any_change.send_replace(());
        }
    }

    /// Adds a node. An earlier Node of this name counts as deleted.
    fn add(&mut self, node: Node) {
        let name = Box::<str>::from(node.name.as_str());
        self.remove(&name);
        self.holders.extend(self.index_entry(&node));
        let slot = Slot::new(node);
        self.subscribers.retain(|subscriber| subscriber.send(slot.watch()).is_ok());
        self.slots.insert(name, slot);
        self.any_change.send_replace(());
    }

    fn remove(&mut self, name: &str) {
        if let Some(node) = self.get(name) {
            self.unindex(&node);
        }
        if let Some(slot) = self.slots.remove(name) {
            slot.delete();
            self.any_change.send_replace(());
        }
    }

    fn unindex(&mut self, node: &Node) {
        if let Some(entry) = self.index_entry(node) {
            self.holders.remove(&entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use ccm_provider::{Factory, Setup};
    use futures::FutureExt;

    use super::*;

    fn node(name: &str, uid: &str, version: u32) -> Node {
        Node { name: name.into(), uid: uid.into(), resource_version: version.to_string(), ..Node::default() }
    }

    fn has_changed(watch: &mut NodeWatch) -> bool {
        watch.changed().now_or_never().is_some()
    }

    #[test]
    fn each_subscriber_sees_every_node_and_every_change_but_no_heartbeat() {
        let cache = NodeCache::default();
        cache.put(node("a", "1", 1));
        let mut first = cache.subscribe();
        let mut second = cache.subscribe();
        drop(cache.subscribe());
        let mut watches = [first.try_recv().unwrap(), second.try_recv().unwrap()];

        cache.put_if_newer(node("a", "1", 2));
        assert_eq!(watches.each_mut().map(has_changed), [false; 2]);
        assert_eq!(watches[0].node().unwrap().resource_version, "2");
        cache.put_if_newer(Node { keep: true, ..node("a", "1", 3) });
        assert_eq!(watches.each_mut().map(has_changed), [true; 2]);
        assert_eq!(watches.each_mut().map(has_changed), [false; 2]);

        cache.put_if_newer(node("a", "2", 4));
        assert!(watches.iter_mut().all(|watch| has_changed(watch) && watch.node().is_none()));
        for subscription in [&mut first, &mut second] {
            assert_eq!(subscription.try_recv().unwrap().node().unwrap().uid, "2");
        }
    }

    #[test]
    fn only_a_list_goes_back_in_time_and_a_reply_adds_no_node() {
        type Source = fn(&NodeCache, Node);
        let (list, watch, reply): (Source, Source, Source) =
            (NodeCache::put, NodeCache::put_if_newer, NodeCache::update);
        for (source, incoming, expected) in [
            (list, node("a", "1", 9), "a/1/9"),
            (watch, node("a", "1", 9), "a/1/10"),
            (watch, node("a", "2", 11), "a/2/11"),
            (reply, node("a", "1", 9), "a/1/10"),
            (reply, node("a", "1", 11), "a/1/11"),
            (reply, node("a", "2", 11), "a/1/10"),
            (reply, node("b", "3", 11), "a/1/10"),
        ] {
            let cache = NodeCache::default();
            cache.put(node("a", "1", 10));
            source(&cache, incoming);
            let held =
                cache.nodes().into_iter().map(|n| format!("{}/{}/{}", n.name, n.uid, n.resource_version));
            assert_eq!(Vec::from_iter(held), [expected]);
        }
    }

    #[tokio::test]
    async fn the_holders_of_an_instance_follow_writes_and_deletions() {
        let cache = NodeCache::default();
        let bound =
            |name, id: &str| Node { provider_id: Some(format!("fake:///{id}")), ..node(name, name, 2) };
        let holders = |id| cache.holders(id).iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        cache.put(bound("a", "x"));
        cache.put(node("b", "b", 1));
        cache.index_with(ccm_fake::Fake::default().build(&mut Setup::default()).await.unwrap());
        cache.put(bound("c", "x2"));
        assert_eq!(holders("x"), ["a"]);

        cache.update(bound("b", "x"));
        assert_eq!(holders("x"), ["a", "b"]);
        cache.put(node("a", "replaced", 3));
        assert_eq!(holders("x"), ["b"]);
        cache.retain(&HashSet::from(["c".to_owned()]));
        assert_eq!((holders("x").len(), holders("x2").len(), cache.len()), (0, 1, 1));
    }
}
