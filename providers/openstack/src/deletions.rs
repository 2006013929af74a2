//! Tells a deleted server from one in another project. Nova gives both the same 404, but lists
//! the deleted one under `changes-since`, until its row is archived.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    api::{Api, Failure, Row},
    limits::{FEW, MOST_REMEMBERED, PAGE_SIZE, ROWS_PER_GET},
    name_filter,
    patterns::PatternForm,
    search_results::SearchResults,
    server::{Server, servers},
};

/// How long a search that found nothing is believed. A server is listed as deleted by the time it gives a 404, so
/// searching again rarely helps.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(300);
/// More than a few deletions within this time are taken for the start of many.
const WAVE: Duration = Duration::from_secs(60);
const READ_AHEAD_PERIOD: Duration = Duration::from_secs(10);
/// How far back all deletions are read. This is by our clock, but a wrong one only costs calls.
const READ_AHEAD_SPAN: Duration = Duration::from_secs(15 * 60);
const READ_AHEAD_ROWS: usize = 5 * PAGE_SIZE;

#[derive(Default)]
pub struct DeletedServers(Mutex<Searches>);

#[derive(Default)]
struct Searches {
    by_id: HashMap<String, SearchOutcome>,
    /// When each of the latest deletions was found by a search.
    searched_out: Vec<Instant>,
    last_read_ahead: Option<Instant>,
}

enum SearchOutcome {
    Deleted,
    NotListed(Instant),
}

#[derive(Deserialize)]
struct ServerStatus {
    id: String,
    status: Option<String>,
}

impl Row for ServerStatus {
    fn id(&self) -> &str {
        &self.id
    }
}

impl DeletedServers {
    pub fn is_known(&self, id: &str) -> bool {
        matches!(self.0.lock().by_id.get(id), Some(SearchOutcome::Deleted))
    }

    /// Looks for missing servers, given by ID with their likely names, and adds what it learns to the results. A
    /// failure leaves them merely absent, which is the cautious answer.
    pub async fn search(
        &self,
        api: &Api,
        missing: &HashMap<String, String>,
        found: &mut SearchResults,
    ) -> Result<(), Failure> {
        let open: HashMap<_, _> = missing.iter().filter(|(id, _)| self.0.lock().is_open(id)).collect();
        let listed = changed(api, &open).await?.into_iter().filter(|server| open.contains_key(&server.id));
        let (deleted, others): (Vec<_>, _) = listed.partition(|server| server.state().is_none());
        let mut known = self.0.lock();
        known.searched_out.extend(deleted.iter().map(|_| Instant::now()));
        known.remember(deleted.into_iter().map(|server| (server.id, SearchOutcome::Deleted)));
        drop(known);
        found.add(others);
        found.deleted.extend(missing.keys().filter(|id| self.is_known(id)).cloned());
        Ok(())
    }

    /// Notes servers that gave a 404 and that a search did not find.
    pub fn note_not_listed<'a>(&self, ids: impl Iterator<Item = &'a String>) {
        let mut known = self.0.lock();
        let new: Vec<_> = ids
            .filter(|id| known.is_open(id))
            .map(|id| (id.clone(), SearchOutcome::NotListed(Instant::now())))
            .collect();
        known.remember(new);
    }

    /// Learns of all recent deletions, once several have been found. The nodes of servers that were deleted
    /// together fall silent one by one, and the rest then cost no call.
    pub async fn read_ahead(&self, api: &Api) {
        if !self.0.lock().starts_reading_ahead() {
            return;
        }
        let since = (Timestamp::now() - READ_AHEAD_SPAN).strftime("%Y-%m-%dT%H:%M:%SZ");
        let request = servers().with("changes-since", since).with("limit", PAGE_SIZE);
        let changes: Vec<ServerStatus> =
            api.list(&request, |rows| rows.len() >= READ_AHEAD_ROWS).await.unwrap_or_default();
        let deleted = changes.into_iter().filter(|change| change.status.as_deref() == Some("DELETED"));
        self.0.lock().remember(deleted.map(|change| (change.id, SearchOutcome::Deleted)));
    }
}

impl Searches {
    /// Whether a search for this server could tell us something new.
    fn is_open(&self, id: &str) -> bool {
        match self.by_id.get(id) {
            Some(SearchOutcome::NotListed(at)) => at.elapsed() >= SEARCH_AGAIN_AFTER,
            known => known.is_none(),
        }
    }

    fn remember(&mut self, listing: impl IntoIterator<Item = (String, SearchOutcome)>) {
        if self.by_id.len() > MOST_REMEMBERED {
            self.by_id.clear();
        }
        self.by_id.extend(listing);
    }

    fn starts_reading_ahead(&mut self) -> bool {
        self.searched_out.retain(|at| at.elapsed() < WAVE);
        let is_due = self.searched_out.len() > FEW
            && self.last_read_ahead.is_none_or(|at| at.elapsed() >= READ_AHEAD_PERIOD);
        if is_due {
            self.searched_out.clear();
            self.last_read_ahead = Some(Instant::now());
        }
        is_due
    }
}

/// Lists changed servers: by name first, however long ago, and then, for servers with other names, the latest
/// changes.
async fn changed(api: &Api, open: &HashMap<&String, &String>) -> Result<Vec<Server>, Failure> {
    let request = servers().with("changes-since", "2010-01-01T00:00:00Z");
    let patterns = PatternForm::Compact.patterns(open.values().map(|name| name.as_str()));
    let mut listed = name_filter::list_unless_refused(api, &request, patterns).await?.unwrap_or_default();
    let count = |rows: &[Server]| rows.iter().filter(|server| open.contains_key(&server.id)).count();
    if count(&listed) < open.len() {
        let budget = (open.len() * ROWS_PER_GET).max(200);
        let latest = request
            .with("sort_key", "updated_at")
            .with("sort_dir", "desc")
            .with("limit", budget.min(PAGE_SIZE));
        listed.extend(api.list(&latest, |rows| rows.len() >= budget || count(rows) >= open.len()).await?);
    }
    Ok(listed)
}
