//! What counts as a witness.
//!
//! Credentials for the wrong account call every instance absent. So an absence is believed only if
//! the same lookup finds another node's instance. That node is the witness.

use std::{cmp::Reverse, sync::Arc};

use ccm_provider::{Answer, Provider, Query};
use tokio::time::Instant;

use super::{Policy, exclusion, observation::CONFIRMATION_DELAY};
use crate::kubernetes::nodes::{Node, Ready};

/// How many nodes are added to a lookup that needs a witness.
const CANDIDATES_ASKED: usize = 3;

/// A match by name does not count, since another account may have an instance of that name.
pub fn is_witness(query: &Query, answer: &Answer) -> bool {
    query.provider_id.is_some() && matches!(answer, Answer::Found(_))
}

/// Of these nodes, the few that are likeliest to be found. The cloud is never asked about a node
/// that is not ours.
pub fn candidates(
    mut nodes: Vec<Arc<Node>>,
    was_missing: impl Fn(&Node) -> bool,
    policy: &Policy,
    provider: &dyn Provider,
) -> Vec<Arc<Node>> {
    nodes.sort_by_cached_key(|node| Reverse((!was_missing(node), node.ready == Ready::True)));
    let is_eligible =
        |node: &Arc<Node>| node.provider_id.is_some() && exclusion(node, policy, provider).is_none();
    nodes.into_iter().filter(is_eligible).take(CANDIDATES_ASKED).collect()
}

/// Since when every answer about one node has had a witness.
#[derive(Debug, Default)]
pub struct Streak(Option<Instant>);

impl Streak {
    /// Returns whether the streak is long enough for a deletion. An answer without a witness may
    /// have come from the wrong account, so it cannot be the first of the two that must agree.
    pub fn note(&mut self, answer: &Answer, has_witness: bool, asked: Instant, answered: Instant) -> bool {
        // A failure neither extends the streak nor ends it.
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

    use ccm_provider::{Factory, Setup};

    use super::*;

    #[test]
    fn an_answer_without_a_witness_starts_the_wait_again() {
        let (start, mut streak) = (Instant::now(), Streak::default());
        let (absent, failed) = (Answer::Absent("ID".into()), Answer::Failed("503".into()));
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
            assert_eq!(streak.note(answer, has_witness, now, now), expected, "at {second} s");
        }
    }

    #[tokio::test]
    async fn candidates_are_ours_and_those_that_were_found_and_are_ready_come_first() {
        let provider = ccm_fake::Fake::default().build(&mut Setup::default()).await.unwrap();
        let nodes = [
            ("missing", Some("fake:///1"), Ready::True),
            ("unmatched", None, Ready::True),
            ("foreign", Some("other:///2"), Ready::True),
            ("down", Some("fake:///3"), Ready::Unknown),
            ("missing-and-down", Some("fake:///4"), Ready::Unknown),
            ("ready", Some("fake:///5"), Ready::True),
        ];
        let nodes = nodes.map(|(name, id, ready)| {
            Arc::new(Node { name: name.into(), provider_id: id.map(Into::into), ready, ..Node::default() })
        });
        let chosen =
            candidates(nodes.into(), |node| node.name.starts_with("missing"), &Policy::default(), &*provider);
        assert_eq!(Vec::from_iter(chosen.iter().map(|node| &node.name)), ["ready", "down", "missing"]);
    }
}
