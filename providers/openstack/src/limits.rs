//! What one lookup may cost Nova, Neutron and us.

/// Up to this many servers are fetched singly: one node and its witnesses.
pub const FEW: usize = 4;
/// One server fetched by ID costs Nova about as much as this many in a list.
pub const ROWS_PER_GET: usize = 13;
pub const PAGE_SIZE: usize = 1000;
pub const CALLS_AT_ONCE: usize = 8;
/// How many server names, and how many deletions, are kept between lookups.
pub const MOST_REMEMBERED: usize = 50_000;
