//! What is written to a Service that has an address.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Ingress, IpMode, Protocol};

use super::Facts;
use crate::load_balancers::{
    annotations::{ADDRESS, ID, OWNED_ID},
    change::Plan,
    families::Families,
    objects::LoadBalancer,
    ownership::Role,
    wanted::Wanted,
};

pub fn publish(facts: Facts, wanted: &Wanted, balancer: &LoadBalancer, address: IpAddr, plan: &mut Plan) {
    let Facts { service, config, observation, .. } = facts;
    let is_owner = observation.role() == Some(Role::Owner);
    // A guest's ID, or one that names another load balancer, is the user's own word.
    if is_owner && observation.ownership.obstacle.is_none() {
        plan.annotations.insert(ID.into(), Some(balancer.id.clone()));
    }
    plan.annotations.insert(ADDRESS.into(), Some(address.to_string()));
    let owned_id = if is_owner { Some(balancer.id.clone()) } else { None };
    plan.annotations.insert(OWNED_ID.into(), owned_id);

    // A name that was made from an address must follow that.
    let is_from_an_address =
        |name: &String| config.hostname_suffix.as_ref().is_some_and(|suffix| name.ends_with(suffix));
    let last_name = service.ingress.iter().find_map(|entry| entry.hostname.clone());
    let hostname = wanted.hostname.clone().or_last(Some(last_name.filter(|name| !is_from_an_address(name))));
    let has_tcp = service.ports.iter().any(|port| port.protocol == Protocol::Tcp);
    let last_proxy = observation.own_pools().find_map(|pool| pool.proxy());
    let is_proxied = has_tcp && wanted.proxy.or_last(Some(last_proxy)).is_some();
    if let Some(name) = hostname {
        plan.ingress = Some(vec![Ingress::hostname(name)]);
        return;
    }

    let mut addresses = vec![address];
    if wanted.families == Families::Both {
        addresses.extend(balancer.vip(true).map(|vip| vip.address));
    }
    addresses.sort_by_key(|address| address.is_ipv6() != service.is_ipv6);
    let entry = |address: IpAddr| match &config.hostname_suffix {
        Some(suffix) if is_proxied && address.is_ipv4() => Ingress::hostname(format!("{address}.{suffix}")),
        // kube-proxy would otherwise bypass the load balancer, and the pods would get no PROXY header.
        _ if is_proxied => Ingress::ip(address, IpMode::Proxy),
        _ => Ingress::ip(address, IpMode::Vip),
    };
    plan.ingress = Some(addresses.into_iter().map(entry).collect());
}
