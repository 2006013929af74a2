//! The one entry to the rules.

use ccm_provider::Answer;

use super::{Facts, Plan, Policy, Recheck, initialization, lifecycle, recovery};

/// What to do about a node of ours, and why.
pub fn decide(facts: Facts, policy: &Policy) -> Plan {
    let mut plan = Plan::default();
    if facts.observation.is_some_and(|observation| observation.answer == Answer::NotOurs) {
        plan.because("the provider does not manage this kind of node");
        return plan;
    }
    if policy.lifecycle {
        recovery::decide(&mut plan, facts.node, facts.observation);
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
