use std::{collections::BTreeMap, time::Duration};

use ccm_provider::Address;
use k8s_openapi::api::core::v1::Taint;

use super::Hold;
use crate::{
    kubernetes::{
        events::{Notice, Reason},
        nodes::Node,
    },
    text::{list, printable},
};

/// The outcome of a decision. Deciding again after each write leaves the rest, then nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub addresses: Option<Vec<Address>>,
    pub edit: Edit,
    pub delete: bool,
    /// Warnings are raised at once. The others are announced when the edit or deletion is made.
    pub notices: Vec<Notice>,
    /// The reasoning that no notice gives.
    pub reasons: Vec<String>,
    pub hold: Option<Hold>,
    pub skipped: bool,
    /// When to ask the cloud again, besides the periodic refresh. The earliest counts.
    pub next: Vec<Recheck>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recheck {
    /// The decision is open until a second look, this long from now.
    Confirmation(Duration),
    /// Within seconds, whatever `--node-monitor-period` says.
    Retry,
    Monitor,
    Minute,
}

/// Changes to a Node's metadata and spec, made in one write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Our annotations, to be set or removed.
    pub annotations: BTreeMap<&'static str, bool>,
    /// The whole new list.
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

impl Plan {
    /// Addresses go first, so that no version of a node is schedulable without them.
    pub fn next_write(&self) -> Option<Write<'_>> {
        match &self.addresses {
            _ if self.delete => Some(Write::Delete),
            Some(addresses) => Some(Write::Addresses(addresses)),
            None => (!self.edit.is_empty()).then_some(Write::Edit(&self.edit)),
        }
    }

    /// Whether this plan ties the node to an instance.
    pub fn binds(&self) -> bool {
        self.notices.iter().any(|notice| matches!(notice.reason, Reason::Synced | Reason::NodeAdopted))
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
        changes.extend(labels.iter().map(|(key, value)| format!("set label {key}={value}")));
        changes.extend(
            annotations
                .iter()
                .map(|(key, on)| format!("{} annotation {key}", if *on { "add" } else { "remove" })),
        );
        let taints = taints.as_ref().unwrap_or(&node.taints);
        for (verb, these, not_those) in [("add", taints, &node.taints), ("remove", &node.taints, taints)] {
            let differing = these.iter().filter(|taint| !not_those.contains(taint));
            changes.extend(differing.map(|taint| format!("{verb} taint {}:{}", taint.key, taint.effect)));
        }
        changes.iter().map(|change| printable(change)).collect()
    }

    pub(super) fn because(&mut self, reason: impl AsRef<str>) {
        self.reasons.push(printable(reason.as_ref()));
    }

    pub(super) fn notify(&mut self, reason: Reason, message: impl AsRef<str>) {
        self.notices.push(Notice::new(reason, message));
    }

    pub(super) fn recheck(&mut self, next: Recheck) {
        self.next.push(next);
    }

    /// Returns whether the taint is new.
    pub(super) fn add_taint(&mut self, node: &Node, key: &str, value: Option<&str>, effect: &str) -> bool {
        let is_new = !node.taints.iter().any(|taint| taint.key == key && taint.effect == effect);
        if is_new {
            let taint = Taint {
                key: key.into(),
                value: value.map(Into::into),
                effect: effect.into(),
                time_added: None,
            };
            self.edit.taints.get_or_insert_with(|| node.taints.clone()).push(taint);
        }
        is_new
    }

    /// Returns whether there were any.
    pub(super) fn remove_taints(&mut self, node: &Node, is_unwanted: impl Fn(&Taint) -> bool) -> bool {
        let has_any = node.taints.iter().any(&is_unwanted);
        if has_any {
            self.edit.taints.get_or_insert_with(|| node.taints.clone()).retain(|taint| !is_unwanted(taint));
        }
        has_any
    }
}
