//! Taints for a machine that the cloud calls down, before Kubernetes gives up on its node.
//!
//! The Ready condition is never written and the Node is deleted no sooner: either would leave the endpoints of
//! pods that tolerate every taint in their Services for longer.

use ccm_provider::{Answer, State};

use super::{
    Heartbeat, Observation, Plan, Policy, Recheck, is_down,
    kubelet::{Kubelet, early_kubelet},
    observation::SETTLED_AFTER,
};
use crate::kubernetes::{
    events::Reason,
    nodes::{Node, Ready, Taint, keys},
};

/// Whether these rules apply to the node.
pub(super) fn is_considered(node: &Node, answer: &Answer, policy: &Policy) -> bool {
    // A match by name is too weak for an eviction.
    let is_in_service = node.provider_id.is_some() && !node.is_uninitialized() && !node.deleting;
    // The pods of an `Unknown` node get no traffic, and Kubernetes evicts them at its own pace.
    let is_given_up = node.ready == Ready::Unknown;
    policy.acts_early && is_in_service && !is_given_up && is_down(answer)
}

/// Whether this answer calls for an eviction. A stopped machine may be started again, and by default its pods wait
/// for that.
fn evicts(answer: &Answer, policy: &Policy) -> bool {
    match answer {
        Answer::Found(instance) => instance.state == State::Terminating || policy.out_of_service,
        _ => true,
    }
}

/// Whether these rules watch the node, and have not seen its kubelet alive.
pub(super) fn may_be_silent(node: &Node, observation: &Observation, policy: &Policy) -> bool {
    let kubelet = early_kubelet(&observation.heartbeat, observation.down_for);
    is_considered(node, &observation.answer, policy)
        && matches!(kubelet, Kubelet::Silent | Kubelet::Undecided(_))
}

pub(super) fn decide(plan: &mut Plan, node: &Node, observation: &Observation, policy: &Policy) {
    if !is_considered(node, &observation.answer, policy) {
        return;
    }
    match early_kubelet(&observation.heartbeat, observation.down_for) {
        Kubelet::Silent => plan.recheck(Recheck::Monitor),
        Kubelet::Undecided(wait) => {
            plan.because(format!(
                "{}; a second look will show whether the kubelet is silent",
                observation.answer
            ));
            return plan.recheck(Recheck::Confirmation(wait));
        }
        Kubelet::Alive | Kubelet::Unreadable => {
            plan.because("no pod is evicted early, since the Lease does not show the kubelet to be silent");
            let is_settled = observation.down_for >= SETTLED_AFTER;
            return plan.recheck(if is_settled { Recheck::Minute } else { Recheck::Monitor });
        }
    }

    // Silent is not off: until two answers say that it is, a pod may still be writing.
    let confirmation = early_kubelet(&observation.heartbeat, observation.unchanged_for);
    if let Kubelet::Undecided(wait) = confirmation {
        plan.recheck(Recheck::Confirmation(wait));
    }
    let is_confirmed = matches!(confirmation, Kubelet::Silent);
    let is_stopped =
        matches!(&observation.answer, Answer::Found(instance) if instance.state == State::Stopped);
    let is_off = is_confirmed && (is_stopped || observation.answer == Answer::Terminated);
    let may_evict = evicts(&observation.answer, policy);
    let exemption = exemption(node, observation, policy);
    let is_left_without_a_taint = !may_evict || exemption.is_some();
    if (is_off && is_stopped) || (is_left_without_a_taint && policy.taints_all_down_machines) {
        taint_as_shut_down(plan, node, observation);
    }
    if !may_evict {
        return;
    }
    if let Some(cause) = exemption {
        plan.because(format!("no pod is evicted early, since {cause}"));
    } else if is_off {
        put_out_of_service(plan, node, observation);
    } else {
        taint_as_shutting_down(plan, node, observation);
    }
}

fn exemption(node: &Node, observation: &Observation, policy: &Policy) -> Option<&'static str> {
    if node.keep {
        Some("it has the annotation ccm-rs/keep")
    } else if observation.down_for < policy.deletion_delay {
        Some("--node-deletion-delay has not passed")
    } else if observation.is_mass_shutdown {
        Some("over a fifth of the cluster went down at once")
    } else {
        None
    }
}

pub(super) fn taint_as_shut_down(plan: &mut Plan, node: &Node, observation: &Observation) {
    if plan.taints(node).iter().any(Taint::is_shutdown) {
        return;
    }
    plan.add_taint(node, keys::SHUTDOWN_TAINT, None, "NoSchedule");
    note_last_heartbeat(plan, node, observation);
    plan.notify(Reason::NodeShutdown, format!("Tainted as shut down, since {}", observation.answer));
}

fn taint_as_shutting_down(plan: &mut Plan, node: &Node, observation: &Observation) {
    if plan.will_have_taint(node, keys::SHUTTING_DOWN_TAINT)
        || plan.will_have_taint(node, keys::OUT_OF_SERVICE_TAINT)
    {
        return;
    }
    plan.add_taint(node, keys::SHUTTING_DOWN_TAINT, None, "NoExecute");
    note_last_heartbeat(plan, node, observation);
    let message = format!("Evicting its pods, since its kubelet is silent and {}", observation.answer);
    plan.notify(Reason::NodeShuttingDown, message);
}

pub(super) fn put_out_of_service(plan: &mut Plan, node: &Node, observation: &Observation) {
    if plan.will_have_taint(node, keys::OUT_OF_SERVICE_TAINT) {
        return;
    }
    plan.add_taint(node, keys::OUT_OF_SERVICE_TAINT, Some(keys::OUT_OF_SERVICE_VALUE), "NoExecute");
    note_last_heartbeat(plan, node, observation);
    let message = format!(
        "Evicting its pods and freeing its volumes, since its kubelet is silent and {}",
        observation.answer
    );
    plan.notify(Reason::NodeOutOfService, message);
}

/// Records the Lease's last renewal on the Node. Any leader can then tell a Ready that is left over from one that
/// calls for lifting the taints.
fn note_last_heartbeat(plan: &mut Plan, node: &Node, observation: &Observation) {
    if node.ready == Ready::True
        && let Heartbeat::Read { renew_time, .. } = &observation.heartbeat
        && node.last_heartbeat.as_deref() != renew_time.as_deref()
    {
        plan.edit.annotations.insert(keys::LAST_HEARTBEAT, renew_time.clone());
    }
}
