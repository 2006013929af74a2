//! providerIDs, UUIDs, and names as label values.

/// The server ID in a providerID, unless it is another cloud's or region's. The forms are
/// `openstack:///id` and `openstack://region/id`, each also without its scheme.
pub fn server_in(provider_id: &str, region: Option<&str>) -> Option<String> {
    let (has_scheme, path) = match provider_id.split_once("://") {
        Some(("openstack", path)) => (true, path),
        Some(_) => return None,
        None => (false, provider_id),
    };
    let (named, id) = match path.split_once('/') {
        Some(parts) => parts,
        None if has_scheme => ("", path),
        None => return None,
    };
    let is_ours = (named.is_empty() || Some(named) == region) && (has_scheme || is_uuid(id));
    if is_ours { Some(id.to_ascii_lowercase()) } else { None }
}

pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// A name as a legal label value. Cinder CSI derives the same value from a zone's name, and volumes attach only
/// where they agree.
pub fn label_value(name: &str) -> Option<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_punctuation = |c: char| !c.is_ascii_alphanumeric();
    let joined = name.split(|c| !is_legal(c)).filter(|run| !run.is_empty()).collect::<Vec<_>>().join("-");
    let cut: String = joined.trim_matches(is_punctuation).chars().take(63).collect();
    Some(cut.trim_end_matches(is_punctuation).to_owned()).filter(|value| !value.is_empty())
}
