//! The node controller's metrics.

use std::sync::{Arc, atomic::AtomicU64};

use ccm_provider::Answer;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::rules::Hold;
use crate::{
    kubernetes::nodes::Node,
    metrics::{GaugeGuard, add},
};

type Label = [(&'static str, &'static str); 1];

pub struct NodeMetrics {
    pub deletions: Counter,
    pub evictions: Counter,
    pub poll_failures: Counter,
    taint_removal_delay: Histogram,
    initial_sync_delay: Histogram,
    answers: Family<Label, Counter>,
    held: Family<Label, Gauge>,
    managed: Gauge,
    ignored: Gauge,
    skipped: Gauge,
    pub retrying: Gauge,
    uninitialized: Gauge,
    oldest_uninitialized: Gauge<f64, AtomicU64>,
}

impl NodeMetrics {
    pub fn new(r: &mut Registry) -> Self {
        let delay = || Histogram::new(exponential_buckets(1.0, 4.0, 6));
        let metrics = Self {
            taint_removal_delay: add(
                r,
                "node_controller_cloud_provider_taint_removal_delay_seconds",
                "From a Node's creation to the removal of its uninitialized taint",
                delay(),
            ),
            initial_sync_delay: add(
                r,
                "node_controller_initial_node_sync_delay_seconds",
                "From a Node's creation to the end of its initialization",
                delay(),
            ),
            deletions: add(r, "ccm_node_deletions", "Nodes deleted", Counter::default()),
            evictions: add(
                r,
                "ccm_node_evictions",
                "Nodes tainted so that their pods are evicted",
                Counter::default(),
            ),
            poll_failures: add(
                r,
                "ccm_cloud_poll_failures",
                "Polls for changes that failed",
                Counter::default(),
            ),
            answers: add(r, "ccm_cloud_answers", "Lookups of one node, by answer", Family::default()),
            held: add(
                r,
                "ccm_held_deletions",
                "Nodes kept although their instance seems gone",
                Family::default(),
            ),
            managed: add(r, "ccm_managed_nodes", "Nodes that are ours", Gauge::default()),
            ignored: add(
                r,
                "ccm_ignored_nodes",
                "Nodes of another cloud or region, or outside the selector",
                Gauge::default(),
            ),
            skipped: add(
                r,
                "ccm_skipped_nodes",
                "Untainted nodes that were never initialized",
                Gauge::default(),
            ),
            retrying: add(
                r,
                "ccm_retrying_nodes",
                "Nodes whose last lookup or write came to nothing",
                Gauge::default(),
            ),
            uninitialized: add(
                r,
                "ccm_uninitialized_nodes",
                "Nodes of ours with the taint",
                Gauge::default(),
            ),
            oldest_uninitialized: add(
                r,
                "ccm_oldest_uninitialized_node_age_seconds",
                "The age of the oldest of them",
                Gauge::default(),
            ),
        };
        // Each reason is shown from the start, at zero.
        for hold in Hold::ALL {
            metrics.held.get_or_create(&[("reason", hold.name())]).set(0);
        }
        for answer in ["found", "terminated", "absent", "not_ours", "ambiguous", "failed"] {
            metrics.answers.get_or_create(&[("answer", answer)]).inc_by(0);
        }
        metrics
    }

    pub fn set_counts(&self, managed: usize, ignored: usize) {
        self.managed.set(managed as i64);
        self.ignored.set(ignored as i64);
    }

    pub fn held(&self, hold: Hold) -> GaugeGuard {
        GaugeGuard::new(&self.held.get_or_create(&[("reason", hold.name())]))
    }

    pub fn skipped(&self) -> GaugeGuard {
        GaugeGuard::new(&self.skipped)
    }

    /// Records how long the node waited. Upstream has two delays, since it removes the taint before it writes
    /// addresses. Here they are the same.
    pub fn count_initialization(&self, node: &Node) {
        self.taint_removal_delay.observe(node.age_seconds());
        self.initial_sync_delay.observe(node.age_seconds());
    }

    pub fn count_answer(&self, answer: &Answer) {
        let name = match answer {
            Answer::Found(_) => "found",
            Answer::Terminated => "terminated",
            Answer::Absent(_) => "absent",
            Answer::NotOurs => "not_ours",
            Answer::Ambiguous(_) => "ambiguous",
            _ => "failed",
        };
        self.answers.get_or_create(&[("answer", name)]).inc();
    }

    pub fn set_uninitialized(&self, nodes: &[Arc<Node>]) {
        self.uninitialized.set(nodes.len() as i64);
        self.oldest_uninitialized.set(nodes.iter().map(|node| node.age_seconds()).fold(0.0, f64::max));
    }
}
