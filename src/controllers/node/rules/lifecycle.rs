//! Shutdown and deletion. docs/safety.md has these rules as a table.

use std::time::Duration;

use ccm_provider::{Answer, Instance, State};

use super::{
    Heartbeat, Hold, Observation, Plan, Policy, Recheck, eviction,
    kubelet::{Kubelet, kubelet},
    observation::SETTLED_AFTER,
    zone,
};
use crate::kubernetes::{
    events::{Notice, Reason},
    nodes::{Node, Ready, Taint, keys},
};

/// How long a kubelet must outlive its instance to count as living elsewhere. One whose instance is being
/// terminated stops well within this time.
const ALIVE_ELSEWHERE_AFTER: Duration = Duration::from_secs(60);
/// The time by which a kubelet that lives elsewhere has renewed its Lease once more.
const SEEN_ELSEWHERE_BY: Duration = ALIVE_ELSEWHERE_AFTER.saturating_add(Duration::from_secs(10));
/// How long a deletion waits for volumes. Kubernetes needs up to 20 s to delete the pods of a node that is out of
/// service, and then detaches their volumes.
const LONGEST_WAIT_FOR_VOLUMES: Duration = Duration::from_secs(60);

enum Verdict {
    Delete,
    Hold(Hold),
    Wait(Duration),
}

/// Whether the decision depends on the kubelet's Lease.
pub fn needs_heartbeat(node: &Node, answer: &Answer, policy: &Policy) -> bool {
    if !policy.lifecycle {
        return false;
    }
    let may_recover = node.last_heartbeat.is_some() || node.taints.iter().any(Taint::is_our_eviction);
    if may_recover || eviction::is_considered(node, answer, policy) {
        return true;
    }
    match answer {
        Answer::Terminated | Answer::Absent(_) if node.provider_id.is_some() => true,
        Answer::Terminated | Answer::Absent(_) => node.is_uninitialized() && node.ready != Ready::True,
        Answer::Found(instance) => may_go_out_of_service(node, instance, policy),
        _ => false,
    }
}

pub(super) fn decide(plan: &mut Plan, node: &Node, observation: &Observation, policy: &Policy) {
    match &observation.answer {
        Answer::Found(instance) => decide_found(plan, node, instance, observation, policy),
        Answer::Terminated | Answer::Absent(_) if node.provider_id.is_none() && !node.is_uninitialized() => {
            plan.because("a node without a providerID is never deleted once it is untainted");
            plan.recheck(Recheck::Minute);
        }
        Answer::Terminated | Answer::Absent(_) => decide_gone(plan, node, observation, policy),
        _ if node.ready == Ready::True => {}
        answer => {
            plan.because(format!("nothing is known for sure, so the node is kept: {answer}"));
            plan.recheck(Recheck::Monitor);
        }
    }
    if !plan.delete {
        eviction::decide(plan, node, observation, policy);
    }
}

pub(super) fn is_silent(node: &Node, observation: &Observation) -> bool {
    matches!(kubelet(node, observation), Kubelet::Silent)
}

fn decide_found(
    plan: &mut Plan,
    node: &Node,
    instance: &Instance,
    observation: &Observation,
    policy: &Policy,
) {
    if node.alive_while_absent {
        plan.mark(keys::ALIVE_WHILE_ABSENT, false);
    }
    if node.ready == Ready::True {
        return plan.because(format!("the node is Ready and is kept, and {}", observation.answer));
    }
    plan.because(format!("the node is not Ready and is kept, since {}", observation.answer));
    plan.recheck(Recheck::Monitor);
    if instance.state.is_off() {
        eviction::taint_as_shut_down(plan, node, observation);
    }
    if may_go_out_of_service(node, instance, policy) {
        match kubelet(node, observation) {
            Kubelet::Silent => eviction::put_out_of_service(plan, node, observation),
            Kubelet::Undecided(wait) => plan.recheck(Recheck::Confirmation(wait)),
            Kubelet::Alive | Kubelet::Unreadable => {}
        }
    }
}

fn may_go_out_of_service(node: &Node, instance: &Instance, policy: &Policy) -> bool {
    policy.out_of_service
        && instance.state == State::Stopped
        && node.provider_id.is_some()
        && node.ready != Ready::True
        && !node.has_taint(keys::OUT_OF_SERVICE_TAINT)
}

fn decide_gone(plan: &mut Plan, node: &Node, observation: &Observation, policy: &Policy) {
    if node.deleting {
        return plan.because("the Node is deleted already, and waits for a finalizer");
    }
    let is_absent_by_id = node.provider_id.is_some() && observation.answer != Answer::Terminated;
    let outlived = matches!(observation.heartbeat, Heartbeat::Read { outlived_instance_by, .. } if outlived_instance_by >= ALIVE_ELSEWHERE_AFTER);
    if is_absent_by_id && outlived && !node.alive_while_absent {
        plan.mark(keys::ALIVE_WHILE_ABSENT, true);
    }

    // Kubernetes has not noticed yet, which is the usual case and no cause for a Warning.
    if node.ready == Ready::True && eviction::may_be_silent(node, observation, policy) {
        return plan.because("the instance is terminated, and the Node stays until it is no longer Ready");
    }

    let lives_elsewhere = is_absent_by_id && (outlived || node.alive_while_absent);
    match verdict(node, observation, policy, lives_elsewhere) {
        // A deletion would discard the taint, and the volumes would then stay attached for six minutes.
        Verdict::Delete if waits_for_volumes(node, observation) => {
            plan.because("the instance is terminated, and the Node stays for up to a minute while its volumes are detached");
            plan.recheck(Recheck::Monitor);
            eviction::put_out_of_service(plan, node, observation);
        }
        Verdict::Delete => {
            plan.delete = true;
            let message = format!(
                "Deleting node {} because its kubelet is silent and {}",
                node.name, observation.answer
            );
            plan.notify(Reason::DeletingNode, message);
        }
        Verdict::Wait(wait) => {
            plan.because(format!(
                "{}; a second look will show whether the kubelet is silent",
                observation.answer
            ));
            plan.recheck(Recheck::Confirmation(wait));
        }
        Verdict::Hold(hold) => {
            plan.recheck(next_look(hold, node, observation, policy, lives_elsewhere));
            let is_terminated = observation.answer == Answer::Terminated && node.provider_id.is_some();
            if policy.taints_all_down_machines && is_terminated && is_silent(node, observation) {
                eviction::taint_as_shut_down(plan, node, observation);
            }
            // A joining node has an InitializationFailed Warning already, and needs no second one.
            if hold != Hold::KubeletAlive || !node.is_uninitialized() {
                plan.hold = Some(hold);
                let reason =
                    if hold == Hold::KubeletAlive { Reason::InstanceGone } else { Reason::DeletionHeld };
                let advice = advice(hold, node, observation);
                let message = format!("Keeping this Node although {}: {advice}", observation.answer);
                plan.notices.push(Notice::new(reason, message).with_cause(hold.name()));
            }
        }
    }
}

fn waits_for_volumes(node: &Node, observation: &Observation) -> bool {
    node.has_volumes
        && node.provider_id.is_some()
        && observation.answer == Answer::Terminated
        && observation.deletable_for < LONGEST_WAIT_FOR_VOLUMES
}

fn verdict(node: &Node, observation: &Observation, policy: &Policy, lives_elsewhere: bool) -> Verdict {
    let is_proven = node.provider_id.is_some() && observation.answer == Answer::Terminated;
    let is_zone_in_doubt = observation.zone_missing_for.is_some_and(|time| time < policy.vanished_zone_grace);
    match kubelet(node, observation) {
        Kubelet::Alive => return Verdict::Hold(Hold::KubeletAlive),
        Kubelet::Silent => {}
        _ if is_proven && node.ready == Ready::Unknown => {}
        Kubelet::Undecided(wait) => return Verdict::Wait(wait),
        Kubelet::Unreadable => return Verdict::Hold(Hold::LeaseUnreadable),
    }
    if node.keep {
        Verdict::Hold(Hold::Exempt)
    } else if lives_elsewhere {
        Verdict::Hold(Hold::AliveWhileAbsent)
    } else if node.provider_id.is_none() && policy.unmatched_grace.is_none() {
        Verdict::Hold(Hold::Unmatched)
    } else if !is_proven && !observation.has_witness {
        Verdict::Hold(Hold::NoWitness)
    } else if !is_proven && is_zone_in_doubt {
        Verdict::Hold(Hold::ZoneVanished)
    } else if observation.unchanged_for < delay(node, policy) {
        Verdict::Hold(Hold::Delay)
    } else {
        Verdict::Delete
    }
}

fn next_look(
    hold: Hold,
    node: &Node,
    observation: &Observation,
    policy: &Policy,
    lives_elsewhere: bool,
) -> Recheck {
    let ends_soon = |period: Duration, passed: Duration| period < passed + SETTLED_AFTER;
    let is_settled = observation.unchanged_for >= SETTLED_AFTER || lives_elsewhere;
    let is_absent = matches!(observation.answer, Answer::Absent(_));
    match hold {
        Hold::Delay if ends_soon(delay(node, policy), observation.unchanged_for) => Recheck::Monitor,
        Hold::ZoneVanished
            if ends_soon(policy.vanished_zone_grace, observation.zone_missing_for.unwrap_or_default()) =>
        {
            Recheck::Monitor
        }
        // Nothing is left to see that cannot wait for the next try at its initialization.
        Hold::KubeletAlive if node.is_uninitialized() && (lives_elsewhere || node.provider_id.is_none()) => {
            Recheck::Retry
        }
        Hold::KubeletAlive if node.ready != Ready::True => Recheck::Monitor,
        Hold::KubeletAlive if is_absent && observation.unchanged_for >= SEEN_ELSEWHERE_BY => Recheck::Minute,
        _ if is_settled => Recheck::Minute,
        _ => Recheck::Monitor,
    }
}

fn delay(node: &Node, policy: &Policy) -> Duration {
    if node.provider_id.is_some() {
        return policy.deletion_delay;
    }
    policy.deletion_delay.max(policy.unmatched_grace.unwrap_or_default())
}

fn advice(hold: Hold, node: &Node, observation: &Observation) -> String {
    let by_hand = format!("kubectl delete node {}", node.name);
    match (hold, &observation.heartbeat) {
        (Hold::KubeletAlive, _) => format!(
            "its kubelet was alive a moment ago. If that lasts, check the account and region; if a new machine \
             took the name, run `{by_hand}` and restart its kubelet"
        ),
        (Hold::AliveWhileAbsent, _) => format!(
            "its kubelet ran on while the cloud could not see it, so it may be in another account. If the machine \
             is gone, run `{by_hand}`"
        ),
        (Hold::NoWitness, _) => format!(
            "the credentials see no other instance of this cluster either. Check their account, project and \
             region. If the machine is gone, run `{by_hand}`"
        ),
        (Hold::ZoneVanished, _) => format!(
            "none of the nodes in zone {} is found, so the cloud may have lost sight of that \
             zone. It will be deleted when --vanished-zone-grace has passed. If the machine is gone, run `{by_hand}`",
            zone(node).unwrap_or_default()
        ),
        (Hold::LeaseUnreadable, Heartbeat::Unreadable(cause)) => format!("its Lease cannot be read: {cause}"),
        (Hold::LeaseUnreadable, _) => "its Lease cannot be read".into(),
        (Hold::Unmatched, _) => format!(
            "it never had a providerID, so it may be another cloud's. If the machine is gone, run `{by_hand}`, or \
             set --unmatched-node-grace"
        ),
        (Hold::Exempt, _) => format!("it has the annotation {}", keys::KEEP),
        (Hold::Delay, _) => {
            "it will be deleted when --node-deletion-delay or --unmatched-node-grace has passed".into()
        }
    }
}
