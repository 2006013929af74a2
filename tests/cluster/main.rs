//! The real binary against real servers. `hack/test.sh` installs them and runs these tests, which
//! a plain `cargo test` ignores.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

#[cfg(feature = "aws")]
mod aws;
mod election;
mod initialization;
mod lifecycle;
#[cfg(feature = "openstack")]
mod openstack;
mod startup;
mod support;
