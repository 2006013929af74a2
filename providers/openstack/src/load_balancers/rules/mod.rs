//! Every rule about a load balancer, with no I/O.

mod cleanup;
mod decide;
mod floating_ip;
mod listeners;
mod members;
mod refusals;
mod security_group;
mod shapes;
mod warnings;

use ccm_provider::load_balancer::{Plan, Service};
pub use cleanup::clean_up;
pub use decide::ensure;
pub use refusals::check;

use super::{change::Change, lookups::Lookups, members::Hosts, observation::Observation};
use crate::config::load_balancers::Config;

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub service: &'a Service,
    pub config: &'a Config,
    pub observation: &'a Observation,
    pub lookups: &'a Lookups,
    /// The nodes that should be members.
    pub hosts: &'a Hosts,
}

#[derive(Default)]
pub struct Decision {
    pub plan: Plan,
    /// In order. The cloud is looked at again after each, so those after the first are a forecast.
    pub changes: Vec<Change>,
}

/// OVN balances in the switches, so it can do less than the other providers. A load balancer keeps the
/// provider that it was made with.
fn is_ovn(config: &Config, observation: &Observation) -> bool {
    observation.balancer().and_then(|found| found.provider.as_ref()).unwrap_or(&config.provider) == "ovn"
}
