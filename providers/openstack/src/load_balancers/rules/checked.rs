//! A Service's wishes, once they have been checked against the cloud.

use crate::load_balancers::wanted::Wanted;

pub struct CheckedService {
    /// The Service's settings, with each refused that cannot be had, and the problems that say so.
    pub wanted: Wanted,
    /// Whether the Service may get a load balancer, a floating IP, a port or a source that it does not have yet.
    pub may_expose: bool,
}
