//! Nodes, load balancers and routes on OpenStack.

mod addresses;
mod api;
mod changes;
mod config;
mod deletions;
mod flavors;
mod identity;
mod limits;
#[cfg(feature = "load-balancers")]
mod load_balancers;
mod lookup;
mod metrics;
mod name_filter;
mod patterns;
mod ports;
#[cfg(feature = "routes")]
mod routes;
mod search;
mod search_results;
mod server;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ccm_provider::{Factory, Provider, Setup, SetupError, async_trait};

/// The factory for `--cloud-provider=openstack`.
#[derive(Debug, Default)]
pub struct OpenStack {
    metrics: Arc<metrics::Metrics>,
}

#[async_trait]
impl Factory for OpenStack {
    fn name(&self) -> &'static str {
        "openstack"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        let settings = config::read(setup)?;
        let region = settings.account.region.clone();
        let api = Arc::new(api::Api::new(settings.http, settings.account, self.metrics.clone()));
        Ok(Arc::new(lookup::Project {
            #[cfg(feature = "load-balancers")]
            octavia: (settings.load_balancers)
                .map(|config| Arc::new(load_balancers::Octavia::new(api.clone(), config))),
            #[cfg(feature = "routes")]
            router: settings.router_id.map(|id| Arc::new(routes::Router::new(api.clone(), id))),
            region,
            writes_region: setup.env("OS_CCM_REGIONAL").is_some_and(|value| value == "true"),
            api,
            address_rules: addresses::AddressRules::new(settings.networking),
            finder: search::ServerFinder::default(),
            changes: changes::ChangePoll::default(),
            flavors: flavors::Flavors::default(),
        }))
    }

    fn metrics(&self) -> String {
        self.metrics.render()
    }
}
