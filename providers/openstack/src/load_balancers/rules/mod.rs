//! Every rule about a load balancer, with no I/O. Each plans what it can from what has been read, so that a
//! part which is refused or unknown holds up no other.

mod checked;
mod cleanup;
mod decide;
mod floating_ip;
mod listeners;
mod members;
mod pools;
mod refusals;
mod replacement;
mod reservation;
mod security_group;
mod settings;
mod shapes;
mod sharing;
mod source_ranges;
mod status;
mod warnings;

use std::collections::HashSet;

use ccm_provider::load_balancer::{ChangeId, Cluster, Service};
pub use cleanup::clean_up;
pub use decide::ensure;

use super::{lookups::Lookups, members::Hosts, observation::Observation};
use crate::config::load_balancers::Config;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub service: &'a Service,
    pub cluster: &'a dyn Cluster,
    pub config: &'a Config,
    pub observation: &'a Observation,
    pub lookups: &'a Lookups,
    /// The nodes that should be members.
    pub hosts: &'a Hosts,
    /// The changes that the cloud has rejected whole, and that are now made in smaller steps.
    pub rejected: &'a HashSet<ChangeId>,
}

impl Facts<'_> {
    /// A load balancer keeps the provider that it was made with.
    fn provider(&self) -> &str {
        self.observation.balancer().and_then(|found| found.provider.as_ref()).unwrap_or(&self.config.provider)
    }

    /// OVN balances in the switches, so it can do less than the other providers.
    fn is_ovn(&self) -> bool {
        self.provider() == "ovn"
    }
}
