//! What `plan`, `doctor` and `explain` say of load balancers. They print the Service controller's own plans.

mod check;
mod description;
mod explain;
mod service_list;

pub use check::check;
pub use explain::explain_service;
pub use service_list::ServiceList;
