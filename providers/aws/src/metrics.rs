//! Metrics of EC2 calls, under upstream's names.

use std::time::Duration;

use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// A call's name in EC2, and in upstream's metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operation(pub &'static str, pub &'static str);

pub const INSTANCES: Operation = Operation("DescribeInstances", "describe_instance");
pub const ZONES: Operation = Operation("DescribeAvailabilityZones", "describe_availability_zones");
pub const TOPOLOGY: Operation = Operation("DescribeInstanceTopology", "describe_instance_topology");

type Label = [(&'static str, &'static str); 1];

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    durations: Family<Label, Histogram, fn() -> Histogram>,
    /// The calls that failed. It is a gauge that only rises, since upstream's name lacks the `_total` that a
    /// counter would be given.
    errors: Family<Label, Gauge>,
    throttled: Family<Label, Counter>,
    logins: Family<Label, Counter>,
    statuses: Family<[(&'static str, String); 3], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram =
            || Histogram::new([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0]);
        let durations = Family::new_with_constructor(histogram);
        let errors = Family::default();
        let throttled = Family::default();
        let statuses = Family::default();
        let mut all = Registry::default();
        let logins = Family::default();
        all.register("ccm_cloud_logins", "Fetches of credentials, by result", logins.clone());
        let registry = all.sub_registry_with_prefix("cloudprovider_aws_api");
        registry.register("request_duration_seconds", "Latency of calls that succeeded", durations.clone());
        registry.register("request_errors", "Calls that failed", errors.clone());
        registry.register("throttled_requests", "Calls that were throttled", throttled.clone());
        registry.register("response_status", "Replies with an error status", statuses.clone());
        let metrics = Self { registry: all, durations, errors, throttled, logins, statuses };
        // An alert can see the first failure only if the series was there before it.
        for Operation(name, request) in [INSTANCES, ZONES, TOPOLOGY] {
            metrics.errors.get_or_create(&[("request", request)]).set(0);
            metrics.throttled.get_or_create(&[("operation_name", name)]).inc_by(0);
        }
        for result in ["accepted", "refused", "failed"] {
            metrics.logins.get_or_create(&[("result", result)]).inc_by(0);
        }
        metrics
    }
}

impl Metrics {
    pub fn count_success(&self, Operation(_, request): Operation, elapsed: Duration) {
        self.durations.get_or_create(&[("request", request)]).observe(elapsed.as_secs_f64());
    }

    pub fn count_failure(
        &self,
        Operation(name, request): Operation,
        status: Option<u16>,
        is_throttled: bool,
    ) {
        self.errors.get_or_create(&[("request", request)]).inc();
        if is_throttled {
            self.throttled.get_or_create(&[("operation_name", name)]).inc();
        }
        if let Some(status @ 400..600) = status {
            let labels =
                [("service", "EC2".into()), ("operation", name.into()), ("status_code", status.to_string())];
            self.statuses.get_or_create(&labels).inc();
        }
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
