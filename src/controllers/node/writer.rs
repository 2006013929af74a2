//! The three writes that are made to a Node, each with its guard.

use std::{collections::BTreeMap, sync::Arc};

use ccm_provider::Address;
use http::Method;
use k8s_openapi::api::core::v1::Taint;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::kubernetes::{
    client::{ApiError, Call, Throttled},
    election::Fence,
    nodes::Node,
};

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

pub struct Writer {
    pub api: Arc<Throttled>,
    pub fence: Fence,
}

impl Writer {
    /// Returns the Node as it now is, unless it was deleted.
    pub async fn write(&self, node: &Node, write: Write<'_>) -> Result<Option<Node>, ApiError> {
        // The version keeps a list of taints from dropping another writer's, and saves a node that
        // recovered since it was read.
        let guard = json!({"uid": node.uid, "resourceVersion": node.resource_version});
        let call = match write {
            Write::Addresses(addresses) => {
                let patch = json!({"metadata": {"uid": node.uid}, "status": {"addresses": addresses}});
                Call::write(Method::PATCH, format!("{}/status", path(node)), &patch)
            }
            Write::Edit(edit) => Call::write(Method::PATCH, path(node), &edit.patch(guard)),
            Write::Delete => {
                let call = Call::write(Method::DELETE, path(node), &json!({"preconditions": guard}));
                return self.api.write::<IgnoredAny>(&call, &self.fence).await.map(|_| None);
            }
        };
        self.api.write(&call, &self.fence).await.map(Some)
    }

    pub async fn read(&self, node: &Node) -> Result<Node, ApiError> {
        self.api.read(&Call::get(path(node))).await
    }
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn patch(&self, mut metadata: Value) -> Value {
        // In a merge patch, null removes.
        let marks: BTreeMap<_, _> =
            self.annotations.iter().map(|(key, on)| (key, on.then_some("true"))).collect();
        if let Some(metadata) = metadata.as_object_mut() {
            metadata.extend([("labels".into(), json!(self.labels)), ("annotations".into(), json!(marks))]);
        }
        let mut spec = Map::new();
        spec.extend(self.provider_id.as_ref().map(|id| ("providerID".into(), json!(id))));
        spec.extend(self.taints.as_ref().map(|taints| ("taints".into(), json!(taints))));
        json!({"metadata": metadata, "spec": spec})
    }
}

fn path(node: &Node) -> String {
    format!("/api/v1/nodes/{}", node.name)
}
