//! Counts what `--dry-run` finds in its first look at each node, and logs that once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::rules::{Outlook, Tally};
use crate::kubernetes::nodes::{Node, NodeCache};

/// The names of the nodes that are still to be looked at, by UID, and the counts so far. The default counts nothing.
#[derive(Default)]
pub struct FirstPass(Mutex<(HashMap<String, String>, Tally)>);

impl FirstPass {
    pub fn over(nodes: &[Arc<Node>]) -> Self {
        if nodes.is_empty() {
            log(&Tally::default());
        }
        let remaining = nodes.iter().map(|node| (node.uid.clone(), node.name.clone())).collect();
        Self(Mutex::new((remaining, Tally::default())))
    }

    pub fn note(&self, uid: &str, outlook: Outlook) {
        let (remaining, tally) = &mut *self.0.lock();
        if remaining.remove(uid).is_none() {
            return;
        }
        tally.add(outlook);
        if remaining.is_empty() {
            log(tally);
        }
    }

    pub fn forget_deleted(&self, nodes: &NodeCache) {
        let (remaining, tally) = &mut *self.0.lock();
        if remaining.is_empty() {
            return;
        }
        remaining.retain(|uid, name| nodes.get(name).is_some_and(|node| node.uid == *uid));
        if remaining.is_empty() {
            log(tally);
        }
    }
}

fn log(tally: &Tally) {
    if tally.is_inconclusive() {
        tracing::warn!("dry run: the first pass is inconclusive: {tally}");
    } else {
        tracing::info!("dry run: the first pass is done: {tally}");
    }
}
