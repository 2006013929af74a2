//! Registering and holding metrics.

use prometheus_client::{
    metrics::gauge::Gauge,
    registry::{Metric, Registry},
};

/// Adds one to a gauge for as long as it lives, so that a term's end leaves nothing behind.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Registers a metric, and returns it.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
