//! Finds the servers behind a batch of nodes, at a cost that follows the cluster's size and not
//! the project's.

use std::collections::{BTreeSet, HashMap, HashSet};

use ccm_provider::{
    Evidence, Query,
    matching::{Matcher, without_domain},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    api::{Api, Failure, Request, Service},
    deletions::Deletions,
    identity::is_uuid,
    name_filter::{self, NameFilter},
    patterns::Form,
    ports::{self, Attachments},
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
    /// By server ID, where they were fetched along the way.
    pub attachments: HashMap<String, Attachments>,
}

struct NameMatch<'a> {
    node_name: &'a str,
    /// The node's system UUID, which is none of the listed servers' IDs.
    uuid: Option<String>,
    server_id: String,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Finder {
    /// The names of servers that their nodes' names would not find, by ID.
    names: Mutex<HashMap<String, String>>,
    name_filter: NameFilter,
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

        let mut was_listed = false;
        if wanted.len() > FEW {
            let remembered: Vec<_> = wanted.iter().map(|wanted| self.server_name(wanted)).collect();
            let unbound = wanted.iter().filter(|wanted| wanted.id.is_none());
            let names = remembered.iter().chain(unbound.map(|wanted| &wanted.query.node_name));
            let patterns = Form::Compact.patterns(names.map(String::as_str));
            if let Some(listed) = name_filter::list_unless_refused(api, &servers(), patterns).await? {
                found.add(listed);
                was_listed = true;
            }
        }

        // Only the list holds every server of a name, so names are judged before more is added.
        let by_name = found.name_matches(&wanted);
        let mut ids = wanted.iter().filter_map(|wanted| wanted.likely_id()).collect();
        found.rule_out_uuids(api, &by_name, &mut ids).await;
        found.fetch_missing(api, ids).await?;

        let exact = by_name.iter().filter(|matched| matched.evidence == Evidence::Name);
        let exact: HashSet<_> = exact.map(|matched| matched.node_name).collect();
        let open = wanted.iter().filter(|wanted| !found.is_settled_by_id(wanted));
        let open = open.map(|wanted| wanted.query.node_name.as_str()).filter(|name| !exact.contains(name));
        match self.search_names(api, open.collect(), was_listed).await {
            Ok(listed) => found.add(listed),
            Err(failure) => found.name_failure = Some(failure),
        }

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

    /// Asks in a form that is known to work, since these names may be called absent next.
    async fn search_names(
        &self,
        api: &Api,
        names: Vec<&str>,
        was_listed: bool,
    ) -> Result<Vec<Server>, Failure> {
        let form = if names.len() > 1 { self.name_filter.proven_form(api).await? } else { Form::Single };
        if form == Form::Compact && was_listed {
            return Ok(Vec::new());
        }
        match name_filter::list_unless_refused(api, &servers(), form.patterns(names.clone())).await? {
            Some(listed) => Ok(listed),
            None => name_filter::list(api, &servers(), Form::Single.patterns(names)).await,
        }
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

    pub fn matcher(&self) -> Matcher<'_, Server> {
        Matcher::new(self.servers.values().filter(|server| server.is_live()))
    }

    fn name_matches<'a>(&self, wanted: &[&Wanted<'a>]) -> Vec<NameMatch<'a>> {
        let matcher = self.matcher();
        let mut matches = Vec::new();
        for wanted in wanted.iter().filter(|wanted| wanted.id.is_none()) {
            if let Ok((server, evidence @ (Evidence::Name | Evidence::AlteredName))) =
                matcher.find(wanted.query)
            {
                let (node_name, server_id) = (wanted.query.node_name.as_str(), server.id.clone());
                matches.push(NameMatch { node_name, uuid: wanted.likely_id(), server_id, evidence });
            }
        }
        matches
    }

    /// A system UUID outranks a name, and Nova takes only one ID a call. Neutron takes many, and a
    /// machine whose kubelet has registered has a port. So a UUID without ports is no server's, as
    /// long as these credentials do see the ports of the server that has the name.
    async fn rule_out_uuids(&mut self, api: &Api, by_name: &[NameMatch<'_>], ids: &mut BTreeSet<String>) {
        let pairs: Vec<_> = by_name
            .iter()
            .filter_map(|matched| Some((matched.uuid.as_deref()?, &*matched.server_id)))
            .collect();
        if pairs.len() <= FEW {
            return;
        }
        let attached =
            ports::attachments(api, pairs.iter().flat_map(|&(uuid, id)| [uuid, id]).collect()).await;
        for (uuid, server_id) in pairs {
            match &attached {
                Ok(attached) if attached.contains_key(uuid) || !attached.contains_key(server_id) => continue,
                Ok(_) => {}
                Err(failure) => drop(self.failures.insert(uuid.to_owned(), failure.clone())),
            }
            ids.remove(uuid);
        }
        self.attachments = attached.unwrap_or_default();
    }

    /// Whether its name has no say: it has a providerID, or its UUID was found or could not be checked.
    fn is_settled_by_id(&self, wanted: &Wanted) -> bool {
        let is_settled = |id: String| {
            self.failures.contains_key(&id) || self.servers.get(&id).is_some_and(Server::is_live)
        };
        wanted.id.is_some() || wanted.likely_id().is_some_and(is_settled)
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
}

pub fn servers() -> Request {
    Request::new("server_list", Service::Nova, &["servers", "detail"])
}
