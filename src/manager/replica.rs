//! The controllers of one process, and what it says of their health.

use std::sync::Arc;

use kube::Client;
use prometheus_client::{
    encoding::prometheus_text::encode,
    metrics::{family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

use crate::{
    cli::Options,
    cloud::{Cloud, Credentials},
    controllers::{
        Controller, Shared,
        node::{NodeController, NodeOptions},
    },
    kubernetes::client::Throttled,
    metrics::add,
    serving::{Status, Watchdog},
};

pub struct Replica {
    /// The client without the rate limit. It is for the Lease, the node watch and reviews, which no burst may
    /// starve.
    pub client: Client,
    pub shared: Arc<Shared>,
    /// The controllers, which all run while this replica leads.
    pub controllers: Vec<Arc<dyn Controller>>,
    pub leading: Gauge,
    config_valid: Gauge,
    credentials_refused: Gauge,
    settings_refused: Gauge,
    registry: Registry,
}

pub fn shared(options: &Options, client: Client, cloud: Arc<Cloud>) -> Arc<Shared> {
    Arc::new(Shared {
        api: Arc::new(Throttled::new(client, &options.api)),
        cloud,
        nodes: Arc::default(),
        watchdog: Watchdog::default(),
        dry_run: options.dry_run,
    })
}

/// The controllers that these options switch on. A new controller is added to this list.
#[cfg_attr(not(feature = "load-balancers"), allow(unused_mut, unused_variables))]
fn controllers(
    options: &Options,
    client: &Client,
    shared: &Arc<Shared>,
    registry: &mut Registry,
) -> Vec<Arc<dyn Controller>> {
    let node = NodeOptions {
        policy: options.policy.clone(),
        periods: options.periods,
        concurrency: options.api.concurrency,
    };
    let mut all: Vec<Arc<dyn Controller>> =
        vec![Arc::new(NodeController::new(shared.clone(), node, registry))];
    #[cfg(feature = "load-balancers")]
    if options.manages_load_balancers() {
        use crate::controllers::service::ServiceController;
        all.push(Arc::new(ServiceController::new(
            shared.clone(),
            client.clone(),
            options.periods.refresh,
            options.drain_timeout,
            registry,
        )));
    }
    #[cfg(feature = "routes")]
    if let Some(scope) = options.route_scope() {
        use crate::controllers::route::RouteController;
        all.push(Arc::new(RouteController::new(shared.clone(), scope, options.periods.refresh, registry)));
    }
    all
}

impl Replica {
    pub fn new(options: &Options, client: Client, cloud: Arc<Cloud>) -> Self {
        let mut registry = Registry::default();
        registry.register(
            "ccm_build",
            "The running version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        let leaders: Family<[(&str, String); 1], Gauge> = add(
            &mut registry,
            "leader_election_master_status",
            "1 while this replica leads",
            Family::default(),
        );
        let lease_name = options.election.as_ref().map(|election| election.name.clone());
        let leading = leaders.get_or_create_owned(&[("name", lease_name.unwrap_or_default())]);

        let shared = shared(options, client.clone(), cloud);
        let controllers = controllers(options, &client, &shared, &mut registry);
        let config_valid = add(
            &mut registry,
            "ccm_cloud_config_valid",
            "0 while a changed config is refused",
            Gauge::default(),
        );
        let credentials_refused = add(
            &mut registry,
            "ccm_cloud_credentials_refused",
            "1 while the cloud refuses the credentials in use",
            Gauge::default(),
        );
        let settings_refused = add(
            &mut registry,
            "ccm_cloud_settings_refused",
            "1 while the cloud refuses the settings in use for load balancers or routes",
            Gauge::default(),
        );
        registry.register(
            "ccm_cloud_last_answer_timestamp_seconds",
            "When the cloud last gave a good answer, or 0",
            shared.cloud.health.last_answer.clone(),
        );
        registry.register(
            "ccm_kubernetes_write_failures",
            "Writes to Nodes, Services, Events and the Lease that failed, by verb",
            shared.api.write_failures.0.clone(),
        );
        #[cfg(target_os = "linux")]
        registry.register_collector(Box::new(crate::metrics::process::ProcessMetrics));
        Self {
            client,
            shared,
            controllers,
            leading,
            config_valid,
            credentials_refused,
            settings_refused,
            registry,
        }
    }
}

impl Status for Replica {
    fn liveness_fault(&self) -> Option<&'static str> {
        if self.shared.watchdog.is_stalled() {
            Some("work on nodes has stopped making progress")
        } else {
            None
        }
    }

    fn readiness_fault(&self) -> Option<&'static str> {
        if !self.shared.nodes.is_synced() {
            return Some("nodes are not being watched");
        }
        if self.shared.cloud.current().is_none() {
            return Some("the cloud provider is not set up");
        }
        let health = &self.shared.cloud.health;
        match *health.credentials.borrow() {
            Credentials::Unchecked => {
                return Some("the cloud has not said yet whether it accepts the credentials");
            }
            Credentials::Refused(_) => return Some("the cloud refuses the credentials"),
            Credentials::Accepted if health.are_settings_unchecked() => {
                return Some("the cloud has not said yet whether it accepts the settings");
            }
            Credentials::Accepted | Credentials::Unreachable(_) => {}
        }
        if !health.refused_settings.borrow().is_empty() {
            return Some("the cloud refuses the settings for load balancers or routes");
        }
        self.controllers.iter().find_map(|controller| controller.readiness_fault())
    }

    fn metrics(&self) -> String {
        for controller in &self.controllers {
            controller.update_metrics();
        }
        self.config_valid.set(self.shared.cloud.problem.borrow().is_none().into());
        self.credentials_refused.set(self.shared.cloud.health.are_refused().into());
        let has_refused_settings = !self.shared.cloud.health.refused_settings.borrow().is_empty();
        self.settings_refused.set(has_refused_settings.into());
        let mut text = self.shared.cloud.factory.metrics();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::cli::{self, Request};

    #[tokio::test(start_paused = true)]
    async fn a_stall_fails_liveness_and_an_outage_only_readiness() {
        let Ok(Request::Work(options)) = cli::parse(["--cloud-provider=fake".into()], &["fake"]) else {
            panic!()
        };
        let down =
            tower::service_fn(async |_| Err::<http::Response<String>, _>(std::io::Error::other("down")));
        let cloud = Arc::new(Cloud::new(Arc::new(ccm_fake::Fake::default()), options.cloud.clone()));
        let replica = Replica::new(&options, Client::new(down, "default"), cloud);

        let _stuck = replica.shared.watchdog.begin();
        assert_eq!(
            (replica.liveness_fault(), replica.readiness_fault()),
            (None, Some("nodes are not being watched"))
        );
        tokio::time::advance(Duration::from_secs(301)).await;
        assert!(replica.liveness_fault().is_some());
    }
}
