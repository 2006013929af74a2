//! One call to the provider, for many nodes.

use std::{collections::HashSet, sync::Arc, time::Duration};

use ccm_provider::{Answer, Detail, Provider, Query};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::timeout,
};

use super::{
    NodeMetrics,
    rules::{Policy, matching, staleness::query, witness},
};
use crate::{controllers::Shared, kubernetes::nodes::Node, logging::ThrottledLog};

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Request {
    pub node: Arc<Node>,
    pub detail: Detail,
    /// Whether to add other nodes to the batch, as witnesses.
    pub wants_witness: bool,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub answer: Answer,
    /// Whether the same call to the provider found a witness.
    pub has_witness: bool,
    /// Further lookups wait for it, so keep it until the answer has been acted on.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub struct Batcher {
    shared: Arc<Shared>,
    policy: Policy,
    metrics: Arc<NodeMetrics>,
    /// The UIDs of nodes whose instances were not found when last asked about. They make poor witnesses.
    missing: Mutex<HashSet<String>>,
    failure_log: Mutex<ThrottledLog>,
}

impl Batcher {
    pub fn new(shared: Arc<Shared>, policy: Policy, metrics: Arc<NodeMetrics>) -> Self {
        Self { shared, policy, metrics, missing: Mutex::default(), failure_log: Mutex::default() }
    }

    /// `permits` holds one for each request.
    pub async fn answer(self: Arc<Self>, requests: Vec<Request>, mut permits: Option<OwnedSemaphorePermit>) {
        let Some(provider) = self.shared.cloud.current() else { return };
        let witnesses = self.witnesses(&*provider, &requests);
        let mut queries: Vec<_> =
            requests.iter().map(|request| query(&request.node, request.detail)).collect();
        queries.extend(witnesses.iter().map(|node| query(node, Detail::State)));

        let mut answers = look_up(&*provider, &queries).await;
        self.report(&answers);
        matching::refuse_contested(&queries, &mut answers);
        let has_witness =
            queries.iter().zip(&answers).any(|(query, answer)| witness::is_witness(query, answer));

        let (of_requests, of_witnesses) = answers.split_at(requests.len());
        // A failure says nothing about a node, except that it was of no use as a witness.
        let answered =
            requests.iter().zip(of_requests).filter(|(_, answer)| !matches!(answer, Answer::Failed(_)));
        let answered = answered.map(|(request, answer)| (&request.node, answer));
        self.remember_missing(answered.chain(witnesses.iter().zip(of_witnesses)));

        for (request, answer) in requests.into_iter().zip(answers) {
            let permit = permits.as_mut().and_then(|permits| permits.split(1));
            // The worker may have stopped waiting.
            let _ = request.reply.send(Reply { answer, has_witness, permit });
        }
    }

    fn witnesses(&self, provider: &dyn Provider, requests: &[Request]) -> Vec<Arc<Node>> {
        if !requests.iter().any(|request| request.wants_witness) {
            return Vec::new();
        }
        let asked: HashSet<_> = requests.iter().map(|request| &request.node.name).collect();
        let mut others = self.shared.nodes.nodes();
        others.retain(|node| !asked.contains(&node.name));
        let missing = self.missing.lock();
        witness::candidates(others, |node| missing.contains(&node.uid), &self.policy, provider)
    }

    fn remember_missing<'a>(&self, answers: impl Iterator<Item = (&'a Arc<Node>, &'a Answer)>) {
        let mut missing = self.missing.lock();
        for (node, answer) in answers {
            if matches!(answer, Answer::Found(_)) {
                missing.remove(&node.uid);
            } else {
                missing.insert(node.uid.clone());
            }
        }
        // Most of these nodes are deleted soon after, so the set would grow for ever.
        if missing.len() > 2 * self.shared.nodes.len() {
            let existing: HashSet<_> =
                self.shared.nodes.nodes().iter().map(|node| node.uid.clone()).collect();
            missing.retain(|uid| existing.contains(uid));
        }
    }

    fn report(&self, answers: &[Answer]) {
        for answer in answers {
            self.metrics.count_answer(answer);
        }
        let failures: Vec<_> = answers.iter().filter(|answer| matches!(answer, Answer::Failed(_))).collect();
        let mut log = self.failure_log.lock();
        match failures.first() {
            Some(first) => log.report(&format!("no answer for {} nodes", failures.len()), first),
            None => log.end_if_quiet("cloud lookups work again"),
        }
    }
}

/// Gives exactly one answer for each query, whatever the provider does.
async fn look_up(provider: &dyn Provider, queries: &[Query]) -> Vec<Answer> {
    tracing::debug!(nodes = queries.len(), "asking the cloud");
    let cause = match timeout(DEADLINE, provider.lookup(queries)).await {
        Ok(answers) if answers.len() == queries.len() => return answers,
        Ok(answers) => format!("the provider gave {} answers to {} queries", answers.len(), queries.len()),
        Err(_) => format!("no answer within {DEADLINE:?}"),
    };
    vec![Answer::Failed(cause); queries.len()]
}
