//! A control plane that one test has to itself, and an administrator's view of it.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Controller, LabFolder, replace_file, until, until_some};

/// The control planes that tests have finished with, for [`Cluster::reuse`].
static IDLE: Mutex<Vec<Arc<LabFolder>>> = Mutex::new(Vec::new());

/// All that a test may write to on a control plane that is reused. These are emptied before the next test.
const EMPTIED: [&str; 5] = [
    "/api/v1/nodes",
    "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases",
    "/api/v1/namespaces/default/events",
    "/api/v1/namespaces/kube-system/events",
];

pub struct Cluster {
    control_plane: Arc<LabFolder>,
    is_reused: bool,
    /// The test's own files, beside copies of the control plane's credentials.
    folder: TempDir,
    pub port: u16,
    pub client: Client,
}

impl Cluster {
    /// A new control plane. The controller gets no more than both upstream charts grant, so each test shows that to
    /// be enough.
    pub async fn start() -> Self {
        let cluster = Self::start_without_rbac().await;
        cluster.grant_upstream_rights().await;
        cluster
    }

    /// Like [`start`](Self::start), and much quicker, for a test that writes only Nodes, Leases and Events.
    pub async fn reuse() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let mut cluster = match idle {
            Some(control_plane) => Self::connect(control_plane).await,
            None => Self::start().await,
        };
        cluster.is_reused = true;
        for collection in EMPTIED {
            cluster.delete(collection).await;
        }
        cluster
    }

    pub async fn start_without_rbac() -> Self {
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _starting = ONE_AT_A_TIME.lock().await;
        Self::connect(Arc::new(LabFolder::start("hack/lab/control-plane.sh"))).await
    }

    async fn connect(control_plane: Arc<LabFolder>) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let folder = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(&control_plane.path).unwrap().map(Result::unwrap) {
            if entry.path().is_file() {
                fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
            }
        }
        let kubeconfig = Kubeconfig::read_from(folder.path().join("admin.kubeconfig")).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        let port = control_plane.port;
        Self { control_plane, is_reused: false, folder, port, client: config.try_into().unwrap() }
    }

    pub async fn grant_upstream_rights(&self) {
        self.grant("controller", "", "nodes", &["get", "list", "watch", "patch", "delete"]).await;
        self.grant("controller", "", "nodes/status", &["patch"]).await;
        self.grant("controller", "", "events", &["create", "patch"]).await;
        self.grant("controller", "coordination.k8s.io", "leases", &["get", "create", "update"]).await;
    }

    pub async fn grant(&self, user: &str, group: &str, resource: &str, verbs: &[&str]) {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        self.grant_rule(user, &format!("{user}-{}-{}", resource.replace('/', "-"), verbs.join("-")), rule)
            .await;
    }

    pub async fn grant_rule(&self, user: &str, name: &str, rule: Value) {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        self.create(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": name}, "rules": [rule]}))
            .await;
        let binding = json!({"metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": user}]});
        self.create(&format!("{rbac}/clusterrolebindings"), binding).await;
    }

    pub fn script(&self, action: &str) -> Command {
        assert!(!self.is_reused, "this needs Cluster::start");
        self.control_plane.script(action)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn flag(&self, flag: &str, file: &str) -> String {
        format!("--{flag}={}", self.file(file).display())
    }

    /// JSON is YAML, except that YAML wants one more control character escaped.
    pub fn set_inventory(&self, inventory: Value) {
        replace_file(&self.file("inventory.yaml"), &inventory.to_string().replace('\u{9b}', "\\u009b"));
    }

    /// A controller with the fake provider, and the inventory if one was set.
    pub fn run(&self, flags: &[&str]) -> Controller {
        Controller::spawn(self.fake_command().args(flags))
    }

    /// Like [`run`](Self::run), for a test that waits on the cloud's answers.
    pub fn run_with_metrics(&self, flags: &[&str]) -> Controller {
        Controller::spawn_with_metrics(self.fake_command().args(flags))
    }

    fn fake_command(&self) -> Command {
        let mut command = self.command("fake");
        if self.file("inventory.yaml").exists() {
            command.arg(self.flag("cloud-config", "inventory.yaml"));
        }
        command
    }

    pub fn command(&self, provider: &str) -> Command {
        let mut command = super::binary();
        command
            .arg(self.flag("kubeconfig", "controller.kubeconfig"))
            .arg(format!("--cloud-provider={provider}"));
        command.args(["--secure-port=0", "-v=4"]);
        command
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: Value,
    ) -> Result<Value, kube::Error> {
        let is_undone = method == "GET" || EMPTIED.iter().any(|collection| path.starts_with(collection));
        assert!(is_undone || !self.is_reused, "{method} {path} needs Cluster::start");
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("Content-Type", media_type);
        self.client.request(request.body(body).unwrap()).await
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, "application/json", Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            other => Some(other.unwrap()),
        }
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.send("POST", path, "application/json", object).await.unwrap()
    }

    pub async fn merge(&self, path: &str, patch: Value) -> Value {
        self.send("PATCH", path, "application/merge-patch+json", patch).await.unwrap()
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, "application/json", Value::Null).await.unwrap();
    }

    pub async fn events(&self, object: &str) -> Vec<Value> {
        let list =
            self.get(&format!("/api/v1/events?fieldSelector=involvedObject.name={object}")).await.unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Waits for an Event whose message holds `text`.
    pub async fn event(&self, object: &str, reason: &str, text: &str) -> Value {
        let fits =
            |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
        let what = format!("{object} has an Event {reason} with {text:?}");
        until_some(&what, async || self.events(object).await.into_iter().find(fits)).await
    }

    pub async fn lease(&self) -> Value {
        let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
        self.get(path).await.map_or(Value::Null, |lease| lease["spec"].clone())
    }

    /// Waits until the Lease has been renewed so many times, as proof that time has passed for its holder.
    pub async fn renewals(&self, count: usize) {
        for _ in 0..count {
            let before = self.lease().await;
            until("the Lease is renewed", async || self.lease().await["renewTime"] != before["renewTime"])
                .await;
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.is_reused && !std::thread::panicking() {
            IDLE.lock().unwrap().push(self.control_plane.clone());
        }
    }
}
