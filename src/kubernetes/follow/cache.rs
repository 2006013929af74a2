//! What a list and a watch need of the cache that they fill.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use crate::kubernetes::client::Collection;

/// Every object of one kind in the cluster, by key.
pub trait Cache: Send + Sync {
    /// The part of the kind that is kept. It must take any object that the API server stores, since one
    /// that fails would fail the whole list.
    type Object: DeserializeOwned + Send + Sync;
    /// The kind, as the log names it.
    const PLURAL: &'static str;

    fn collection() -> Collection;
    /// The object's name, with its namespace if it has one.
    fn key(object: &Self::Object) -> &str;
    fn version(object: &Self::Object) -> &str;

    /// Records an object from a list, whatever its version: etcd may have been restored.
    fn put(&self, object: Self::Object);
    /// Records an object from the watch, which may lag behind our own writes.
    fn put_if_newer(&self, object: Self::Object);
    fn remove(&self, key: &str);
    fn retain(&self, keys: &HashSet<String>);

    fn keys(&self) -> HashSet<String>;
    fn len(&self) -> usize;
    fn cached_version(&self, key: &str) -> Option<String>;

    /// Whether the cache holds a complete list, and has missed no change since.
    fn set_synced(&self, is_synced: bool);
    /// Called for each list or watch that fails, and for each watch that proves to work.
    fn note_attempt(&self, _has_worked: bool) {}
}

/// Whether one resourceVersion is older than another. One that is no number counts as newer, which costs a conflict
/// at worst.
pub fn is_older(version: &str, other: &str) -> bool {
    let number = |version: &str| version.parse::<u128>().ok();
    number(version).zip(number(other)).is_some_and(|(version, other)| version < other)
}
