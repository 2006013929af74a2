//! What is known of a node when a decision is made.

use std::time::Duration;

use ccm_provider::{Answer, Detail};

use crate::kubernetes::nodes::Node;

/// How far apart two lookups must be for the second to confirm the first. It is a little more than
/// the usual time between two renewals of a kubelet's Lease.
pub const CONFIRMATION_DELAY: Duration = Duration::from_secs(12);
/// The time after which a state that waits for an operator is looked at only once a minute.
pub(super) const SETTLED_AFTER: Duration = Duration::from_secs(120);

/// All that a decision depends on, besides the policy.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub node: &'a Node,
    /// The last observation, or `None` when the cloud was not asked.
    pub observation: Option<&'a Observation>,
    /// The name of another node that holds the instance which this one matched.
    pub holder: Option<&'a str>,
    /// Whether this Node was seen with its cloud labels before.
    pub was_initialized: bool,
}

/// The result of one lookup, with what earlier lookups add to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub answer: Answer,
    /// How much was asked for. Addresses and labels are in the answer only at [`Detail::Full`].
    pub detail: Detail,
    /// Whether every answer in the last [`CONFIRMATION_DELAY`] or more had a witness.
    pub has_witness: bool,
    /// For how long the node's whole zone has been missing, if it was at any answer in that time.
    pub zone_missing_for: Option<Duration>,
    /// How long the cloud has been saying that the instance is gone, or off, or on its way to one of them.
    pub unchanged_for: Duration,
    /// Like `unchanged_for`, but with the time on the way to being gone or off counted in.
    pub down_for: Duration,
    /// For how much of `unchanged_for` the node has not been Ready.
    pub not_ready_for: Duration,
    /// For how much of `not_ready_for` neither `ccm-rs/keep` nor `--node-deletion-delay` has held the Node.
    pub deletable_for: Duration,
    /// Whether so many machines went down at once that evictions are left to Kubernetes.
    pub is_mass_shutdown: bool,
    pub heartbeat: Heartbeat,
}

/// What the kubelet's Lease shows.
#[derive(Clone, Debug, PartialEq)]
pub enum Heartbeat {
    /// The decision does not depend on the Lease.
    NotRead,
    /// The Lease could not be read, for this cause.
    Unreadable(String),
    Read {
        /// The Lease's own duration.
        duration: Duration,
        /// The Lease's `renewTime`, or `None` if there is no Lease.
        renew_time: Option<String>,
        /// The time between the first and the latest read that showed the present `renewTime`.
        unrenewed_for: Duration,
        /// Whether the Lease was renewed within the last `duration`.
        renewed_lately: bool,
        /// How long after the instance was first called gone the Lease was still renewed, at least.
        outlived_instance_by: Duration,
    },
}
