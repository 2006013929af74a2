//! Load balancers on Octavia.
//!
//! A `session` has `observe` and `lookups` read the cloud and the `rules` decide on changes, and has the
//! `writer` make the one that the controller chooses.

mod annotations;
mod capabilities;
mod change;
mod description;
mod draining;
mod families;
mod first_probes;
mod floating_ip_writer;
mod floating_place;
mod group_ports;
mod health_poll;
mod history;
mod hosts;
mod inventory;
mod lookups;
mod member_health;
mod member_subnets;
mod member_writer;
mod members;
mod names;
mod objects;
mod observation;
mod observe;
mod octavia;
mod other_groups;
mod ownership;
mod pending;
mod polling;
mod reading;
mod requests;
mod rules;
mod session;
mod session_state;
mod settings_check;
mod silent_ports;
mod unknown_annotations;
mod values;
mod vip_subnets;
mod wanted;
mod write_locks;
mod writer;

use std::{collections::HashSet, sync::Arc};

use ccm_provider::{
    async_trait,
    load_balancer::{BoxedSession, Error, Inventory, LoadBalancers, Service, boxed},
};
pub use octavia::Octavia;
pub use settings_check::check_settings;

use crate::api::Failure;

#[async_trait]
impl LoadBalancers for Octavia {
    fn open(self: Arc<Self>) -> BoxedSession {
        boxed(session::OctaviaSession::new(self))
    }

    async fn inventory(&self, services: &[Arc<Service>]) -> Result<Inventory, Error> {
        Ok(inventory::take(&self.api, &self.config.cluster, services).await?)
    }

    async fn changed_services(&self) -> Result<HashSet<String>, Error> {
        Ok(self.health_poll.changed_services(&self.api).await?)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.to_string())
    }
}
