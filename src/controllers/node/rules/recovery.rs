//! Lifting our taints when a machine or its kubelet returns.

use ccm_provider::{Answer, State};

use super::{Observation, Plan, Recheck, kubelet::has_returned};
use crate::kubernetes::{
    events::Reason,
    nodes::{Node, Ready, Taint, keys},
};

/// Lifts the taints that no longer apply. A node that has become Ready again needs no observation, so this works
/// while the cloud is down.
pub(super) fn decide(plan: &mut Plan, node: &Node, observation: Option<&Observation>) {
    if node.is_freshly_ready() {
        return lift(
            plan,
            node,
            Taint::is_ours,
            "The node is Ready again, so its shutdown taints were lifted",
        );
    }
    let Some(observation) = observation else { return };
    let is_ready = node.ready == Ready::True;
    let cause = sign_of_life(node, observation);
    match cause {
        Some(cause) if is_ready => {
            lift(plan, node, Taint::is_ours, &format!("{cause}, so its taints were lifted"))
        }
        // This does not wait for the node to be Ready, since the taints evict the pods that would make it so.
        Some(cause) => lift(plan, node, Taint::is_our_eviction, &format!("{cause}, so its pods may return")),
        None if is_ready => {
            if node.keep {
                lift(
                    plan,
                    node,
                    Taint::is_our_eviction,
                    "It has the annotation ccm-rs/keep, so its pods may stay",
                );
            }
            // Nothing about the Node changes when its kubelet comes back.
            return plan.recheck(Recheck::Monitor);
        }
        None => {}
    }
    if node.last_heartbeat.is_some() {
        plan.edit.annotations.insert(keys::LAST_HEARTBEAT, None);
    }
}

fn sign_of_life(node: &Node, observation: &Observation) -> Option<&'static str> {
    if matches!(&observation.answer, Answer::Found(instance) if instance.state == State::Running) {
        Some("The machine runs again")
    } else if has_returned(node, &observation.heartbeat) {
        Some("The kubelet renews its Lease again")
    } else {
        None
    }
}

fn lift(plan: &mut Plan, node: &Node, is_unwanted: fn(&Taint) -> bool, message: &str) {
    if node.taints.iter().any(is_unwanted) {
        plan.remove_taints(node, is_unwanted);
        plan.notify(Reason::NodeRecovered, message);
    }
}
