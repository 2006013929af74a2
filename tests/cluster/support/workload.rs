//! What a kubelet, a CSI driver and a pod would do on a node, for a real kube-controller-manager to react to. The
//! benchmark shares this file.

use std::{path::Path, process::Command, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const DEFAULT: &str = "/api/v1/namespaces/default";
const DRIVER: &str = "disk.example.com";
const RENEWAL_PERIOD: Duration = Duration::from_secs(10);

/// With the default timers, and the controllers that play a part when a node fails.
pub fn controller_manager(kubeconfig: &Path) -> Command {
    let mut command = Command::new("kube-controller-manager");
    command.arg("--kubeconfig").arg(kubeconfig).args(["--leader-elect=false", "--secure-port=0"]);
    command.arg(
        "--controllers=nodelifecycle,taint-eviction-controller,podgc,endpointslice,attachdetach,\
         persistentvolume-binder,serviceaccount",
    );
    command
}

async fn send(client: &Client, method: &str, path: &str, body: Value) -> Result<Value, kube::Error> {
    let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("Content-Type", media_type);
    client.request(request.body(body).unwrap()).await
}

async fn wait(what: &str, holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(500)).await;
        }
    };
    timeout(Duration::from_secs(150), waiting)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting until {what}"));
}

/// Renews a node's Lease until it is dropped.
pub struct Kubelet(JoinHandle<()>);

impl Kubelet {
    pub async fn start(client: &Client, node: &str) -> Self {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let spec = || json!({"leaseDurationSeconds": 40, "renewTime": format!("{:.6}", Timestamp::now())});
        // A kubelet that starts again finds its Lease.
        let _ = send(client, "DELETE", &format!("{leases}/{node}"), Value::Null).await;
        send(client, "POST", leases, json!({"metadata": {"name": node}, "spec": spec()})).await.unwrap();
        let (client, path) = (client.clone(), format!("{leases}/{node}"));
        Self(tokio::spawn(async move {
            loop {
                sleep(RENEWAL_PERIOD).await;
                let _ = send(&client, "PATCH", &path, json!({"spec": spec()})).await;
            }
        }))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A running pod, with a Service and a mounted volume. All have one name.
pub struct Workload {
    client: Client,
    name: String,
}

impl Workload {
    pub async fn start(client: &Client, name: &str, node: &str, tolerations: Value) -> Self {
        let workload = Self { client: client.clone(), name: name.into() };
        let create = async |path: &str, spec: Value| {
            let object = json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec});
            send(client, "POST", path, object).await.unwrap();
        };
        let patch = async |path: &str, patch: Value| send(client, "PATCH", path, patch).await.unwrap();
        let node_path = format!("/api/v1/nodes/{node}");
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        patch(&node_path, json!({"metadata": {"annotations": annotations}})).await;
        let account = format!("{DEFAULT}/serviceaccounts/default");
        wait("pods have an account", async || send(client, "GET", &account, Value::Null).await.is_ok()).await;

        let size = json!({"storage": "1Gi"});
        let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}});
        create("/api/v1/persistentvolumes", volume).await;
        let claim =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": name});
        let claims = format!("{DEFAULT}/persistentvolumeclaims");
        create(&claims, claim).await;
        let phase = async || workload.get(&format!("{claims}/{name}")).await["status"]["phase"].take();
        wait("the claim is bound", async || phase().await == "Bound").await;
        create(&format!("{DEFAULT}/services"), json!({"selector": {"app": name}, "ports": [{"port": 80}]}))
            .await;
        let pod = json!({"nodeName": node, "tolerations": tolerations, "containers": [{"name": "app", "image": "app"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
        create(&format!("{DEFAULT}/pods"), pod).await;

        wait("the volume is being attached", async || workload.has_volume().await).await;
        let attachment = workload.attachment().await.unwrap();
        patch(&format!("{ATTACHMENTS}/{attachment}/status"), json!({"status": {"attached": true}})).await;
        let attached = async || workload.get(&node_path).await["status"]["volumesAttached"].take();
        wait("the Node shows the volume", async || attached().await.is_array()).await;
        let in_use = [format!("kubernetes.io/csi/{DRIVER}^{name}")];
        patch(&format!("{node_path}/status"), json!({"status": {"volumesInUse": in_use}})).await;
        // Without a running container, Kubernetes frees the volume as soon as the pod is evicted.
        let container = json!({"name": "app", "ready": true, "state": {"running": {}}});
        let running = json!({"phase": "Running", "podIP": "10.244.0.2", "podIPs": [{"ip": "10.244.0.2"}],
            "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]});
        patch(&format!("{DEFAULT}/pods/{name}/status"), json!({"status": running})).await;
        wait("the pod gets traffic", async || workload.gets_traffic().await).await;
        workload
    }

    /// Whether its Service has a ready endpoint.
    pub async fn gets_traffic(&self) -> bool {
        let slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
        let path = format!("{slices}?labelSelector=kubernetes.io/service-name%3D{}", self.name);
        self.get(&path).await["items"][0]["endpoints"][0]["conditions"]["ready"] == true
    }

    pub async fn has_volume(&self) -> bool {
        self.attachment().await.is_some()
    }

    async fn attachment(&self) -> Option<String> {
        let list = self.get(ATTACHMENTS).await;
        let is_ours = |item: &&Value| item["spec"]["source"]["persistentVolumeName"] == self.name;
        Some(list["items"].as_array()?.iter().find(is_ours)?["metadata"]["name"].as_str()?.into())
    }

    async fn get(&self, path: &str) -> Value {
        send(&self.client, "GET", path, Value::Null).await.unwrap()
    }
}
