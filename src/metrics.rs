//! Prometheus metrics. Dashboards depend on these names, and every label set is closed.

use std::sync::atomic::AtomicU64;

use ccm_provider::Answer;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::{Metric, Registry},
};

use crate::{
    cloud::Cloud,
    controllers::node::rules::Hold,
    kubernetes::nodes::{Node, NodeCache},
};

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    pub deletions: Counter,
    pub leading: Gauge,
    taint_removal_delay: Histogram,
    initial_sync_delay: Histogram,
    answers: Family<Label, Counter>,
    held: Family<Label, Gauge>,
    skipped: Gauge,
    uninitialized: Gauge,
    oldest_uninitialized: Gauge<f64, AtomicU64>,
    config_valid: Gauge,
}

/// Adds one to a gauge for as long as it lives, so that a term's end leaves nothing behind.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(lease_name: Option<&str>) -> Self {
        let mut registry = Registry::default();
        let r = &mut registry;
        r.register("ccm_build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let leaders: Family<[(&str, String); 1], Gauge> =
            add(r, "leader_election_master_status", "1 while this replica leads", Family::default());
        let delay = || Histogram::new(exponential_buckets(1.0, 4.0, 6));
        let metrics = Self {
            leading: leaders.get_or_create_owned(&[("name", lease_name.unwrap_or_default().to_owned())]),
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
            answers: add(r, "ccm_cloud_answers", "Lookups of one node, by answer", Family::default()),
            held: add(
                r,
                "ccm_held_deletions",
                "Nodes kept although their instance seems gone",
                Family::default(),
            ),
            skipped: add(
                r,
                "ccm_skipped_nodes",
                "Untainted nodes that were never initialized",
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
            config_valid: add(
                r,
                "ccm_cloud_config_valid",
                "0 while a changed config is refused",
                Gauge::default(),
            ),
            registry,
        };
        Hold::ALL.into_iter().for_each(|hold| drop(metrics.held(hold)));
        metrics
    }

    pub fn held(&self, hold: Hold) -> Counted {
        Counted::new(&self.held.get_or_create(&[("reason", hold.name())]))
    }

    pub fn skipped(&self) -> Counted {
        Counted::new(&self.skipped)
    }

    /// Upstream removes the taint before it writes addresses. Here the two delays are the same.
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

    /// OpenMetrics text.
    pub fn render(&self, cache: &NodeCache, cloud: &Cloud, is_ours: impl Fn(&Node) -> bool) -> String {
        let mut waiting = cache.nodes();
        waiting.retain(|node| node.is_uninitialized() && is_ours(node));
        self.uninitialized.set(waiting.len() as i64);
        self.oldest_uninitialized.set(waiting.iter().map(|node| node.age_seconds()).fold(0.0, f64::max));
        self.config_valid.set(cloud.problem.borrow().is_none().into());

        let mut text = cloud.factory.metrics();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
