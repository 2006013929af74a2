//! Which node may take an instance. The provider finds the instance that fits a node. These rules
//! see to it that no instance gets two nodes, wherever the other node is:
//!
//! - in the same batch: [`refuse_contested`];
//! - in the cluster, with the providerID already: [`holder`];
//! - between the two, with its write under way: [`Reservations`].

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use ccm_provider::{Answer, Evidence, Instance, Provider, Query};
use parking_lot::Mutex;

use super::staleness::kubelet_reports;
use crate::kubernetes::nodes::Node;

/// The ID of the instance that this node matched, if the node is not initialized yet.
pub fn matched_instance(node: &Node, answer: &Answer, provider: &dyn Provider) -> Option<String> {
    match answer {
        Answer::Found(instance) if node.provider_id.is_none() || node.is_uninitialized() => {
            provider.instance_id(&instance.provider_id)
        }
        _ => None,
    }
}

/// Whether only the name speaks for an instance that is off, while the node's kubelet reports. The
/// providers' shared matcher rejects these too, but only if it is told which instances are off.
pub fn is_off_lookalike(node: &Node, instance: &Instance) -> bool {
    let is_by_name = matches!(instance.matched_by, Evidence::Name | Evidence::AlteredName);
    is_by_name && instance.state.is_off() && kubelet_reports(node)
}

/// Makes the answers ambiguous where several nodes of a batch match one instance. Only strictly stronger evidence
/// keeps it.
pub fn refuse_contested(queries: &[Query], answers: &mut [Answer]) {
    // `Evidence` lists the strongest kind first.
    let weakness = |instance: &Instance| instance.matched_by as u8;
    let mut candidates = HashMap::<String, Vec<(u8, &str)>>::new();
    for (query, answer) in queries.iter().zip(&*answers) {
        if let (None, Answer::Found(instance)) = (&query.provider_id, answer) {
            candidates
                .entry(instance.provider_id.clone())
                .or_default()
                .push((weakness(instance), &query.node_name));
        }
    }
    for (query, answer) in queries.iter().zip(answers) {
        let (None, Answer::Found(instance)) = (&query.provider_id, &*answer) else { continue };
        let mut others = candidates.get(&instance.provider_id).into_iter().flatten();
        let as_strong =
            others.find(|&&(theirs, name)| name != query.node_name && theirs <= weakness(instance));
        if let Some((_, other)) = as_strong {
            *answer =
                Answer::Ambiguous(format!("node {other} matches {} at least as well", instance.provider_id));
        }
    }
}

/// The name of the node that keeps this one from an instance, among those whose providerIDs name it.
pub fn holder(node: &Node, with_its_id: &[Arc<Node>]) -> Option<String> {
    // Of two waiting nodes that were given the same providerID, one must be allowed to go first.
    let is_waiting_too = |other: &Node| node.provider_id.is_some() && other.is_uninitialized();
    let holder = with_its_id.iter().find(|other| other.name != node.name && !is_waiting_too(other));
    holder.map(|holder| holder.name.clone())
}

/// The names of nodes whose writes the cache does not show yet, by the ID of the instance that each is getting.
#[derive(Clone, Default)]
pub struct Reservations(Arc<Mutex<HashMap<String, String>>>);

/// Reserves an instance until it is dropped.
pub struct Reservation {
    reservations: Reservations,
    instance_id: Box<str>,
}

impl Reservations {
    /// Makes `held` a reservation of this instance, or fails with the name of the node that came first.
    pub fn reserve(
        &self,
        held: &mut Option<Reservation>,
        instance_id: String,
        node_name: &str,
    ) -> Result<(), String> {
        if held.as_ref().is_some_and(|reservation| *reservation.instance_id == instance_id) {
            return Ok(());
        }
        match self.0.lock().entry(instance_id.clone()) {
            Entry::Occupied(first) => return Err(first.get().clone()),
            Entry::Vacant(free) => free.insert(node_name.into()),
        };
        *held = Some(Reservation { reservations: self.clone(), instance_id: instance_id.into() });
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reservations.0.lock().remove(&*self.instance_id);
    }
}

#[cfg(test)]
mod tests {
    use ccm_provider::State;

    use super::*;
    use crate::kubernetes::nodes::{Taint, keys};

    #[test]
    fn the_first_reservation_wins_until_it_is_dropped_or_moved() {
        let reservations = Reservations::default();
        let mut a = None;
        let mut b = None;
        assert_eq!(reservations.reserve(&mut a, "1".into(), "a"), Ok(()));
        assert_eq!(reservations.reserve(&mut a, "1".into(), "a"), Ok(()));
        assert_eq!(reservations.reserve(&mut b, "1".into(), "b"), Err("a".into()));

        assert_eq!(reservations.reserve(&mut a, "2".into(), "a"), Ok(()));
        assert_eq!(reservations.reserve(&mut b, "1".into(), "b"), Ok(()));
        assert_eq!(reservations.reserve(&mut b, "2".into(), "b"), Err("a".into()));
        assert_eq!(
            reservations.reserve(&mut None, "1".into(), "c"),
            Err("b".into()),
            "a refusal keeps the old reservation"
        );
        drop(a);
        assert_eq!(reservations.reserve(&mut b, "2".into(), "b"), Ok(()));
    }

    #[test]
    fn in_a_batch_only_strictly_stronger_evidence_keeps_an_instance() {
        use Evidence::{AlteredName, Name, SystemUuid};
        for (evidence, expected) in [
            ([Name, Name], [false, false]),
            ([Name, AlteredName], [true, false]),
            ([Name, SystemUuid], [false, true]),
        ] {
            let mut answers =
                evidence.map(|evidence| Instance::new("x:///1", State::Running, evidence).into());
            refuse_contested(&["a", "b"].map(Query::new), &mut answers);
            assert_eq!(answers.map(|answer| matches!(answer, Answer::Found(_))), expected, "{evidence:?}");
        }
    }

    #[test]
    fn a_node_with_the_provider_id_holds_the_instance_unless_both_wait_with_it() {
        let node = |name: &str, has_id: bool, is_waiting: bool| {
            let taint = Taint { key: keys::UNINITIALIZED_TAINT.into(), ..Taint::default() };
            let provider_id = has_id.then(|| "x:///1".into());
            let taints = if is_waiting { vec![taint] } else { Vec::new() };
            Arc::new(Node { name: name.into(), provider_id, taints, ..Node::default() })
        };
        for (asking, other, is_held) in [
            (node("a", false, true), node("b", true, false), true),
            (node("a", false, true), node("b", true, true), true),
            (node("a", true, true), node("b", true, false), true),
            (node("a", true, true), node("b", true, true), false),
            (node("a", true, false), node("a", true, false), false),
        ] {
            assert_eq!(
                holder(&asking, std::slice::from_ref(&other)).is_some(),
                is_held,
                "{asking:?} {other:?}"
            );
        }
    }
}
