//! `plan`, `doctor` and `explain`. They only read, and what they predict of a node is the controller's own plan.

mod assessment;
mod checks;
mod doctor;
mod explain;
mod objects;
mod plan;
mod report;
mod shell;
mod terminal;
mod warnings;

pub use doctor::doctor;
pub use explain::explain;
pub use plan::plan;
