//! Every Service in the cluster, for one term as leader.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use ccm_provider::load_balancer::Service;
use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::{ServiceObject, metrics::ServiceMetrics};
use crate::kubernetes::{
    client::Collection,
    follow::{Cache, is_older},
};

/// The newest version of one Service. It closes when that Service is deleted.
pub type ServiceWatch = watch::Receiver<Arc<ServiceObject>>;

pub struct ServiceCache {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Gets a watch on each Service, as soon as that concerns us.
    new_watches: mpsc::UnboundedSender<ServiceWatch>,
    is_synced: watch::Sender<bool>,
    metrics: Arc<ServiceMetrics>,
}

struct Entry {
    object: Arc<ServiceObject>,
    /// The way to the Service's worker, or `None` for a Service that has never concerned us.
    sender: Option<watch::Sender<Arc<ServiceObject>>>,
    /// Whether the Service or the cloud has shown a load balancer. Only the end of a cleanup clears this.
    may_have_a_load_balancer: bool,
    /// Whether the poll has named the Service, and its worker has not seen that yet.
    has_changed_in_cloud: bool,
}

impl ServiceCache {
    pub fn new(metrics: Arc<ServiceMetrics>) -> (Self, mpsc::UnboundedReceiver<ServiceWatch>) {
        let (new_watches, receiver) = mpsc::unbounded_channel();
        let is_synced = watch::Sender::new(false);
        (Self { entries: Mutex::default(), new_watches, is_synced, metrics }, receiver)
    }

    /// The Services that want a load balancer, or may still have one.
    pub fn services(&self) -> Vec<Arc<Service>> {
        let entries = self.entries.lock();
        let concerned = entries.values().filter(|entry| entry.may_have_a_load_balancer);
        concerned.map(|entry| entry.object.service.clone()).collect()
    }

    pub fn all_services(&self) -> Vec<Arc<Service>> {
        self.entries.lock().values().map(|entry| entry.object.service.clone()).collect()
    }

    pub fn may_have_a_load_balancer(&self, object: &ServiceObject) -> bool {
        self.entries.lock().get(&object.key).is_some_and(|entry| entry.may_have_a_load_balancer)
    }

    /// Notes that the cloud has something for the Services with these UIDs, whatever they show.
    pub fn note_in_the_cloud(&self, uids: &HashSet<String>) {
        for entry in self.entries.lock().values_mut() {
            if !entry.may_have_a_load_balancer && uids.contains(&entry.object.uid) {
                entry.may_have_a_load_balancer = true;
                self.send(entry);
            }
        }
    }

    pub fn note_changed_in_cloud(&self, uids: &HashSet<String>) {
        for entry in self.entries.lock().values_mut() {
            if uids.contains(&entry.object.uid) {
                entry.has_changed_in_cloud = true;
                self.send(entry);
            }
        }
    }

    /// Whether the poll has named this Service since the last call.
    pub fn take_change_in_cloud(&self, object: &ServiceObject) -> bool {
        let mut entries = self.entries.lock();
        entries.get_mut(&object.key).is_some_and(|entry| std::mem::take(&mut entry.has_changed_in_cloud))
    }

    /// Notes that nothing is left to do for this version of the Service.
    pub fn note_finished(&self, object: &ServiceObject) {
        if let Some(entry) = self.entries.lock().get_mut(&object.key)
            && entry.object.resource_version == object.resource_version
            && !entry.object.shows_a_load_balancer()
        {
            entry.may_have_a_load_balancer = false;
            self.send(entry);
        }
    }

    /// Records a Service from the reply to a write. Only the watch adds and replaces Services.
    pub fn update(&self, object: Arc<ServiceObject>) {
        if let Some(entry) = self.entries.lock().get_mut(&object.key)
            && entry.object.uid == object.uid
            && !is_older(&object.resource_version, &entry.object.resource_version)
        {
            self.announce(entry, object);
        }
    }

    pub async fn synced(&self) {
        let _ = self.is_synced.subscribe().wait_for(|&is_synced| is_synced).await;
    }

    fn announce(&self, entry: &mut Entry, object: Arc<ServiceObject>) {
        let has_changed = object.resource_version != entry.object.resource_version
            || object.service != entry.object.service;
        entry.may_have_a_load_balancer |= object.shows_a_load_balancer();
        entry.object = object;
        if has_changed || entry.sender.is_none() {
            self.send(entry);
        }
    }

    /// Wakes the Service's worker, or has one started if it needs one.
    fn send(&self, entry: &mut Entry) {
        if let Some(sender) = &entry.sender {
            sender.send_replace(entry.object.clone());
        } else if entry.may_have_a_load_balancer {
            let (sender, receiver) = watch::channel(entry.object.clone());
            entry.sender = Some(sender);
            // The receiver is gone only once the term is over.
            let _ = self.new_watches.send(receiver);
        }
    }
}

impl Cache for ServiceCache {
    type Object = ServiceObject;
    const PLURAL: &'static str = "Services";

    fn collection() -> Collection {
        Collection::of::<v1::Service>(None)
    }

    fn key(object: &ServiceObject) -> &str {
        &object.key
    }

    fn version(object: &ServiceObject) -> &str {
        &object.resource_version
    }

    fn put(&self, object: ServiceObject) {
        let object = Arc::new(object);
        let mut entries = self.entries.lock();
        let new_entry = || Entry {
            object: object.clone(),
            sender: None,
            may_have_a_load_balancer: false,
            has_changed_in_cloud: false,
        };
        let entry = entries.entry(object.key.clone()).or_insert_with(new_entry);
        // An earlier Service of this name counts as deleted.
        if entry.object.uid != object.uid {
            *entry = new_entry();
        }
        self.announce(entry, object);
    }

    fn put_if_newer(&self, object: ServiceObject) {
        // The reply to the write that ends a Service has the version before that write, so that one is no news.
        let version = &object.resource_version;
        if self
            .cached_version(&object.key)
            .is_none_or(|known| known != *version && !is_older(version, &known))
        {
            self.put(object);
        }
    }

    fn remove(&self, key: &str) {
        self.entries.lock().remove(key);
    }

    fn retain(&self, keys: &HashSet<String>) {
        self.entries.lock().retain(|key, _| keys.contains(key));
    }

    fn keys(&self) -> HashSet<String> {
        self.entries.lock().keys().cloned().collect()
    }

    fn len(&self) -> usize {
        self.entries.lock().len()
    }

    fn cached_version(&self, key: &str) -> Option<String> {
        self.entries.lock().get(key).map(|entry| entry.object.resource_version.clone())
    }

    fn set_synced(&self, is_synced: bool) {
        self.is_synced.send_replace(is_synced);
    }

    fn note_attempt(&self, has_worked: bool) {
        self.metrics.note_watch(has_worked);
    }
}

/// A standby watches no Service, and so has no fault and no orphan to show.
impl Drop for ServiceCache {
    fn drop(&mut self) {
        self.metrics.note_watch(true);
        self.metrics.set_orphans(0);
    }
}
