//! One replica, from start to stop.

mod fitness;
mod leadership;
mod rbac;
mod replica;
mod signals;
mod startup;
mod warnings;

#[cfg(test)]
pub use leadership::operate;
pub use rbac::needed_permissions;
#[cfg(test)]
pub use replica::Replica;
pub use replica::shared;
pub use startup::run;
