//! Decides when a pass is made, and remembers the nodes that have left.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{
    Backoff, Provider, async_trait,
    route::{self, Survey, Target},
};
use prometheus_client::registry::Registry;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    apply::{Applier, Outcome},
    metrics::RouteMetrics,
    preview::{DryRun, survey},
    reporter::{Reporter, RouteStatus},
    rules::{NodePlan, Plan, decide},
    view::{Scope, View},
};
use crate::{
    controllers::{Controller, Shared, Term, retries::FIRST_RETRY},
    kubernetes::nodes::Node,
    task::spawn_scoped,
};

/// The wait after a change of the nodes. Nodes that join together get their ranges moments apart, and so one write
/// takes them all.
const GATHERING: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub struct RouteController {
    shared: Arc<Shared>,
    scope: Scope,
    refresh: Duration,
    metrics: Arc<RouteMetrics>,
}

/// The passes of one term, and what is remembered between them.
struct RouteLoop<'a> {
    controller: &'a RouteController,
    term: &'a Term,
    view: View,
    /// Deleted nodes that may still have routes. Their machines may live on, and would pass for strangers.
    former: Vec<route::Node>,
    /// The last pass's plan, or why the cloud could not be read.
    plan: Result<Plan, String>,
    applier: Applier,
    dry_run: DryRun,
    last_pass: Instant,
    /// Bounds the surveys that retries cost together. Each change also has a backoff of its own.
    backoff: Backoff,
    no_retry_before: Instant,
}

impl RouteController {
    pub fn new(shared: Arc<Shared>, scope: Scope, refresh: Duration, registry: &mut Registry) -> Self {
        Self { shared, scope, refresh, metrics: Arc::new(RouteMetrics::new(registry)) }
    }

    async fn lead(self: Arc<Self>, term: Term) -> Infallible {
        let (status, latest) = watch::channel(RouteStatus::default());
        tokio::select! {
            biased;
            never = RouteLoop::new(&self, &term).run(&status) => never,
            never = Reporter::new(&self.shared, &term, &self.metrics).run(latest) => never,
        }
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

    /// Does nothing, since each report sets the gauges.
    fn update_metrics(&self) {}
}

impl<'a> RouteLoop<'a> {
    fn new(controller: &'a RouteController, term: &'a Term) -> Self {
        Self {
            controller,
            term,
            view: View::default(),
            former: Vec::new(),
            plan: Ok(Plan::default()),
            applier: Applier::new(term.fence.clone(), controller.metrics.clone(), controller.refresh),
            dry_run: DryRun::default(),
            last_pass: Instant::now(),
            backoff: Backoff::new(FIRST_RETRY, controller.refresh),
            no_retry_before: Instant::now(),
        }
    }

    async fn run(mut self, status: &watch::Sender<RouteStatus>) -> Infallible {
        let Shared { nodes: cache, cloud, .. } = &*self.controller.shared;
        let mut node_changes = cache.changes();
        let mut rebuilt = cloud.provider.subscribe();
        // When the nodes are next compared with the view, and whether a pass follows even if they are the same.
        let mut look_at = Some(Instant::now());
        let mut must_pass = true;
        loop {
            let now = Instant::now();
            must_pass |= self.next_pass() <= now;
            if look_at.is_some_and(|time| time <= now) || self.next_pass() <= now {
                cache.synced().await;
                node_changes.mark_unchanged();
                if self.look(must_pass).await {
                    status.send_replace(self.status());
                }
                look_at = None;
                must_pass = false;
            }
            self.applier.start_calls();
            let next_pass = self.next_pass();
            let earliest = self.last_pass + SHORTEST_PAUSE;
            tokio::select! {
                biased;
                Ok(()) = rebuilt.changed() => {
                    self.applier.pause();
                    self.applier.start_over();
                    must_pass = true;
                    look_at = Some(earliest);
                }
                Ok(()) = node_changes.changed(), if look_at.is_none() => {
                    look_at = Some(earliest.max(Instant::now() + GATHERING));
                }
                is_news = self.applier.next_results() => {
                    if is_news {
                        self.backoff.reset();
                        self.no_retry_before = self.no_retry_before.min(Instant::now() + FIRST_RETRY);
                    }
                    status.send_replace(self.status());
                }
                () = sleep_until(look_at.map_or(next_pass, |time| time.min(next_pass))) => {}
            }
        }
    }

    /// When the cloud is next surveyed, if the nodes stay as they are.
    fn next_pass(&self) -> Instant {
        let has_problem = match &self.plan {
            Ok(plan) => plan.nodes.values().any(|node| node.problem.is_some()),
            Err(_) => true,
        };
        let retry_at = self.applier.next_retry().map(|time| time.max(self.no_retry_before));
        // A pass that came just before a change's backoff ends would put that change off until the next.
        let is_retry_near = retry_at.is_some_and(|time| time <= self.no_retry_before + FIRST_RETRY);
        let mut due = self.last_pass + self.controller.refresh;
        if self.applier.needs_a_survey() {
            due = self.last_pass;
        } else if has_problem && !is_retry_near {
            due = due.min(self.no_retry_before);
        } else if let Some(time) = retry_at {
            due = due.min(time);
        }
        due.max(self.last_pass + SHORTEST_PAUSE)
    }

    /// Makes a pass if it must, or the nodes have changed. Returns whether it did.
    async fn look(&mut self, must_pass: bool) -> bool {
        let RouteController { shared, scope, .. } = self.controller;
        let nodes = shared.nodes.nodes();
        let provider = shared.cloud.current().unwrap_or(self.term.provider.clone());
        let view = View::of(nodes.iter().map(AsRef::as_ref), scope, &*provider);
        if view != self.view {
            self.backoff.reset();
        } else if !must_pass {
            return false;
        }
        self.move_on_to(view, &nodes);
        self.applier.pause();
        self.plan = self.pass(&*provider, &nodes).await;
        if self.plan.is_err() {
            self.controller.metrics.failures.inc();
        }
        self.last_pass = Instant::now();
        self.no_retry_before = self.last_pass + self.backoff.next_delay();
        true
    }

    async fn pass(&mut self, provider: &dyn Provider, nodes: &[Arc<Node>]) -> Result<Plan, String> {
        let mut view = self.view.clone();
        view.cluster.nodes.extend_from_slice(&self.former);
        let surveyed_at = Instant::now();
        let (cloud, survey) = survey(provider, &view).await?;
        // A call that is under way may still give a former node its route.
        if self.applier.is_idle() {
            self.forget_those_without_routes(&survey);
        }
        let plan = decide(&view, &survey);
        if self.controller.shared.dry_run {
            self.dry_run.log(&plan, nodes);
        } else {
            self.applier.take_plan(&plan, cloud, surveyed_at);
        }
        if plan.deletions.is_empty() && plan.nodes.values().all(|node| *node == NodePlan::default()) {
            self.backoff.reset();
        }
        Ok(plan)
    }

    fn status(&self) -> RouteStatus {
        match &self.plan {
            Ok(plan) => RouteStatus {
                outcome: self.applier.outcome(plan),
                is_surveyed: true,
                foreign: plan.foreign.clone(),
            },
            Err(cause) => {
                let ranged = self.view.cluster.nodes.iter().filter(|node| !node.pod_cidrs.is_empty());
                let problems = ranged.map(|node| (node.uid.clone(), Some(cause.clone()))).collect();
                let outcome = Outcome { problems, failure: Some(cause.clone()) };
                RouteStatus { outcome, is_surveyed: false, foreign: Vec::new() }
            }
        }
    }

    /// Takes a new view, and remembers the nodes that have been deleted. One that still exists but is no longer
    /// ours is not a former node.
    fn move_on_to(&mut self, view: View, nodes: &[Arc<Node>]) {
        let present: HashSet<_> = nodes.iter().map(|node| node.uid.as_str()).collect();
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
