//! Tells the outcome of the last pass: in conditions, Events and metrics.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};

use super::{apply::Outcome, condition, metrics::RouteMetrics};
use crate::{
    controllers::{Shared, Term},
    kubernetes::{
        events::{Notice, Reason, StandingWarnings},
        nodes::Node,
    },
    logging::ThrottledLog,
};

const WRITES_AT_ONCE: usize = 8;

pub struct Reporter<'a> {
    shared: &'a Shared,
    term: &'a Term,
    metrics: &'a RouteMetrics,
    /// By UID.
    on_nodes: HashMap<String, StandingWarnings>,
    on_lease: StandingWarnings,
    failure_log: ThrottledLog,
}

/// What is known of the routes.
#[derive(Default)]
pub struct Findings {
    pub outcome: Outcome,
    /// Whether the problems come from a survey. A cloud that cannot be read says nothing of its routes, and
    /// so it changes no condition.
    pub is_surveyed: bool,
    pub foreign: Vec<String>,
}

impl<'a> Reporter<'a> {
    pub fn new(shared: &'a Shared, term: &'a Term, metrics: &'a RouteMetrics) -> Self {
        let (on_nodes, on_lease, failure_log) = Default::default();
        Self { shared, term, metrics, on_nodes, on_lease, failure_log }
    }

    /// Returns whether every write succeeded.
    pub async fn report(&mut self, nodes: &[Arc<Node>], findings: &Findings) -> bool {
        self.report_on_lease(findings);
        let problems = &findings.outcome.problems;
        self.on_nodes.retain(|uid, _| problems.contains_key(uid));
        let (mut calls, mut unrouted) = (Vec::new(), 0);
        for node in nodes {
            let Some(problem) = problems.get(&node.uid) else { continue };
            if !findings.is_surveyed && condition::says(node, false) {
                continue;
            }
            unrouted += i64::from(problem.is_some());
            let notice = problem.as_ref().map(|problem| Notice::new(Reason::FailedToCreateRoute, problem));
            let is_reworded = self.report_on_node(node, notice.as_ref());
            if findings.is_surveyed
                && !self.shared.dry_run
                && (is_reworded || !condition::says(node, notice.is_some()))
            {
                calls.push(condition::patch(node, notice.as_ref().map(|notice| notice.message.as_str())));
            }
        }
        self.metrics.unrouted.set(unrouted);
        self.metrics.foreign.set(findings.foreign.len().try_into().unwrap_or(i64::MAX));

        let writes = Vec::from_iter(
            calls.iter().map(|call| self.shared.api.write::<Node>(call, &self.term.fence, None)),
        );
        let (mut replies, mut has_succeeded) = (stream::iter(writes).buffer_unordered(WRITES_AT_ONCE), true);
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(node) => self.shared.nodes.update(node),
                Err(error) if error.is_not_found() => {}
                Err(error) => {
                    self.failure_log.report("cannot set NetworkUnavailable, and will keep trying", &error);
                    has_succeeded = false;
                }
            }
        }
        self.failure_log.end_if_quiet("NetworkUnavailable is being set again");
        has_succeeded
    }

    /// Returns whether an Event was raised.
    fn report_on_node(&mut self, node: &Node, notice: Option<&Notice>) -> bool {
        let current: Vec<_> = notice.into_iter().cloned().collect();
        let standing = self.on_nodes.entry(node.uid.clone()).or_default();
        standing.set(&self.term.recorder, Some(&node.as_subject()), &current)
    }

    fn report_on_lease(&mut self, findings: &Findings) {
        let Term { recorder, lease, .. } = self.term;
        let mut current = Vec::from_iter(
            findings.outcome.failure.iter().map(|cause| Notice::new(Reason::FailedToSyncRoutes, cause)),
        );
        if let [first, rest @ ..] = findings.foreign.as_slice() {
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
        self.on_lease.set(recorder, lease.as_ref(), &current);
    }
}

/// A standby must not go on showing what it saw as the leader.
impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.metrics.unrouted.set(0);
        self.metrics.foreign.set(0);
    }
}
