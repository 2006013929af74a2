//! A controller under measurement.

use std::{
    fs::{self, File},
    process::{Child, Command},
    time::Duration,
};

use crate::{Options, cloud::Cloud, cluster::Cluster};

/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of the process or thread that has this name under `/proc`.
pub fn cpu_seconds(task: impl std::fmt::Display) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

pub struct Controller {
    child: Child,
    log: std::path::PathBuf,
}

/// With default flags.
pub fn command(options: &Options, cluster: &Cluster, cloud: &Cloud) -> Command {
    let config = cluster.file("cloud.conf");
    if !config.exists() {
        fs::write(&config, cloud.config()).unwrap();
    }
    let mut command = bare_command(options, cluster);
    command.arg("--controllers=cloud-node,cloud-node-lifecycle");
    command
}

/// The cloud config must have been written.
pub fn bare_command(options: &Options, cluster: &Cluster) -> Command {
    let mut command = Command::new(&options.binary);
    command
        .env_clear()
        .envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ACCESS_KEY_ID", "bench"),
            ("AWS_SECRET_ACCESS_KEY", "bench"),
        ])
        .arg(format!("--cloud-provider={}", options.provider))
        .arg(format!("--cloud-config={}", cluster.file("cloud.conf").display()))
        .arg(format!("--kubeconfig={}", cluster.file("admin.kubeconfig").display()))
        .args(&options.controller_flags);
    command
}

impl Controller {
    /// Each replica has a port of its own, so that several can share a host.
    pub fn start(options: &Options, cluster: &Cluster, cloud: &Cloud, replica: usize) -> Self {
        Self::spawn(options, cluster, command(options, cluster, cloud), replica)
    }

    pub fn spawn(options: &Options, cluster: &Cluster, mut command: Command, replica: usize) -> Self {
        let log = cluster.file(&format!("replica-{replica}.log"));
        let child = command
            .arg(format!("--secure-port={}", 9000 + replica))
            .stderr(File::create(&log).unwrap())
            .spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{}: {error}", options.binary.display())), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn fail(&self, how: &str) -> ! {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        panic!("the controller {how}. Its log ends:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"))
    }

    pub fn cpu_seconds(&self) -> f64 {
        cpu_seconds(self.child.id())
    }

    /// `VmRSS` for now, or `VmHWM` for the peak.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field));
        let line = line.unwrap_or_else(|| self.fail("exited"));
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Waits until its queue of Events has drained too.
    pub async fn settle(&self) {
        let mut before = -1.0;
        while self.cpu_seconds() - before > 0.025 {
            before = self.cpu_seconds();
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    /// Never returns while the process runs.
    pub async fn crash(&self) {
        loop {
            self.memory_mib("VmRSS");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn terminate(&self) {
        assert!(Command::new("kill").arg(self.child.id().to_string()).status().unwrap().success());
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
