//! `plan`, `doctor` and `explain`. They only read, and what they predict of a node is the controller's own plan.

mod assessment;
mod checks;
mod doctor;
mod explain;
#[cfg(feature = "load-balancers")]
mod load_balancers;
mod objects;
mod plan;
mod plan_report;
mod report;
mod route_report;
mod service_report;
mod shell;
mod terminal;
mod warnings;

pub use doctor::doctor;
pub use explain::explain;
#[cfg(feature = "load-balancers")]
pub use load_balancers::explain_service;
pub use plan::plan;
