//! The lab's host, and a shell on it in the root of the repository.

use std::{
    process::{Child, Command},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use crate::commands::{in_repository, output_of, until_some};

pub const BINARY: &str = env!("CARGO_BIN_EXE_cloud-controller-manager");
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const PODS: &str = "pods -n kube-system -l app.kubernetes.io/instance=ccm-rs";

pub struct Host {
    started: Instant,
    background: Vec<Child>,
    _only_one: MutexGuard<'static, ()>,
}

fn script(action: &str) -> Command {
    let mut command = Command::new(in_repository("hack/lab/kind/host.sh"));
    command.current_dir(in_repository("")).arg(action);
    command
}

impl Host {
    pub async fn start() -> Self {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let _only_one = ONE_AT_A_TIME.lock().await;
        let host = Self { started: Instant::now(), background: Vec::new(), _only_one };
        output_of(&mut script("up"));
        host
    }

    /// The manual says `docker` where either engine will do.
    pub fn shell(&self, lines: &str) -> Command {
        let mut command = script("run");
        // By itself, kind prefers a Docker client that has no daemon. Our script must find Podman unaided.
        if !lines.contains("hack/kind.sh") {
            command.arg("KIND_EXPERIMENTAL_PROVIDER=podman");
        }
        command.args(["bash", "-euc", &lines.replace("docker ", "podman ")]);
        command
    }

    pub fn run(&self, lines: &str) -> String {
        eprintln!("[{} s] {}", self.started.elapsed().as_secs(), lines.trim());
        output_of(&mut self.shell(lines))
    }

    /// Runs a command that must fail, and returns its error.
    pub fn refused(&self, lines: &str) -> String {
        let output = self.shell(lines).output().unwrap();
        assert!(!output.status.success(), "{lines}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// It runs until [`stop_background`](Self::stop_background), or the end of the host.
    pub fn run_in_background(&mut self, command: &str) {
        let child = self.shell(&format!("echo $$ >~/background.pid; exec {command}")).spawn().unwrap();
        self.background.push(child);
    }

    pub fn stop_background(&mut self) {
        self.run("kill $(cat ~/background.pid)");
        self.background.pop().unwrap().wait().unwrap();
    }

    /// `null` for an object that does not exist.
    pub fn get(&self, what: &str) -> Value {
        let output = output_of(&mut self.shell(&format!("kubectl get {what} --ignore-not-found -o json")));
        serde_json::from_str(&output).unwrap_or_default()
    }

    pub async fn once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eprintln!("[{} s] waiting for {what}", self.started.elapsed().as_secs());
        until_some(what, async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Some(self.get(what)).filter(&holds)
        })
        .await
    }

    /// Waits until so many of the controller's pods are ready and fit, and returns their UIDs. None may have restarted.
    pub async fn ready_pods(&self, count: usize, fits: impl Fn(&Value) -> bool) -> Vec<Value> {
        let uids = |pods: &Value| {
            let mut uids = Vec::new();
            for pod in pods["items"].as_array().into_iter().flatten() {
                let status = &pod["status"]["containerStatuses"][0];
                assert_eq!(status["restartCount"].as_u64().unwrap_or_default(), 0, "{pod}");
                if status["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null() && fits(pod) {
                    uids.push(pod["metadata"]["uid"].clone());
                }
            }
            uids
        };
        uids(&self.once(PODS, |pods| uids(pods).len() == count).await)
    }

    /// Waits for an Event, and returns its message.
    pub async fn event(&self, node: &str, reason: &str) -> String {
        let what = format!("events --field-selector involvedObject.name={node},reason={reason}");
        let events = self.once(&what, |events| events["items"][0].is_object()).await;
        events["items"][0]["message"].as_str().unwrap().into()
    }

    pub fn address_of(&self, container: &str) -> String {
        let format = "{{.NetworkSettings.Networks.kind.IPAddress}}";
        self.run(&format!("podman inspect {container} --format '{format}'")).trim().into()
    }

    pub fn findings(&self) -> Value {
        let output = self.shell(&format!("{BINARY} doctor --cloud-provider=fake -o json")).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["findings"].take()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let show = format!(
                "kubectl get nodes,pods -A -o wide; kubectl describe {PODS}; kubectl logs --tail 50 {}",
                PODS.trim_start_matches("pods")
            );
            let _ = self.shell(&show).status();
        }
        let _ = self.shell("podman rm --all --force --volumes --time 0").output();
        let _ = script("down").status();
        for child in &mut self.background {
            let _ = child.wait();
        }
    }
}
