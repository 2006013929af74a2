//! The three writes that are made to a Node, each with its guard.

use std::sync::Arc;

use k8s_openapi::api::core::v1;
use kube::core::params::Preconditions;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::rules::{Edit, Write};
use crate::kubernetes::{
    client::{ApiError, Collection, Fence, Throttled},
    nodes::Node,
};

pub struct Writer {
    pub api: Arc<Throttled>,
    pub fence: Fence,
}

impl Writer {
    /// Returns the Node as it now is, unless it was deleted. Each write carries the Node's UID and version,
    /// so one that arrives late replaces nothing newer, drops no other writer's taint, and deletes no
    /// node that has recovered.
    pub async fn write(
        &self,
        node: &Node,
        write: Write<'_>,
        expiry: Option<Instant>,
    ) -> Result<Option<Node>, ApiError> {
        let call = match write {
            Write::Addresses(addresses) => {
                let guard = json!({"uid": node.uid, "resourceVersion": node.resource_version});
                nodes()
                    .patch_status(&node.name, &json!({"metadata": guard, "status": {"addresses": addresses}}))
            }
            Write::Edit(edit) => nodes().patch(&node.name, &merge_patch(node, edit)),
            Write::Delete => {
                let uid = Some(node.uid.clone());
                let resource_version = Some(node.resource_version.clone());
                let call = nodes().delete(&node.name, Preconditions { uid, resource_version });
                self.api.write::<IgnoredAny>(&call, &self.fence, expiry).await?;
                return Ok(None);
            }
        };
        self.api.write(&call, &self.fence, expiry).await.map(Some)
    }

    pub async fn read(&self, node: &Node) -> Result<Node, ApiError> {
        self.api.send(&nodes().get(&node.name)).await
    }
}

fn nodes() -> Collection {
    Collection::of::<v1::Node>(None)
}

fn merge_patch(node: &Node, edit: &Edit) -> Value {
    let mut spec = Map::new();
    if let Some(provider_id) = &edit.provider_id {
        spec.insert("providerID".into(), json!(provider_id));
    }
    if let Some(taints) = &edit.taints {
        spec.insert("taints".into(), json!(taints));
    }
    // In a merge patch, null removes a key.
    let metadata = json!({"uid": node.uid, "resourceVersion": node.resource_version,
        "labels": edit.labels, "annotations": edit.annotations});
    json!({"metadata": metadata, "spec": spec})
}
