//! What the cloud is asked about a node, and when its answer is stale: during the lookup
//! ([`is_stale`]), and after it has been acted on ([`LookupInputs`]). Both compare [`query`].

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ccm_provider::{Answer, Detail, Query};

use super::addresses;
use crate::kubernetes::nodes::{Node, Ready, Taint, keys};

/// Every input of a lookup. A provider sees nothing else of a Node.
pub fn query(node: &Node, detail: Detail) -> Query {
    let requested_ips = node.provided_ip.as_deref().and_then(|text| addresses::provided_ips(text).ok());
    let mut query = Query::new(&node.name);
    query.provider_id.clone_from(&node.provider_id);
    query.system_uuid.clone_from(&node.system_uuid);
    query.requested_ips = requested_ips.unwrap_or_default();
    query.addresses.clone_from(&node.addresses);
    query.kubelet_reports = kubelet_reports(node);
    query.initialized = node.provider_id.is_some() && !node.is_uninitialized();
    query.detail = detail;
    query
}

/// Whether the kubelet reports. Only a match by name depends on that, so it is false once a node has its
/// providerID.
pub(super) fn kubelet_reports(node: &Node) -> bool {
    node.provider_id.is_none() && node.ready != Ready::Unknown
}

/// Whether an answer is stale. It is once the Node would be asked about differently, unless this very answer calls
/// for the difference.
pub fn is_stale(answer: &Answer, asked: &Node, current: &Node) -> bool {
    let mut then = query(asked, Detail::Full);
    let now = query(current, Detail::Full);
    if let Answer::Found(instance) = answer {
        if then.provider_id.is_none() && now.provider_id.as_ref() == Some(&instance.provider_id) {
            then.provider_id.clone_from(&now.provider_id);
            then.kubelet_reports = now.kubelet_reports;
        }
        if !instance.addresses.is_empty() && addresses::update(current, instance) == Ok(None) {
            then.addresses.clone_from(&now.addresses);
        }
        then.initialized |= now.initialized;
    }
    asked.uid != current.uid || then != now
}

/// What a Node was like when its last answer was acted on. Keeping the Node itself would double the
/// cache's memory, since each heartbeat replaces it there.
#[derive(Clone, Debug, PartialEq)]
pub struct LookupInputs {
    /// A hash of the query, since every node keeps one. A collision would merely leave the node to its next lookup.
    query_hash: u64,
    /// The kubelet's `--node-ip` as text, since a change to a malformed one must be reported too.
    provided_ip: Option<String>,
    /// This field and the next two are no part of the query, but the decision needs a fresh answer when they
    /// change.
    ready: Ready,
    is_uninitialized: bool,
    keep: bool,
    /// Whether volumes are attached, while a deletion may be waiting for them.
    has_volumes: bool,
}

impl LookupInputs {
    pub fn of(node: &Node) -> Self {
        let mut query = query(node, Detail::State);
        // Once a node has its providerID, its addresses wait for the refresh. A kubelet that writes
        // them too would otherwise cost a lookup each time.
        if query.provider_id.is_some() {
            query.addresses = Vec::new();
        }
        Self {
            query_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(query),
            provided_ip: node.provided_ip.clone(),
            ready: node.ready,
            is_uninitialized: node.is_uninitialized(),
            keep: node.keep,
            has_volumes: node.has_volumes && node.has_taint(keys::OUT_OF_SERVICE_TAINT),
        }
    }

    /// The inputs to remember after our writes have turned `asked` into `current`. If the node's
    /// readiness changed or it was tainted meanwhile, that was not our doing and still needs a lookup.
    pub fn after_writes(asked: &Node, current: &Node) -> Self {
        let was_tainted = current.is_uninitialized() && !asked.is_uninitialized();
        Self::of(if asked.ready != current.ready || was_tainted { asked } else { current })
    }

    /// Whether the node has changed in a way that needs a new lookup. A node that becomes Ready needs
    /// none, unless its instance was gone or off.
    pub fn needs_lookup(&self, node: &Node, was_gone_or_off: bool) -> bool {
        let mut now = Self::of(node);
        if node.ready == Ready::True && !was_gone_or_off && !node.taints.iter().any(Taint::is_ours) {
            now.ready = self.ready;
        }
        now != *self
    }

    pub fn has_other_provided_ip(&self, node: &Node) -> bool {
        self.provided_ip != node.provided_ip
    }
}
