//! Counts the machines that go down together.
//!
//! A taint ignores disruption budgets, and the pace at which Kubernetes evicts from a failing zone. So where many go
//! at once, evictions are left to Kubernetes.

use std::{collections::HashMap, time::Duration};

use ccm_provider::{Answer, State};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::rules::is_down;
use crate::kubernetes::nodes::{Node, Ready};

/// The time within which shutdowns count as one event. After it, Kubernetes evicts the pods by itself.
const AT_ONCE: Duration = Duration::from_secs(300);
/// So many shutdowns never count as many. It is a fifth of 50 nodes, from which Kubernetes calls a cluster large.
const FEW: usize = 10;

#[derive(Default)]
pub struct Shutdowns(Mutex<RecentShutdowns>);

#[derive(Default)]
struct RecentShutdowns {
    /// When each node's machine was first found down, by UID. A Node that is deleted goes on counting.
    times: HashMap<String, Instant>,
    last_pruned: Option<Instant>,
    are_many: bool,
}

impl Shutdowns {
    /// Notes an answer, and returns [`Observation::is_mass_shutdown`](super::rules::Observation).
    pub fn note(&self, node: &Node, answer: &Answer, cluster_size: usize) -> bool {
        let mut recent = self.0.lock();
        if matches!(answer, Answer::Found(instance) if instance.state == State::Running) {
            recent.times.remove(&node.uid);
        }
        if !is_down(answer) {
            return false;
        }
        // A node that is `Unknown` already may have been off for days.
        if node.ready != Ready::Unknown {
            recent.times.entry(node.uid.clone()).or_insert_with(Instant::now);
        }
        if recent.last_pruned.is_none_or(|time| time.elapsed() >= Duration::from_secs(1)) {
            recent.times.retain(|_, time| time.elapsed() < AT_ONCE);
            recent.last_pruned = Some(Instant::now());
        }
        let are_many = recent.times.len() > FEW.max(cluster_size / 5);
        if are_many && !recent.are_many {
            tracing::warn!(
                "over a fifth of the cluster's machines went down at once, so no pod is evicted early"
            );
        }
        recent.are_many = are_many;
        are_many
    }
}
