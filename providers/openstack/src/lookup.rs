//! From queries to answers.

use std::{collections::HashMap, mem::take, sync::Arc};

use ccm_provider::{
    Answer, CheckError, Detail, Evidence, Instance, Provider, Query, Scope, async_trait, matching::Matcher,
};

use crate::{
    addresses::AddressRules,
    api::{Api, Failure},
    changes::ChangePoll,
    flavors::{FlavorNames, Flavors},
    identity::{is_uuid, label_value, server_in},
    ports::{self, Attachments},
    search::ServerFinder,
    search_results::{SearchResults, Wanted},
    server::{Server, servers},
};

const HOST_ID: &str = "topology.openstack.org/host-id";

pub struct Project {
    pub region: Option<String>,
    pub writes_region: bool,
    pub api: Arc<Api>,
    #[cfg(feature = "load-balancers")]
    pub octavia: Option<Arc<crate::load_balancers::Octavia>>,
    #[cfg(feature = "routes")]
    pub router: Option<Arc<crate::routes::Router>>,
    pub address_rules: AddressRules,
    pub finder: ServerFinder,
    pub changes: ChangePoll,
    pub flavors: Flavors,
}

type Match<'a> = Result<(&'a Server, Evidence), Answer>;
type Details = (Result<HashMap<String, Attachments>, Failure>, FlavorNames);

#[async_trait]
impl Provider for Project {
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        server_in(provider_id, self.region.as_deref())
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let wanted: Vec<_> = queries.iter().map(|query| self.wanted(query)).collect();
        let mut results = self.finder.find(&self.api, &wanted.iter().flatten().collect::<Vec<_>>()).await;
        let mut attached = results.as_mut().map(|found| take(&mut found.attachments)).unwrap_or_default();
        let searched = results.as_ref().map(|found| (found, found.matcher()));
        let matches: Vec<Match> = (wanted.into_iter())
            .map(|wanted| {
                let wanted = wanted?;
                let (found, matcher) = searched.as_ref().map_err(|failure| failed(failure))?;
                choose(&wanted, found, matcher)
            })
            .collect();

        let in_full = queries.iter().zip(&matches).filter(|(query, _)| query.detail == Detail::Full);
        let in_full: Vec<_> = in_full.filter_map(|(_, found)| Some(found.as_ref().ok()?.0)).collect();
        let unknown =
            in_full.iter().map(|server| server.id.as_str()).filter(|&id| !attached.contains_key(id));
        let (more, flavors) = tokio::join!(
            ports::attachments(&self.api, unknown.collect()),
            self.flavors.names(&self.api, &in_full)
        );
        let attached = more.map(|more| {
            attached.extend(more);
            attached
        });
        let details = (attached, flavors);
        let scope = self.api.scope().await.description;
        let answer = |(query, found): (_, Match)| match found
            .and_then(|found| self.describe(query, found, &details))
        {
            Ok(instance) => instance.into(),
            Err(Answer::Absent(tried)) => Answer::Absent(format!("{tried}, in {scope}")),
            Err(other) => other,
        };
        queries.iter().zip(matches).map(answer).collect()
    }

    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        self.changes.poll(&self.api).await.map_err(|failure| failure.to_string())
    }

    fn is_throttled(&self) -> bool {
        self.api.is_throttled()
    }

    #[cfg(feature = "load-balancers")]
    fn load_balancers(&self) -> Option<Arc<dyn ccm_provider::load_balancer::LoadBalancers>> {
        Some(self.octavia.clone()?)
    }

    #[cfg(feature = "routes")]
    fn routes(&self) -> Option<Arc<dyn ccm_provider::route::Routes>> {
        Some(self.router.clone()?)
    }

    async fn scope(&self) -> Option<Scope> {
        Some(self.api.scope().await)
    }

    async fn check(&self) -> Result<(), CheckError> {
        let probe = self.api.list::<Server>(&servers().with("limit", 1), |_| true).await;
        match probe {
            Ok(_) => Ok(()),
            Err(failure) if failure.is_refusal() => Err(CheckError::Refused(failure.to_string())),
            Err(failure) => Err(CheckError::Failed(failure.to_string())),
        }
    }

    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    async fn check_settings(&self) -> Vec<CheckError> {
        let mut errors = Vec::new();
        #[cfg(feature = "load-balancers")]
        if let Some(octavia) = &self.octavia {
            errors.extend(crate::load_balancers::check_settings(octavia).await);
        }
        #[cfg(feature = "routes")]
        if let Some(router) = &self.router {
            errors.extend(router.check().await.err());
        }
        errors
    }
}

impl Project {
    fn wanted<'a>(&self, query: &'a Query) -> Result<Wanted<'a>, Answer> {
        match query.provider_id.as_deref().map(|provider_id| self.instance_id(provider_id)) {
            Some(None) => Err(Answer::NotOurs),
            Some(Some(id)) if !is_uuid(&id) => {
                Err(Answer::Failed(format!("the providerID ends in {id:?}, not in a UUID")))
            }
            id => Ok(Wanted { query, id: id.flatten() }),
        }
    }

    fn describe(
        &self,
        query: &Query,
        (server, evidence): (&Server, Evidence),
        details: &Details,
    ) -> Result<Instance, Answer> {
        let region = if self.writes_region { self.region.as_deref().unwrap_or_default() } else { "" };
        let state = server.state().ok_or(Answer::Terminated)?;
        let mut instance = Instance::new(format!("openstack://{region}/{}", server.id), state, evidence);
        instance.state_name = server.unusual_status();
        if query.detail == Detail::Full {
            let (attachments, flavors) = details;
            let none = Attachments::default();
            let attached = attachments.as_ref().map_err(failed)?.get(&server.id).unwrap_or(&none);
            let (addresses, problem) =
                self.address_rules.addresses(server, attached, query).map_err(Answer::Failed)?;
            instance.addresses = addresses;
            instance.address_problem = problem;
            instance.instance_type = flavors.instance_type(server, query.initialized);
            instance.zone = label_value(&server.zone);
            instance.region = self.region.as_deref().and_then(label_value);
            // A server that is on no host has an empty ID. One whose cell is down has none, and nothing is known.
            if let Some(host_id) = &server.host_id {
                instance.changing_labels.push((HOST_ID.into(), label_value(host_id)));
            }
            instance.tags = server.metadata.clone().map(|metadata| metadata.into_iter().collect());
        }
        Ok(instance)
    }
}

fn choose<'a>(wanted: &Wanted, results: &'a SearchResults, matcher: &Matcher<'a, Server>) -> Match<'a> {
    // Weaker evidence is no stand-in for stronger evidence that could not be checked.
    if let Some(failure) = wanted.likely_id().and_then(|id| results.failures.get(&id)) {
        return Err(failed(failure));
    }
    match &wanted.id {
        Some(id) if results.deleted.contains(id) => Err(Answer::Terminated),
        Some(id) => match results.servers.get(id) {
            Some(server) => Ok((server, Evidence::ProviderId)),
            None => Err(Answer::Absent(format!("ID {id}"))),
        },
        None => match (matcher.find(wanted.query), &results.name_failure) {
            (found @ Ok((_, Evidence::SystemUuid)), _) | (found, None) => found,
            (_, Some(failure)) => Err(failed(failure)),
        },
    }
}

fn failed(failure: &Failure) -> Answer {
    Answer::Failed(failure.to_string())
}
