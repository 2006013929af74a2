//! Which instances are this cluster's. Private names repeat in every VPC, so a name counts only here.

use std::{fmt, time::Duration};

use aws_config::imds;
use ccm_provider::error_chain;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    ec2::Ec2,
    machine::{CLUSTER_TAG_PREFIX, Machine},
    settings::Settings,
};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const RETRY_METADATA_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Scope {
    Cluster(String),
    Vpc(String),
}

impl Scope {
    pub fn contains(&self, machine: &Machine) -> bool {
        match self {
            Self::Cluster(id) => machine.clusters.contains(id),
            Self::Vpc(id) => machine.vpc.as_ref() == Some(id),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(id) => write!(f, "with the tag {CLUSTER_TAG_PREFIX}{id}"),
            Self::Vpc(id) => write!(f, "in {id}"),
        }
    }
}

pub struct ScopeFinder {
    configured_vpc: Option<String>,
    imds: Option<imds::Client>,
    /// The scope, with the time until which it holds if it is not the cluster ID.
    known: Mutex<Option<(Scope, Option<Instant>)>>,
    /// The metadata service's answer, and when it was given.
    own_id: Mutex<Option<(Result<String, String>, Instant)>>,
}

impl ScopeFinder {
    pub fn new(settings: &Settings, imds: Option<imds::Client>) -> Self {
        let known = settings.cluster_id.clone().map(|id| (Scope::Cluster(id), None));
        Self {
            configured_vpc: settings.vpc.clone(),
            imds,
            known: Mutex::new(known),
            own_id: Mutex::default(),
        }
    }

    pub async fn scope(&self, ec2: &Ec2) -> Result<Scope, String> {
        let mut known = self.known.lock().await;
        if let Some((scope, _)) =
            known.as_ref().filter(|(_, until)| until.is_none_or(|until| Instant::now() < until))
        {
            return Ok(scope.clone());
        }
        let scope = match (self.own_instance(ec2).await, self.configured_vpc.clone()) {
            (Ok(own), _) if own.clusters.len() > 1 => Err(format!(
                "our own instance has the tags of several clusters ({})",
                own.clusters.join(", ")
            )),
            (Ok(mut own), vpc) => (own.clusters.pop().map(Scope::Cluster))
                .or(vpc.or(own.vpc).map(Scope::Vpc))
                .ok_or("our own instance has no cluster tag".to_owned()),
            (Err(cause), vpc) => vpc.map(Scope::Vpc).ok_or(cause),
        };
        let scope = scope.map_err(|cause| {
            format!("the cluster's instances cannot be told without a cluster ID, and {cause}; set KubernetesClusterID in the cloud config")
        })?;
        let until = match scope {
            Scope::Cluster(_) => None,
            Scope::Vpc(_) => Some(Instant::now() + ASK_AGAIN_AFTER),
        };
        *known = Some((scope.clone(), until));
        Ok(scope)
    }

    /// The instance that this process runs on.
    pub async fn own_id(&self) -> Result<String, String> {
        let imds = self.imds.as_ref().ok_or("the metadata service is switched off")?;
        let mut known = self.own_id.lock().await;
        if let Some((id, _)) =
            known.as_ref().filter(|(id, at)| id.is_ok() || at.elapsed() < RETRY_METADATA_AFTER)
        {
            return id.clone();
        }
        let id = match imds.get("/latest/meta-data/instance-id").await {
            Ok(id) => Ok(id.as_ref().trim().to_owned()),
            Err(error) => Err(format!("the metadata service did not answer ({})", error_chain(&error))),
        };
        *known = Some((id.clone(), Instant::now()));
        id
    }

    async fn own_instance(&self, ec2: &Ec2) -> Result<Machine, String> {
        let id = self.own_id().await?;
        let found = ec2.instances("instance-id", &[&id]).await.map_err(|failure| failure.to_string())?;
        found
            .into_iter()
            .find(|machine| machine.id == id)
            .ok_or(format!("these credentials do not see our own instance {id}"))
    }
}
