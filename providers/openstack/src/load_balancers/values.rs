//! Reads and checks the values that a Service's author writes.

use std::net::IpAddr;

use ccm_provider::load_balancer::{Oversized, Service};
use ipnet::IpNet;

use super::{
    families::Families,
    names::{LONGEST, OWN_PREFIX, PREFIX},
};
use crate::config::load_balancers::METHODS;

/// The limit on the ranges times the ports, since each port has its own copy of them in the cloud, and so in a
/// plan.
const MOST_RANGES_ON_ALL_PORTS: usize = 20_000;
const LONGEST_HOSTNAME: usize = 253;

pub fn method(text: &str) -> Result<Option<String>, String> {
    if METHODS.contains(&text) {
        Ok(Some(text.into()))
    } else {
        Err(format!("one of {}", METHODS.join(", ")))
    }
}

/// Reads `node-selector`. Kubernetes' own selectors have more operators, and here those would match no node.
pub fn node_selector(text: &str) -> Result<Option<String>, String> {
    let is_plain =
        |word: &str| word.trim().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    if text.split(',').all(|term| term.splitn(2, '=').all(is_plain)) {
        Ok(Some(text.into()))
    } else {
        Err("a list of key=value or key".into())
    }
}

/// Reads a user's tags. None may look like a controller's, on which ownership rests. Octavia's database may compare
/// tags without regard to case.
pub fn tags(text: &str) -> Result<Vec<String>, String> {
    let mut tags: Vec<String> = Vec::new();
    for tag in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|tag| !tag.is_empty()) {
        let is_reserved =
            [PREFIX, OWN_PREFIX].iter().any(|prefix| tag.to_ascii_lowercase().starts_with(prefix));
        if is_reserved || tag.len() > LONGEST || !tag.is_ascii() {
            return Err(format!(
                "tags of up to {LONGEST} ASCII characters, none of which starts with {PREFIX} or {OWN_PREFIX}"
            ));
        }
        if !tags.iter().any(|other| other.eq_ignore_ascii_case(tag)) {
            tags.push(tag.to_owned());
        }
    }
    Ok(tags)
}

/// Reads `hostname`. The API server takes only such a name into a Service's status.
pub fn hostname(text: &str) -> Result<Option<String>, String> {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    if text.len() <= LONGEST_HOSTNAME && text.split('.').all(is_label) && text.parse::<IpAddr>().is_err() {
        Ok(Some(text.into()))
    } else {
        Err("a DNS name in lower case".into())
    }
}

pub fn requested_ip(service: &Service, families: Families) -> Result<Option<IpAddr>, String> {
    let Some(text) = &service.requested_ip else { return Ok(None) };
    match text.parse::<IpAddr>() {
        Ok(ip) if families.include(ip.is_ipv6()) => Ok(Some(ip)),
        _ => Err(format!("loadBalancerIP \"{text:.64}\" is not an address of the Service's first IP family")),
    }
}

pub fn source_ranges(service: &Service, families: Families) -> Result<Vec<IpNet>, String> {
    if service.source_ranges.is_empty() {
        return Ok(families.everywhere());
    }
    if service.oversized.contains(&Oversized::SourceRanges) {
        return Err(format!(
            "the Service has more than the limit of {} source ranges",
            Service::MOST_SOURCE_RANGES
        ));
    }
    if service.source_ranges.len() * service.ports.len() > MOST_RANGES_ON_ALL_PORTS {
        return Err(format!(
            "the source ranges times the ports are more than the limit of {MOST_RANGES_ON_ALL_PORTS}"
        ));
    }
    let mut ranges = Vec::new();
    for text in &service.source_ranges {
        match without_leading_zeros(text).parse::<IpNet>() {
            Ok(range) if families.include(range.addr().is_ipv6()) => ranges.push(range.trunc()),
            // No client of the other family can reach the address anyway.
            Ok(_) => {}
            Err(_) => return Err(format!("the source range \"{text:.64}\" is not a CIDR")),
        }
    }
    let is_of_the_first_family =
        |range: &IpNet| families != Families::Both || range.addr().is_ipv6() == service.is_ipv6;
    if !ranges.iter().any(is_of_the_first_family) {
        return Err("no source range is of the Service's first IP family".into());
    }
    ranges.sort();
    ranges.dedup();
    Ok(ranges)
}

/// A range without the leading zeros that Rust refuses. Kubernetes reads `192.168.001.0/24` as decimal.
fn without_leading_zeros(range: &str) -> String {
    let Some((address, length)) = range.split_once('/') else { return range.to_owned() };
    let octets: Result<Vec<_>, _> =
        address.split('.').map(|octet| octet.parse::<u8>().map(|n| n.to_string())).collect();
    octets.map_or_else(|_| range.to_owned(), |octets| format!("{}/{length}", octets.join(".")))
}
