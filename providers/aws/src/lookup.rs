//! From queries to answers, in as few calls as EC2 allows.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use aws_credential_types::provider::{
    ProvideCredentials, SharedCredentialsProvider, error::CredentialsError,
};
use ccm_provider::{
    Answer, CheckError, Detail, Evidence, Instance, Provider, Query, async_trait, labels::is_dns_name,
    load_balancer::LoadBalancers,
};
use futures::future::join_all;

use crate::{
    addresses::{Family, addresses},
    changes::ChangePoll,
    ec2::{Ec2, MOST_FILTER_VALUES},
    failure::{Failure, HOP_LIMIT_ADVICE, is_refusal},
    identity::{
        host_of, instance_in, ip_in, is_instance_id, is_other_compute, is_plainly_instance_id, zone_in,
    },
    labels::{Labeller, Labels},
    load_balancers::LeftToOthers,
    machine::Machine,
    names::Names,
    scope::{Scope, ScopeFinder},
};

pub struct Region {
    pub name: String,
    pub credentials: SharedCredentialsProvider,
    /// The role that the calls are made under, where the configuration names one.
    pub role: Option<String>,
    pub ec2: Arc<Ec2>,
    pub scope: Arc<ScopeFinder>,
    #[cfg(feature = "routes")]
    pub tables: Arc<crate::routes::Tables>,
    #[cfg(feature = "routes")]
    pub manages_routes: bool,
    pub changes: ChangePoll,
    pub labels: Labeller,
    pub families: Vec<Family>,
}

enum Target<'a> {
    Id(&'a str, Evidence),
    Name,
    Settled(Answer),
}

/// What some searches found, and the values for which they failed.
#[derive(Default)]
struct SearchResults {
    machines: HashMap<String, Machine>,
    failures: HashMap<String, Failure>,
}

type Match<'a> = Result<(&'a Machine, Evidence), Answer>;

#[async_trait]
impl Provider for Region {
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        instance_in(provider_id, &self.name).map(str::to_owned)
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let targets: Vec<_> = queries.iter().map(|query| (query, self.target(query))).collect();
        let ids = targets.iter().filter_map(|(query, target)| match target {
            Target::Id(id, _) => Some((*id, zone_in(query.provider_id.as_deref().unwrap_or_default()))),
            _ => None,
        });
        let names = targets.iter().filter(|(_, target)| matches!(target, Target::Name));
        let names: Vec<_> = names.map(|(query, _)| query.node_name.as_str()).collect();
        let (by_id, by_name) = tokio::join!(self.search_ids(ids.collect()), self.search_names(&names));

        let by_name = match &by_name {
            Ok((results, scope)) => {
                Ok((results, Names::new(results.machines.values(), scope, &self.scope).await))
            }
            Err(cause) => Err(cause),
        };
        let matches: Vec<Match> = (targets.into_iter())
            .map(|(query, target)| match (target, &by_name) {
                (Target::Settled(answer), _) => Err(answer),
                (Target::Id(id, evidence), _) => Ok((by_id.with_id(id, &self.name)?, evidence)),
                (Target::Name, Ok((results, names))) => results.with_name(query, names),
                (Target::Name, Err(cause)) => Err(Answer::Failed((*cause).clone())),
            })
            .collect();

        let in_full = queries.iter().zip(&matches).filter(|(query, _)| query.detail == Detail::Full);
        let in_full: Vec<_> = in_full.filter_map(|(_, found)| Some(found.as_ref().ok()?.0)).collect();
        let labels = self.labels.fetch(&self.ec2, &in_full).await;
        let answer = |(query, found): (_, Match)| {
            found.map_or_else(|answer| answer, |found| self.describe(query, found, &labels))
        };
        queries.iter().zip(matches).map(answer).collect()
    }

    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        self.changes.poll(&self.ec2, &self.scope).await
    }

    fn is_throttled(&self) -> bool {
        self.ec2.is_throttled()
    }

    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        Some(Arc::new(LeftToOthers))
    }

    #[cfg(feature = "routes")]
    fn routes(&self) -> Option<Arc<dyn ccm_provider::route::Routes>> {
        Some(self.tables.clone())
    }

    #[cfg(feature = "routes")]
    async fn check_settings(&self) -> Vec<CheckError> {
        if !self.manages_routes {
            return Vec::new();
        }
        self.tables.read().await.err().into_iter().collect()
    }

    async fn check(&self) -> Result<(), CheckError> {
        if let Err(CredentialsError::CredentialsNotLoaded(_)) = self.credentials.provide_credentials().await {
            let places =
                "the environment, a profile, a web identity, the container endpoint or the metadata service";
            return Err(CheckError::NoCredentials(format!(
                "no AWS credentials were found in {places}. {HOP_LIMIT_ADVICE}"
            )));
        }
        let probe = self.ec2.instances("instance-id", &["i-00000000000000000"]).await;
        match probe.map_err(|failure| failure.to_string()) {
            Ok(_) => Ok(()),
            Err(cause) if is_refusal(&cause) => Err(CheckError::Refused(cause)),
            Err(cause) => Err(CheckError::Failed(cause)),
        }
    }

    async fn scope(&self) -> Option<ccm_provider::Scope> {
        let role = self.role.as_ref().map_or("the default credentials".into(), |arn| format!("role {arn}"));
        let cluster = match self.scope.scope(&self.ec2).await {
            Ok(Scope::Cluster(id)) => format!("cluster ID {id}"),
            Ok(Scope::Vpc(id)) => format!("no cluster ID, so names count in {id}"),
            Err(_) => "no cluster ID, so only instance IDs match".into(),
        };
        Some(ccm_provider::Scope::new(format!("region {}, {role}, {cluster}", self.name)))
    }
}

impl Region {
    fn target<'a>(&self, query: &'a Query) -> Target<'a> {
        let host = host_of(&query.node_name);
        match query.provider_id.as_deref().map(|provider_id| instance_in(provider_id, &self.name)) {
            Some(None) => Target::Settled(Answer::NotOurs),
            Some(Some(id)) if is_instance_id(id) => Target::Id(id, Evidence::ProviderId),
            Some(Some(id)) => Target::Settled(Answer::Failed(format!(
                "the providerID ends in {id:?}, not in an instance ID"
            ))),
            None if is_other_compute(host) => Target::Settled(Answer::NotOurs),
            None if is_plainly_instance_id(host) => Target::Id(host, Evidence::Name),
            None => Target::Name,
        }
    }

    async fn search(&self, results: &mut SearchResults, filter: &str, values: BTreeSet<&str>) {
        let values: Vec<_> = values.into_iter().collect();
        for chunk in values.chunks(MOST_FILTER_VALUES) {
            match self.ec2.instances(filter, chunk).await {
                Ok(machines) => results.machines.extend(machines.into_iter().map(|m| (m.id.clone(), m))),
                Err(failure) => {
                    results.failures.extend(chunk.iter().map(|&value| (value.into(), failure.clone())))
                }
            }
        }
    }

    /// Searches by ID. Where that fails, the IDs are asked for zone by zone, which can find an instance, but never
    /// makes one absent.
    async fn search_ids(&self, zones_by_id: BTreeMap<&str, &str>) -> SearchResults {
        let mut results = SearchResults::default();
        self.search(&mut results, "instance-id", zones_by_id.keys().copied().collect()).await;
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        for (id, zone) in zones_by_id {
            if results.failures.get(id).is_some_and(Failure::may_be_partial) {
                by_zone.entry(zone).or_default().push(id);
            }
        }
        let found = join_all(by_zone.into_values().map(|ids| self.fetch(ids))).await;
        results.machines.extend(found.into_iter().flatten().map(|machine| (machine.id.clone(), machine)));
        results
    }

    /// Fetches instances by ID. One unknown ID fails the whole call, so the call is made again without those that
    /// its error names.
    async fn fetch(&self, mut ids: Vec<&str>) -> Vec<Machine> {
        let failure = match self.ec2.instances_by_id(&ids).await {
            Ok(machines) => return machines,
            Err(failure) => failure,
        };
        let asked = ids.len();
        ids.retain(|id| !failure.is_about(id));
        if ids.is_empty() || ids.len() == asked {
            return Vec::new();
        }
        self.ec2.instances_by_id(&ids).await.unwrap_or_default()
    }

    async fn search_names(&self, names: &[&str]) -> Result<(SearchResults, Scope), String> {
        if names.is_empty() {
            return Err("no name was searched for".into());
        }
        let scope = self.scope.scope(&self.ec2).await?;
        let mut results = SearchResults::default();
        // Filters take wildcards, which a DNS name cannot hold. A short `ip-…` is no instance's DNS name.
        let exact =
            names.iter().filter(|name| is_dns_name(name) && (name.contains('.') || ip_in(name).is_none()));
        self.search(&mut results, "private-dns-name", exact.copied().collect()).await;

        let found: BTreeSet<_> =
            results.live_in(&scope).filter_map(|m| m.private_dns_name.as_deref()).collect();
        let open =
            names.iter().filter(|&name| !found.contains(name) && !results.failures.contains_key(*name));
        let ips: Vec<_> = open.filter_map(|name| Some(ip_in(name)?.to_string())).collect();
        self.search(&mut results, "private-ip-address", ips.iter().map(String::as_str).collect()).await;
        Ok((results, scope))
    }

    fn describe(&self, query: &Query, (machine, evidence): (&Machine, Evidence), labels: &Labels) -> Answer {
        let Some(state) = machine.state.clone() else { return Answer::Terminated };
        let provider_id = format!("aws:///{}/{}", machine.zone.as_deref().unwrap_or_default(), machine.id);
        let mut instance = Instance::new(provider_id, state, evidence);
        if query.detail == Detail::Full {
            if !query.initialized
                && let Some(failure) = labels.incomplete.get(&machine.id)
            {
                return Answer::Failed(format!(
                    "this instance type needs its topology labels: {failure}. To do without them, leave the type out \
                     of SupportedTopologyInstanceTypePattern"
                ));
            }
            instance.addresses = addresses(machine, &self.families, query);
            instance.instance_type.clone_from(&machine.instance_type);
            instance.zone.clone_from(&machine.zone);
            instance.region = Some(self.name.clone());
            instance.labels = labels.of(machine);
            instance.is_spot = Some(machine.is_spot);
            instance.tags = Some(machine.tags.clone());
        }
        instance.into()
    }
}

impl SearchResults {
    fn live_in(&self, scope: &Scope) -> impl Iterator<Item = &Machine> {
        self.machines.values().filter(move |machine| machine.state.is_some() && scope.contains(machine))
    }

    fn with_id(&self, id: &str, region: &str) -> Result<&Machine, Answer> {
        self.machines.get(id).ok_or_else(|| match self.failures.get(id) {
            Some(failure) => Answer::Failed(failure.to_string()),
            None => Answer::Absent(format!("ID {id} in {region}")),
        })
    }

    fn with_name<'a>(&self, query: &Query, names: &Names<'a>) -> Match<'a> {
        let ip = ip_in(&query.node_name).map(|ip| ip.to_string());
        match self.failures.get(&query.node_name).or_else(|| self.failures.get(ip.as_ref()?)) {
            Some(failure) => Err(Answer::Failed(failure.to_string())),
            None => names.find(query),
        }
    }
}
