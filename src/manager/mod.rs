//! One replica, from start to stop.

mod leadership;
mod rbac;
mod replica;
mod signals;
mod startup;

#[cfg(test)]
pub use leadership::operate;
pub use rbac::needed_permissions;
#[cfg(test)]
pub use replica::Replica;
pub use replica::shared;
pub use startup::run;
