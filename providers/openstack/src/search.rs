//! Finds the servers behind a batch of nodes, at a cost that follows the cluster's size and not
//! the project's.

use std::collections::{BTreeSet, HashMap, HashSet};

use ccm_provider::{Query, matching::without_domain};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use reqwest::StatusCode;

use crate::{
    api::{Api, Failure, Request, Service},
    deletions::Deletions,
    identity::is_uuid,
    patterns,
    server::{OneServer, Server},
};

/// Up to this many servers are fetched singly: one node and its witnesses.
const FEW: usize = 4;
/// One server fetched by ID costs Nova about as much as this many in a list.
pub const ROWS_PER_GET: usize = 13;
pub const PAGE_SIZE: usize = 1000;
pub const CALLS_AT_ONCE: usize = 8;
pub const MOST_REMEMBERED: usize = 50_000;

/// One node, and the server that its providerID names.
pub struct Wanted<'a> {
    pub query: &'a Query,
    pub id: Option<String>,
}

#[derive(Default)]
pub struct Findings {
    pub servers: HashMap<String, Server>,
    pub deleted: HashSet<String>,
    /// By server ID.
    pub failures: HashMap<String, Failure>,
    pub name_failure: Option<Failure>,
}

#[derive(Default)]
pub struct Finder {
    /// The names of servers that their nodes' names would not find, by ID.
    names: Mutex<HashMap<String, String>>,
    deletions: Deletions,
}

impl Wanted<'_> {
    /// The ID to try first: the providerID's, or else the system UUID.
    pub fn likely_id(&self) -> Option<String> {
        let uuid = || {
            self.query.system_uuid.as_ref().filter(|uuid| is_uuid(uuid)).map(|uuid| uuid.to_ascii_lowercase())
        };
        self.id.clone().or_else(uuid)
    }
}

impl Finder {
    pub async fn find(&self, api: &Api, all: &[&Wanted<'_>]) -> Result<Findings, Failure> {
        let mut found = Findings::default();
        let is_deleted = |wanted: &Wanted| wanted.id.as_ref().is_some_and(|id| self.deletions.is_known(id));
        let (deleted, wanted): (Vec<&Wanted>, Vec<&Wanted>) =
            all.iter().partition(|wanted| is_deleted(wanted));
        found.deleted.extend(deleted.iter().filter_map(|wanted| wanted.id.clone()));

        let mut was_listed = wanted.len() > FEW;
        if was_listed {
            let names: Vec<_> = wanted.iter().map(|wanted| self.server_name(wanted)).collect();
            match list_by_name(api, &servers(), patterns::exact(names.iter().map(String::as_str))).await {
                // A gateway or a database that dislikes the pattern leaves the slower ways.
                Err(Failure { status: Some(StatusCode::BAD_REQUEST | StatusCode::URI_TOO_LONG), .. }) => {
                    was_listed = false
                }
                listed => found.add(listed?),
            }
        }
        found.fetch_missing(api, wanted.iter().filter_map(|wanted| wanted.likely_id()).collect()).await?;
        found.search_names(api, &wanted, was_listed).await;

        let absent = wanted.iter().filter_map(|wanted| Some((wanted.id.clone()?, self.server_name(wanted))));
        let absent = absent
            .filter(|(id, _)| !found.servers.contains_key(id) && !found.failures.contains_key(id))
            .collect();
        let restorable = self.deletions.search(api, &absent).await;
        found.add(restorable);
        found.deleted.extend(absent.into_keys().filter(|id| self.deletions.is_known(id)));
        self.remember_names(&wanted, &found);
        Ok(found)
    }

    fn server_name(&self, wanted: &Wanted) -> String {
        let names = self.names.lock();
        wanted.likely_id().and_then(|id| names.get(&id)).unwrap_or(&wanted.query.node_name).clone()
    }

    fn remember_names(&self, wanted: &[&Wanted], found: &Findings) {
        let mut names = self.names.lock();
        if names.len() > MOST_REMEMBERED {
            names.clear();
        }
        for (wanted, server) in
            wanted.iter().filter_map(|wanted| Some((wanted, found.servers.get(&wanted.likely_id()?)?)))
        {
            match without_domain(&server.name) == without_domain(&wanted.query.node_name) {
                true => names.remove(&server.id),
                false => names.insert(server.id.clone(), server.name.clone()),
            };
        }
    }
}

impl Findings {
    fn add(&mut self, servers: Vec<Server>) {
        self.servers.extend(servers.into_iter().map(|server| (server.id.to_ascii_lowercase(), server)));
    }

    async fn fetch_missing(&mut self, api: &Api, mut ids: BTreeSet<String>) -> Result<(), Failure> {
        ids.retain(|id| !self.servers.contains_key(id));
        if ids.len() > FEW {
            // The project is listed only for as long as that is cheaper than fetching by ID.
            let budget = ids.len() * ROWS_PER_GET;
            let is_enough = |rows: &[Server]| {
                rows.len() >= budget || rows.iter().filter(|s| ids.contains(&s.id)).count() >= ids.len()
            };
            let mut listed = api.list(&servers().with("limit", budget.min(PAGE_SIZE)), is_enough).await?;
            // Part of a list could show one of two servers that share a name, so only IDs are taken from it.
            listed.retain(|server| ids.remove(&server.id));
            self.add(listed);
        }

        // Paging can skip a server, so only Nova's word about this very ID makes it absent.
        let fetch = |id: String| async move {
            let reply =
                api.get::<OneServer>(&Request::new("server_get", Service::Nova, &["servers", &id])).await;
            (id, reply)
        };
        let mut replies = stream::iter(ids.clone()).map(fetch).buffer_unordered(CALLS_AT_ONCE);
        while let Some((id, reply)) = replies.next().await {
            ids.remove(&id);
            match reply {
                Ok(OneServer { server }) => drop(self.servers.insert(id, server)),
                Err(failure) if failure.is_item_not_found => {}
                // This is an outage, and asking about each of the rest would only add to it.
                Err(failure) if self.failures.len() >= CALLS_AT_ONCE => {
                    self.failures.extend(ids.into_iter().chain([id]).map(|id| (id, failure.clone())));
                    break;
                }
                Err(failure) => drop(self.failures.insert(id, failure)),
            }
        }
        Ok(())
    }

    /// For nodes with no providerID, whose UUID or exact name has not been found.
    async fn search_names(&mut self, api: &Api, wanted: &[&Wanted<'_>], was_listed: bool) {
        let exact: HashSet<_> =
            self.servers.values().filter(|server| server.is_live()).map(|server| &server.name).collect();
        let is_found = |wanted: &Wanted| {
            wanted.likely_id().is_some_and(|id| {
                self.failures.contains_key(&id) || self.servers.get(&id).is_some_and(Server::is_live)
            }) || (was_listed && exact.contains(&wanted.query.node_name))
        };
        let open = wanted.iter().filter(|wanted| wanted.id.is_none() && !is_found(wanted));
        match list_by_name(
            api,
            &servers(),
            patterns::altered(open.map(|wanted| wanted.query.node_name.as_str())),
        )
        .await
        {
            Ok(listed) => self.add(listed),
            Err(failure) => self.name_failure = Some(failure),
        }
    }
}

pub fn servers() -> Request {
    Request::new("server_list", Service::Nova, &["servers", "detail"])
}

pub async fn list_by_name(
    api: &Api,
    request: &Request,
    patterns: Vec<String>,
) -> Result<Vec<Server>, Failure> {
    let list =
        |pattern: String| async move { api.list(&request.clone().with("name", pattern), |_| false).await };
    stream::iter(patterns).map(list).buffer_unordered(CALLS_AT_ONCE).try_concat().await
}
