//! The route controller's metrics. They exist only under `--manage-routes`.

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

use crate::metrics::add;

pub struct RouteMetrics {
    pub unrouted: Gauge,
    pub foreign: Gauge,
    pub changes: Counter,
    pub failures: Counter,
}

impl RouteMetrics {
    pub fn new(registry: &mut Registry) -> Self {
        Self {
            unrouted: add(
                registry,
                "ccm_nodes_without_routes",
                "Nodes whose pods have no working route",
                Gauge::default(),
            ),
            foreign: add(
                registry,
                "ccm_foreign_routes",
                "Routes into the pod range that are kept as not ours",
                Gauge::default(),
            ),
            changes: add(
                registry,
                "ccm_route_changes",
                "Changes to routes that were made",
                Counter::default(),
            ),
            failures: add(
                registry,
                "ccm_route_failures",
                "Reads and changes of routes that failed",
                Counter::default(),
            ),
        }
    }
}
