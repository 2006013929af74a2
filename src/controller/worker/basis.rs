use crate::nodes::{Node, Ready};

/// The fields of a Node whose change calls for a new answer from the cloud. Keeping the Node itself
/// would double the store, since each heartbeat replaces it.
pub struct Basis {
    pub ready: Ready,
    pub provided_ip: Option<String>,
    provider_id: Option<String>,
    system_uuid: Option<String>,
    is_uninitialized: bool,
    keep: bool,
}

impl Basis {
    pub fn of(node: &Node) -> Self {
        Self {
            ready: node.ready,
            provided_ip: node.provided_ip.clone(),
            provider_id: node.provider_id.clone(),
            system_uuid: node.system_uuid.clone(),
            is_uninitialized: node.is_uninitialized(),
            keep: node.keep,
        }
    }

    /// Readiness aside, since not each change of that is news.
    pub fn holds_for(&self, node: &Node) -> bool {
        self.provided_ip == node.provided_ip
            && self.provider_id == node.provider_id
            && self.system_uuid == node.system_uuid
            && self.is_uninitialized == node.is_uninitialized()
            && self.keep == node.keep
    }
}
