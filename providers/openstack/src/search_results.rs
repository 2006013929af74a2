//! What one lookup has learned so far, and the calls by ID that add to it.

use std::collections::{BTreeSet, HashMap, HashSet};

use ccm_provider::{Evidence, Query, matching::Matcher};
use futures::{StreamExt, stream};

use crate::{
    api::{Api, Failure, Request, Service},
    identity::is_uuid,
    limits::{CALLS_AT_ONCE, FEW, PAGE_SIZE, ROWS_PER_GET},
    ports::{self, Attachments},
    server::{OneServer, Server, servers},
};

/// One node, and the server that its providerID names.
pub struct Wanted<'a> {
    pub query: &'a Query,
    pub id: Option<String>,
}

#[derive(Default)]
pub struct SearchResults {
    /// The servers that were found, by their IDs in lower case.
    pub servers: HashMap<String, Server>,
    /// The IDs that Nova lists as deleted.
    pub deleted: HashSet<String>,
    /// The calls that failed, by server ID.
    pub failures: HashMap<String, Failure>,
    /// Why the search by name failed, if it did. No name may then be called absent.
    pub name_failure: Option<Failure>,
    /// The ports that were fetched along the way, by server ID.
    pub attachments: HashMap<String, Attachments>,
}

pub struct NameMatch<'a> {
    pub node_name: &'a str,
    /// The node's system UUID, which is none of the listed servers' IDs.
    uuid: Option<String>,
    server_id: String,
    pub evidence: Evidence,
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

impl SearchResults {
    pub fn add(&mut self, servers: Vec<Server>) {
        self.servers.extend(servers.into_iter().map(|server| (server.id.to_ascii_lowercase(), server)));
    }

    pub fn matcher(&self) -> Matcher<'_, Server> {
        Matcher::new(self.servers.values().filter(|server| server.is_live()))
    }

    pub fn name_matches<'a>(&self, wanted: &[&Wanted<'a>]) -> Vec<NameMatch<'a>> {
        let matcher = self.matcher();
        let mut matches = Vec::new();
        for wanted in wanted.iter().filter(|wanted| wanted.id.is_none()) {
            if let Ok((server, evidence @ (Evidence::Name | Evidence::AlteredName))) =
                matcher.find(wanted.query)
            {
                let node_name = wanted.query.node_name.as_str();
                let server_id = server.id.clone();
                matches.push(NameMatch { node_name, uuid: wanted.likely_id(), server_id, evidence });
            }
        }
        matches
    }

    /// Takes out of `ids` the system UUIDs that are no server's.
    ///
    /// A system UUID outranks a name, and Nova takes only one ID a call. Neutron takes many, and a machine whose
    /// kubelet has registered has a port. So a UUID without ports is no server's, as long as these credentials do
    /// see the ports of the server that has the name.
    pub async fn rule_out_uuids(&mut self, api: &Api, by_name: &[NameMatch<'_>], ids: &mut BTreeSet<String>) {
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
                Err(failure) => {
                    self.failures.insert(uuid.to_owned(), failure.clone());
                }
            }
            ids.remove(uuid);
        }
        self.attachments = attached.unwrap_or_default();
    }

    /// Whether a node's name has no say: it has a providerID, or its UUID was found or could not be checked.
    pub fn is_settled_by_id(&self, wanted: &Wanted) -> bool {
        let is_settled = |id: String| {
            self.failures.contains_key(&id) || self.servers.get(&id).is_some_and(Server::is_live)
        };
        wanted.id.is_some() || wanted.likely_id().is_some_and(is_settled)
    }

    /// Takes these IDs from a list of the whole project, for as long as that is cheaper than fetching by ID.
    pub async fn list_missing(&mut self, api: &Api, ids: &BTreeSet<String>) -> Result<(), Failure> {
        let budget = ids.len() * ROWS_PER_GET;
        let is_enough = |rows: &[Server]| {
            rows.len() >= budget || rows.iter().filter(|s| ids.contains(&s.id)).count() >= ids.len()
        };
        let mut listed = api.list(&servers().with("limit", budget.min(PAGE_SIZE)), is_enough).await?;
        // Part of a list could show one of two servers that share a name, so only IDs are taken from it.
        listed.retain(|server| ids.contains(&server.id));
        self.add(listed);
        Ok(())
    }

    pub fn lacks(&self, id: &str) -> bool {
        !self.servers.contains_key(id) && !self.deleted.contains(id) && !self.failures.contains_key(id)
    }

    pub async fn fetch_missing(&mut self, api: &Api, mut ids: BTreeSet<String>) {
        ids.retain(|id| self.lacks(id));
        // Paging can skip a server, so only Nova's word about this very ID makes it absent.
        let fetch = |id: String| async move {
            let reply =
                api.get::<OneServer>(&Request::new("server_get", Service::Nova, &["servers", &id])).await;
            (id, reply)
        };
        let mut replies = stream::iter(ids.clone()).map(fetch).buffer_unordered(CALLS_AT_ONCE);
        let mut failures_in_a_row = 0;
        while let Some((id, reply)) = replies.next().await {
            ids.remove(&id);
            let has_failed = reply.as_ref().is_err_and(|failure| !failure.is_item_not_found);
            failures_in_a_row = if has_failed { failures_in_a_row + 1 } else { 0 };
            match reply {
                Ok(OneServer { server }) => {
                    self.servers.insert(id, server);
                }
                Err(_) if !has_failed => {}
                // This may be an outage, and asking about each of the rest would only add to it.
                Err(failure) if failures_in_a_row >= CALLS_AT_ONCE => {
                    self.failures.extend(ids.into_iter().chain([id]).map(|id| (id, failure.clone())));
                    return;
                }
                Err(failure) => {
                    self.failures.insert(id, failure);
                }
            }
        }
    }
}
