//! The servers that Nova has changed lately. All times in a request are Nova's own, so our clock may be wrong.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::{Api, Failure, Row},
    limits::PAGE_SIZE,
    server::{or_default, servers},
};

/// How far back a poll looks. A change can be stored this long after its time was taken, or on a host whose clock
/// is behind.
const OVERLAP: Duration = Duration::from_secs(10);
/// The size of the first poll, which only has to find out Nova's time.
const FIRST_ROWS: usize = 2;

#[derive(Default)]
pub struct ChangePoll(Mutex<Option<Cursor>>);

struct Cursor {
    /// The time of the latest change.
    newest: Timestamp,
    /// Until a poll has started after this time, earlier changes may still turn up. `None` once one has, so that a
    /// quiet project's polls are empty.
    overlaps_until: Option<Instant>,
    /// What the last poll listed.
    listed: HashSet<ServerChange>,
}

/// One change of one server. Nova's times are whole seconds, so the other fields tell two changes in one second
/// apart.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct ServerChange {
    id: String,
    #[serde(default, deserialize_with = "or_default")]
    updated: Option<Timestamp>,
    #[serde(default, deserialize_with = "or_default")]
    status: String,
    #[serde(default, deserialize_with = "or_default", rename = "OS-EXT-STS:task_state")]
    task: String,
}

impl Row for ServerChange {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Cursor {
    fn since(&self) -> Timestamp {
        let since = match self.overlaps_until {
            Some(_) => self.newest.checked_sub(OVERLAP),
            None => self.newest.checked_add(Duration::from_secs(1)),
        };
        since.unwrap_or(self.newest)
    }
}

impl ChangePoll {
    /// The IDs of the servers that have changed since the last poll. Beyond a page of changes, the older ones are
    /// left to the usual lookups.
    pub async fn poll(&self, api: &Api) -> Result<Vec<String>, Failure> {
        let mut cursor = self.0.lock().await;
        let started = Instant::now();
        let (since, limit) = match &*cursor {
            Some(cursor) => (cursor.since(), PAGE_SIZE),
            None => (Timestamp::UNIX_EPOCH, FIRST_ROWS),
        };
        let mut request = servers().named("server_changes");
        request = request.with("changes-since", since.strftime("%Y-%m-%dT%H:%M:%SZ")).with("limit", limit);
        request = request.with("sort_key", "updated_at").with("sort_dir", "desc");
        let listed: HashSet<ServerChange> = api.list(&request, |_| true).await?.into_iter().collect();

        let is_new =
            |change: &&ServerChange| cursor.as_ref().is_none_or(|cursor| !cursor.listed.contains(change));
        let ids = listed.iter().filter(is_new).map(|change| change.id.clone()).collect();
        let newest = listed.iter().filter_map(|change| change.updated).max();
        match (&mut *cursor, newest) {
            (None, None) => {}
            (None, Some(newest)) => *cursor = Some(Cursor { newest, overlaps_until: None, listed }),
            (Some(cursor), Some(newest)) if newest > cursor.newest => {
                *cursor = Cursor { newest, overlaps_until: Some(Instant::now() + OVERLAP), listed };
            }
            (Some(cursor), _) => {
                cursor.overlaps_until.take_if(|until| *until <= started);
                cursor.listed = listed;
            }
        }
        Ok(ids)
    }
}
