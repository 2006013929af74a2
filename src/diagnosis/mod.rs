//! `doctor` and `explain`. They only read, and what they say of a node is the controller's own plan.

mod assessment;
mod checks;
mod doctor;
mod explain;
mod objects;
mod report;
mod terminal;

pub use doctor::doctor;
pub use explain::explain;
