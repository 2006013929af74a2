//! A plan that is shown instead of carried out, by `plan`, `explain` and `--dry-run`.

use ccm_provider::Answer;
use serde::Serialize;

use super::{Edit, Hold, Plan};
use crate::{
    controllers::preview::PlanStatus,
    kubernetes::{
        events::Reason,
        nodes::{Node, Taint, keys},
    },
    text::{list, printable},
};

/// One field of a Node. `None` is a field that is not set.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub kind: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A node's status in `plan`. There is no answer for a node whose lookup failed, or did not show which instance it
/// has or that this is gone.
pub fn plan_status(answer: &Answer, plan: &Plan) -> PlanStatus {
    let is_known_gone = plan.delete || matches!(plan.hold, Some(Hold::Exempt | Hold::Delay));
    match answer {
        Answer::NotOurs => PlanStatus::NotOurs,
        Answer::Absent(_) if !is_known_gone => PlanStatus::NoAnswer,
        Answer::Ambiguous(_) | Answer::Failed(_) => PlanStatus::NoAnswer,
        _ if plan.next_write().is_some() => PlanStatus::WouldChange,
        _ => PlanStatus::Unchanged,
    }
}

pub fn differences(plan: &Plan, node: &Node) -> Vec<Difference> {
    let mut all = Vec::new();
    let mut add = |kind: String, before: Option<&str>, after: Option<&str>| {
        all.push(Difference {
            kind: printable(&kind),
            before: before.map(printable),
            after: after.map(printable),
        });
    };
    if plan.delete {
        add("Node".into(), Some("exists"), Some("deleted"));
        return all;
    }
    let Edit { provider_id, labels, annotations, taints } = &plan.edit;
    if let Some(addresses) = &plan.addresses {
        add("addresses".into(), Some(&list(&node.addresses)), Some(&list(addresses)));
    }
    if let Some(provider_id) = provider_id {
        add("providerID".into(), node.provider_id.as_deref(), Some(provider_id));
    }
    for (key, value) in labels {
        add(format!("label {key}"), node.labels.get(key), value.as_deref());
    }
    for (&key, value) in annotations {
        let before = match key {
            keys::LAST_HEARTBEAT => node.last_heartbeat.as_deref(),
            _ if value.is_none() => Some("true"),
            _ => None,
        };
        add(format!("annotation {key}"), before, value.as_deref());
    }
    let taints = taints.as_ref().unwrap_or(&node.taints);
    for Taint { key, effect, .. } in node.taints.iter().filter(|taint| !taints.contains(taint)) {
        add(format!("taint {key}"), Some(effect), None);
    }
    for Taint { key, effect, .. } in taints.iter().filter(|taint| !node.taints.contains(taint)) {
        add(format!("taint {key}"), None, Some(effect));
    }
    all
}

/// The plan's notices, each with its reason. Those that tell of a write are worded as what would happen.
pub fn predictions(plan: &Plan, answer: Option<&Answer>) -> Vec<(Reason, String)> {
    let since = answer.map(|answer| format!(", since {answer}")).unwrap_or_default();
    let word = |reason: Reason, message: &str| match reason {
        Reason::Synced => format!("the node would be initialized{since}"),
        Reason::NodeAdopted => format!("the node would be adopted{since}"),
        Reason::NodeShutdown => format!("the node would be tainted as shut down{since}"),
        Reason::NodeShuttingDown => format!("the node is silent and its pods would be evicted{since}"),
        Reason::NodeOutOfService => format!("the node is silent and would be put out of service{since}"),
        Reason::NodeRecovered => "the node is back, so its shutdown taints would be lifted".into(),
        Reason::InstanceTypeChanged => "the instance has another type, which the label would follow".into(),
        Reason::DeletingNode => format!("the node is silent and would be deleted{since}"),
        _ => message.into(),
    };
    plan.notices
        .iter()
        .map(|notice| (notice.reason, printable(&word(notice.reason, &notice.message))))
        .collect()
}
