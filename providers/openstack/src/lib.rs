//! Nodes on OpenStack.

mod addresses;
mod api;
mod config;
mod deletions;
mod findings;
mod flavors;
mod identity;
mod limits;
mod lookup;
mod metrics;
mod name_filter;
mod patterns;
mod ports;
mod search;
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
        let config::Settings { http, account, networking } = config::read(setup)?;
        setup.declare_essential("region", account.region.as_deref());
        Ok(Arc::new(lookup::Project {
            region: account.region.clone(),
            writes_region: setup.env("OS_CCM_REGIONAL").is_some_and(|value| value == "true"),
            api: api::Api::new(http, account, self.metrics.clone()),
            address_rules: addresses::AddressRules::new(networking),
            finder: search::Finder::default(),
            flavors: flavors::Flavors::default(),
        }))
    }

    fn metrics(&self) -> String {
        self.metrics.render()
    }
}
