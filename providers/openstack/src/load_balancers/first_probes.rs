//! The port from which OVN probes a subnet's members. Its provider makes that with the first member that it probes.
//! Two writes at once can each make one, and every later change of a monitor in the subnet then stays pending for good.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    change::{MemberAction, OctaviaAction},
    members::MemberSubnet,
    objects::Id,
    observation::Observation,
    requests::{Kind, list},
};
use crate::api::Api;

/// How long a write has to make the port, before another may try.
const TIME_TO_MAKE_A_PORT: Duration = Duration::from_secs(20);
/// The longest wait for ports, since a provider may make none that we can see. A write has a minute in all.
const LONGEST_WAIT: Duration = Duration::from_secs(40);
const PAUSE_BETWEEN_READS: Duration = Duration::from_secs(1);

/// When a write was last let through to make each subnet's port.
#[derive(Default)]
pub struct FirstProbeWrites(Mutex<HashMap<String, Instant>>);

impl FirstProbeWrites {
    /// Waits while another write may be making a port that this one needs.
    pub async fn wait_for_other_writes(&self, api: &Api, action: &OctaviaAction, observation: &Observation) {
        let wait = async {
            for subnet in newly_probed_subnets(action, observation) {
                while !self.try_to_go_first(&subnet) && !has_port(api, &subnet).await {
                    sleep(PAUSE_BETWEEN_READS).await;
                }
            }
        };
        let _ = timeout(LONGEST_WAIT, wait).await;
    }

    fn try_to_go_first(&self, subnet: &str) -> bool {
        let mut writes = self.0.lock();
        writes.retain(|_, sent| sent.elapsed() < TIME_TO_MAKE_A_PORT);
        if writes.contains_key(subnet) {
            return false;
        }
        writes.insert(subnet.into(), Instant::now());
        true
    }
}

async fn has_port(api: &Api, subnet: &str) -> bool {
    let request = Kind::Port.list().with("name", format!("ovn-lb-hm-{subnet}")).with("fields", "id");
    list::<Id>(api, request).await.is_ok_and(|ports| !ports.is_empty())
}

/// The IDs of the subnets in which this write has a pool's members probed for the first time.
fn newly_probed_subnets(action: &OctaviaAction, observation: &Observation) -> BTreeSet<String> {
    let mut subnets = BTreeSet::new();
    match action {
        OctaviaAction::Create(new) => {
            for pool in new.listeners.iter().map(|listener| &listener.default_pool) {
                if pool.healthmonitor.is_some()
                    && let Some(members) = &pool.members
                {
                    subnets.extend(members.used_subnets());
                }
            }
        }
        OctaviaAction::CreateMonitor { pool, .. } => subnets = present_subnets(pool, observation),
        OctaviaAction::Members { pool, action } if is_monitored(pool, observation) => {
            let present = present_subnets(pool, observation);
            subnets = &added_subnets(action) - &present;
        }
        _ => {}
    }

    let id_of = |subnet: MemberSubnet| {
        // A member without a subnet has the VIP's.
        let of_the_vip = match action {
            OctaviaAction::Create(new) => new.fields.get("vip_subnet_id").and_then(|id| id.as_str()),
            _ => observation.balancer().and_then(|balancer| balancer.vip(subnet.is_ipv6)?.subnet),
        };
        subnet.id.or(of_the_vip.map(str::to_owned))
    };
    subnets.into_iter().filter_map(id_of).collect()
}

fn is_monitored(pool: &str, observation: &Observation) -> bool {
    observation.pools.get(pool).is_some_and(|pool| pool.monitor_id().is_some())
}

fn present_subnets(pool: &str, observation: &Observation) -> BTreeSet<MemberSubnet> {
    let present = observation.pools.get(pool).and_then(|pool| observation.members_of(pool));
    present.map(|present| present.subnets.clone()).unwrap_or_default()
}

fn added_subnets(action: &MemberAction) -> BTreeSet<MemberSubnet> {
    match action {
        MemberAction::Replace(members) | MemberAction::Add { members, .. } => members.used_subnets(),
        MemberAction::Create { subnet, .. } => BTreeSet::from([subnet.clone()]),
        MemberAction::Update { .. } | MemberAction::Remove { .. } => BTreeSet::new(),
    }
}
