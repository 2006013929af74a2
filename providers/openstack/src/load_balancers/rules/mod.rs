//! Every rule about a load balancer, with no I/O. Each plans what it can from what has been read, so that a
//! part which is refused or unknown holds up no other.

mod adoption;
mod checked;
mod cleanup;
mod decide;
mod dual_stack;
mod first_monitor;
mod floating_ip;
mod health;
mod listeners;
mod member_status;
mod members;
mod new_monitor;
mod pools;
mod refusals;
mod replacement;
mod reservation;
mod security_group;
mod settings;
mod sharing;
mod source_ranges;
mod status;
mod unsupported;
mod wanted_ports;
mod warnings;

use std::collections::HashSet;

use ccm_provider::load_balancer::{ChangeId, Cluster, Service};
pub use cleanup::clean_up;
pub use decide::{creation_id, ensure};
pub use dual_stack::served_families;
pub use new_monitor::has_a_new_monitor;

use super::{
    capabilities::{Capabilities, Feature},
    lookups::Lookups,
    members::Hosts,
    observation::Observation,
};
use crate::config::load_balancers::Config;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub service: &'a Service,
    pub cluster: &'a dyn Cluster,
    pub config: &'a Config,
    pub capabilities: Capabilities,
    pub observation: &'a Observation,
    pub lookups: &'a Lookups,
    /// The nodes that should be members.
    pub hosts: &'a Hosts,
    /// The changes that the cloud has rejected whole, and that are now made in smaller steps.
    pub rejected: &'a HashSet<ChangeId>,
    /// The time, in seconds since 1970.
    pub now: i64,
}

impl Facts<'_> {
    fn has(&self, feature: Feature) -> bool {
        self.capabilities.has(feature)
    }

    /// What an operator can do about a load balancer that is in `ERROR`.
    fn cure_for_an_error(&self, id: &str) -> String {
        if self.has(Feature::Failover) {
            format!("Ask the cloud's administrator for `openstack loadbalancer failover {id}`")
        } else {
            "Its provider has no failover. docs/troubleshooting.md says how to have it made anew".into()
        }
    }
}
