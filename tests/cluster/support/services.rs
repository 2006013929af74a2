//! Services of type LoadBalancer.

use serde_json::{Value, json};

use super::{Cluster, until, until_some};

pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub fn service_path(name: &str) -> String {
    format!("{SERVICES}/{name}")
}

impl Cluster {
    /// No more than both upstream charts grant. They have no `get`.
    pub async fn grant_service_rights(&self) {
        self.grant("controller", "", "services", &["list", "watch", "patch"]).await;
        self.grant("controller", "", "services/status", &["patch"]).await;
    }

    /// One with TCP port 80, and then this merge patch.
    pub async fn create_service(&self, name: &str, patch: Value) -> Value {
        let mut service =
            json!({"metadata": {"name": name}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
        json_patch::merge(&mut service, &patch);
        self.create(SERVICES, service).await
    }

    pub async fn service_once(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let what = format!("the Service {name} is as expected");
        until_some(&what, async || self.get(&service_path(name)).await.filter(&holds)).await
    }

    /// Waits for the first entry of its status.
    pub async fn ingress(&self, name: &str) -> Value {
        let mut service =
            self.service_once(name, |service| service["status"]["loadBalancer"]["ingress"].is_array()).await;
        service["status"]["loadBalancer"]["ingress"][0].take()
    }

    pub async fn delete_service(&self, name: &str) {
        self.delete(&service_path(name)).await;
        until(&format!("the Service {name} is gone"), async || self.get(&service_path(name)).await.is_none())
            .await;
    }
}
