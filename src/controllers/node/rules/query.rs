//! What the cloud is asked about a node, and when its answer is stale.

use ccm_provider::{Answer, Detail, Query};

use super::addresses;
use crate::kubernetes::nodes::{Node, Ready};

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

/// Only a match by name depends on it, so it is left out once a node has its providerID.
pub(super) fn kubelet_reports(node: &Node) -> bool {
    node.provider_id.is_none() && node.ready != Ready::Unknown
}

/// An answer is stale once the Node would be asked about differently, unless the difference is
/// one that this very answer calls for.
pub fn is_stale(answer: &Answer, asked: &Node, current: &Node) -> bool {
    let (mut then, now) = (query(asked, Detail::Full), query(current, Detail::Full));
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
