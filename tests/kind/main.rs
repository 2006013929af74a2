//! The image and the chart on real kind, kubeadm and kubelets, run by Podman on a host with no way
//! out. `hack/test.sh` installs them and runs these tests, which a plain `cargo test` ignores.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod bootstrap;
#[path = "../cluster/support/commands.rs"]
mod commands;
mod host;
mod manual;
