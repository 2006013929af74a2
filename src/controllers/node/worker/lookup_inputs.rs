use ccm_provider::{Detail, Query};

use crate::{
    controllers::node::rules::query,
    kubernetes::nodes::{Node, Ready},
};

/// The parts of a Node whose change calls for a new answer from the cloud. Keeping the Node itself
/// would double the cache, since each heartbeat replaces it.
pub struct LookupInputs {
    pub ready: Ready,
    /// As text, since a change to a malformed one must be reported too.
    pub provided_ip: Option<String>,
    query: Query,
    is_uninitialized: bool,
    keep: bool,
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
            ready: node.ready,
            provided_ip: node.provided_ip.clone(),
            query,
            is_uninitialized: node.is_uninitialized(),
            keep: node.keep,
        }
    }

    /// Readiness aside, since not each change of that is news.
    pub fn holds_for(&self, node: &Node) -> bool {
        let now = Self::of(node);
        self.query == now.query
            && self.provided_ip == now.provided_ip
            && self.is_uninitialized == now.is_uninitialized
            && self.keep == now.keep
    }
}
