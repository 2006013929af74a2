//! Who may connect.

use ipnet::IpNet;

use super::refusals::Allowed;

/// The ranges for something that now has these. Where exposure is held, they only ever narrow.
pub fn replacing(allowed: &Allowed, present: &[IpNet]) -> Vec<IpNet> {
    let wanted = &allowed.wanted.source_ranges;
    if wanted.is_refused {
        return present.to_vec();
    }
    if allowed.may_expose {
        return wanted.value.to_vec();
    }
    let mut both = Vec::new();
    for range in wanted.value.iter() {
        if present.iter().any(|other| other.contains(range)) {
            both.push(*range);
        } else {
            both.extend(present.iter().filter(|&other| range.contains(other)));
        }
    }
    both.sort();
    both.dedup();
    both
}

/// A range that no client has. A listener with no range at all is open to everybody.
pub fn nobody(is_ipv6: bool) -> IpNet {
    let unspecified = crate::load_balancers::wanted::everywhere(is_ipv6).addr();
    unspecified.into()
}
