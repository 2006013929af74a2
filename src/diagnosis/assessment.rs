//! Runs the controller's lookups and decisions once, without its writes.

use std::{sync::Arc, time::Duration};

use ccm_provider::{CheckError, Detail, Factory, Provider, Setup, SetupError};
use futures::future::join_all;
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::api::core::v1;
use kube::{Client, core::params::ListParams};
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep};

use super::objects;
use crate::{
    cli::Options,
    cloud::Cloud,
    controllers::{
        Shared,
        node::{
            LookupQueue, NodeMetrics, Observer, config_warnings,
            rules::{Facts, History, Observation, Plan, Policy, decide, exclusion},
            why_none_is_managed,
        },
    },
    kubernetes::{self, client::Collection, follow::Cache, nodes::Node},
    manager,
};

/// The longest wait for second lookups. A kubelet's silence shows sooner, unless its Lease is unusually long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Assessment {
    shared: Arc<Shared>,
    policy: Policy,
    pub provider: Arc<dyn Provider>,
}

/// Whether the cloud can be asked.
pub enum CloudAccess {
    Working(Assessment),
    /// There are no credentials here. That is no fault, since this may be a laptop.
    Unavailable(String),
    BadConfig(Vec<String>),
    /// The cloud refuses the credentials or does not answer. The assessment can still tell which nodes are ours.
    Refused(String, Assessment),
}

pub struct Outcome {
    pub node: Arc<Node>,
    pub observation: Observation,
    pub plan: Plan,
}

pub fn connect(options: &Options) -> Result<Client, Vec<String>> {
    kubernetes::client::connect(&options.api, true).map_err(|problem| vec![problem])
}

pub async fn list_nodes(client: &Client, progress: &ProgressBar) -> Result<Vec<Node>, Vec<String>> {
    progress.set_message("reading nodes");
    let nodes = objects::list(client, &Collection::of::<v1::Node>(None), ListParams::default()).await;
    nodes.map_err(|error| vec![format!("cannot list nodes: {error}")])
}

/// Builds the provider and tries its credentials. Also returns what it noted about its config.
pub async fn reach_cloud(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    client: &Client,
    nodes: &[Node],
    progress: &ProgressBar,
) -> (CloudAccess, Setup) {
    let Some(factory) = factory else {
        return (CloudAccess::Unavailable("no --cloud-provider was given".into()), Setup::default());
    };
    progress.set_message("logging in to the cloud");
    let cloud = Arc::new(Cloud::new(factory, options.cloud.clone()));
    let build = cloud.start().await;
    let access = match (build.result, cloud.current()) {
        (Err(SetupError::Invalid(problems)), _) if options.cloud.config.is_some() => {
            CloudAccess::BadConfig(problems)
        }
        (Err(error), _) => CloudAccess::Unavailable(error.to_string()),
        (Ok(_), None) => CloudAccess::Unavailable("the provider was not built".into()),
        (Ok(_), Some(provider)) => {
            let checked = provider.check().await;
            let shared = manager::shared(options, client.clone(), cloud);
            let assessment = Assessment::new(shared, options.policy.clone(), provider, nodes);
            match checked {
                Ok(()) => CloudAccess::Working(assessment),
                Err(CheckError::NoCredentials(why)) => CloudAccess::Unavailable(why),
                Err(error) => CloudAccess::Refused(error.to_string(), assessment),
            }
        }
    };
    (access, build.setup)
}

impl Assessment {
    fn new(shared: Arc<Shared>, policy: Policy, provider: Arc<dyn Provider>, nodes: &[Node]) -> Self {
        shared.nodes.index_with(provider.clone());
        for node in nodes {
            shared.nodes.put(node.clone());
        }
        Self { shared, policy, provider }
    }

    pub fn exclusion(&self, node: &Node) -> Option<&'static str> {
        exclusion(node, &self.policy, &*self.provider)
    }

    pub fn config_warnings(&self) -> Vec<String> {
        config_warnings(&self.shared.nodes.nodes(), &*self.provider)
    }

    /// A message, if there are nodes and none is ours.
    pub async fn none_managed(&self) -> Option<String> {
        why_none_is_managed(&self.shared.nodes.nodes(), &self.policy, &*self.provider).await
    }

    /// The plan for each wanted node of ours, after any second lookup that it calls for.
    pub async fn outcomes(&self, is_wanted: impl Fn(&Node) -> bool, progress: &ProgressBar) -> Vec<Outcome> {
        let metrics = Arc::new(NodeMetrics::new(&mut Registry::default()));
        let (observer, answer_lookups) = Observer::start(self.shared.clone(), self.policy.clone(), metrics);
        let ours = self.shared.nodes.nodes().into_iter().filter(|node| self.exclusion(node).is_none());
        let (wanted, mut others): (Vec<_>, Vec<_>) = ours.partition(|node| is_wanted(node));
        // Waiting nodes can contest an instance, so they share the batch as they do in the controller.
        let has_unmatched = wanted.iter().any(|node| node.provider_id.is_none());
        others.retain(|node| has_unmatched && node.provider_id.is_none());

        progress.set_message("looking nodes up in the cloud");
        progress.set_length(wanted.len() as u64);
        if let Ok(counting) = ProgressStyle::with_template("{spinner} {pos}/{len} {msg}") {
            progress.set_style(counting);
        }
        let outcomes = join_all(wanted.into_iter().map(async |node| {
            let outcome = self.outcome(node, &observer, progress).await;
            progress.inc(1);
            outcome
        }));
        let contestants = join_all(others.iter().map(async |node| {
            observer.observe(node, LookupQueue::Monitoring, Detail::State, &mut History::default()).await;
        }));
        tokio::select! {
            (outcomes, _) = async { tokio::join!(outcomes, contestants) } => outcomes,
            never = answer_lookups => match never {},
        }
    }

    async fn outcome(&self, node: Arc<Node>, observer: &Observer, progress: &ProgressBar) -> Outcome {
        let started = Instant::now();
        let mut history = History::default();
        loop {
            let observation = observer
                .observe(&node, LookupQueue::Monitoring, Detail::Full, &mut history)
                .await
                .0
                .observation;
            let holder = observer.holder(&node, &observation.answer, &*self.provider);
            let facts = Facts {
                node: &node,
                observation: Some(&observation),
                holder: holder.as_deref(),
                was_initialized: false,
            };
            let plan = decide(facts, &self.policy);
            match plan.confirmation_delay() {
                Some(delay) if started.elapsed() < LONGEST_WAIT => {
                    progress.set_message("waiting to see whether kubelets are silent, for up to a minute");
                    sleep(delay).await;
                }
                _ => return Outcome { node, observation, plan },
            }
        }
    }
}
