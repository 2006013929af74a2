//! What providerIDs, zones and node names say.

use std::net::Ipv4Addr;

/// The last segment of a providerID, unless it is another cloud's, region's or kind of compute's.
///
/// Clusters hold every form that was ever written: `aws:///zone/i-…`, `aws:////i-…`, `aws:///i-…`,
/// `aws://zone/i-…` and a bare `i-…`.
pub fn instance_in<'a>(provider_id: &'a str, region: &str) -> Option<&'a str> {
    let (has_scheme, path) = match provider_id.split_once("://") {
        Some((scheme, path)) => (true, Some(path).filter(|_| scheme == "aws")?),
        None => (false, provider_id),
    };
    let mut segments = path.rsplit('/').filter(|segment| !segment.is_empty());
    let id = segments.next().unwrap_or_default();
    let is_elsewhere = segments.filter_map(region_of).any(|named| named != region);
    (!is_elsewhere && !is_other_compute(id) && (has_scheme || is_instance_id(id))).then_some(id)
}

/// Fargate pods and hybrid nodes, by their IDs or their node names.
pub fn is_other_compute(name: &str) -> bool {
    let host = host_of(name);
    host.starts_with("fargate-") || host.strip_prefix("mi-").is_some_and(is_id_number)
}

pub fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(is_id_number)
}

fn is_id_number(text: &str) -> bool {
    matches!(text.len(), 8 | 17) && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

/// A zone's name up to the end of its first number: `us-west-2` for `us-west-2-lax-1a`.
pub fn region_of(zone: &str) -> Option<&str> {
    let (words, rest) = zone.split_at(zone.find(|c: char| c.is_ascii_digit())?);
    let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
    let is_region = words.ends_with('-') && words.matches('-').count() >= 2;
    zone.get(..words.len() + digits).filter(|_| is_region)
}

pub fn host_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// The address in a name such as `ip-10-0-1-7.corp.example`.
pub fn ip_in(name: &str) -> Option<Ipv4Addr> {
    host_of(name).strip_prefix("ip-")?.replace('-', ".").parse().ok()
}
