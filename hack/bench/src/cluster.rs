//! A fresh control plane, and nodes of the size that kubelets report.

use std::{
    collections::HashSet, ops::RangeInclusive, path::PathBuf, pin::pin, process::Command, time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, Config, ResourceExt,
    config::Kubeconfig,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::watch, time::timeout};

use crate::{Options, cloud::Cloud};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const WRITES_AT_ONCE: usize = 32;

pub struct Cluster {
    folder: TempDir,
    client: Option<Client>,
    by_name: bool,
}

impl Cluster {
    pub async fn start(options: &Options) -> Self {
        let mut cluster =
            Self { folder: tempfile::tempdir().unwrap(), client: None, by_name: options.by_name };
        cluster.script("up");
        cluster.client = Some(cluster.connect().await);
        cluster
    }

    pub async fn connect(&self) -> Client {
        let kubeconfig = Kubeconfig::read_from(self.file("admin.kubeconfig")).unwrap();
        Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap().try_into().unwrap()
    }

    fn client(&self) -> &Client {
        self.client.as_ref().unwrap()
    }

    pub fn script(&self, action: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../lab/control-plane.sh");
        assert!(Command::new(script).arg(self.folder.path()).arg(action).status().unwrap().success());
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&send(self.client(), "GET", path, Value::Null).await.unwrap()).unwrap()
    }

    pub async fn send(&self, method: &str, path: &str, body: Value) {
        send(self.client(), method, path, body).await.unwrap();
    }

    /// Each has two ports.
    pub async fn create_services(&self, count: u32) {
        let spec =
            json!({"type": "LoadBalancer", "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 443}]});
        for number in 0..count {
            let service = json!({"metadata": {"name": format!("web-{number}")}, "spec": spec});
            self.send("POST", "/api/v1/namespaces/default/services", service).await;
        }
    }

    /// Waits until there have been so many Events with this reason, repeats included.
    pub async fn await_events(&self, reason: &str, count: u64, pause: Duration) {
        let reached = async {
            loop {
                let events = self.get(&format!("/api/v1/events?fieldSelector=reason={reason}")).await;
                let counts =
                    events["items"].as_array().unwrap().iter().map(|event| event["count"].as_u64().unwrap());
                if counts.sum::<u64>() >= count {
                    return;
                }
                tokio::time::sleep(pause).await;
            }
        };
        timeout(Duration::from_secs(900), reached)
            .await
            .unwrap_or_else(|_| panic!("there are no {count} of {reason}"));
    }

    pub async fn count_nodes(&self) -> u32 {
        let page = self.get("/api/v1/nodes?limit=1").await;
        (page["items"].as_array().unwrap().len() as u64
            + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0)) as u32
    }

    pub async fn register(&self, cloud: &Cloud, numbers: RangeInclusive<u32>) {
        let create = async |number| {
            drop(
                send(self.client(), "POST", "/api/v1/nodes", node(cloud, number, self.by_name))
                    .await
                    .unwrap(),
            )
        };
        stream::iter(numbers).for_each_concurrent(WRITES_AT_ONCE, create).await;
    }

    pub async fn lose(&self, name: &str) {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        send(self.client(), "PATCH", &format!("/api/v1/nodes/{name}/status"), patch).await.unwrap();
    }

    /// Counts the nodes that have had a zone, which comes in the write that lifts the taint. It
    /// lists again if the API server drops its watch.
    pub fn count_initialized(&self) -> Progress {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.client().clone());
        let (sender, receiver) = watch::channel(0);
        let task = tokio::spawn(async move {
            let mut names = HashSet::new();
            let mut changes = pin!(
                watcher(nodes, watcher::Config::default().labels(ZONE)).default_backoff().applied_objects()
            );
            while let Some(change) = changes.next().await {
                names.extend(change.map(|node| node.name_any()));
                sender.send_replace(names.len() as u32);
            }
        });
        Progress(receiver, task)
    }

    /// Keeps `longest` at the longest time between two renewals of the controller's Lease. Never returns.
    pub async fn time_renewals(&self, longest: &mut Duration) {
        let leases = Api::<Lease>::namespaced(self.client().clone(), "kube-system");
        let config = watcher::Config::default().fields("metadata.name=cloud-controller-manager");
        let mut changes = pin!(watcher(leases, config).default_backoff().applied_objects());
        let mut last = None;
        while let Some(change) = changes.next().await {
            if let Some(MicroTime(renewed)) = change.ok().and_then(|lease| lease.spec?.renew_time) {
                let gap = renewed.duration_since(last.replace(renewed).unwrap_or(renewed));
                *longest = gap.unsigned_abs().max(*longest);
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script("down");
    }
}

pub async fn send(client: &Client, method: &str, path: &str, body: Value) -> Result<String, kube::Error> {
    let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("Content-Type", media_type);
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    client.request_text(request.body(body).unwrap()).await
}

pub struct Progress(watch::Receiver<u32>, tokio::task::JoinHandle<()>);

impl Progress {
    /// Fails when no node has been initialized for a minute.
    pub async fn reach(&mut self, count: u32) -> Result<(), String> {
        while *self.0.borrow_and_update() < count {
            let changed = timeout(Duration::from_secs(60), self.0.changed()).await;
            changed.map_err(|_| format!("stalled at {} of {count} nodes", *self.0.borrow()))?.unwrap();
        }
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.1.abort();
    }
}

/// Ready, tainted, with no providerID, and with 25 images.
fn node(cloud: &Cloud, number: u32, by_name: bool) -> Value {
    let name = cloud.node_name(number);
    let image = |index| {
        let repository = format!("registry.example/some-team/some-application-{index}");
        json!({"names": [format!("{repository}@sha256:{index:064}"), format!("{repository}:v1.2.{index}")], "sizeBytes": 123_456_789})
    };
    let condition = |kind: &str| {
        json!({"type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "reason": format!("Kubelet{kind}"),
            "message": "kubelet has what it needs, and is posting its status",
            "lastHeartbeatTime": "2026-01-01T00:00:00Z", "lastTransitionTime": "2026-01-01T00:00:00Z"})
    };
    let resources = json!({"cpu": "4", "memory": "16Gi", "pods": "110", "ephemeral-storage": "100Gi", "hugepages-1Gi": "0", "hugepages-2Mi": "0"});
    let uuid = if by_name {
        format!("4c4c4544-0000-4000-8000-{number:012}")
    } else {
        mock_clouds::openstack::Server::numbered(number).id
    };
    json!({
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64"},
            "annotations": {"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"taints": [{"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"}]},
        "status": {
            "addresses": [{"type": "Hostname", "address": name}],
            "capacity": resources,
            "allocatable": resources,
            "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition)),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
            "images": (0..25).map(image).collect::<Vec<_>>(),
            "nodeInfo": {"systemUUID": uuid, "machineID": uuid, "bootID": uuid, "architecture": "amd64", "operatingSystem": "linux",
                "kernelVersion": "6.1.0", "osImage": "Debian GNU/Linux 12", "containerRuntimeVersion": "containerd://2.0.0",
                "kubeletVersion": "v1.34.3", "kubeProxyVersion": ""},
        },
    })
}
