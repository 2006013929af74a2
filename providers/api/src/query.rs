use std::net::IpAddr;

use crate::Address;

/// What is known of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Query {
    /// The Node's name.
    pub node_name: String,
    /// The Node's providerID. When it is set, it is the only evidence that may be used.
    pub provider_id: Option<String>,
    /// The firmware UUID that the kubelet reports.
    pub system_uuid: Option<String>,
    /// The kubelet's `--node-ip`. The node is not initialized unless its addresses include these.
    pub requested_ips: Vec<IpAddr>,
    /// The addresses on the Node now.
    pub addresses: Vec<Address>,
    /// Whether the kubelet of a Node that has no providerID is reporting, so that its machine is on.
    pub kubelet_reports: bool,
    /// Whether the Node already carries a cloud's addresses and labels.
    pub initialized: bool,
    /// How much of the instance is wanted.
    pub detail: Detail,
}

/// How much of an [`Instance`](crate::Instance) a query needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Detail {
    /// Everything.
    #[default]
    Full,
    /// Only the providerID and the state, so calls for addresses and labels can be saved.
    State,
}

impl Query {
    /// A query by name alone.
    pub fn new(node_name: impl Into<String>) -> Self {
        Self { node_name: node_name.into(), ..Self::default() }
    }

    /// The same query, for the instance with this providerID.
    #[must_use]
    pub fn with_provider_id(mut self, provider_id: impl Into<String>) -> Self {
        self.provider_id = Some(provider_id.into());
        self
    }

    /// The IPs that the node says it has: the requested ones, or else those on the Node.
    pub fn node_ips(&self) -> Vec<IpAddr> {
        if self.requested_ips.is_empty() {
            return self.addresses.iter().filter_map(Address::ip).collect();
        }
        self.requested_ips.clone()
    }

    /// Sorts addresses whose order is an accident of the cloud's reply as the Node already has
    /// them, with new ones last, so that a refresh never moves the node's primary IP.
    pub fn keep_order<T>(&self, items: &mut [T], address_of: impl Fn(&T) -> &str) {
        if self.initialized {
            items.sort_by_cached_key(|item| {
                let position = self.addresses.iter().position(|known| known.address == address_of(item));
                position.unwrap_or(usize::MAX)
            });
        }
    }
}
