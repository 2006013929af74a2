//! Nodes as kubelets register them, and what kubelets do afterwards.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, has_taint, until, until_some};

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[derive(Clone)]
pub struct NewNode(pub Value);

/// A Ready node with the uninitialized taint.
pub fn joining(name: &str) -> NewNode {
    NewNode(json!({
        "metadata": {"name": name},
        "spec": {"taints": [{"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]},
        "status": {"addresses": [{"type": "Hostname", "address": name}]},
    }))
    .ready("True")
}

/// So many joining nodes that the fake provider can initialize, named by their numbers.
pub fn many_joining(count: usize) -> impl Iterator<Item = NewNode> {
    (0..count).map(|number| joining(&format!("n{number}")).node_ip("10.0.0.1"))
}

/// A Ready node that the fake provider initialized earlier.
pub fn member(name: &str) -> NewNode {
    joining(name).untainted().provider_id(&format!("fake:///{name}")).label(INSTANCE_TYPE, "fake.medium")
}

impl NewNode {
    pub fn ready(mut self, status: &str) -> Self {
        self.0["status"]["conditions"] = json!([{"type": "Ready", "status": status}]);
        self
    }

    pub fn untainted(mut self) -> Self {
        self.0["spec"]["taints"] = json!([]);
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.0["spec"]["taints"]
            .as_array_mut()
            .unwrap()
            .push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    pub fn provider_id(mut self, id: &str) -> Self {
        self.0["spec"]["providerID"] = id.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn node_ip(self, ips: &str) -> Self {
        self.annotation("alpha.kubernetes.io/provided-node-ip", ips)
    }
}

pub fn addresses(node: &Value) -> Vec<String> {
    let entries = node["status"]["addresses"].as_array().into_iter().flatten();
    entries
        .map(|entry| format!("{} {}", entry["type"].as_str().unwrap(), entry["address"].as_str().unwrap()))
        .collect()
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

impl Cluster {
    pub async fn register(&self, nodes: impl IntoIterator<Item = NewNode>) {
        for node in nodes {
            self.create("/api/v1/nodes", node.0).await;
        }
    }

    pub async fn node(&self, name: &str) -> Value {
        self.get(&node_path(name)).await.unwrap_or_else(|| panic!("node {name} was deleted"))
    }

    pub async fn node_once(&self, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until_some(&format!("{name} {what}"), async || Some(self.node(name).await).filter(&holds)).await
    }

    pub async fn initialized(&self, name: &str) -> Value {
        self.node_once(name, "is initialized", |node| !has_taint(node, UNINITIALIZED)).await
    }

    /// Waits until exactly so many nodes have the uninitialized taint.
    pub async fn uninitialized_count_is(&self, count: usize) {
        until(&format!("{count} nodes are uninitialized"), async || {
            tokio::time::sleep(Duration::from_millis(400)).await;
            let nodes = self.get("/api/v1/nodes").await.unwrap();
            nodes["items"].as_array().unwrap().iter().filter(|node| has_taint(node, UNINITIALIZED)).count()
                == count
        })
        .await;
    }

    #[cfg(all(feature = "routes", any(feature = "aws", feature = "openstack")))]
    pub async fn assign_ranges(&self, name: &str, ranges: &[&str]) {
        self.merge(&node_path(name), json!({"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}})).await;
    }

    /// Waits for a NetworkUnavailable condition with this reason, which must leave Ready in place.
    #[cfg(all(feature = "routes", any(feature = "aws", feature = "openstack")))]
    pub async fn network_condition(&self, name: &str, reason: &str) -> Value {
        let find = |node: &Value, field: &str, value: &str| {
            node["status"]["conditions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|condition| condition[field] == value)
                .cloned()
        };
        let node = self.node_once(name, reason, |node| find(node, "reason", reason).is_some()).await;
        assert!(find(&node, "type", "Ready").is_some(), "{node}");
        find(&node, "type", "NetworkUnavailable").unwrap()
    }

    pub async fn shut_down(&self, name: &str) -> Value {
        self.node_once(name, "has the shutdown taint", |node| has_taint(node, SHUTDOWN)).await
    }

    pub async fn deleted(&self, name: &str) {
        until(&format!("{name} is deleted"), async || self.get(&node_path(name)).await.is_none()).await;
    }

    pub async fn set_ready(&self, name: &str, status: &str) {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        self.merge(&format!("{}/status", node_path(name)), patch).await;
    }

    /// Renews the node's Lease until the handle is dropped, from a clock that is years behind.
    pub async fn heartbeat(&self, name: &str) -> AbortOnDropHandle<()> {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let spec = |beat: u32| json!({"renewTime": format!("2001-01-01T00:00:00.{beat:06}Z")});
        self.create(leases, json!({"metadata": {"name": name}, "spec": spec(0)})).await;
        let (client, path) = (self.client.clone(), format!("{leases}/{name}"));
        AbortOnDropHandle::new(tokio::spawn(async move {
            for beat in 1.. {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let request =
                    http::Request::patch(&path).header("Content-Type", "application/merge-patch+json");
                let _ = client
                    .request_text(request.body(json!({"spec": spec(beat)}).to_string().into()).unwrap())
                    .await;
            }
        }))
    }
}
