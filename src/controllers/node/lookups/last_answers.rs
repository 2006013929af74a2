//! What the last lookup of each node showed.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use crate::{
    controllers::node::rules::witness::LastAnswer,
    kubernetes::{
        follow::Cache,
        nodes::{Node, NodeCache},
    },
};

/// The last answer for each node, by UID. A node that was found in good time, and was never a witness, has no
/// entry.
#[derive(Default)]
pub struct LastAnswers(Mutex<HashMap<String, Entry>>);

#[derive(Clone, Copy, Default, PartialEq)]
struct Entry {
    last_answer: LastAnswer,
    bad_lookups: u32,
}

impl LastAnswers {
    pub fn of(&self, node: &Node) -> LastAnswer {
        self.entry(node).last_answer
    }

    /// How many of the node's own lookups in a row have failed or been slow.
    pub fn bad_lookups(&self, node: &Node) -> u32 {
        self.entry(node).bad_lookups
    }

    pub fn note(&self, node: &Node, last_answer: LastAnswer) {
        let entry = self.entry(node);
        if (entry.last_answer, last_answer) != (LastAnswer::Witnessed, LastAnswer::Found) {
            self.set(node, Entry { last_answer, ..entry });
        }
    }

    pub fn note_lookup(&self, node: &Node, was_bad: bool) {
        let entry = self.entry(node);
        let bad_lookups = if was_bad { entry.bad_lookups.saturating_add(1) } else { 0 };
        self.set(node, Entry { bad_lookups, ..entry });
    }

    /// Drops the entries of deleted nodes. Most nodes with an entry are deleted soon after, so the entries would
    /// grow for ever.
    pub fn forget_deleted(&self, nodes: &NodeCache) {
        let mut entries = self.0.lock();
        if entries.len() > 2 * nodes.len() {
            let existing: HashSet<_> = nodes.nodes().iter().map(|node| node.uid.clone()).collect();
            entries.retain(|uid, _| existing.contains(uid));
        }
    }

    fn entry(&self, node: &Node) -> Entry {
        self.0.lock().get(&node.uid).copied().unwrap_or_default()
    }

    fn set(&self, node: &Node, entry: Entry) {
        if entry == Entry::default() {
            self.0.lock().remove(&node.uid);
        } else {
            self.0.lock().insert(node.uid.clone(), entry);
        }
    }
}
