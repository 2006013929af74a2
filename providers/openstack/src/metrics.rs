//! Metrics of Nova and Neutron calls, under upstream's names.

use std::time::Duration;

use prometheus_client::{
    encoding::text::encode_registry,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Label = [(&'static str, &'static str); 1];

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    durations: Family<Label, Histogram, fn() -> Histogram>,
    requests: Family<Label, Counter>,
    errors: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.025, 2.0, 11));
        let (durations, requests, errors) =
            (Family::new_with_constructor(histogram), Family::default(), Family::default());
        let mut registry = Registry::with_prefix("openstack_api");
        registry.register("request_duration_seconds", "Latency of calls", durations.clone());
        registry.register("requests", "Calls made", requests.clone());
        registry.register("request_errors", "Calls that failed", errors.clone());
        Self { registry, durations, requests, errors }
    }
}

impl Metrics {
    pub fn count(&self, request: &'static str, elapsed: Duration, has_failed: bool) {
        let label = [("request", request)];
        self.durations.get_or_create(&label).observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&label).inc();
        self.errors.get_or_create(&label).inc_by(has_failed.into());
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.registry);
        text
    }
}
