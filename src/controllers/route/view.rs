//! All that routes depend on in the cluster. The cloud is asked only when this changes, or a refresh is due.

use std::collections::BTreeSet;

use ccm_provider::{
    AddressKind, Provider,
    route::{self, Cluster, IpNet},
};

use crate::kubernetes::nodes::{Node, Selector};

/// Which ranges and nodes are this controller's.
#[derive(Clone, Debug)]
pub struct Scope {
    pub cidrs: Vec<IpNet>,
    pub selector: Selector,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub cluster: Cluster,
    /// The ranges of nodes that are another controller's, or are not initialized yet.
    pub reserved: BTreeSet<IpNet>,
}

impl View {
    /// The view of these nodes. Readiness and shutdowns play no part, since a node's pods keep their addresses
    /// through both.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>, scope: &Scope, provider: &dyn Provider) -> Self {
        let mut view =
            Self { cluster: Cluster::new(scope.cidrs.clone(), Vec::new()), reserved: BTreeSet::new() };
        for node in nodes {
            // A node whose providerID was preset has no address until it is initialized.
            let is_routed = scope.selector.matches(&node.labels) && !node.is_uninitialized();
            let provider_id = if is_routed { node.provider_id.as_deref() } else { None };
            let Some(instance_id) = provider_id.and_then(|id| provider.instance_id(id)) else {
                view.reserved.extend(&node.pod_cidrs);
                continue;
            };
            let internal = node.addresses.iter().filter(|address| address.kind == AddressKind::InternalIP);
            let ips = internal.filter_map(|address| address.ip()).collect();
            view.cluster.nodes.push(route::Node::new(
                node.uid.clone(),
                instance_id,
                ips,
                node.pod_cidrs.to_vec(),
            ));
        }
        view
    }
}
