//! Tells a deleted server from one in another project. Nova gives both the same 404, but lists
//! the deleted one under `changes-since`, until its row is archived.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::{Api, Failure},
    limits::{MOST_REMEMBERED, PAGE_SIZE, ROWS_PER_GET},
    name_filter,
    patterns::Form,
    server::{Server, servers},
};

/// A server is listed as deleted by the time it gives a 404, so searching again rarely helps.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Deletions(Mutex<HashMap<String, Knowledge>>);

enum Knowledge {
    Deleted,
    NotListed(Instant),
}

impl Deletions {
    pub fn is_known(&self, id: &str) -> bool {
        matches!(self.0.lock().get(id), Some(Knowledge::Deleted))
    }

    /// Looks for servers that gave a 404, given by ID with their likely names. Returns those that
    /// can still be restored. A failure leaves them merely absent, which is the cautious answer.
    pub async fn search(&self, api: &Api, absent: &HashMap<String, String>) -> Vec<Server> {
        let is_open = |id: &String| match self.0.lock().get(id) {
            Some(Knowledge::NotListed(at)) => at.elapsed() >= SEARCH_AGAIN_AFTER,
            known => known.is_none(),
        };
        let open: HashMap<_, _> = absent.iter().filter(|(id, _)| is_open(id)).collect();
        let Ok(mut listed) = changed(api, &open).await else { return Vec::new() };

        let mut memory = self.0.lock();
        if memory.len() > MOST_REMEMBERED {
            memory.clear();
        }
        memory.extend(open.keys().map(|&id| (id.clone(), Knowledge::NotListed(Instant::now()))));
        listed.retain(|server| open.contains_key(&server.id));
        for server in &listed {
            match server.state() {
                None => memory.insert(server.id.clone(), Knowledge::Deleted),
                Some(_) => memory.remove(&server.id),
            };
        }
        listed.retain(|server| server.state().is_some());
        listed
    }
}

/// By name first, however long ago. Then, for servers with other names, the latest changes.
async fn changed(api: &Api, open: &HashMap<&String, &String>) -> Result<Vec<Server>, Failure> {
    let request = servers().with("changes-since", "2010-01-01T00:00:00Z");
    let patterns = Form::Compact.patterns(open.values().map(|name| name.as_str()));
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
