use serde::{Deserialize, Serialize};

/// k8s-openapi's own type cannot read every `timeAdded` that the API server accepts, and one such
/// Node would fail the whole list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    /// Never read, and kept so that a write of the list gives it back unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}
