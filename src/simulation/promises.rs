//! What must hold after each write, while a fault is confined to some nodes, and once the faults have stopped.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    log,
    machine::{Machine, Power},
    world::World,
};
use crate::{
    controllers::node::rules::{Policy, zone},
    kubernetes::nodes::{Node, Ready, keys},
};

/// The default, and the shortest that any test uses.
const LEASE_DURATION: Duration = Duration::from_secs(15);

/// An answer can be on its way for a minute, and a write for some seconds more. A machine that starts meanwhile, and
/// whose kubelet stays silent, runs no pod yet.
const STALEST_EVIDENCE: Duration = Duration::from_secs(80);

/// When convergence is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Some machines have ailed since then, and the longer grace periods have not passed.
    Confined(Instant),
    Healed,
}

fn new_evicting_taints(before: &Node, after: &Node) -> Vec<String> {
    let new =
        after.taints.iter().filter(|taint| taint.effect == "NoExecute" && !before.has_taint(&taint.key));
    new.map(|taint| taint.key.clone()).collect()
}

impl World {
    pub fn check_write(&mut self, replica: usize, before: &Node) {
        let machine = self.owner(before);
        let mut promises = vec![
            (self.leader == Some(replica) || !self.has_election, "only the Lease's holder writes"),
            (self.is_ours(before), "a node that is not ours is left alone"),
        ];
        match &self.node(&before.name) {
            None => promises.extend([
                (machine.is_terminated(), "no node of a live machine is deleted"),
                (before.ready != Ready::True, "no Ready node is deleted"),
                (log::take_announcement("a deletion", &before.name), "every deletion has a record"),
            ]),
            Some(after) => promises.extend(self.promises_of_update(machine, before, after)),
        }
        let evicting =
            self.node(&before.name).map(|after| new_evicting_taints(before, &after)).unwrap_or_default();
        if !evicting.is_empty() {
            promises.extend(self.promises_of_eviction(machine, before, &evicting));
            self.counts.evictions += 1;
        }
        self.counts.deletions += usize::from(self.node(&before.name).is_none());
        self.note_broken(before, promises);
    }

    /// Checks a write of the Lease. A wrong one also ends its replica's task, since replicas that take the Lease from
    /// each other never let time pass.
    pub fn check_lease_write(&mut self, replica: usize, has_holder: bool) {
        let is_free = self.leader.is_none_or(|leader| leader == replica)
            || self.lease_written.elapsed() >= LEASE_DURATION;
        if !is_free {
            self.broken_promises.push("broken promise: the Lease is not taken before it expires".into());
            panic!("replica {replica} took the Lease too early");
        }
        (self.leader, self.lease_written) = (has_holder.then_some(replica), Instant::now());
    }

    fn promises_of_eviction(
        &self,
        machine: &Machine,
        before: &Node,
        taints: &[String],
    ) -> [(bool, &'static str); 4] {
        let was_just_down = machine.last_down.is_some_and(|time| time.elapsed() < STALEST_EVIDENCE);
        let is_ending = matches!(machine.power, Power::Terminating(_) | Power::Terminated(_));
        let is_forced = taints.iter().any(|key| key == keys::OUT_OF_SERVICE_TAINT);
        [
            (machine.power != Power::On || was_just_down, "no pod is evicted from a live machine"),
            (is_ending || self.policy.out_of_service, "a stopped machine keeps its pods by default"),
            (
                !is_forced || machine.has_been_off || machine.is_terminated(),
                "nothing is forced off a machine that may be writing",
            ),
            (log::take_announcement("an eviction", &before.name), "every eviction has a record"),
        ]
    }

    fn promises_of_update(
        &self,
        machine: &Machine,
        before: &Node,
        after: &Node,
    ) -> [(bool, &'static str); 6] {
        let is_complete = after.provider_id.is_some() && !after.addresses.is_empty() && zone(after).is_some();
        let was_untainted = before.is_uninitialized() && !after.is_uninitialized();
        let was_adopted = machine.kubelet.omits_taint && before.provider_id != after.provider_id;
        let foreign =
            |node: &Node| node.taints.iter().filter(|taint| taint.key.starts_with("foreign")).count();
        [
            (
                after.provider_id.iter().all(|id| *id == machine.provider_id()),
                "no node gets another's providerID",
            ),
            (
                after.addresses == before.addresses
                    || after.addresses.iter().all(|a| a.address == machine.ip()),
                "no node gets a wrong address",
            ),
            (!was_untainted || is_complete, "no node is untainted while incomplete"),
            (!was_adopted || self.policy.adopt, "no node is adopted unasked"),
            (after.ready == before.ready, "the Ready condition is left to Kubernetes"),
            (foreign(after) == foreign(before), "other writers' taints survive"),
        ]
    }

    pub fn check_convergence(&mut self, stage: Stage) {
        let mut nodes = self.nodes();
        nodes.retain(|node| self.is_ours(node) && self.owner(node).ailment().is_none());
        for node in &nodes {
            let (is_kept, promise) = self.final_promise(node, &nodes, stage);
            let promise = match stage {
                Stage::Confined(_) => format!("while others ail, {promise}"),
                Stage::Healed => promise.into(),
            };
            self.note_broken(node, vec![(is_kept, &promise)]);
        }
    }

    fn final_promise(&self, node: &Node, all: &[Node], stage: Stage) -> (bool, &'static str) {
        let machine = self.owner(node);
        let [is_shut_down, is_out_of_service] =
            [keys::SHUTDOWN_TAINT, keys::OUT_OF_SERVICE_TAINT].map(|key| node.has_taint(key));
        let is_left_unbound = machine.kubelet.omits_taint && !self.policy.adopt;
        let has_leftovers = is_shut_down
            || is_out_of_service
            || node.has_taint(keys::SHUTTING_DOWN_TAINT)
            || node.last_heartbeat.is_some();
        match machine.power {
            _ if node.ready == Ready::True && has_leftovers => (false, "no taint is stranded"),
            Power::Stopping(_) | Power::Terminating(_) => (false, "the history has ended"),
            Power::On if machine.in_other_account => {
                (node.alive_while_absent, "a node that lives elsewhere is marked")
            }
            Power::On => {
                let is_untainted = !node.is_uninitialized() && !has_leftovers;
                let is_bound = node.provider_id.is_some() || is_left_unbound;
                (is_untainted && is_bound && !node.alive_while_absent, "a running node is ready for pods")
            }
            Power::Off => {
                let is_freed = is_out_of_service || !self.policy.out_of_service || is_left_unbound;
                (is_shut_down && is_freed, "a stopped node is tainted")
            }
            Power::Terminated(_) => {
                (self.may_outlive_its_machine(node, all, stage), "a dead node is deleted")
            }
        }
    }

    fn may_outlive_its_machine(&self, node: &Node, all: &[Node], stage: Stage) -> bool {
        let machine = self.owner(node);
        let is_witness = |other: &&Node| {
            let owner = self.owner(other);
            other.provider_id.is_some() && !owner.is_terminated() && !owner.in_other_account
        };
        let witnesses: Vec<_> = all.iter().filter(is_witness).collect();
        let is_zone_seen = stage == Stage::Healed || witnesses.iter().any(|other| zone(other) == zone(node));
        if node.provider_id.is_none() {
            let has_grace =
                self.policy.unmatched_grace.is_some() && node.is_uninitialized() && stage == Stage::Healed;
            let has_namesake = node.name.contains('.');
            return !has_grace || has_namesake || witnesses.is_empty();
        }
        let has_new_kubelet = node.ready == Ready::True;
        let is_unproven =
            machine.is_forgotten() && (node.alive_while_absent || witnesses.is_empty() || !is_zone_seen);
        // One that has long been waiting for a witness is looked at only once a minute.
        let is_settled =
            matches!((stage, machine.power), (Stage::Confined(start), Power::Terminated(at)) if at < start);
        has_new_kubelet || is_unproven || is_settled
    }

    pub fn assert_no_promise_broken(&self) {
        assert!(self.broken_promises.is_empty(), "seed {}: {}", self.seed, self.broken_promises.join("\n"));
    }

    pub fn is_ours(&self, node: &Node) -> bool {
        self.policy.selector.matches(&node.labels)
    }

    fn note_broken(&mut self, node: &Node, promises: Vec<(bool, &str)>) {
        for (_, promise) in promises.into_iter().filter(|(is_kept, _)| !is_kept) {
            let Policy { adopt, deletion_delay, .. } = self.policy;
            let case = format!("{node:?} of {:?}, adopt {adopt}, delay {deletion_delay:?}", self.owner(node));
            self.broken_promises.push(format!("broken promise: {promise} ({case})"));
        }
    }
}
