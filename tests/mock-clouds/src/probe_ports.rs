//! The ports from which OVN probes members. Its provider looks for a subnet's port and then makes it, with no lock.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Call, Reply,
    balancer::Balancer,
    objects::{filtered, new_id},
};

pub(crate) const NAME_PREFIX: &str = "ovn-lb-hm-";

#[derive(Clone, Debug, Default)]
pub struct ProbePorts {
    pub ports: Vec<ProbePort>,
    /// An older provider probes from the network's metadata port.
    pub are_never_made: bool,
}

#[derive(Clone, Debug)]
pub struct ProbePort {
    id: String,
    subnet: String,
    made_at: Instant,
}

impl ProbePort {
    fn exists(&self) -> bool {
        self.made_at <= Instant::now()
    }

    fn show(&self) -> Value {
        json!({"id": self.id, "name": format!("{NAME_PREFIX}{}", self.subnet)})
    }
}

impl ProbePorts {
    /// Deletes the ports that no monitor uses, and makes those that the written load balancer finds missing.
    pub(crate) fn note_write(&mut self, balancers: &[Balancer], written: usize, ends_at: Instant) {
        self.ports.retain(|port| balancers.iter().any(|other| probed_subnets(other).contains(&*port.subnet)));
        for subnet in probed_subnets(&balancers[written]) {
            let is_found = self.ports.iter().any(|port| port.subnet == subnet && port.exists());
            if !is_found && !self.are_never_made {
                self.ports.push(ProbePort { id: new_id(), subnet: subnet.into(), made_at: ends_at });
            }
        }
    }

    pub(crate) fn list(&self, call: &Call) -> Reply {
        filtered(call, "ports", self.ports.iter().filter(|port| port.exists()).map(ProbePort::show))
    }
}

fn probed_subnets(balancer: &Balancer) -> BTreeSet<&str> {
    if !balancer.is_on_ovn() {
        return BTreeSet::new();
    }
    let monitored = balancer.pools.iter().filter(|pool| pool.monitor.is_some());
    let members = monitored.flat_map(|pool| &pool.members);
    members
        .filter_map(|member| member["subnet_id"].as_str().or(balancer.fields["vip_subnet_id"].as_str()))
        .collect()
}
