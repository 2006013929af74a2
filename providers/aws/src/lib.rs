//! Nodes and routes on Amazon EC2.

mod addresses;
mod ca_bundle;
mod changes;
mod connect;
mod ec2;
mod failure;
mod identity;
mod labels;
mod load_balancers;
mod logins;
mod lookup;
mod machine;
mod metrics;
mod names;
#[cfg(feature = "routes")]
mod routes;
mod scope;
mod settings;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::Arc;

use aws_credential_types::provider::SharedCredentialsProvider;
use ccm_provider::{Factory, Provider, Setup, SetupError, async_trait};

/// The factory for `--cloud-provider=aws`.
#[derive(Debug, Default)]
pub struct Aws {
    metrics: Arc<metrics::Metrics>,
    /// Stands in for the SDK's credential chain in tests.
    credentials: Option<SharedCredentialsProvider>,
}

#[async_trait]
impl Factory for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    async fn build(&self, setup: &mut Setup) -> Result<Arc<dyn Provider>, SetupError> {
        let settings = settings::Settings::read(setup)?;
        let connection =
            connect::connect(&settings, setup, self.credentials.clone(), self.metrics.clone()).await?;
        let ec2 = Arc::new(ec2::Ec2::new(connection.client, self.metrics.clone()));
        let scope = Arc::new(scope::ScopeFinder::new(&settings, connection.imds));
        Ok(Arc::new(lookup::Region {
            #[cfg(feature = "routes")]
            tables: Arc::new(routes::Tables {
                ec2: ec2.clone(),
                scope: scope.clone(),
                id: settings.route_table,
                writer: Default::default(),
            }),
            #[cfg(feature = "routes")]
            manages_routes: setup.manages_routes(),
            name: connection.region,
            credentials: connection.credentials,
            role: settings.role.as_ref().map(|role| role.arn.clone()).or_else(|| setup.env("AWS_ROLE_ARN")),
            ec2,
            scope,
            changes: changes::ChangePoll::default(),
            labels: labels::Labeller::new(settings.topology_required),
            families: settings.families,
        }))
    }

    fn metrics(&self) -> String {
        self.metrics.render()
    }
}
