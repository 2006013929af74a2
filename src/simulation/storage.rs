//! The API server's objects, with paged lists and watches from a version.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

/// A change, as a watch delivers it.
#[derive(Clone)]
pub struct Change {
    version: usize,
    collection: String,
    pub line: String,
    pub deliver_at: Instant,
}

struct Watcher {
    collection: String,
    since: usize,
    sender: mpsc::UnboundedSender<Change>,
}

#[derive(Default)]
pub struct Storage {
    /// By path.
    pub objects: BTreeMap<String, Value>,
    /// A server may end a page early, whatever was asked for.
    pub largest_page: Option<usize>,
    changes: Vec<Change>,
    watchers: Vec<Watcher>,
    /// Nothing older can be watched or paged from.
    oldest_version: usize,
    /// The version and the remaining objects of each list, by continue token.
    open_lists: BTreeMap<usize, (usize, Vec<Value>)>,
    lists_opened: usize,
}

pub struct Backup(BTreeMap<String, Value>, usize);

impl Storage {
    pub fn all(&self, collection: &str) -> impl Iterator<Item = &Value> {
        self.objects.range(format!("{collection}/")..format!("{collection}0")).map(|(_, object)| object)
    }

    /// Writes an object, or deletes it.
    pub fn put(&mut self, path: &str, object: Option<Value>, deliver_at: Instant) -> Value {
        let version = self.changes.len() + 1;
        let kind = if object.is_some() { "MODIFIED" } else { "DELETED" };
        let mut object = object.or_else(|| self.objects.remove(path)).unwrap();
        object["metadata"]["resourceVersion"] = version.to_string().into();
        if kind != "DELETED" {
            self.objects.insert(path.into(), object.clone());
        }
        let collection = path.rsplit_once('/').unwrap().0.into();
        let change = Change { version, collection, line: line(kind, &object), deliver_at };
        self.watchers
            .retain(|watcher| !watcher.wants(&change) || watcher.sender.send(change.clone()).is_ok());
        self.changes.push(change);
        object
    }

    /// `None` if the token has expired.
    pub fn list(&mut self, collection: &str, limit: usize, token: Option<usize>) -> Option<Value> {
        let limit = limit.min(self.largest_page.unwrap_or(limit));
        // Only the count of the rest is needed here, since no client pages on from a single object.
        let most = if limit == 1 { 1 } else { usize::MAX };
        let (version, mut items) = match token {
            Some(token) => self.open_lists.get(&token)?.clone(),
            None => (self.changes.len(), self.all(collection).take(most).cloned().collect()),
        };
        let count = if token.is_some() { items.len() } else { self.all(collection).count() };
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if count > limit {
            self.lists_opened += 1;
            self.open_lists.insert(self.lists_opened, (version, items.split_off(limit)));
            metadata["continue"] = self.lists_opened.to_string().into();
            metadata["remainingItemCount"] = (count - limit).into();
        }
        Some(json!({"metadata": metadata, "items": items}))
    }

    /// Version 0 starts with the objects as they are. One from the future is no error, as in a real server.
    pub fn watch(&mut self, collection: &str, since: usize) -> mpsc::UnboundedReceiver<Change> {
        let (sender, changes) = mpsc::unbounded_channel();
        let send_now = |line| {
            let change =
                Change { version: 0, collection: collection.into(), line, deliver_at: Instant::now() };
            sender.send(change).unwrap();
        };
        if since == 0 {
            self.all(collection).for_each(|object| send_now(line("ADDED", object)));
        } else if since < self.oldest_version {
            send_now(line("ERROR", &json!({"status": "Failure", "code": 410, "message": "too old"})));
            return changes;
        }
        let since = if since == 0 { self.changes.len() } else { since };
        let watcher = Watcher { collection: collection.into(), since, sender };
        for change in self.changes.iter().skip(since).filter(|change| watcher.wants(change)) {
            watcher.sender.send(change.clone()).unwrap();
        }
        self.watchers.push(watcher);
        changes
    }

    pub fn end_watches(&mut self) {
        self.watchers.clear();
    }

    pub fn compact(&mut self) {
        self.oldest_version = self.changes.len();
        self.open_lists.clear();
        self.end_watches();
    }

    pub fn back_up(&self) -> Backup {
        Backup(self.objects.clone(), self.changes.len())
    }

    pub fn restore(&mut self, Backup(objects, version): Backup) {
        self.objects = objects;
        self.changes.truncate(version);
        self.compact();
    }
}

impl Watcher {
    fn wants(&self, change: &Change) -> bool {
        change.collection == self.collection && change.version > self.since
    }
}

fn line(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}
