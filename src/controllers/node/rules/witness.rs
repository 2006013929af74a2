//! What counts as a witness.
//!
//! Credentials for the wrong account call every instance absent, and a cloud can leave a whole zone out.
//! So an absence is believed only if the same lookup finds another node's instance. That node is the witness.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
};

use ccm_provider::Answer;
use tokio::time::Instant;

use super::{observation::CONFIRMATION_DELAY, zone};
use crate::kubernetes::nodes::{Node, Ready};

/// How many nodes are added to a lookup that needs a witness: from anywhere, and from each of its zones.
const FIRST_CHOICE: usize = 3;
const SECOND_CHOICE: usize = 40;

/// Whether this answer makes its node a witness. A match by name does not, since another account may have an
/// instance of that name.
pub fn is_witness(node: &Node, answer: &Answer) -> bool {
    node.provider_id.is_some() && matches!(answer, Answer::Found(_))
}

/// What the other answers of a lookup say about one node's absence.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WitnessCheck {
    pub has_witness: bool,
    /// Another node of its zone is absent too or gets no answer, and there is no witness in that zone.
    pub is_zone_missing: bool,
}

impl WitnessCheck {
    /// Judges one node's absence. `zones_seen` are the witnesses' zones. `unseen_by_zone` counts the nodes that are
    /// absent or get no answer, this one included.
    pub fn about(
        node: &Node,
        zones_seen: &HashSet<Option<&str>>,
        unseen_by_zone: &HashMap<String, usize>,
    ) -> Self {
        let unseen = zone(node).and_then(|zone| unseen_by_zone.get(zone)).copied().unwrap_or_default();
        Self {
            has_witness: !zones_seen.is_empty(),
            is_zone_missing: unseen > 1 && !zones_seen.contains(&zone(node)),
        }
    }
}

/// What the cloud last said about a node. The order is that of their worth as witnesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LastAnswer {
    /// Found when it was asked as a witness.
    Witnessed,
    /// Found, or not asked about yet.
    #[default]
    Found,
    Absent,
    /// Without an answer, or a witness in a call that failed or was slow.
    Failed,
    Useless,
}

impl LastAnswer {
    pub fn of(answer: &Answer) -> Self {
        match answer {
            Answer::Found(_) => Self::Found,
            Answer::Absent(_) => Self::Absent,
            Answer::Failed(_) => Self::Failed,
            _ => Self::Useless,
        }
    }
}

/// A zone, or `None` for anywhere.
pub type Place<'a> = Option<&'a str>;

/// The nodes that could be witnesses, with those likeliest to be found first.
pub struct WitnessCandidates(Vec<(LastAnswer, Arc<Node>)>);

impl WitnessCandidates {
    pub fn new(nodes: Vec<Arc<Node>>, last_answer: impl Fn(&Node) -> LastAnswer) -> Self {
        let mut ranked: Vec<_> = nodes.into_iter().map(|node| (last_answer(&node), node)).collect();
        ranked.sort_by_key(|(last_answer, node)| (*last_answer, node.ready != Ready::True));
        Self(ranked)
    }

    /// Chooses a few witnesses from each place. Any node could fail the whole call, so those that have served are
    /// asked again, and those that have failed are left out.
    pub fn first_choice(&self, places: &HashSet<Place>) -> Vec<Arc<Node>> {
        self.choose_in(places, |best| match best {
            LastAnswer::Witnessed => (best..=best, FIRST_CHOICE),
            _ => (LastAnswer::Found..=LastAnswer::Absent, FIRST_CHOICE),
        })
    }

    /// Chooses many witnesses that may still be found, or else one that has failed.
    pub fn second_choice(&self, places: &HashSet<Place>) -> Vec<Arc<Node>> {
        self.choose_in(places, |best| match best {
            LastAnswer::Witnessed | LastAnswer::Found => (best..=best, SECOND_CHOICE),
            _ => (LastAnswer::Failed..=LastAnswer::Failed, 1),
        })
    }

    /// Chooses witnesses in each place. `choice` gets the place's best last answer, and says which to take and how
    /// many.
    fn choose_in(
        &self,
        places: &HashSet<Place>,
        choice: fn(LastAnswer) -> (RangeInclusive<LastAnswer>, usize),
    ) -> Vec<Arc<Node>> {
        let mut chosen = BTreeMap::new();
        for &place in places {
            let mut ranked =
                self.0.iter().filter(|(_, node)| place.is_none() || zone(node) == place).peekable();
            let Some((best, _)) = ranked.peek() else { continue };
            let (wanted, count) = choice(*best);
            let fitting = ranked.filter(|(last_answer, _)| wanted.contains(last_answer)).take(count);
            chosen.extend(fitting.map(|(_, node)| (&node.name, node)));
        }
        chosen.into_values().cloned().collect()
    }
}

/// Since when every answer about one node has had a witness.
#[derive(Debug, Default)]
pub struct WitnessedSince(Option<Instant>);

impl WitnessedSince {
    /// Notes an answer, and returns whether there have been witnesses for long enough to delete. An answer without
    /// one may have come from the wrong account, so it cannot be the first of the two that must agree.
    pub fn note(&mut self, answer: &Answer, has_witness: bool, asked: Instant, answered: Instant) -> bool {
        // A failure neither agrees nor disagrees.
        if matches!(answer, Answer::Failed(_)) {
            return false;
        }
        if !has_witness {
            self.0 = None;
            return false;
        }
        asked >= *self.0.get_or_insert(answered) + CONFIRMATION_DELAY
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_answer_without_a_witness_starts_the_wait_again() {
        let start = Instant::now();
        let mut witnessed = WitnessedSince::default();
        let absent = Answer::Absent("ID".into());
        let failed = Answer::Failed("503".into());
        for (second, answer, has_witness, expected) in [
            (0, &absent, true, false),
            (11, &absent, true, false),
            (12, &failed, false, false),
            (12, &absent, true, true),
            (13, &absent, false, false),
            (30, &absent, true, false),
            (42, &absent, true, true),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(witnessed.note(answer, has_witness, now, now), expected, "at {second} s");
        }
    }

    #[test]
    fn each_zone_gets_its_best_candidates_and_a_failing_node_is_the_last_resort() {
        let nodes = [
            ("a-absent", Ready::True),
            ("a-down", Ready::Unknown),
            ("a-failed", Ready::True),
            ("a-ready", Ready::True),
            ("a-steady", Ready::True),
            ("b-absent", Ready::Unknown),
            ("b-failed", Ready::True),
            ("b-failed-too", Ready::True),
            ("b-useless", Ready::True),
        ];
        let nodes = nodes.map(|(name, ready)| {
            let labels = [("topology.kubernetes.io/zone", &name[..1])].into_iter().collect();
            Arc::new(Node { name: name.into(), labels, ready, ..Node::default() })
        });
        let candidates = WitnessCandidates::new(nodes.into(), |node| match node.name.split('-').nth(1) {
            Some("absent") => LastAnswer::Absent,
            Some("failed") => LastAnswer::Failed,
            Some("useless") => LastAnswer::Useless,
            _ => LastAnswer::Found,
        });
        let names = |nodes: Vec<Arc<Node>>| nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        let zones = HashSet::from([Some("b"), None]);
        assert_eq!(names(candidates.first_choice(&zones)), ["a-down", "a-ready", "a-steady", "b-absent"]);
        assert_eq!(names(candidates.second_choice(&zones)), ["a-down", "a-ready", "a-steady", "b-failed"]);
    }
}
