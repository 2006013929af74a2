//! Tells the outcome so far: in conditions, Events and metrics.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use ccm_provider::Leadership;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{apply::Outcome, condition, metrics::RouteMetrics};
use crate::{
    controllers::{Shared, Term, retries::Retries},
    kubernetes::{
        client::{ApiError, Call},
        events::{Notice, Reason, StandingWarnings},
        nodes::Node,
    },
    logging::ThrottledLog,
    task::pass_on_panic,
};

/// How many conditions are written at once. Retries may take only half, since they are the likeliest to hang.
const WRITES_AT_ONCE: usize = 32;
/// How often conditions and Events are looked after, which costs no cloud call.
const REPORT_PERIOD: Duration = Duration::from_secs(10);
/// The pause after each report, so that the next takes in all that happens meanwhile.
const GATHERING: Duration = Duration::from_millis(100);

pub struct Reporter<'a> {
    shared: &'a Arc<Shared>,
    term: &'a Term,
    metrics: &'a RouteMetrics,
    /// Each node's standing Warnings. This field and the next two are keyed by UID.
    on_nodes: HashMap<String, StandingWarnings>,
    /// The nodes whose condition is being written.
    under_way: HashSet<String>,
    retries: Retries<String>,
    writes: JoinSet<(String, Result<Node, ApiError>)>,
    on_lease: StandingWarnings,
    failure_log: ThrottledLog,
}

/// What is known of the routes.
#[derive(Default)]
pub struct RouteStatus {
    pub outcome: Outcome,
    /// Whether the problems come from a survey. A cloud that cannot be read says nothing of its routes, and
    /// so it changes no condition.
    pub is_surveyed: bool,
    pub foreign: Vec<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(shared: &'a Arc<Shared>, term: &'a Term, metrics: &'a RouteMetrics) -> Self {
        Self {
            shared,
            term,
            metrics,
            on_nodes: HashMap::new(),
            under_way: HashSet::new(),
            retries: Retries::new(REPORT_PERIOD),
            writes: JoinSet::new(),
            on_lease: StandingWarnings::default(),
            failure_log: ThrottledLog::default(),
        }
    }

    pub async fn run(mut self, mut status: watch::Receiver<RouteStatus>) -> Infallible {
        let cache = &self.shared.nodes;
        let mut node_changes = cache.changes();
        loop {
            cache.synced().await;
            while let Some(ending) = self.writes.try_join_next() {
                ending.map_or_else(pass_on_panic, |(uid, reply)| self.note_reply(uid, reply));
            }
            node_changes.mark_unchanged();
            status.mark_unchanged();
            let now = Instant::now();
            // Writes that the fence stopped are no fault of a node's.
            if self.term.fence.holds() {
                self.report(&cache.nodes(), &status.borrow());
            }
            tokio::select! {
                biased;
                Some(ending) = self.writes.join_next() => {
                    ending.map_or_else(pass_on_panic, |(uid, reply)| self.note_reply(uid, reply));
                }
                Ok(()) = status.changed() => {}
                Ok(()) = node_changes.changed() => {}
                () = sleep_until(self.retries.next_retry(now).unwrap_or(now + REPORT_PERIOD)) => {}
            }
            sleep(GATHERING).await;
        }
    }

    fn report(&mut self, nodes: &[Arc<Node>], status: &RouteStatus) {
        self.report_on_lease(status);
        let present: HashSet<_> = nodes.iter().map(|node| &node.uid).collect();
        self.on_nodes.retain(|uid, _| present.contains(uid));
        self.retries.retain(|uid| present.contains(uid));
        let mut unrouted = 0;
        for node in nodes {
            let Some(problem) = status.outcome.problems.get(&node.uid) else { continue };
            if !status.is_surveyed && condition::says(node, false) {
                continue;
            }
            unrouted += i64::from(problem.is_some());
            let notice = problem.as_ref().map(|problem| Notice::new(Reason::FailedToCreateRoute, problem));
            let is_reworded = self.report_on_node(node, notice.as_slice());
            if status.is_surveyed
                && !self.shared.dry_run
                && (is_reworded || !condition::says(node, notice.is_some()))
                && self.may_write_to(node)
            {
                self.write(
                    node,
                    condition::patch(node, notice.as_ref().map(|notice| notice.message.as_str())),
                );
            }
        }
        self.metrics.unrouted.set(unrouted);
        if status.is_surveyed {
            self.metrics.foreign.set(status.foreign.len().try_into().unwrap_or(i64::MAX));
        }
        self.failure_log.end_if_quiet("NetworkUnavailable is being set again");
    }

    fn may_write_to(&self, node: &Node) -> bool {
        let is_retry = self.retries.retry_at(&node.uid).is_some();
        let most = if is_retry { WRITES_AT_ONCE / 2 } else { WRITES_AT_ONCE };
        self.under_way.len() < most
            && !self.under_way.contains(&node.uid)
            && !self.retries.is_backing_off(&node.uid)
    }

    fn write(&mut self, node: &Node, call: Call) {
        let uid = node.uid.clone();
        let api = self.shared.api.clone();
        let fence = self.term.fence.clone();
        self.under_way.insert(uid.clone());
        self.writes.spawn(async move { (uid, api.write(&call, &fence, None).await) });
    }

    fn note_reply(&mut self, uid: String, reply: Result<Node, ApiError>) {
        self.under_way.remove(&uid);
        match reply {
            Ok(node) => {
                self.retries.forget(&uid);
                self.shared.nodes.update(node);
            }
            Err(error) => {
                if !error.is_not_found() {
                    self.failure_log.report("cannot set NetworkUnavailable, and will keep trying", &error);
                }
                self.retries.note_failure(uid, error.to_string());
            }
        }
    }

    /// Sets the node's Warnings, and returns whether an Event was raised.
    fn report_on_node(&mut self, node: &Node, current: &[Notice]) -> bool {
        let mut standing = match self.on_nodes.remove(&node.uid) {
            None if current.is_empty() => return false,
            standing => standing.unwrap_or_default(),
        };
        let has_raised = standing.set(&self.term.recorder, Some(&node.as_subject()), current);
        if !current.is_empty() {
            self.on_nodes.insert(node.uid.clone(), standing);
        }
        has_raised
    }

    fn report_on_lease(&mut self, status: &RouteStatus) {
        let Term { recorder, lease, .. } = self.term;
        let mut current: Vec<_> = status
            .outcome
            .failure
            .iter()
            .map(|cause| Notice::new(Reason::FailedToSyncRoutes, cause))
            .collect();
        if let [first, rest @ ..] = status.foreign.as_slice() {
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!(", and `plan` lists {} more", rest.len())
            };
            current.push(Notice::new(
                Reason::ForeignRoutesKept,
                format!("Kept, since it is not ours: {first}{more}"),
            ));
        }
        let was_checked = |reason| status.is_surveyed || reason != Reason::ForeignRoutesKept;
        self.on_lease.set_among(recorder, lease.as_ref(), &current, was_checked);
    }
}

/// A standby must not go on showing what it saw as the leader.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.metrics.unrouted.set(0);
        self.metrics.foreign.set(0);
    }
}
