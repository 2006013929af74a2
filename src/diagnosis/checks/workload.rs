use k8s_openapi::api::core::v1::{Container, PodSpec};

/// The DaemonSet or Deployment that runs the controller.
pub struct Workload {
    pub is_daemon_set: bool,
    pub namespace: String,
    /// With its kind, as kubectl takes it.
    pub name: String,
    pub pod: PodSpec,
    pub container: Container,
}

impl Workload {
    /// The command that merges this into its pod template.
    pub fn patch(&self, pod_spec: serde_json::Value) -> String {
        let patch = serde_json::json!({"spec": {"template": {"spec": pod_spec}}});
        format!("kubectl -n {} patch {} --type=merge -p '{patch}'", self.namespace, self.name)
    }
}
