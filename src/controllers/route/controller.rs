//! Decides when a pass is made, and remembers the nodes that have left.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{
    Backoff, Leadership, Provider, async_trait,
    route::{self, Survey, Target},
};
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    apply::{Outcome, Writer},
    metrics::RouteMetrics,
    preview::{Preview, survey},
    reporter::{Findings, Reporter},
    rules::decide,
    view::{Scope, View},
};
use crate::{
    controllers::{Controller, Shared, Term},
    kubernetes::nodes::Node,
    task::spawn_scoped,
};

/// Nodes that join together get their ranges moments apart, and this lets one write take them all.
const GATHERING: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Conditions and Events are looked after this often, which costs no cloud call.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

pub struct RouteController {
    shared: Arc<Shared>,
    scope: Scope,
    refresh: Duration,
    metrics: RouteMetrics,
}

/// What one term remembers between passes.
#[derive(Default)]
struct Memory {
    view: View,
    /// Deleted nodes that may still have routes. Their machines may live on, and would pass for strangers.
    former: Vec<route::Node>,
    findings: Findings,
    logged: Preview,
}

impl RouteController {
    pub fn new(shared: Arc<Shared>, scope: Scope, refresh: Duration, registry: &mut Registry) -> Self {
        Self { shared, scope, refresh, metrics: RouteMetrics::new(registry) }
    }

    async fn lead(self: Arc<Self>, term: Term) -> Infallible {
        let Shared { nodes: cache, cloud, .. } = &*self.shared;
        let (mut node_changes, mut rebuilt) = (cache.changes(), cloud.provider.subscribe());
        let (mut memory, mut reporter) =
            (Memory::default(), Reporter::new(&self.shared, &term, &self.metrics));
        let mut backoff = Backoff::new(2 * SHORTEST_PAUSE, self.refresh);
        let (mut due, mut quiet_until) = (Instant::now(), Instant::now());
        loop {
            cache.synced().await;
            node_changes.mark_unchanged();
            let (nodes, provider) = (cache.nodes(), cloud.current().unwrap_or(term.provider.clone()));
            let view = View::of(nodes.iter().map(AsRef::as_ref), &self.scope, &*provider);
            if view != memory.view || Instant::now() >= due {
                memory.move_on_to(view, &nodes);
                let is_settled = self.pass(&mut memory, &*provider, &nodes, &term).await;
                if is_settled {
                    backoff.reset();
                }
                due = Instant::now() + if is_settled { self.refresh } else { backoff.next_delay() };
                quiet_until = Instant::now() + SHORTEST_PAUSE;
            }
            // Writes that the fence stopped are no fault of a node's.
            if term.fence.holds() && !reporter.report(&cache.nodes(), &memory.findings).await {
                quiet_until = Instant::now() + SHORTEST_PAUSE;
            }
            drop(nodes);
            tokio::select! {
                biased;
                Ok(()) = rebuilt.changed() => due = Instant::now(),
                Ok(()) = node_changes.changed() => sleep(GATHERING).await,
                () = sleep_until(due.min(Instant::now() + REPORT_PERIOD)) => {}
            }
            sleep_until(quiet_until).await;
        }
    }

    /// Returns whether nothing is left to try again.
    async fn pass(
        &self,
        memory: &mut Memory,
        provider: &dyn Provider,
        nodes: &[Arc<Node>],
        term: &Term,
    ) -> bool {
        let mut view = memory.view.clone();
        view.cluster.nodes.extend_from_slice(&memory.former);
        let survey = match survey(provider, &view).await {
            Ok(survey) => survey,
            Err(cause) => {
                self.metrics.failures.inc();
                let ranged = view.cluster.nodes.iter().filter(|node| !node.pod_cidrs.is_empty());
                let problems = ranged.map(|node| (node.uid.clone(), Some(cause.clone()))).collect();
                memory.findings.outcome = Outcome { problems, failure: Some(cause) };
                memory.findings.is_surveyed = false;
                return false;
            }
        };
        memory.forget_those_without_routes(&survey);

        let plan = decide(&view, &survey);
        let outcome = match provider.routes().filter(|_| !self.shared.dry_run) {
            Some(cloud) => {
                Writer { cloud: &*cloud, fence: &term.fence, metrics: &self.metrics }.apply(&plan).await
            }
            None => {
                let preview = Preview::of(&plan, nodes.iter().map(AsRef::as_ref));
                if preview != memory.logged {
                    preview.log();
                    memory.logged = preview;
                }
                let problems = plan.nodes.iter().map(|(uid, node)| (uid.clone(), node.problem.clone()));
                Outcome { problems: problems.collect(), failure: None }
            }
        };
        let is_settled = outcome.failure.is_none() && outcome.problems.values().all(Option::is_none);
        memory.findings = Findings { outcome, is_surveyed: true, foreign: plan.foreign };
        is_settled
    }
}

#[async_trait]
impl Controller for RouteController {
    async fn run(self: Arc<Self>, term: Term) -> Infallible {
        spawn_scoped(self.lead(term)).await
    }

    fn is_busy(&self) -> bool {
        false
    }

    /// Each report sets them.
    fn update_metrics(&self) {}
}

impl Memory {
    /// A node that still exists but is no longer ours is not a former node.
    fn move_on_to(&mut self, view: View, nodes: &[Arc<Node>]) {
        let present = HashSet::<_>::from_iter(nodes.iter().map(|node| node.uid.as_str()));
        self.former.extend(std::mem::replace(&mut self.view, view).cluster.nodes);
        self.former.retain(|node| !present.contains(node.uid.as_str()));
        self.former.iter_mut().for_each(|node| node.pod_cidrs.clear());
    }

    fn forget_those_without_routes(&mut self, survey: &Survey) {
        self.former.retain(|node| {
            survey.routes.iter().any(|found| matches!(&found.target, Target::Node(uid) if *uid == node.uid))
        });
    }
}
