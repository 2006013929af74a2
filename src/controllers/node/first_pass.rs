//! Counts what `--dry-run` finds in its first look at each node, and logs that once.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::rules::{Outlook, Tally};
use crate::kubernetes::nodes::Node;

/// The UIDs that are still to be looked at, and the counts so far. The default counts nothing.
#[derive(Default)]
pub struct FirstPass(Mutex<(HashSet<String>, Tally)>);

impl FirstPass {
    pub fn over(nodes: &[Arc<Node>]) -> Self {
        if nodes.is_empty() {
            log(&Tally::default());
        }
        Self(Mutex::new((nodes.iter().map(|node| node.uid.clone()).collect(), Tally::default())))
    }

    /// `None` is for a Node that was deleted.
    pub fn note(&self, uid: &str, outlook: Option<Outlook>) {
        let (remaining, tally) = &mut *self.0.lock();
        if !remaining.remove(uid) {
            return;
        }
        if let Some(outlook) = outlook {
            tally.add(outlook);
        }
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
