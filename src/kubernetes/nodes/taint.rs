use serde::{Deserialize, Serialize};

use super::keys;

/// A Node's taint. k8s-openapi's own type cannot read every `timeAdded` that the API server accepts, and one such
/// Node would fail the whole list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    /// When the taint was added. It is never read, and is kept so that a write of the list gives it back unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn is_shutdown(&self) -> bool {
        self.key == keys::SHUTDOWN_TAINT && self.effect == "NoSchedule"
    }

    pub fn is_our_out_of_service(&self) -> bool {
        self.key == keys::OUT_OF_SERVICE_TAINT && self.value.as_deref() == Some(keys::OUT_OF_SERVICE_VALUE)
    }

    /// Whether this is one of the two taints with which we evict pods.
    pub fn is_our_eviction(&self) -> bool {
        self.is_our_out_of_service() || self.key == keys::SHUTTING_DOWN_TAINT
    }

    /// Whether we lift this taint when the node is back.
    pub fn is_ours(&self) -> bool {
        self.is_shutdown() || self.is_our_eviction()
    }
}
