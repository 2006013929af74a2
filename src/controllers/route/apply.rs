//! Carries plans out. Calls run side by side and outlive their plan, so one that hangs or fails holds up only
//! the changes that wait for it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use ccm_provider::route::IpNet;
use tokio::{task::JoinSet, time::Instant};

use super::{
    change::{Action, ChangeId, Changes, Object},
    metrics::RouteMetrics,
    rules::Plan,
};
use crate::{
    cloud::GuardedRoutes,
    controllers::retries::{FIRST_RETRY, Retries},
    kubernetes::client::Fence,
    task::pass_on_panic,
    text::printable,
};

/// How many calls may be under way for routes, and how many for permits. Retries may take only half, since they are
/// the likeliest to hang.
const CALLS_AT_ONCE: usize = 8;

pub struct Applier {
    fence: Fence,
    metrics: Arc<RouteMetrics>,
    /// What is left of the last plan.
    changes: Changes,
    /// The provider's routes, or `None` while there is no plan to carry out.
    cloud: Option<GuardedRoutes>,
    /// When the last plan's survey began.
    surveyed_at: Instant,
    /// The ranges that were being written during that survey, so that the plan may be wrong about them.
    unsure: HashSet<IpNet>,
    /// The calls under way, by their first change.
    calls: HashMap<ChangeId, Call>,
    tasks: JoinSet<Vec<WriteResult>>,
    retries: Retries<ChangeId>,
}

struct Call {
    changes: Vec<ChangeId>,
    is_retry: bool,
}

pub struct WriteResult {
    id: ChangeId,
    summary: String,
    result: Result<(), String>,
}

/// What is known of the routes, from the plan and the writes so far.
#[derive(Default)]
pub struct Outcome {
    /// By UID, why a node's pods are out of reach, or that they are not. A node whose writes are still to be
    /// tried is left out.
    pub problems: BTreeMap<String, Option<String>>,
    /// Why the cloud could not be read, or a stale route could not be deleted.
    pub failure: Option<String>,
}

impl Applier {
    pub fn new(fence: Fence, metrics: Arc<RouteMetrics>, longest_pause: Duration) -> Self {
        Self {
            fence,
            metrics,
            changes: Changes::default(),
            cloud: None,
            surveyed_at: Instant::now(),
            unsure: HashSet::new(),
            calls: HashMap::new(),
            tasks: JoinSet::new(),
            retries: Retries::new(longest_pause),
        }
    }

    /// Starts no further call until the next plan.
    pub fn pause(&mut self) {
        self.cloud = None;
    }

    /// Starts on a new plan. No call may have been started or ended since its survey began.
    pub fn take_plan(&mut self, plan: &Plan, cloud: GuardedRoutes, surveyed_at: Instant) {
        self.changes = Changes::of(plan);
        self.cloud = Some(cloud);
        self.surveyed_at = surveyed_at;
        self.unsure = self.under_way().map(|id| id.range).collect();
        self.retries.retain(|id| self.changes.0.contains_key(id));
    }

    fn under_way(&self) -> impl Iterator<Item = &ChangeId> {
        self.calls.values().flat_map(|call| &call.changes)
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether the writes that kept the plan from being sure of some range have ended.
    pub fn needs_a_survey(&self) -> bool {
        let busy: HashSet<_> = self.under_way().map(|id| id.range).collect();
        self.cloud.is_some() && !self.unsure.is_subset(&busy)
    }

    /// When a survey would let a failed change be tried again.
    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.next_retry(self.surveyed_at)
    }

    pub fn start_calls(&mut self) {
        let Some(cloud) = self.cloud.clone() else { return };
        for call in self.possible_calls(cloud.routes_per_call()) {
            let Some(first) = call.changes.first().cloned() else { continue };
            // A holder's permits may be one list, and two writes of it at once could undo each other.
            let is_holder_busy =
                !first.action.is_on_a_route() && self.calls.keys().any(|other| other.place == first.place);
            if !is_holder_busy && self.has_room_for(first.action, call.is_retry) {
                let with_object = |id: &ChangeId| Some((id.clone(), self.changes.0.get(id)?.object.clone()));
                let writes = call.changes.iter().filter_map(with_object).collect();
                self.tasks.spawn(send(cloud.clone(), self.fence.clone(), first.action, writes));
                self.calls.insert(first, call);
            }
        }
    }

    /// The calls that could start now. A failed change is tried again only after a new survey, and never in one
    /// call with a sound one.
    fn possible_calls(&self, routes_per_call: usize) -> Vec<Call> {
        let under_way: HashSet<_> = self.under_way().collect();
        let mut calls = Vec::<Call>::new();
        let mut last_call_to = HashMap::new();
        for (id, change) in &self.changes.0 {
            let retry_at = self.retries.retry_at(id);
            let is_backing_off = retry_at.is_some_and(|time| time > self.surveyed_at);
            let is_held = under_way.contains(id) || self.unsure.contains(&id.range);
            if is_backing_off || is_held || self.changes.is_waiting(change) {
                continue;
            }
            let is_retry = retry_at.is_some();
            let most = if id.action.is_on_a_route() { routes_per_call } else { 1 };
            let last = last_call_to.entry((id.action, &id.place, is_retry)).or_insert(calls.len());
            match calls.get_mut(*last) {
                Some(call) if call.changes.len() < most => call.changes.push(id.clone()),
                _ => {
                    *last = calls.len();
                    calls.push(Call { changes: vec![id.clone()], is_retry });
                }
            }
        }
        calls
    }

    fn has_room_for(&self, action: Action, is_retry: bool) -> bool {
        let alike =
            self.calls.iter().filter(|(first, _)| first.action.is_on_a_route() == action.is_on_a_route());
        let retries = alike.clone().filter(|(_, call)| call.is_retry).count();
        alike.count() < CALLS_AT_ONCE && (!is_retry || retries < CALLS_AT_ONCE / 2)
    }

    /// Waits for a call to end, and takes in its results. Returns whether they call for an early retry: a
    /// change has failed for the first time, or others of a failed one's kind are getting through.
    pub async fn next_results(&mut self) -> bool {
        let results = match self.tasks.join_next().await {
            Some(Ok(results)) => results,
            Some(Err(error)) => {
                pass_on_panic(error);
                Vec::new()
            }
            None => std::future::pending().await,
        };
        let mut is_news = false;
        for WriteResult { id, summary, result } in results {
            self.calls.remove(&id);
            match result {
                Ok(()) => {
                    tracing::info!("routes: done: {}", printable(&summary));
                    self.metrics.changes.inc();
                    self.changes.0.remove(&id);
                    self.retries.forget(&id);
                    is_news |= self.retries.start_over(FIRST_RETRY, |other| other.action == id.action);
                }
                Err(cause) => {
                    self.metrics.failures.inc();
                    is_news |= self.retries.retry_at(&id).is_none();
                    self.retries.note_failure(id, format!("cannot {summary}: {cause}"));
                }
            }
        }
        is_news
    }

    /// Ends every backoff, since a new config may be the cure for every failure.
    pub fn start_over(&mut self) {
        self.retries.start_over(Duration::ZERO, |_| true);
    }

    pub fn outcome(&self, plan: &Plan) -> Outcome {
        let mut outcome = Outcome::default();
        let mut unfinished = HashMap::<&String, Option<&str>>::new();
        for (id, change) in &self.changes.0 {
            let cause = self.cause_of(id);
            match &change.node {
                Some(uid) => {
                    let known = unfinished.entry(uid).or_default();
                    *known = known.or(cause);
                }
                None => outcome.failure = outcome.failure.or(cause.map(str::to_owned)),
            }
        }
        for (uid, node) in &plan.nodes {
            let problem = match (&node.problem, unfinished.get(uid)) {
                (Some(problem), _) => Some(problem.as_str()),
                (None, Some(None)) => continue,
                (None, Some(&cause)) => cause,
                (None, None) => None,
            };
            outcome.problems.insert(uid.clone(), problem.map(str::to_owned));
        }
        outcome
    }

    /// Why this change failed, or one that it waits for.
    fn cause_of(&self, id: &ChangeId) -> Option<&str> {
        let waits_for = &self.changes.0.get(id)?.waits_for;
        self.retries.cause(id).or_else(|| waits_for.iter().find_map(|other| self.cause_of(other)))
    }
}

/// One call: routes of one table, or a single permit.
async fn send(
    cloud: GuardedRoutes,
    fence: Fence,
    action: Action,
    writes: Vec<(ChangeId, Object)>,
) -> Vec<WriteResult> {
    let mut routes = Vec::new();
    let mut results = Vec::new();
    for (_, object) in &writes {
        match object {
            Object::Route(route) => routes.push(route.clone()),
            Object::Permit(permit) if action == Action::Grant => {
                results.push(cloud.grant(permit, &fence).await)
            }
            Object::Permit(permit) => results.push(cloud.revoke(permit, &fence).await),
        }
    }
    match action {
        Action::Create => results = cloud.create(&routes, &fence).await,
        Action::Delete => results = cloud.delete(&routes, &fence).await,
        Action::Grant | Action::Revoke => {}
    }
    let with_result = |((id, object), result)| WriteResult { id, summary: action.describe(&object), result };
    writes.into_iter().zip(results).map(with_result).collect()
}
