//! One call to the provider, for many nodes.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use ccm_provider::{Answer, Detail, Evidence, Provider, Query};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::timeout,
};

use crate::{
    cloud::Cloud,
    controllers::node::rules::query,
    kubernetes::nodes::{Node, NodeCache, Ready, Slot},
    logging::ThrottledLog,
    metrics::Metrics,
};

const DEADLINE: Duration = Duration::from_secs(60);
const WITNESSES_ASKED: usize = 3;

pub struct Request {
    pub node: Arc<Node>,
    pub detail: Detail,
    pub wants_witness: bool,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub answer: Answer,
    /// Whether the same call found some node's instance by its providerID.
    pub has_witness: bool,
    /// Keep this until the answer has been acted on.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub struct Batcher {
    pub cloud: Arc<Cloud>,
    pub cache: Arc<NodeCache>,
    pub metrics: Arc<Metrics>,
    pub failure_log: Mutex<ThrottledLog>,
}

impl Batcher {
    pub async fn answer(self: Arc<Self>, requests: Vec<Request>, mut permits: Option<OwnedSemaphorePermit>) {
        let Some(provider) = self.cloud.current() else { return };
        let mut queries: Vec<_> =
            requests.iter().map(|request| query(&request.node, request.detail)).collect();
        let witnesses = self.witnesses(&*provider, &requests);
        queries.extend(witnesses.iter().map(|(_, node)| query(node, Detail::State)));

        tracing::debug!(nodes = queries.len(), "asking the cloud");
        let fail_all = |cause: String| vec![Answer::Failed(cause); queries.len()];
        let mut answers = match timeout(DEADLINE, provider.lookup(&queries)).await {
            Ok(answers) if answers.len() == queries.len() => answers,
            Ok(answers) => {
                fail_all(format!("the provider gave {} answers to {} queries", answers.len(), queries.len()))
            }
            Err(_) => fail_all(format!("no answer within {DEADLINE:?}")),
        };
        self.report(&answers);
        refuse_contested(&queries, &mut answers);

        let is_found = |answer: &Answer| matches!(answer, Answer::Found(_));
        let has_witness =
            queries.iter().zip(&answers).any(|(query, a)| query.provider_id.is_some() && is_found(a));
        for ((slot, _), answer) in witnesses.iter().zip(answers.iter().skip(requests.len())) {
            slot.set_found(is_found(answer));
        }
        for (request, answer) in requests.into_iter().zip(answers) {
            let permit = permits.as_mut().and_then(|permits| permits.split(1));
            let _ = request.reply.send(Reply { answer, has_witness, permit });
        }
    }

    /// The other nodes whose instances are likeliest to be there.
    fn witnesses(&self, provider: &dyn Provider, requests: &[Request]) -> Vec<(Arc<Slot>, Arc<Node>)> {
        if !requests.iter().any(|request| request.wants_witness) {
            return Vec::new();
        }
        let asked: HashSet<_> = requests.iter().map(|request| &request.node.name).collect();
        let mut others: Vec<_> =
            self.cache.slots().into_iter().filter_map(|s| Some((s.clone(), s.node()?))).collect();
        others.sort_by_cached_key(|(slot, node)| Reverse((slot.was_found(), node.ready == Ready::True)));
        let is_eligible = |node: &Node| {
            !asked.contains(&node.name)
                && node.provider_id.as_ref().is_some_and(|id| provider.instance_id(id).is_some())
        };
        others
            .into_iter()
            .filter(|(slot, node)| slot.is_managed() && is_eligible(node))
            .take(WITNESSES_ASKED)
            .collect()
    }

    fn report(&self, answers: &[Answer]) {
        answers.iter().for_each(|answer| self.metrics.count_answer(answer));
        let mut failures = answers.iter().filter(|answer| matches!(answer, Answer::Failed(_)));
        match failures.next() {
            Some(first) => self
                .failure_log
                .lock()
                .report(&format!("no answer for {} nodes", failures.count() + 1), first),
            None => self.failure_log.lock().end_if_quiet("cloud lookups work again"),
        }
    }
}

/// When several nodes match one instance, only strictly stronger evidence keeps it.
fn refuse_contested(queries: &[Query], answers: &mut [Answer]) {
    let rank = |evidence: Evidence| evidence as u8;
    let mut candidates = HashMap::<String, Vec<(u8, &str)>>::new();
    for (query, answer) in queries.iter().zip(&*answers).filter(|(query, _)| query.provider_id.is_none()) {
        if let Answer::Found(instance) = answer {
            candidates
                .entry(instance.provider_id.clone())
                .or_default()
                .push((rank(instance.matched_by), &query.node_name));
        }
    }
    for (query, answer) in queries.iter().zip(answers).filter(|(query, _)| query.provider_id.is_none()) {
        if let Answer::Found(instance) = answer
            && let Some((_, holder)) =
                candidates.get(&instance.provider_id).into_iter().flatten().find(|(strength, name)| {
                    *name != query.node_name && *strength <= rank(instance.matched_by)
                })
        {
            *answer =
                Answer::Ambiguous(format!("node {holder} matches {} at least as well", instance.provider_id));
        }
    }
}
