//! Finds the servers behind a batch of nodes, at a cost that follows the cluster's size and not
//! the project's.

use std::collections::{BTreeSet, HashMap, HashSet};

use ccm_provider::{Evidence, matching::without_domain};
use parking_lot::Mutex;

use crate::{
    api::{Api, Failure},
    deletions::DeletedServers,
    limits::{FEW, MOST_REMEMBERED},
    name_filter::{self, NameFilter},
    patterns::PatternForm,
    search_results::{SearchResults, Wanted},
    server::{Server, servers},
};

#[derive(Default)]
pub struct ServerFinder {
    /// The names of servers that their nodes' names would not find, by ID.
    names: Mutex<HashMap<String, String>>,
    name_filter: NameFilter,
    deletions: DeletedServers,
}

impl ServerFinder {
    pub async fn find(&self, api: &Api, all: &[&Wanted<'_>]) -> Result<SearchResults, Failure> {
        let mut found = SearchResults::default();
        let is_deleted = |wanted: &Wanted| wanted.id.as_ref().is_some_and(|id| self.deletions.is_known(id));
        let (deleted, wanted): (Vec<&Wanted>, Vec<&Wanted>) =
            all.iter().partition(|wanted| is_deleted(wanted));
        found.deleted.extend(deleted.iter().filter_map(|wanted| wanted.id.clone()));

        let mut was_listed = false;
        if wanted.len() > FEW {
            match self.list_by_name(api, &wanted).await {
                Ok(listed) => {
                    was_listed = listed.is_some();
                    found.add(listed.unwrap_or_default());
                }
                // Calls by ID may still work.
                Err(failure) if failure.may_be_partial => found.name_failure = Some(failure),
                Err(failure) => return Err(failure),
            }
        }

        // Only the list holds every server of a name, so names are judged before more is added.
        let by_name = found.name_matches(&wanted);
        let mut ids = wanted.iter().filter_map(|wanted| wanted.likely_id()).collect();
        found.rule_out_uuids(api, &by_name, &mut ids).await;
        if found.name_failure.is_none() {
            self.list_the_rest(api, &wanted, ids.clone(), &mut found).await?;
        }
        found.fetch_missing(api, ids).await;

        if found.name_failure.is_none() {
            let exact = by_name.iter().filter(|matched| matched.evidence == Evidence::Name);
            let exact: HashSet<_> = exact.map(|matched| matched.node_name).collect();
            let open = wanted.iter().filter(|wanted| !found.is_settled_by_id(wanted));
            let open =
                open.map(|wanted| wanted.query.node_name.as_str()).filter(|name| !exact.contains(name));
            match self.search_names(api, open.collect(), was_listed).await {
                Ok(listed) => found.add(listed),
                Err(failure) => found.name_failure = Some(failure),
            }
        }

        let absent = self.missing(&wanted, &found);
        if self.deletions.search(api, &absent, &mut found).await.is_ok() {
            self.deletions.note_not_listed(absent.keys().filter(|id| found.lacks(id)));
        }
        self.deletions.read_ahead(api).await;
        self.remember_names(&wanted, &found);
        Ok(found)
    }

    async fn list_by_name(&self, api: &Api, wanted: &[&Wanted<'_>]) -> Result<Option<Vec<Server>>, Failure> {
        let remembered: Vec<_> = wanted.iter().map(|wanted| self.server_name(wanted)).collect();
        let unbound = wanted.iter().filter(|wanted| wanted.id.is_none());
        let names = remembered.iter().chain(unbound.map(|wanted| &wanted.query.node_name));
        name_filter::list_unless_refused(
            api,
            &servers(),
            PatternForm::Compact.patterns(names.map(String::as_str)),
        )
        .await
    }

    /// Where many servers are missing, tries the lists that save a call for each.
    async fn list_the_rest(
        &self,
        api: &Api,
        wanted: &[&Wanted<'_>],
        mut ids: BTreeSet<String>,
        found: &mut SearchResults,
    ) -> Result<(), Failure> {
        ids.retain(|id| found.lacks(id));
        if ids.len() > FEW {
            match found.list_missing(api, &ids).await {
                Err(failure) if !failure.may_be_partial => return Err(failure),
                _ => {}
            }
        }
        let missing = self.missing(wanted, found);
        if missing.len() > FEW {
            let _ = self.deletions.search(api, &missing, found).await;
        }
        Ok(())
    }

    /// The servers that providerIDs name and that nothing is known of, by ID, with their likely names.
    fn missing(&self, wanted: &[&Wanted], found: &SearchResults) -> HashMap<String, String> {
        let bound = wanted.iter().filter_map(|wanted| Some((wanted.id.clone()?, self.server_name(wanted))));
        bound.filter(|(id, _)| found.lacks(id)).collect()
    }

    /// Searches for these names in a form that is known to work, since they may be called absent next.
    async fn search_names(
        &self,
        api: &Api,
        names: Vec<&str>,
        was_listed: bool,
    ) -> Result<Vec<Server>, Failure> {
        let form =
            if names.len() > 1 { self.name_filter.proven_form(api).await? } else { PatternForm::Single };
        if form == PatternForm::Compact && was_listed {
            return Ok(Vec::new());
        }
        match name_filter::list_unless_refused(api, &servers(), form.patterns(names.clone())).await? {
            Some(listed) => Ok(listed),
            None => name_filter::list(api, &servers(), PatternForm::Single.patterns(names)).await,
        }
    }

    fn server_name(&self, wanted: &Wanted) -> String {
        let names = self.names.lock();
        wanted.likely_id().and_then(|id| names.get(&id)).unwrap_or(&wanted.query.node_name).clone()
    }

    fn remember_names(&self, wanted: &[&Wanted], found: &SearchResults) {
        let mut names = self.names.lock();
        if names.len() > MOST_REMEMBERED {
            names.clear();
        }
        for (wanted, server) in
            wanted.iter().filter_map(|wanted| Some((wanted, found.servers.get(&wanted.likely_id()?)?)))
        {
            if without_domain(&server.name) == without_domain(&wanted.query.node_name) {
                names.remove(&server.id);
            } else {
                names.insert(server.id.clone(), server.name.clone());
            }
        }
    }
}
