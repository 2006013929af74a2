//! What a kubelet's Lease proves.

use std::time::Duration;

use super::{Heartbeat, Observation, observation::CONFIRMATION_DELAY};
use crate::kubernetes::nodes::{Node, Ready};

/// Whether a kubelet lives, as far as its Lease shows.
pub(super) enum Kubelet {
    Alive,
    Silent,
    /// The kubelet counts as silent after this much more silence.
    Undecided(Duration),
    Unreadable,
}

/// A little more than the time between two renewals of a Lease of this duration.
fn renewal_period(duration: Duration) -> Duration {
    duration * 3 / 10
}

/// The kubelet of a node that Kubernetes has given up on.
pub(super) fn kubelet(node: &Node, observation: &Observation) -> Kubelet {
    if node.ready == Ready::True {
        return Kubelet::Alive;
    }
    // A node that is `Unknown` has missed its heartbeats already, so one more renewal period settles it.
    let needed = |duration| if node.ready == Ready::Unknown { renewal_period(duration) } else { duration };
    judge(&observation.heartbeat, observation.unchanged_for.min(observation.not_ready_for), needed)
}

/// The kubelet of a machine that the cloud has been calling down for this long, whatever Kubernetes thinks.
pub(super) fn early_kubelet(heartbeat: &Heartbeat, down_for: Duration) -> Kubelet {
    match heartbeat {
        // Such a kubelet may report in other ways, so its silence here proves nothing.
        Heartbeat::Read { renew_time: None, .. } => Kubelet::Unreadable,
        _ => judge(heartbeat, down_for, renewal_period),
    }
}

/// Judges a kubelet by its Lease. The cloud's answers must span the same wait as the Lease's silence.
fn judge(heartbeat: &Heartbeat, answers_span: Duration, needed: impl Fn(Duration) -> Duration) -> Kubelet {
    match *heartbeat {
        Heartbeat::NotRead => Kubelet::Undecided(CONFIRMATION_DELAY),
        Heartbeat::Unreadable(_) => Kubelet::Unreadable,
        Heartbeat::Read { unrenewed_for, renewed_lately, duration, .. } => {
            match needed(duration).saturating_sub(unrenewed_for.min(answers_span)) {
                Duration::ZERO => Kubelet::Silent,
                _ if renewed_lately => Kubelet::Alive,
                // The Lease is read again this soon, so that a renewal is noticed while it is recent.
                wait => Kubelet::Undecided(wait.min(CONFIRMATION_DELAY)),
            }
        }
    }
}

/// Whether the kubelet has renewed its Lease since the node was tainted for its silence.
pub(super) fn has_returned(node: &Node, heartbeat: &Heartbeat) -> bool {
    let Heartbeat::Read { renew_time: Some(renew_time), unrenewed_for, renewed_lately, duration, .. } =
        heartbeat
    else {
        return false;
    };
    match &node.last_heartbeat {
        Some(last) => **last != **renew_time,
        None => *renewed_lately && *unrenewed_for < renewal_period(*duration),
    }
}
