//! A running process, and its log.

use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{until, until_some};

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
}

impl Controller {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = log.reopen().unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Self { child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn count(&self, text: &str) -> usize {
        self.log().lines().filter(|line| line.contains(text)).count()
    }

    pub async fn logs(&self, text: &str) {
        self.logs_times(text, 1).await;
    }

    pub async fn logs_times(&self, text: &str, times: usize) {
        until(&format!("the log has {text:?} {times} times"), async || self.count(text) >= times).await;
    }

    /// Waits until this node has been looked up so many more times.
    pub async fn looks_at(&self, node: &str, times: usize) {
        let line = format!("looked up node={node:?}");
        self.logs_times(&line, self.count(&line) + times).await;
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
