//! What a cloud implements to work with ccm-rs: a [`Factory`] that reads the configuration, and a
//! [`Provider`] that gives an [`Answer`] to each [`Query`]. No Kubernetes client, no cloud SDK.
//!
//! This cloud has one machine, which always runs:
//!
//! ```
//! use std::sync::Arc;
//!
//! use ccm_provider::{
//!     Address, AddressKind, Answer, Evidence, Factory, Instance, Provider, Query, Setup, SetupError, State,
//!     async_trait,
//! };
//!
//! const PROVIDER_ID: &str = "single:///host";
//!
//! struct Single;
//!
//! #[async_trait]
//! impl Provider for Single {
//!     fn instance_id(&self, provider_id: &str) -> Option<String> {
//!         provider_id.strip_prefix("single:///").map(str::to_owned)
//!     }
//!
//!     async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
//!         queries.iter().map(answer).collect()
//!     }
//! }
//!
//! fn answer(query: &Query) -> Answer {
//!     let evidence = match &query.provider_id {
//!         Some(id) if id == PROVIDER_ID => Evidence::ProviderId,
//!         Some(id) if id.starts_with("single:///") => return Answer::Absent(format!("the providerID {id}")),
//!         Some(_) => return Answer::NotOurs,
//!         None if query.node_name == "host" => Evidence::Name,
//!         None => return Answer::Absent(format!("the name {}", query.node_name)),
//!     };
//!     let mut instance = Instance::new(PROVIDER_ID, State::Running, evidence);
//!     instance.addresses.push(Address::new(AddressKind::InternalIP, "192.0.2.1"));
//!     instance.into()
//! }
//!
//! struct SingleFactory;
//!
//! #[async_trait]
//! impl Factory for SingleFactory {
//!     fn name(&self) -> &'static str {
//!         "single"
//!     }
//!
//!     async fn build(&self, _setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
//!         Ok(Arc::new(Single))
//!     }
//! }
//!
//! assert!(matches!(answer(&Query::new("host")), Answer::Found(_)));
//! assert!(matches!(answer(&Query::new("other")), Answer::Absent(_)));
//! ```
//!
//! A program that passes `SingleFactory` to `ccm_rs::run` is then a controller for `--cloud-provider=single`.

mod address;
mod answer;
mod backoff;
mod errors;
pub mod labels;
mod leadership;
pub mod load_balancer;
pub mod matching;
mod query;
pub mod route;
mod scope;
mod setup;

use std::sync::Arc;

pub use address::{Address, AddressKind};
pub use answer::{Answer, Evidence, Instance, State};
pub use async_trait::async_trait;
pub use backoff::{Backoff, Cooldown};
pub use errors::{CheckError, SetupError, error_chain};
pub use leadership::Leadership;
pub use query::{Detail, Query};
pub use scope::Scope;
pub use setup::{KeyKind, Setup};

/// A cloud, seen through one set of credentials.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The instance that a providerID names, or `None` for another cloud's or region's.
    ///
    /// Every spelling of one instance's providerID gives the same result. Makes no cloud call.
    fn instance_id(&self, provider_id: &str) -> Option<String>;

    /// Answers each query, in order, from fresh data.
    ///
    /// Nodes are deleted on these answers, so a failure must never become [`Answer::Absent`].
    /// One bad query should not fail the others. Those that fail are asked again in smaller lookups,
    /// so keep the answers that you have. The future may be dropped at any point.
    async fn lookup(&self, queries: &[Query]) -> Vec<Answer>;

    /// The instances that may have changed since the last call, as [`instance_id`](Self::instance_id) names them, or
    /// the cause of a failure. The first call names at least the latest to stop or end.
    ///
    /// It is called every few seconds, so make one cloud call whose cost follows the changes and not the size of
    /// the account. It only makes a [`lookup`](Self::lookup) happen sooner, so naming too many or too few is safe.
    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    /// Whether the cloud has lately asked for fewer calls. A lookup that fails or is slow is
    /// otherwise made again in parts, which would make throttling worse.
    fn is_throttled(&self) -> bool {
        false
    }

    /// Tries the credentials, and says what is wrong with them. A changed config is used only once
    /// this has passed. It also runs at start, and when lookups fail.
    async fn check(&self) -> Result<(), CheckError> {
        Ok(())
    }

    /// Tries what load balancers and routes need, as far as [`Setup`] has switched them on, and writes nothing. Gives a
    /// [refusal](CheckError::Refused) for each missing right and each wrong ID in the config, in the same words
    /// each time. A refusal keeps a changed config from use and a replica from being ready, and stops no work.
    async fn check_settings(&self) -> Vec<CheckError> {
        Vec::new()
    }

    /// The region and account in use, as far as they can be told. It is logged after each
    /// [`check`](Self::check), and shown by `doctor`.
    async fn scope(&self) -> Option<Scope> {
        None
    }

    /// What in the config looks mistaken, given every node of the cluster. Makes no cloud call.
    /// It is logged when the config is put into use, and shown by `doctor`.
    fn config_warnings(&self, _nodes: &mut dyn Iterator<Item = Query>) -> Vec<String> {
        Vec::new()
    }

    /// The cloud's load balancers, if it has any. Asked only under `--manage-load-balancers`.
    fn load_balancers(&self) -> Option<Arc<dyn load_balancer::LoadBalancers>> {
        None
    }

    /// The cloud's routes to pods, if it has any. Asked only under `--manage-routes`.
    fn routes(&self) -> Option<Arc<dyn route::Routes>> {
        None
    }
}

/// Builds a [`Provider`] at start, and again whenever a file read through [`Setup`] changes.
#[async_trait]
pub trait Factory: Send + Sync {
    /// The value of `--cloud-provider` that selects this cloud.
    fn name(&self) -> &'static str;

    /// Reads the configuration. Leave logging in to the first call, so that an outage is waited out.
    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError>;

    /// The crates whose lines are logged. The default is the one that defines this factory.
    fn logged_crates(&self) -> Vec<&'static str> {
        std::any::type_name::<Self>().split("::").take(1).collect()
    }

    /// The cloud's own metrics, in Prometheus's text format.
    fn metrics(&self) -> String {
        String::new()
    }
}
