//! Carries a plan out. A permit never outlasts its route, so that nothing is left over after a kill.

use std::collections::{BTreeMap, HashMap};

use ccm_provider::route::{Found, Permit, Route, Routes};
use futures::{StreamExt, stream};

use super::{
    metrics::RouteMetrics,
    rules::{NodePlan, Plan},
};
use crate::{cloud::guard, kubernetes::client::Fence, text::printable};

/// No more than a provider can write within the deadline of one call.
const ROUTES_AT_ONCE: usize = 200;
const MACHINES_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Outcome {
    /// For each node of the plan, by UID, why its pods are out of reach.
    pub problems: BTreeMap<String, Option<String>>,
    /// Why the cloud could not be read, or a stale route could not be deleted.
    pub failure: Option<String>,
}

#[derive(Clone, Copy)]
enum Direction {
    Add,
    Remove,
}

pub struct Writer<'a> {
    pub cloud: &'a dyn Routes,
    pub fence: &'a Fence,
    pub metrics: &'a RouteMetrics,
}

/// The routes that were not written, each with the cause.
type Failures = HashMap<Route, String>;

impl Writer<'_> {
    pub async fn apply(&self, plan: &Plan) -> Outcome {
        let undeleted = self.delete(&plan.deletions).await;
        let (mut uncreated, mut creations) = (Failures::new(), Vec::new());
        for route in plan.nodes.values().flat_map(|node| &node.creations) {
            let is_in_the_way =
                |stale: &Route| (&stale.table, stale.destination) == (&route.table, route.destination);
            match undeleted.iter().find(|(stale, _)| is_in_the_way(stale)) {
                Some((_, cause)) => drop(uncreated.insert(route.clone(), cause.clone())),
                None => creations.push(route.clone()),
            }
        }
        uncreated.extend(self.write_routes(creations, Direction::Add).await);

        let finishing = Vec::from_iter(plan.nodes.values().map(|node| self.finish(node, &uncreated)));
        let problems: Vec<_> = stream::iter(finishing).buffered(MACHINES_AT_ONCE).collect().await;
        Outcome {
            problems: plan.nodes.keys().cloned().zip(problems).collect(),
            failure: undeleted.into_values().min(),
        }
    }

    async fn delete(&self, deletions: &[Found]) -> Failures {
        let (mut failures, mut routes) = (Failures::new(), Vec::new());
        for Found { route, permit, .. } in deletions {
            match permit {
                Some(permit) if let Err(cause) = self.write_permit(permit, Direction::Remove).await => {
                    failures.insert(route.clone(), cause);
                }
                _ => routes.push(route.clone()),
            }
        }
        failures.extend(self.write_routes(routes, Direction::Remove).await);
        failures
    }

    /// Grants a node's permits, and returns its problem.
    async fn finish(&self, node: &NodePlan, uncreated: &Failures) -> Option<String> {
        let mut problem =
            node.problem.clone().or(node.creations.iter().find_map(|route| uncreated.get(route).cloned()));
        for permit in &node.permits {
            let lacks_route = uncreated.keys().any(|route| route.destination == permit.range);
            if !lacks_route && let Err(cause) = self.write_permit(permit, Direction::Add).await {
                problem.get_or_insert(cause);
            }
        }
        problem
    }

    async fn write_routes(&self, mut routes: Vec<Route>, direction: Direction) -> Failures {
        routes.sort_by(|a, b| (&a.table, a.destination).cmp(&(&b.table, b.destination)));
        let by_table = routes.chunk_by(|a, b| a.table == b.table);
        let batches = Vec::from_iter(by_table.flat_map(|routes| routes.chunks(ROUTES_AT_ONCE)));
        let mut failures = Failures::new();
        for batch in batches {
            let (verb, results) = match direction {
                Direction::Add => {
                    ("create", guard(async { self.cloud.create(batch, self.fence).await }).await)
                }
                Direction::Remove => {
                    ("delete", guard(async { self.cloud.delete(batch, self.fence).await }).await)
                }
            };
            let mut results = results.unwrap_or_else(|cause| vec![Err(cause); batch.len()]);
            results.resize(batch.len(), Err("the provider gave no result".into()));
            for (route, result) in batch.iter().zip(results) {
                if let Err(cause) = self.note(&format!("{verb} {route}"), result) {
                    failures.insert(route.clone(), cause);
                }
            }
        }
        failures
    }

    async fn write_permit(&self, permit: &Permit, direction: Direction) -> Result<(), String> {
        let result = match direction {
            Direction::Add => guard(async { self.cloud.grant(permit, self.fence).await }).await,
            Direction::Remove => guard(async { self.cloud.revoke(permit, self.fence).await }).await,
        };
        self.note(&permit.change, result.flatten())
    }

    fn note(&self, change: &str, result: Result<(), String>) -> Result<(), String> {
        if result.is_ok() {
            tracing::info!("routes: done: {}", printable(change));
            self.metrics.changes.inc();
        } else {
            self.metrics.failures.inc();
        }
        result.map_err(|cause| format!("cannot {change}: {cause}"))
    }
}
