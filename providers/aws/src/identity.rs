//! What providerIDs, zones and node names say.

use std::net::Ipv4Addr;

/// The longest instance ID. A longer one could make EC2 refuse the whole batch.
const MOST_ID_CHARACTERS: usize = 100;

/// The last segment of a providerID, unless it is another cloud's, region's or kind of compute's.
///
/// Clusters hold every form that was ever written: `aws:///zone/i-…`, `aws:////i-…`, `aws:///i-…`,
/// `aws://zone/i-…` and a bare `i-…`.
pub fn instance_in<'a>(provider_id: &'a str, region: &str) -> Option<&'a str> {
    let (has_scheme, path) = match provider_id.split_once("://") {
        Some(("aws", path)) => (true, path),
        Some(_) => return None,
        None => (false, provider_id),
    };
    let mut segments = path.rsplit('/').filter(|segment| !segment.is_empty());
    let id = segments.next().unwrap_or_default();
    let is_elsewhere = segments.any(|zone| is_of_another_region(zone, region));
    if is_elsewhere || is_other_compute(id) {
        return None;
    }
    if has_scheme || is_plainly_instance_id(id) { Some(id) } else { None }
}

/// The zone in a providerID, or an empty text.
pub fn zone_in(provider_id: &str) -> &str {
    let path = provider_id.strip_prefix("aws://").unwrap_or_default();
    path.rsplit('/').filter(|segment| !segment.is_empty()).nth(1).unwrap_or_default()
}

/// Whether a zone is in another region. An EC2-compatible cloud may name its zones freely, so only AWS's own form
/// counts, or our region's name with another number.
fn is_of_another_region(zone: &str, ours: &str) -> bool {
    let Some(named) = region_of(zone).filter(|&named| named != ours) else { return false };
    let named_words = named.trim_end_matches(|c: char| c.is_ascii_digit());
    let our_words = ours.trim_end_matches(|c: char| c.is_ascii_digit());
    named.matches('-').count() >= 2 || named_words == our_words
}

/// Whether an ID or a node name is that of a Fargate pod or a hybrid node.
pub fn is_other_compute(name: &str) -> bool {
    let host = host_of(name);
    host.starts_with("fargate-") || host.strip_prefix("mi-").is_some_and(is_id_number)
}

/// Whether a text can be an instance's ID. EC2-compatible clouds use other lengths and cases. A filter would take
/// `*` and `?` as wildcards.
pub fn is_instance_id(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.strip_prefix("i-")
        .is_some_and(|rest| (1..=MOST_ID_CHARACTERS).contains(&rest.len()) && rest.chars().all(is_allowed))
}

/// A stricter [`is_instance_id`], for a text that could be something else, such as a node's name.
pub fn is_plainly_instance_id(text: &str) -> bool {
    is_instance_id(text) && text.chars().skip("i-".len()).all(|c| c.is_ascii_alphanumeric())
}

fn is_id_number(text: &str) -> bool {
    matches!(text.len(), 8 | 17) && text.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
}

/// A zone's name up to the end of its first number: `us-west-2` for `us-west-2-lax-1a`.
pub fn region_of(zone: &str) -> Option<&str> {
    let (words, rest) = zone.split_at(zone.find(|c: char| c.is_ascii_digit())?);
    let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
    let is_region = words.len() > 1 && words.ends_with('-');
    if !is_region {
        return None;
    }
    zone.get(..words.len() + digits)
}

pub fn host_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// The address in a name such as `ip-10-0-1-7.corp.example`.
pub fn ip_in(name: &str) -> Option<Ipv4Addr> {
    host_of(name).strip_prefix("ip-")?.replace('-', ".").parse().ok()
}
