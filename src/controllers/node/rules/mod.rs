//! Every rule about what happens to a node. They do no I/O and read no clock. The controller
//! carries a [`Plan`] out; `--dry-run`, `explain` and `doctor` print it.
//!
//! Start reading at [`decide()`].

mod addresses;
mod decide;
mod eviction;
mod history;
mod hold;
mod initialization;
mod kubelet;
mod labels;
mod lifecycle;
pub mod matching;
mod observation;
mod plan;
mod policy;
mod preview;
mod recovery;
pub mod staleness;
mod tags;
#[cfg(test)]
mod tests;
pub mod witness;

pub use decide::decide;
pub use history::{History, KubeletLease, is_down};
pub use hold::Hold;
pub use initialization::is_skipped;
pub use labels::{cloud_labels, zone};
pub use lifecycle::needs_heartbeat;
pub use observation::{Facts, Heartbeat, Observation};
pub use plan::{Binding, Edit, Plan, Recheck, Skip, Write};
pub use policy::{Policy, exclusion};
pub use preview::{Difference, differences, plan_status, predictions};
pub use tags::TagLabels;
