//! One call to the provider, for some nodes and their witnesses.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use ccm_provider::{Answer, Detail, Provider};
use parking_lot::Mutex;

use super::last_answers::LastAnswers;
use crate::{
    controllers::{
        Shared,
        node::{
            NodeMetrics,
            rules::{
                Policy, exclusion, matching,
                staleness::query,
                witness::{self, LastAnswer, WitnessCandidates, WitnessCheck},
                zone,
            },
        },
    },
    kubernetes::nodes::{Node, Ready},
    logging::ThrottledLog,
};

pub struct LookupRequest {
    pub node: Arc<Node>,
    pub detail: Detail,
    /// Whether to ask about other nodes too, as witnesses.
    pub wants_witness: bool,
}

pub struct LookupResult {
    pub answer: Answer,
    pub witness_check: WitnessCheck,
}

pub struct CloudCaller {
    pub(super) shared: Arc<Shared>,
    pub(super) last_answers: LastAnswers,
    policy: Policy,
    metrics: Arc<NodeMetrics>,
    failure_log: Mutex<ThrottledLog>,
}

impl LookupResult {
    pub fn failed(cause: &str) -> Self {
        Self { answer: Answer::Failed(cause.into()), witness_check: WitnessCheck::default() }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.answer, Answer::Failed(_))
    }

    /// Whether this result of a second call should replace that of the first.
    pub fn is_better_than(&self, first: &Self) -> bool {
        match self.answer {
            Answer::Failed(_) => false,
            Answer::Absent(_) => self.witness_check.has_witness || !first.witness_check.has_witness,
            _ => true,
        }
    }

    /// Whether only a lack of witnesses stands between this absence and a deletion.
    pub fn needs_more_witnesses(&self, request: &LookupRequest) -> bool {
        request.wants_witness
            && request.node.ready != Ready::True
            && matches!(self.answer, Answer::Absent(_))
            && (!self.witness_check.has_witness || self.witness_check.is_zone_missing)
    }
}

impl CloudCaller {
    pub fn new(shared: Arc<Shared>, policy: Policy, metrics: Arc<NodeMetrics>) -> Self {
        Self { shared, last_answers: LastAnswers::default(), policy, metrics, failure_log: Mutex::default() }
    }

    pub(super) fn first_witnesses(
        &self,
        provider: &dyn Provider,
        requests: &[&LookupRequest],
    ) -> Vec<Arc<Node>> {
        let wanting = requests.iter().filter(|request| request.wants_witness);
        let places: HashSet<_> = wanting.flat_map(|request| [None, zone(&request.node)]).collect();
        if places.is_empty() { Vec::new() } else { self.candidates(provider, requests).first_choice(&places) }
    }

    /// Other witnesses, for where the first were of no use. Those may have died with these nodes.
    pub(super) fn second_witnesses(
        &self,
        provider: &dyn Provider,
        requests: &[&LookupRequest],
        from_anywhere: bool,
    ) -> Vec<Arc<Node>> {
        let places =
            requests.iter().map(|request| if from_anywhere { None } else { zone(&request.node) }).collect();
        self.candidates(provider, requests).second_choice(&places)
    }

    /// Whether the cloud answers about a few nodes other than these.
    pub(super) async fn answers_about_others(
        &self,
        provider: &dyn Provider,
        requests: &[&LookupRequest],
    ) -> bool {
        let others = self.candidates(provider, requests).first_choice(&HashSet::from([None]));
        if others.is_empty() {
            return false;
        }
        let queries: Vec<_> = others.iter().map(|node| query(node, Detail::State)).collect();
        provider.lookup(&queries).await.iter().any(|answer| !matches!(answer, Answer::Failed(_)))
    }

    /// Keeps these witnesses of a call that failed or was slow out of the next ones.
    pub(super) fn avoid_witnesses(&self, witnesses: &[Arc<Node>]) {
        for witness in witnesses {
            self.last_answers.note(witness, LastAnswer::Failed);
        }
        if let [only_witness] = witnesses {
            self.last_answers.note_lookup(only_witness, true);
        }
    }

    pub(super) async fn ask(
        &self,
        provider: &dyn Provider,
        requests: &[&LookupRequest],
        witnesses: &[Arc<Node>],
    ) -> Vec<LookupResult> {
        let mut queries: Vec<_> = requests.iter().map(|asked| query(&asked.node, asked.detail)).collect();
        queries.extend(witnesses.iter().map(|node| query(node, Detail::State)));
        tracing::debug!(nodes = queries.len(), "asking the cloud");
        let mut answers = provider.lookup(&queries).await;
        matching::refuse_contested(&queries, &mut answers);

        let nodes = requests.iter().map(|request| &request.node).chain(witnesses);
        let mut zones_seen = HashSet::new();
        for (index, (node, answer)) in nodes.zip(&answers).enumerate() {
            let is_witness = witness::is_witness(node, answer);
            let has_served = is_witness && index >= requests.len();
            self.last_answers
                .note(node, if has_served { LastAnswer::Witnessed } else { LastAnswer::of(answer) });
            if is_witness {
                zones_seen.insert(zone(node));
            }
        }
        self.last_answers.forget_deleted(&self.shared.nodes);

        let has_absence = answers.iter().any(|answer| matches!(answer, Answer::Absent(_)));
        let unseen_by_zone = if has_absence { self.unseen_by_zone(provider) } else { HashMap::new() };
        let result = |(request, answer): (&&LookupRequest, _)| LookupResult {
            answer,
            witness_check: WitnessCheck::about(&request.node, &zones_seen, &unseen_by_zone),
        };
        requests.iter().zip(answers).map(result).collect()
    }

    /// Counts the answers that are handed out.
    pub(super) fn report(&self, answer: &Answer) {
        self.metrics.count_answer(answer);
        match answer {
            Answer::Failed(_) => self.failure_log.lock().report("no answer for some nodes", answer),
            _ => self.failure_log.lock().end_if_quiet("cloud lookups work again"),
        }
    }

    fn candidates(&self, provider: &dyn Provider, requests: &[&LookupRequest]) -> WitnessCandidates {
        let asked: HashSet<_> = requests.iter().map(|request| &request.node.name).collect();
        let mut others = self.ours(provider);
        others.retain(|node| !asked.contains(&node.name));
        fastrand::shuffle(&mut others);
        others.sort_by_cached_key(|node| self.last_answers.bad_lookups(node));
        WitnessCandidates::new(others, |node| self.last_answers.of(node))
    }

    /// The nodes that can be looked up by ID. The cloud is never asked about a node that is not ours.
    fn ours(&self, provider: &dyn Provider) -> Vec<Arc<Node>> {
        let mut nodes = self.shared.nodes.nodes();
        nodes.retain(|node| node.provider_id.is_some() && exclusion(node, &self.policy, provider).is_none());
        nodes
    }

    fn unseen_by_zone(&self, provider: &dyn Provider) -> HashMap<String, usize> {
        let mut unseen = self.ours(provider);
        unseen.retain(|node| {
            !node.deleting && matches!(self.last_answers.of(node), LastAnswer::Absent | LastAnswer::Failed)
        });
        let mut counts = HashMap::new();
        for zone in unseen.iter().filter_map(|node| zone(node)) {
            *counts.entry(zone.to_owned()).or_default() += 1;
        }
        counts
    }
}
