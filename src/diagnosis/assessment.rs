//! Runs the controller's lookups and decisions once, without its writes.

use std::{sync::Arc, time::Duration};

use ccm_provider::{CheckError, Detail, Factory, Provider, Setup, SetupError};
use futures::future::join_all;
use indicatif::ProgressBar;
use k8s_openapi::api::core::v1;
use kube::{Client, core::params::ListParams};
use tokio::time::{Instant, sleep, timeout};

use super::objects;
use crate::{
    cli::Options,
    cloud::{BUILD_DEADLINE, Cloud},
    controllers::node::{
        Context, Lane, Lookups, Observer, holder,
        rules::{Facts, History, Observation, Plan, Recheck, decide, exclusion},
    },
    kubernetes,
    kubernetes::{client::Collection, nodes::Node},
    manager,
};

/// Longer than the wait for a kubelet's silence, unless its Lease is unusually long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Assessment {
    context: Arc<Context>,
    pub provider: Arc<dyn Provider>,
}

pub enum Access {
    Working(Assessment),
    /// Not a fault: this may be a laptop.
    Unavailable(String),
    BadConfig(Vec<String>),
    Refused(String),
}

pub struct Outcome {
    pub node: Arc<Node>,
    pub observation: Observation,
    pub plan: Plan,
}

pub async fn connect(options: &Options, progress: &ProgressBar) -> Result<(Client, Vec<Node>), Vec<String>> {
    progress.set_message("reading nodes");
    let client = kubernetes::client::connect(&options.api, true).map_err(|problem| vec![problem])?;
    let nodes = objects::list(&client, &Collection::of::<v1::Node>(None), ListParams::default()).await;
    Ok((client, nodes.map_err(|error| vec![format!("cannot list nodes: {error}")])?))
}

/// Also returns what the provider noted about its config.
pub async fn reach_cloud(
    options: &Options,
    factory: Option<Arc<dyn Factory>>,
    client: &Client,
    nodes: &[Node],
    progress: &ProgressBar,
) -> (Access, Setup) {
    let Some(factory) = factory else {
        return (Access::Unavailable("no --cloud-provider was given".into()), Setup::default());
    };
    progress.set_message("logging in to the cloud");
    let cloud = Arc::new(Cloud::new(factory, options.cloud.clone()));
    let build = cloud.build().await;
    let access = match (build.result, cloud.current()) {
        (Err(SetupError::Invalid(problems)), _) if options.cloud.config.is_some() => {
            Access::BadConfig(problems)
        }
        (Err(error), _) => Access::Unavailable(error.to_string()),
        (Ok(()), None) => Access::Unavailable("the provider was not built".into()),
        (Ok(()), Some(provider)) => match timeout(BUILD_DEADLINE, provider.check()).await {
            Ok(Ok(())) => Access::Working(Assessment::new(
                manager::context(options, client.clone(), cloud),
                provider,
                nodes,
            )),
            Ok(Err(CheckError::NoCredentials(why))) => Access::Unavailable(why),
            Ok(Err(error)) => Access::Refused(error.to_string()),
            Err(_) => Access::Refused(format!("no answer within {BUILD_DEADLINE:?}")),
        },
    };
    (access, build.setup)
}

impl Assessment {
    fn new(context: Arc<Context>, provider: Arc<dyn Provider>, nodes: &[Node]) -> Self {
        let assessment = Self { context, provider };
        let cache = &assessment.context.cache;
        cache.index_with(assessment.provider.clone());
        nodes.iter().for_each(|node| cache.put(node.clone()));
        for slot in cache.slots() {
            slot.set_managed(slot.node().is_some_and(|node| assessment.exclusion(&node).is_none()));
        }
        assessment
    }

    pub fn exclusion(&self, node: &Node) -> Option<&'static str> {
        exclusion(node, &self.context.policy, &*self.provider)
    }

    /// The plan for each wanted node of ours, after any second look that it calls for.
    pub async fn outcomes(&self, is_wanted: impl Fn(&Node) -> bool, progress: &ProgressBar) -> Vec<Outcome> {
        let Context { api, cloud, cache, metrics, .. } = &*self.context;
        let (lookups, answering) = Lookups::start(cloud.clone(), cache.clone(), metrics.clone());
        let observer = Observer::new(lookups, api.clone());
        let nodes =
            cache.nodes().into_iter().filter(|node| is_wanted(node) && self.exclusion(node).is_none());
        progress.set_message("looking nodes up in the cloud");
        tokio::select! {
            outcomes = join_all(nodes.map(|node| self.outcome(node, &observer, progress))) => outcomes,
            never = answering => match never {},
        }
    }

    async fn outcome(&self, node: Arc<Node>, observer: &Observer, progress: &ProgressBar) -> Outcome {
        let Context { policy, cache, .. } = &*self.context;
        let (started, mut history) = (Instant::now(), History::default());
        loop {
            let (observation, _) =
                observer.observe(&node, Lane::Monitoring, Detail::Full, &mut history, policy).await;
            let holder = holder(&node, &observation.answer, &*self.provider, cache);
            let plan = decide(
                Facts {
                    node: &node,
                    observation: Some(&observation),
                    holder: holder.as_deref(),
                    was_initialized: false,
                },
                policy,
            );
            let wait = plan
                .next
                .iter()
                .find_map(|next| if let Recheck::Confirmation(wait) = next { Some(*wait) } else { None });
            match wait.filter(|_| started.elapsed() < PATIENCE) {
                Some(wait) => {
                    progress.set_message("waiting to see whether kubelets are silent, for up to a minute");
                    sleep(wait).await;
                }
                None => return Outcome { node, observation, plan },
            }
        }
    }
}
