//! A load balancer as `explain` shows it.

use std::net::SocketAddr;

use ccm_provider::load_balancer::{self as shown, Description};

use super::{
    member_health::MemberState,
    objects::{ACTIVE, Listener, Member, is_switched_on},
    observation::Observation,
    requests::{list, member_list},
};
use crate::api::{Api, Failure};

/// Describes the load balancer, if there is one. The members are read again, since an observation keeps too little
/// of each.
pub async fn describe(api: &Api, observation: &Observation) -> Result<Option<Description>, Failure> {
    let Some(balancer) = observation.balancer() else { return Ok(None) };
    let provisioning = if observation.is_unfinished { ACTIVE } else { &balancer.provisioning_status };
    let mut status = format!("{provisioning}, {}", balancer.operating_status);
    if balancer.admin_state_up == Some(false) {
        status += ", switched off";
    }
    let mut description = Description::new(&balancer.id, status);
    description.provider.clone_from(&balancer.provider);
    description.addresses.extend(observation.floating_ip().map(|ip| ip.floating_ip_address));
    description.addresses.extend(balancer.vip(false).map(|vip| vip.address));
    description.addresses.extend(balancer.vip(true).map(|vip| vip.address));

    let mut listeners: Vec<_> = observation.own_listeners().collect();
    listeners.sort_by_key(|listener| (listener.protocol_port, &listener.protocol));
    for listener in listeners {
        let status = of_listener(observation, listener);
        let mut described = shown::Listener::new(&listener.protocol, listener.protocol_port, status);
        if let Some(pool) = observation.pool_of(listener) {
            let mut members: Vec<Member> = list(api, member_list(&pool.id)).await?;
            members
                .sort_by_cached_key(|member| (MemberState::of(member), member.name.clone(), member.address));
            described.members = members.iter().map(of_member).collect();
        }
        description.listeners.push(described);
    }
    Ok(Some(description))
}

fn of_listener(observation: &Observation, listener: &Listener) -> String {
    if !is_switched_on(&listener.settings) {
        "switched off".into()
    } else if observation.pool_of(listener).is_some_and(|pool| pool.admin_state_up == Some(false)) {
        "pool switched off".into()
    } else {
        status_of(&listener.provisioning_status, &listener.operating_status)
    }
}

fn of_member(member: &Member) -> shown::Member {
    let status = match MemberState::of(member) {
        MemberState::SwitchedOff => "switched off".into(),
        MemberState::Weightless => "weight 0".into(),
        MemberState::Draining => "draining".into(),
        MemberState::Down | MemberState::Serving => {
            status_of(&member.provisioning_status, &member.operating_status)
        }
    };
    shown::Member::new(&member.name, SocketAddr::new(member.address, member.protocol_port), status)
}

fn status_of(provisioning: &str, operating: &str) -> String {
    if provisioning == ACTIVE {
        operating.into()
    } else {
        format!("{operating}, provisioning {provisioning}")
    }
}
