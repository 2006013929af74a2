//! Load balancers on Octavia.
//!
//! A `session` has `observation` read the cloud and the `rules` decide on changes, and has the `writer`
//! make the first of them.

mod annotations;
mod change;
mod lookups;
mod members;
mod names;
mod objects;
mod observation;
mod octavia;
mod orphans;
mod ownership;
mod polling;
mod requests;
mod rules;
mod session;
mod turns;
mod wanted;
mod writer;

use std::sync::Arc;

use ccm_provider::{
    async_trait,
    load_balancer::{Error, LoadBalancers, Orphan, Service, Session},
};
pub use octavia::Octavia;

use crate::api::Failure;

#[async_trait]
impl LoadBalancers for Octavia {
    fn open(self: Arc<Self>) -> Box<dyn Session> {
        Box::new(session::OctaviaSession::new(self))
    }

    async fn orphans(&self, services: &[Arc<Service>]) -> Result<Vec<Orphan>, Error> {
        Ok(orphans::find(&self.api, &self.config.cluster, services).await?)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.to_string())
    }
}
