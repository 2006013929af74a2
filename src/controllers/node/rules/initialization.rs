//! Initializing a node, adopting one that was skipped, and keeping both up to date.

use ccm_provider::{Answer, Detail, Instance};

use super::{
    Binding, Facts, Observation, Plan, Policy, Recheck, Skip, addresses, labels, lifecycle, matching,
};
use crate::kubernetes::{
    events::{Notice, Reason},
    nodes::{Node, Ready, keys},
};

/// Whether a node has neither the taint nor the providerID and labels of an initialized one.
pub fn is_skipped(node: &Node) -> bool {
    !node.is_uninitialized() && (node.provider_id.is_none() || labels::cloud_labels(node) == [None; 3])
}

fn skipped_warning(node: &Node) -> Notice {
    let name = &node.name;
    let taint = keys::UNINITIALIZED_TAINT;
    Notice::new(
        Reason::NodeSkipped,
        format!(
            "This node was never initialized and lacks the taint that asks for it, so its kubelet probably runs \
             without --cloud-provider=external. Add that flag and restart the kubelet. It sets the taint only when \
             it registers, so then run `kubectl taint node {name} {taint}=true:NoSchedule`. Or give this controller \
             --adopt-nodes"
        ),
    )
}

pub(super) fn decide(plan: &mut Plan, facts: Facts, observation: &Observation, policy: &Policy) {
    let node = facts.node;
    if observation.detail != Detail::Full {
        return;
    }
    if node.is_uninitialized() {
        if let Err(cause) =
            matched(facts, observation).and_then(|instance| initialize(plan, node, instance, policy))
        {
            plan.notify(Reason::InitializationFailed, format!("Cannot initialize this node: {cause}"));
            let is_dead = node.ready == Ready::Unknown || lifecycle::is_silent(node, observation);
            plan.recheck(if is_dead { Recheck::Minute } else { Recheck::Retry });
        }
    } else if is_skipped(node) && !facts.was_initialized && !gives_no_labels(node, observation) {
        match matched(facts, observation) {
            Ok(instance) if policy.adopt => adopt(plan, node, instance, policy),
            Err(cause) if policy.adopt => {
                plan.skip = Some(Skip::NoMatch);
                let warning = Notice::new(Reason::NodeSkipped, format!("Cannot adopt this node: {cause}"));
                plan.notices.push(warning.with_cause(Skip::NoMatch.name()));
                plan.recheck(Recheck::Minute);
            }
            _ => {
                plan.skip = Some(Skip::AdoptionOff);
                plan.notices.push(skipped_warning(node).with_cause(Skip::AdoptionOff.name()));
            }
        }
    } else if let Answer::Found(instance) = &observation.answer {
        refresh(plan, node, instance, policy);
    }
}

/// Whether the provider has no labels to give, so that their absence does not show a skipped node.
fn gives_no_labels(node: &Node, observation: &Observation) -> bool {
    node.provider_id.is_some()
        && matches!(&observation.answer, Answer::Found(instance) if !labels::offers_any(instance))
}

/// The node's instance, or why there is none and what to do about that.
fn matched<'a>(facts: Facts, observation: &'a Observation) -> Result<&'a Instance, String> {
    let next_step = match (&observation.answer, facts.holder) {
        (Answer::Found(instance), Some(holder)) => {
            return Err(format!(
                "it matches {} by {}, but node {holder} holds that instance. If that Node is left over, run \
                 `kubectl delete node {holder}`",
                instance.provider_id, instance.matched_by
            ));
        }
        (Answer::Found(instance), None) if instance.provider_id.is_empty() => {
            "The provider gave no providerID for it"
        }
        (Answer::Found(instance), None) if matching::is_off_lookalike(facts.node, instance) => {
            "Only its name fits, and a kubelet that reports does not run on a machine that is off"
        }
        (Answer::Found(instance), None) => return Ok(instance),
        (Answer::Terminated, _) => "If a new machine took this name, delete the Node and restart its kubelet",
        (Answer::Absent(_), _) => {
            "A new instance can take a minute to appear. Otherwise check that the controller's account, region and \
             cluster scope cover it, or register the node with the right --provider-id"
        }
        (Answer::Ambiguous(_), _) => {
            "Give its kubelet the right --node-ip or --provider-id, or remove the duplicate"
        }
        _ => "Check the cloud config, the credentials and the way to the cloud's API",
    };
    Err(format!("{}. {next_step}", observation.answer.to_string().trim_end_matches('.')))
}

fn initialize(plan: &mut Plan, node: &Node, instance: &Instance, policy: &Policy) -> Result<(), String> {
    let addresses = addresses::update(node, instance)?;
    // Pods would be scheduled to a node that neither the API server nor a Service can reach.
    if !addresses.as_ref().unwrap_or(&node.addresses).iter().any(|address| address.ip().is_some()) {
        let cause = instance.address_problem.as_deref().unwrap_or("check its network ports");
        return Err(format!("the cloud lists no IP address for {} yet; {cause}", instance.provider_id));
    }
    plan.addresses = addresses;
    bind(plan, node, instance, Binding::Initialize, policy);
    plan.remove_taints(node, |taint| taint.key == keys::UNINITIALIZED_TAINT);
    if node.kubelet_addresses {
        plan.mark(keys::KUBELET_ADDRESSES, false);
    }
    let message =
        format!("Node synced successfully with {}, matched by {}", instance.provider_id, instance.matched_by);
    plan.notify(Reason::Synced, message);
    Ok(())
}

fn adopt(plan: &mut Plan, node: &Node, instance: &Instance, policy: &Policy) {
    // A kubelet without --cloud-provider=external overwrites the addresses, so they are written only
    // if the node has no IP. The annotation is set either way, since our addresses and a kubelet's
    // look the same afterwards.
    if node.ips().next().is_none() {
        refresh_addresses(plan, node, instance);
    }
    if !node.kubelet_addresses {
        plan.mark(keys::KUBELET_ADDRESSES, true);
    }
    bind(plan, node, instance, Binding::Adopt, policy);
    plan.notify(
        Reason::NodeAdopted,
        format!("Adopted as {}, matched by {}", instance.provider_id, instance.matched_by),
    );
}

fn bind(plan: &mut Plan, node: &Node, instance: &Instance, binding: Binding, policy: &Policy) {
    plan.binding = Some(binding);
    // A preset providerID stays, even in another spelling: the API server forbids changing it.
    if node.provider_id.is_none() {
        plan.edit.provider_id = Some(instance.provider_id.clone());
    }
    labels::initialize(plan, node, instance, &policy.tag_labels);
}

fn refresh(plan: &mut Plan, node: &Node, instance: &Instance, policy: &Policy) {
    if !node.kubelet_addresses || node.ips().next().is_none() {
        refresh_addresses(plan, node, instance);
    }
    labels::refresh(plan, node, instance, &policy.tag_labels);
}

fn refresh_addresses(plan: &mut Plan, node: &Node, instance: &Instance) {
    match addresses::refresh(node, instance) {
        Ok(addresses) => plan.addresses = addresses,
        Err(cause) => {
            plan.notify(Reason::NodeUpdateFailed, format!("Cannot refresh this node's addresses: {cause}"))
        }
    }
}
