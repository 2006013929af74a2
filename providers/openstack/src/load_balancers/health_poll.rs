//! Finds the load balancers whose health has changed, with three lists for the whole project.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    names::{GUEST_PREFIX, OWNER_PREFIX},
    objects::{DEGRADED, ERROR, Id},
    requests::{Kind, list},
};
use crate::api::{Api, Failure, Row};

#[derive(Default)]
pub struct HealthPoll {
    /// The faults that the last poll saw.
    faults: Mutex<HashSet<Fault>>,
    /// The UIDs of the Services that the next poll names, whatever it sees.
    included: Mutex<HashSet<String>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Fault {
    service_uid: String,
    /// The ID of the load balancer, listener or pool.
    part: String,
    operating_status: Option<String>,
    is_switched_off: bool,
}

/// A load balancer, a listener or a pool.
#[derive(Deserialize)]
struct Part {
    id: String,
    operating_status: Option<String>,
    admin_state_up: Option<bool>,
    tags: Option<Vec<String>>,
    #[serde(default)]
    loadbalancers: Vec<Id>,
}

impl Row for Part {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Part {
    fn is_switched_off(&self) -> bool {
        self.admin_state_up == Some(false)
    }

    fn has_a_fault(&self) -> bool {
        self.is_switched_off() || matches!(self.operating_status.as_deref(), Some(ERROR | DEGRADED))
    }

    fn service_uids(&self) -> impl Iterator<Item = &str> {
        self.tags
            .iter()
            .flatten()
            .filter_map(|tag| tag.strip_prefix(OWNER_PREFIX).or(tag.strip_prefix(GUEST_PREFIX)))
    }
}

impl HealthPoll {
    /// Has this Service read afresh at the next poll, since its plan may change with no fault to show it.
    pub fn include_next_time(&self, uid: &str) {
        self.included.lock().insert(uid.to_owned());
    }

    /// The UIDs of the Services on each load balancer where a fault has begun, changed or ended.
    pub async fn changed_services(&self, api: &Api) -> Result<HashSet<String>, Failure> {
        let project = api.project_id().await?;
        let in_project = |kind: Kind, fields: [&str; 4]| {
            kind.list().with("project_id", &project).with_each("fields", fields)
        };
        let request = in_project(Kind::LoadBalancer, ["id", "operating_status", "admin_state_up", "tags"]);
        let balancers: Vec<Part> = list(api, request.named("loadbalancer_health_list")).await?;
        // A listener or a pool that is switched off does not show in the status of its load balancer.
        let mut children: Vec<Part> = Vec::new();
        for kind in [Kind::Listener, Kind::Pool] {
            let request = in_project(kind, ["id", "operating_status", "admin_state_up", "loadbalancers"]);
            let request = request.with("admin_state_up", false).named("loadbalancer_health_list");
            children.extend(list(api, request).await?);
        }

        let mut faults = HashSet::new();
        for balancer in &balancers {
            let is_child = |child: &&Part| child.loadbalancers.iter().any(|parent| parent.id == balancer.id);
            for part in children.iter().filter(is_child).chain([balancer]).filter(|part| part.has_a_fault()) {
                faults.extend(balancer.service_uids().map(|uid| Fault {
                    service_uid: uid.to_owned(),
                    part: part.id.clone(),
                    operating_status: part.operating_status.clone(),
                    is_switched_off: part.is_switched_off(),
                }));
            }
        }
        let mut changed = std::mem::take(&mut *self.included.lock());
        let mut known = self.faults.lock();
        changed.extend(known.symmetric_difference(&faults).map(|fault| fault.service_uid.clone()));
        *known = faults;
        Ok(changed)
    }
}
