//! A running process, and its log.

use std::{
    fs::File,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{free_ports, http_client, until, until_some};

/// The binary, cut off from the developer's credentials and from any metadata service.
pub fn binary() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cloud-controller-manager"));
    command.env_clear().env("HOME", "/nonexistent").env("AWS_EC2_METADATA_DISABLED", "true");
    command
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1")
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    command
}

/// Points the controller at a stand-in for EC2 in us-east-1.
#[cfg(feature = "aws")]
pub fn aws_environment(url: &str) -> [(&str, &str); 4] {
    [
        ("AWS_ENDPOINT_URL", url),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
    ]
}

pub struct Controller {
    child: Child,
    log: NamedTempFile,
    metrics_port: Option<u16>,
}

impl Controller {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = log.reopen().unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Self {
            child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")),
            log,
            metrics_port: None,
        }
    }

    /// One whose log goes to this file, and cannot be read here.
    pub fn spawn_logging_to(command: &mut Command, log: File) -> Self {
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { child: command.spawn().unwrap(), log: NamedTempFile::new().unwrap(), metrics_port: None }
    }

    pub fn spawn_with_metrics(command: &mut Command) -> Self {
        let port = free_ports();
        command.args(["--bind-address=127.0.0.1", "--authorization-always-allow-paths=/metrics,/readyz"]);
        let mut controller = Self::spawn(command.arg(format!("--secure-port={port}")));
        controller.metrics_port = Some(port);
        controller
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn count(&self, text: &str) -> usize {
        self.log().lines().filter(|line| line.contains(text)).count()
    }

    /// A failure shows the lines themselves, which may be far from the end of the log.
    #[track_caller]
    pub fn assert_never_logged(&self, text: &str) {
        let log = self.log();
        let lines: Vec<_> = log.lines().filter(|line| line.contains(text)).collect();
        assert!(lines.is_empty(), "{}", lines.join("\n"));
    }

    pub async fn logs(&self, text: &str) {
        self.logs_times(text, 1).await;
    }

    pub async fn logs_times(&self, text: &str, times: usize) {
        until(&format!("the log has {text:?} {times} times"), async || self.count(text) >= times).await;
    }

    /// It must have been started with [`spawn_with_metrics`](Self::spawn_with_metrics).
    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.metrics_port.unwrap())
    }

    #[cfg(all(feature = "openstack", feature = "load-balancers"))]
    pub async fn is_ready(&self) -> bool {
        http_client().get(self.url("/readyz")).send().await.is_ok_and(|reply| reply.status().is_success())
    }

    pub async fn metrics(&self) -> String {
        let url = self.url("/metrics");
        let scrape =
            async || http_client().get(&url).send().await.ok()?.error_for_status().ok()?.text().await.ok();
        until_some("metrics are served", scrape).await
    }

    pub async fn metric(&self, series: &str) -> u32 {
        let metrics = self.metrics().await;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
    }

    /// How many answers of this kind the cloud has given.
    pub async fn answers(&self, kind: &str) -> u32 {
        self.metric(&format!("ccm_cloud_answers_total{{answer={kind:?}}}")).await
    }

    /// Waits for so many more answers of this kind.
    pub async fn gets_answers(&self, kind: &str, count: u32) {
        let wanted = self.answers(kind).await + count;
        until(&format!("{count} more lookups are answered as {kind}"), async || {
            self.answers(kind).await >= wanted
        })
        .await;
    }

    /// The peak, without the pages of the unoptimized binary.
    #[cfg(all(feature = "openstack", target_os = "linux"))]
    pub fn peak_memory_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib = |field: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        };
        (kib("VmHWM:") - kib("RssFile:")) / 1024
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until_some("the process exits", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("DEBUG")).collect();
            eprintln!("--- log\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
