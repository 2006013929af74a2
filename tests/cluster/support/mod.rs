mod cluster;
mod controller;
mod diagnosis;
mod helm;
mod nodes;
#[cfg(feature = "openstack")]
mod nova;

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

pub use cluster::Cluster;
pub use controller::*;
pub use diagnosis::*;
pub use helm::*;
pub use nodes::*;
#[cfg(feature = "openstack")]
pub use nova::*;
use tokio::time::{Instant, sleep};

pub const CHART: &str = "manifests/helm/cloud-controller-manager";

/// Generous, since tests share two cores. Timing is checked on a paused clock and in the benchmark.
const DEADLINE: Duration = Duration::from_secs(150);

/// Polls until the probe gives a value.
pub async fn until_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(100)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_some(what, async || holds().await.then_some(())).await;
}

/// The first of ten ports that no other test is given, and that no client's connection can take.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let block = (std::process::id() * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 1200;
        let first = 20_000 + 10 * u16::try_from(block).unwrap();
        if (first..first + 10).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()) {
            return first;
        }
    }
}

/// For servers on loopback, whose certificates are self-signed.
pub fn http_client() -> reqwest::Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_built_in_root_certs(false)
        .danger_accept_invalid_certs(true);
    builder.tls_info(true).timeout(DEADLINE).build().unwrap()
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; run hack/test.sh"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout
}

/// Replaces a file in one step, as the kubelet does for a ConfigMap.
pub fn replace_file(path: &Path, text: &str) {
    let staged = path.with_extension("staged");
    std::fs::write(&staged, text).unwrap();
    std::fs::rename(staged, path).unwrap();
}
