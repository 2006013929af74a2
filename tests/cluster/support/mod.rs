mod cluster;
mod commands;
mod controller;
mod diagnosis;
mod helm;
mod lab_folder;
mod nodes;
#[cfg(feature = "openstack")]
mod nova;
#[cfg(feature = "load-balancers")]
mod services;
#[cfg(all(feature = "aws", feature = "openstack"))]
pub mod workload;

use std::{
    net::TcpListener,
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
};

pub use cluster::Cluster;
pub use commands::*;
pub use controller::*;
pub use diagnosis::*;
pub use helm::*;
pub use lab_folder::LabFolder;
pub use nodes::*;
#[cfg(feature = "openstack")]
pub use nova::*;
#[cfg(feature = "load-balancers")]
pub use services::*;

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

/// Replaces a file in one step, as the kubelet does for a ConfigMap.
pub fn replace_file(path: &Path, text: &str) {
    let staged = path.with_extension("staged");
    std::fs::write(&staged, text).unwrap();
    std::fs::rename(staged, path).unwrap();
}
