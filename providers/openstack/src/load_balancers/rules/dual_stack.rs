//! Which of its IP families a Service is served in.

use std::net::IpAddr;

use ccm_provider::load_balancer::Service;

use super::Facts;
use crate::load_balancers::{
    annotations::has_published_vip,
    capabilities::Feature,
    families::{Families, family_name},
    reading::Reading,
    wanted::Wanted,
};

/// The families of the addresses that the Service is to have.
pub fn served_families(facts: Facts, wanted: &Wanted) -> Families {
    if facts.service.is_dual_stack && obstacle(facts, wanted).is_none() {
        Families::Both
    } else if has_only_an_ipv6_vip(facts, wanted) && facts.has(Feature::MixedFamilies) {
        Families::Ipv6
    } else {
        Families::only(facts.service.is_ipv6)
    }
}

/// Whether the Service has only an IPv6 VIP, or is internal and is to get one. It may be an IPv4 Service.
fn has_only_an_ipv6_vip(facts: Facts, wanted: &Wanted) -> bool {
    let Some(balancer) = facts.observation.balancer() else { return facts.lookups.has_ipv6_vip_subnet() };
    let is_ipv6 = balancer.main_vip().is_some_and(|vip| vip.address.is_ipv6());
    is_ipv6 && (wanted.is_internal.value || has_published_vip(facts.service, balancer))
}

/// Why a dual-stack Service does not get its second family.
fn obstacle(facts: Facts, wanted: &Wanted) -> Option<String> {
    let Facts { service, observation, lookups, capabilities, .. } = facts;
    let second_address = match observation.balancer() {
        Some(balancer) => {
            let (Some(_), Some(second)) = (balancer.vip(service.is_ipv6), balancer.vip(!service.is_ipv6))
            else {
                return Some(capabilities.lack(Feature::AdditionalVips, "a second VIP").unwrap_or(format!(
                    "the load balancer {} was made with one VIP, and cannot get another. A new one gets both if its \
                     network and the nodes have both families, it has no port-id, and its provider can. Set \
                     keep-floatingip before you delete this Service",
                    balancer.id
                )));
            };
            second.address
        }
        None => match &lookups.second_vip_subnet {
            Reading::Read(subnet) => subnet.range.addr(),
            other => return other.refusal(),
        },
    };
    let was_internal = observation.balancer().map(|balancer| has_published_vip(service, balancer));
    if wanted.is_internal.or_last(was_internal)
        && is_global_ipv6(second_address)
        && !names_an_ipv6_range(service)
    {
        return Some(
            "the Service is internal, and its IPv6 address would be a global one. Give it an IPv6 source range".into(),
        );
    }
    None
}

fn is_global_ipv6(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if !address.is_unique_local())
}

fn names_an_ipv6_range(service: &Service) -> bool {
    service.source_ranges.iter().any(|range| range.contains(':'))
}

/// What a dual-stack Service should know about its second family.
pub fn warning(facts: Facts, wanted: &Wanted) -> Option<String> {
    let Facts { service, hosts, .. } = facts;
    let is_ipv6 = !service.is_ipv6;
    let family = family_name(is_ipv6);
    if wanted.families != Families::Both {
        if !service.requires_dual_stack {
            return None;
        }
        let why = obstacle(facts, wanted)?;
        return Some(format!("the Service requires dual-stack, and has no {family} address, since {why}"));
    }
    if !wanted.member_families.include(is_ipv6) {
        return Some(format!("no source range is {family}, so the {family} address admits nobody"));
    }
    if !hosts.is_empty() && hosts.iter().all(|host| host.address.is_ipv6() != is_ipv6) {
        return Some(format!(
            "no node that can be a member has an {family} address, so there is no {family} member"
        ));
    }
    None
}
