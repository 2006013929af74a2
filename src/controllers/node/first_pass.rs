//! Counts what `--dry-run` finds in its first look at each node, and logs that once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    controllers::preview::{PlanCounts, PlanStatus},
    kubernetes::nodes::{Node, NodeCache},
};

/// The names of the nodes that are still to be looked at, by UID, and the counts so far. The default counts nothing.
#[derive(Default)]
pub struct FirstPass(Mutex<(HashMap<String, String>, PlanCounts)>);

impl FirstPass {
    pub fn over(nodes: &[Arc<Node>]) -> Self {
        if nodes.is_empty() {
            log(&PlanCounts::default());
        }
        let remaining = nodes.iter().map(|node| (node.uid.clone(), node.name.clone())).collect();
        Self(Mutex::new((remaining, PlanCounts::default())))
    }

    pub fn note(&self, uid: &str, status: PlanStatus) {
        let (remaining, counts) = &mut *self.0.lock();
        if remaining.remove(uid).is_none() {
            return;
        }
        counts.add(status);
        if remaining.is_empty() {
            log(counts);
        }
    }

    pub fn forget_deleted(&self, nodes: &NodeCache) {
        let (remaining, counts) = &mut *self.0.lock();
        if remaining.is_empty() {
            return;
        }
        remaining.retain(|uid, name| nodes.get(name).is_some_and(|node| node.uid == *uid));
        if remaining.is_empty() {
            log(counts);
        }
    }
}

fn log(counts: &PlanCounts) {
    if counts.is_inconclusive() {
        tracing::warn!("dry run: the first pass is inconclusive: {counts}");
    } else {
        tracing::info!("dry run: the first pass is done: {counts}");
    }
}
