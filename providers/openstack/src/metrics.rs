//! Metrics of Nova and Neutron calls, under upstream's names.

use std::time::Duration;

use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

const REQUESTS: [&str; 5] = ["flavor_get", "network_list", "port_list", "server_get", "server_list"];

type Label = [(&'static str, &'static str); 1];

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    durations: Family<Label, Histogram, fn() -> Histogram>,
    requests: Family<Label, Counter>,
    errors: Family<Label, Counter>,
    logins: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.025, 2.0, 11));
        let durations = Family::new_with_constructor(histogram);
        let requests = Family::<Label, Counter>::default();
        let errors = Family::<Label, Counter>::default();
        let logins = Family::<Label, Counter>::default();
        let mut registry = Registry::default();
        registry.register("openstack_api_request_duration_seconds", "Latency of calls", durations.clone());
        registry.register("openstack_api_requests", "Calls made", requests.clone());
        registry.register("openstack_api_request_errors", "Calls that failed", errors.clone());
        registry.register("ccm_cloud_logins", "Logins, by result", logins.clone());
        // An alert can see the first failure only if the series was there before it.
        for request in REQUESTS {
            requests.get_or_create(&[("request", request)]).inc_by(0);
            errors.get_or_create(&[("request", request)]).inc_by(0);
        }
        for result in ["accepted", "refused", "failed"] {
            logins.get_or_create(&[("result", result)]).inc_by(0);
        }
        Self { registry, durations, requests, errors, logins }
    }
}

impl Metrics {
    pub fn count(&self, request: &'static str, elapsed: Duration, has_failed: bool) {
        let label = [("request", request)];
        self.durations.get_or_create(&label).observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&label).inc();
        self.errors.get_or_create(&label).inc_by(has_failed.into());
    }

    pub fn count_login(&self, result: &'static str) {
        self.logins.get_or_create(&[("result", result)]).inc();
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
