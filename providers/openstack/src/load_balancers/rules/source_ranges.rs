//! Who may connect.

use ipnet::IpNet;

use super::checked::CheckedService;
use crate::load_balancers::families::everywhere;

/// The ranges for something that now has these. Where exposure is held, they only ever narrow.
pub fn replacing(checked: &CheckedService, present: &[IpNet]) -> Vec<IpNet> {
    let wanted = &checked.wanted.source_ranges;
    if wanted.is_refused {
        return present.to_vec();
    }
    if checked.may_expose {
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
    everywhere(is_ipv6).addr().into()
}

/// Whom a listener with these ranges admits.
pub fn describe(ranges: &[IpNet]) -> String {
    match ranges {
        [only] if *only == nobody(only.addr().is_ipv6()) => {
            "nobody, since none of its old sources is still allowed".into()
        }
        _ if ranges.iter().any(|range| range.prefix_len() == 0) => "everybody".into(),
        [only] => format!("only {only}"),
        [first, others @ ..] => format!("only {first} and {} more ranges", others.len()),
        [] => "nobody".into(),
    }
}
