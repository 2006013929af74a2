//! What must outlast a Service's session, since the cloud does not show it.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::members::Host;

#[derive(Default, PartialEq)]
pub struct ServiceHistory {
    /// Whether Octavia has rejected the load balancer with its ports. Each such request leaks a port.
    pub was_creation_rejected: bool,
    /// The listeners that were in `ERROR`, and have not been sent again. Any change of members clears that status.
    pub failed_listeners: HashSet<String>,
    /// The members whose monitor was deleted and that have not been sent since, by pool. OVN's mark on them does not
    /// always reach Octavia.
    pub lost_monitor: HashMap<String, Vec<Host>>,
    /// Since when some part has been pending on a load balancer that is not.
    pub unfinished_since: Option<Instant>,
}

/// Each Service's history, by its UID. Only a Service with something to remember has one.
#[derive(Default)]
pub struct ServiceHistories(Mutex<HashMap<String, ServiceHistory>>);

impl ServiceHistories {
    pub fn edit<T>(&self, uid: &str, edit: impl FnOnce(&mut ServiceHistory) -> T) -> T {
        let mut all = self.0.lock();
        let mut history = all.remove(uid).unwrap_or_default();
        let outcome = edit(&mut history);
        if history != ServiceHistory::default() {
            all.insert(uid.to_owned(), history);
        }
        outcome
    }
}
