//! Every rule about what happens to a node, as pure functions. The controller carries a [`Plan`]
//! out; `--dry-run`, `explain` and `doctor` print it.

mod addresses;
mod initialization;
mod labels;
mod lifecycle;
mod observation;
mod plan;
mod query;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ccm_provider::{Answer, Provider};
pub use initialization::{is_skipped, skipped_warning};
pub use labels::cloud_labels;
pub use lifecycle::{Hold, needs_heartbeat};
pub use observation::{Heartbeat, History, KubeletLease, Observation};
pub use plan::{Edit, Plan, Recheck, Write};
pub use query::{is_stale, query};

use crate::kubernetes::nodes::{Node, Ready, Selector};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub initialize: bool,
    pub lifecycle: bool,
    pub selector: Selector,
    pub deletion_delay: Duration,
    pub unmatched_grace: Option<Duration>,
    pub adopt: bool,
    pub out_of_service: bool,
}

/// All that a decision depends on, besides the policy.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub node: &'a Node,
    /// `None` when the cloud was not asked.
    pub observation: Option<&'a Observation>,
    /// Another node that holds the instance which this one matched.
    pub holder: Option<&'a str>,
    /// Whether this Node was seen with its cloud labels before.
    pub was_initialized: bool,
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

/// What to do about a node of ours, and why.
pub fn decide(facts: Facts, policy: &Policy) -> Plan {
    let mut plan = Plan::default();
    if facts.observation.is_some_and(|observation| observation.answer == Answer::NotOurs) {
        plan.because("the provider does not manage this kind of node");
        return plan;
    }
    if policy.lifecycle && facts.node.ready == Ready::True {
        lifecycle::recover(&mut plan, facts.node);
    }
    if let Some(observation) = facts.observation {
        if policy.lifecycle && facts.holder.is_none() {
            lifecycle::decide(&mut plan, facts.node, observation, policy);
        }
        if policy.initialize && !plan.delete {
            initialization::decide(&mut plan, facts, observation, policy);
        }
        if matches!(observation.answer, Answer::Failed(_)) {
            plan.recheck(Recheck::Minute);
        }
    }
    plan
}
