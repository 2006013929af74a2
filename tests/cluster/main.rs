//! The real binary against real servers. `hack/test.sh` installs them and runs these tests, which
//! a plain `cargo test` ignores.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod api_faults;
#[cfg(feature = "aws")]
mod aws;
mod blocking;
mod chart;
#[cfg(all(feature = "aws", feature = "openstack"))]
mod credentials;
mod diagnosis;
mod election;
#[cfg(all(feature = "aws", feature = "openstack"))]
mod failover;
mod fixes;
mod initialization;
mod kubeconfig;
mod lifecycle;
#[cfg(all(feature = "load-balancers", feature = "openstack"))]
mod load_balancers;
mod migration;
#[cfg(all(feature = "load-balancers", feature = "openstack", feature = "routes"))]
mod monitoring;
#[cfg(feature = "openstack")]
mod openstack;
mod placement;
mod plan;
mod release;
mod serving;
mod standing;
mod startup;
mod support;
