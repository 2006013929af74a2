use std::{collections::BTreeMap, time::Duration};

use ccm_provider::Address;

use super::Hold;
use crate::{
    kubernetes::{
        events::{Notice, Reason},
        nodes::{Node, Taint, keys},
    },
    text::{list, printable},
};

/// The outcome of a decision. One write is made at a time, and the decision is then made again.
/// Each new plan holds what is left to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// The whole new list of addresses, if it differs from the Node's.
    pub addresses: Option<Vec<Address>>,
    pub edit: Edit,
    /// Whether to delete the Node.
    pub delete: bool,
    /// How the edit ties the node to its instance, if it does.
    pub binding: Option<Binding>,
    /// The Events to record. Warnings are raised at once, and the others when the edit or deletion is made.
    pub notices: Vec<Notice>,
    /// The reasoning that no notice gives, for `explain` and `--dry-run`.
    pub reasons: Vec<String>,
    /// Why the Node is kept, if its instance seems gone.
    pub hold: Option<Hold>,
    /// Why the node is left alone, if it was never initialized and lacks the taint that asks for that.
    pub skip: Option<Skip>,
    /// When to ask the cloud again, besides the periodic refresh. The earliest counts.
    pub rechecks: Vec<Recheck>,
}

/// How a node comes to be tied to its instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    /// The node has the uninitialized taint, which comes off.
    Initialize,
    /// The node has no taint, and `--adopt-nodes` is on.
    Adopt,
}

/// Why a skipped node is not adopted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    /// `--adopt-nodes` is off.
    AdoptionOff,
    /// `--adopt-nodes` is on, but the node matches no instance that it may take.
    NoMatch,
}

impl Skip {
    /// The Event's cause.
    pub fn name(self) -> &'static str {
        match self {
            Self::AdoptionOff => "adoption_off",
            Self::NoMatch => "no_match",
        }
    }
}

/// When to look a node up again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recheck {
    /// The decision is open until a second lookup, this long from now.
    Confirmation(Duration),
    /// Within seconds at first, whatever `--node-monitor-period` says, and then with backoff.
    Retry,
    /// After `--node-monitor-period`.
    Monitor,
    /// After a minute, for a state that only an operator can change.
    Minute,
}

/// Changes to a Node's metadata and spec, made in one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub provider_id: Option<String>,
    /// The labels to set. `None` removes one, as it does an annotation.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<&'static str, Option<String>>,
    /// The whole new list of taints.
    pub taints: Option<Vec<Taint>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write<'a> {
    Addresses(&'a [Address]),
    Edit(&'a Edit),
    Delete,
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Write<'_> {
    /// Whether this write deletes the Node, evicts its pods or overrules its Ready condition, and so must rest on
    /// fresh evidence.
    pub fn needs_fresh_evidence(self, node: &Node) -> bool {
        match self {
            Self::Delete => true,
            Self::Edit(edit) => {
                self.evicts(node) || matches!(edit.annotations.get(keys::LAST_HEARTBEAT), Some(Some(_)))
            }
            Self::Addresses(_) => false,
        }
    }

    /// Whether this write adds a taint that evicts pods.
    pub fn evicts(self, node: &Node) -> bool {
        let Self::Edit(Edit { taints: Some(taints), .. }) = self else { return false };
        taints.iter().any(|taint| taint.is_our_eviction() && !node.taints.contains(taint))
    }

    /// Whether the API server's reply shows this write. A mutating webhook may have undone it.
    pub fn was_kept(self, before: &Node, reply: &Node) -> bool {
        let has = |taints: &[Taint], taint: &Taint| taints.iter().any(|other| other.key == taint.key);
        match self {
            Self::Delete => true,
            Self::Addresses(addresses) => reply.addresses == addresses,
            Self::Edit(Edit { provider_id, labels, taints, .. }) => {
                let wanted = taints.as_ref().unwrap_or(&before.taints);
                let mut changed =
                    before.taints.iter().chain(wanted).filter(|t| has(wanted, t) != has(&before.taints, t));
                (provider_id.is_none() || *provider_id == reply.provider_id)
                    && labels.iter().all(|(key, value)| reply.labels.get(key) == value.as_deref())
                    && changed.all(|taint| has(wanted, taint) == has(&reply.taints, taint))
            }
        }
    }
}

impl Plan {
    /// The write to make now. Addresses go first, so that no version of a node is schedulable without them.
    pub fn next_write(&self) -> Option<Write<'_>> {
        match &self.addresses {
            _ if self.delete => Some(Write::Delete),
            Some(addresses) => Some(Write::Addresses(addresses)),
            None if self.edit.is_empty() => None,
            None => Some(Write::Edit(&self.edit)),
        }
    }

    /// How long to wait for the second lookup, if the decision is open until then.
    pub fn confirmation_delay(&self) -> Option<Duration> {
        self.rechecks.iter().find_map(|recheck| match recheck {
            Recheck::Confirmation(delay) => Some(*delay),
            _ => None,
        })
    }

    /// Each change, with its values.
    pub fn changes(&self, node: &Node) -> Vec<String> {
        if self.delete {
            return vec!["delete the Node".into()];
        }
        let Edit { provider_id, labels, annotations, taints } = &self.edit;
        let mut changes = Vec::new();
        changes
            .extend(self.addresses.iter().map(|addresses| format!("set addresses to {}", list(addresses))));
        changes.extend(provider_id.iter().map(|id| format!("set providerID to {id}")));
        changes.extend(labels.iter().map(|(key, value)| match value {
            Some(value) => format!("set label {key}={value}"),
            None => format!("remove label {key}"),
        }));
        changes.extend(annotations.iter().map(|(key, value)| match value {
            Some(_) => format!("add annotation {key}"),
            None => format!("remove annotation {key}"),
        }));
        let taints = taints.as_ref().unwrap_or(&node.taints);
        for taint in taints.iter().filter(|taint| !node.taints.contains(taint)) {
            changes.push(format!("add taint {}:{}", taint.key, taint.effect));
        }
        for taint in node.taints.iter().filter(|taint| !taints.contains(taint)) {
            changes.push(format!("remove taint {}:{}", taint.key, taint.effect));
        }
        changes.iter().map(|change| printable(change)).collect()
    }

    pub(super) fn because(&mut self, reason: impl AsRef<str>) {
        self.reasons.push(printable(reason.as_ref()));
    }

    pub(super) fn notify(&mut self, reason: Reason, message: impl AsRef<str>) {
        self.notices.push(Notice::new(reason, message));
    }

    pub(super) fn recheck(&mut self, recheck: Recheck) {
        self.rechecks.push(recheck);
    }

    /// Sets or removes an annotation whose only value is `true`.
    pub(super) fn mark(&mut self, key: &'static str, is_set: bool) {
        let value = if is_set { Some("true".into()) } else { None };
        self.edit.annotations.insert(key, value);
    }

    /// The node's taints once this plan is carried out.
    pub(super) fn taints<'a>(&'a self, node: &'a Node) -> &'a [Taint] {
        self.edit.taints.as_ref().unwrap_or(&node.taints)
    }

    pub(super) fn will_have_taint(&self, node: &Node, key: &str) -> bool {
        self.taints(node).iter().any(|taint| taint.key == key)
    }

    pub(super) fn add_taint(&mut self, node: &Node, key: &str, value: Option<&str>, effect: &str) {
        let taint =
            Taint { key: key.into(), value: value.map(Into::into), effect: effect.into(), time_added: None };
        self.edit.taints.get_or_insert_with(|| node.taints.clone()).push(taint);
    }

    pub(super) fn remove_taints(&mut self, node: &Node, is_unwanted: impl Fn(&Taint) -> bool) {
        self.edit.taints.get_or_insert_with(|| node.taints.clone()).retain(|taint| !is_unwanted(taint));
    }
}
