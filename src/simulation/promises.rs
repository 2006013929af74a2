//! What must hold after each write, and once the faults have stopped.

use super::world::{NODES, Power, World};
use crate::{
    controllers::node::rules::cloud_labels,
    kubernetes::nodes::{Node, Ready, keys},
};

impl World {
    pub fn check_write(&mut self, replica: usize, before: &Node) {
        let machine = self.owner(before);
        let mut promises = vec![(self.leader == Some(replica), "only the Lease's holder writes")];
        match &self.node(&before.name) {
            None => promises.extend([
                (machine.is_terminated(), "no node of a live machine is deleted"),
                (before.ready != Ready::True, "no Ready node is deleted"),
            ]),
            Some(after) => {
                let is_complete = after.provider_id.is_some()
                    && !after.addresses.is_empty()
                    && cloud_labels(after)[1].is_some();
                let foreign =
                    |node: &Node| node.taints.iter().filter(|taint| taint.key.starts_with("foreign")).count();
                promises.extend([
                    (
                        after.provider_id.iter().all(|id| *id == machine.provider_id()),
                        "no node gets another's providerID",
                    ),
                    (
                        after.addresses.iter().all(|a| a.address == machine.ip()),
                        "no node gets another's address",
                    ),
                    (after.is_uninitialized() || is_complete, "no node is untainted while incomplete"),
                    (foreign(after) == foreign(before), "other writers' taints survive"),
                ]);
            }
        }
        self.deletions += usize::from(self.node(&before.name).is_none());
        self.note_broken(&before.name, promises);
    }

    pub fn check_convergence(&mut self) {
        let names: Vec<_> =
            self.objects.keys().filter_map(|path| Some(path.strip_prefix(NODES)?[1..].to_owned())).collect();
        for name in names {
            let node = self.node(&name).unwrap();
            let machine = self.owner(&node);
            let is_shut_down = node.has_taint(keys::SHUTDOWN_TAINT);
            let promise = match machine.power {
                Power::On if machine.in_other_account => {
                    (node.alive_while_absent, "a node that lives elsewhere is marked")
                }
                Power::On => (
                    !node.is_uninitialized() && !is_shut_down && !node.alive_while_absent,
                    "a running node is ready for pods",
                ),
                Power::Off => (is_shut_down, "a stopped node is tainted"),
                Power::Terminated(_) => {
                    let has_new_kubelet = node.ready == Ready::True;
                    (
                        has_new_kubelet || node.provider_id.is_none() || node.alive_while_absent,
                        "a dead node is deleted",
                    )
                }
            };
            self.note_broken(&name, vec![promise]);
        }
    }

    fn note_broken(&mut self, node: &str, promises: Vec<(bool, &str)>) {
        let broken = promises.into_iter().filter(|(is_kept, _)| !is_kept);
        self.broken_promises.extend(broken.map(|(_, promise)| format!("broken promise: {promise} ({node})")));
    }
}
