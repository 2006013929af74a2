//! Leader election on a Lease, by the same rules as client-go, so that the two exclude each other.

mod elector;
mod fence;
mod lease;

use std::time::Duration;

pub use elector::Elector;
pub use fence::Fence;

#[derive(Clone, Debug)]
pub struct ElectionOptions {
    pub name: String,
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl ElectionOptions {
    pub fn collection_path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection_path(), self.name)
    }
}
