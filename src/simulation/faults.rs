//! The faults that touch more than one machine.

use std::time::Duration;

use tokio::time::Instant;

/// A fault lasts until its time. One with a number touches only that replica or zone.
pub struct Faults {
    pub api_down: Instant,
    pub api_slow: Instant,
    pub api_flaky: Instant,
    /// Three requests in ten get a 429, with `Retry-After`.
    pub api_throttles: Instant,
    /// Priority and Fairness rejects the writes beyond so many at once.
    pub seats: Option<usize>,
    /// Writes to nodes take almost their whole deadline.
    pub writes_crawl: Instant,
    pub races: Instant,
    /// The API server makes a deletion, and neither its reply nor the watch says so for a while.
    pub deletion_replies_lost: bool,
    /// Watches stay open and deliver nothing.
    pub watches_stuck: Instant,
    /// A replica cannot reach the Lease, though its other calls work.
    pub lease_blocked: (usize, Instant),
    /// A replica gets 504 for its list and watch of nodes, though its other calls work.
    pub nodes_blocked: (usize, Instant),
    /// A replica's requests are held on their way, and delivered at the end.
    pub link_stalled: (usize, Instant),
    pub lease_watch_forbidden: bool,
    /// Each request whose method and path hold this text gets this status.
    pub refused: Option<(&'static str, u16)>,

    pub cloud_down: Instant,
    pub cloud_slow: Instant,
    /// The provider says so, and its lookups take half a minute.
    pub cloud_throttles: Instant,
    /// A lookup takes this long for every eight of its nodes.
    pub cloud_pace: Duration,
    /// Only a few nodes at a time can be looked up, and only by ID.
    pub lists_fail: Instant,
    pub provider_panics: Instant,
    pub wrong_credentials: Instant,
    pub zone_hidden: (usize, Instant),
}

impl Faults {
    pub fn none() -> Self {
        let now = Instant::now();
        Self {
            api_down: now,
            api_slow: now,
            api_flaky: now,
            api_throttles: now,
            seats: None,
            writes_crawl: now,
            races: now,
            deletion_replies_lost: false,
            watches_stuck: now,
            lease_blocked: (0, now),
            nodes_blocked: (0, now),
            link_stalled: (0, now),
            lease_watch_forbidden: false,
            refused: None,
            cloud_down: now,
            cloud_slow: now,
            cloud_throttles: now,
            cloud_pace: Duration::ZERO,
            lists_fail: now,
            provider_panics: now,
            wrong_credentials: now,
            zone_hidden: (0, now),
        }
    }
}
