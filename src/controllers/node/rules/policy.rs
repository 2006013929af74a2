//! The operator's settings, and which nodes they leave to this controller.

use std::time::Duration;

use ccm_provider::Provider;

use super::TagLabels;
use crate::kubernetes::nodes::{Node, Selector};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Whether `cloud-node` is among the controllers.
    pub initialize: bool,
    /// Whether `cloud-node-lifecycle` is.
    pub lifecycle: bool,
    /// `--node-selector`.
    pub selector: Selector,
    /// `--node-deletion-delay`.
    pub deletion_delay: Duration,
    /// `--unmatched-node-grace`. Without it, a node that never matched is never deleted.
    pub unmatched_grace: Option<Duration>,
    /// `--vanished-zone-grace`.
    pub vanished_zone_grace: Duration,
    /// `--adopt-nodes`.
    pub adopt: bool,
    /// `--out-of-service-taint`.
    pub out_of_service: bool,
    /// Whether to act before Kubernetes gives up on a node. `--cloud-poll-period=0` switches that off.
    pub acts_early: bool,
    /// Whether every machine that is down gets some taint, so that load balancers send it nothing.
    pub taints_all_down_machines: bool,
    /// `--node-labels-from-tags`.
    pub tag_labels: TagLabels,
}

impl Policy {
    /// Whether either node controller is on. Otherwise there is no use for any answer of the cloud's.
    pub fn has_work(&self) -> bool {
        self.initialize || self.lifecycle
    }
}

/// Why a node gets no cloud call and no write, if it is not ours.
pub fn exclusion(node: &Node, policy: &Policy, provider: &dyn Provider) -> Option<&'static str> {
    if !policy.selector.matches(&node.labels) {
        Some("--node-selector does not match it")
    } else if node.provider_id.as_ref().is_some_and(|id| provider.instance_id(id).is_none()) {
        Some("its providerID is another cloud's or another region's")
    } else {
        None
    }
}
