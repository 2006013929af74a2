//! Takes out of a Service's wishes what its load balancer cannot do.

use super::Facts;
use crate::load_balancers::{
    annotations::{PREFIX, Setting},
    capabilities::Feature,
    wanted::Wanted,
};

/// Refuses the settings that the provider lacks. Each costs only itself.
pub fn drop_settings(facts: Facts, wanted: &mut Wanted) {
    let Facts { service, observation, capabilities, .. } = facts;
    let is_new = observation.balancer().is_none();
    let has = |name: &str| service.annotations.keys().any(|key| key.starts_with(&format!("{PREFIX}{name}")));
    let problems = &mut wanted.problems.of_settings;
    let mut is_lacking = |feature, name: &str, is_asked_for: bool| {
        let lack = if is_asked_for { capabilities.lack(feature, name) } else { None };
        problems.extend(lack.clone());
        lack.is_some()
    };

    let has_limit = service.annotation(&format!("{PREFIX}connection-limit")).is_some_and(|text| text != "-1");
    is_lacking(Feature::ListenerLimits, "timeouts", has("timeout-"));
    is_lacking(Feature::ListenerLimits, "connection-limit", has_limit);
    if is_lacking(Feature::Proxy, "proxy-protocol", wanted.proxy.value.is_some())
        || is_lacking(Feature::ProxyV2, "proxy-protocol v2", wanted.proxy.value == Some("PROXYV2"))
    {
        wanted.proxy = Setting::refused(None);
    }
    if is_lacking(Feature::Http, "x-forwarded-for", wanted.forwards_for.value) {
        wanted.forwards_for = Setting::refused(false);
    }
    if is_lacking(Feature::Flavor, "flavor-id", wanted.flavor.is_some() && (is_new || has("flavor-id"))) {
        wanted.flavor = None;
    }
    if is_lacking(
        Feature::Zone,
        "availability-zone",
        wanted.zone.is_some() && (is_new || has("availability-zone")),
    ) {
        wanted.zone = None;
    }
    if let Some(method) = wanted.method.value.clone().filter(|method| method != "SOURCE_IP") {
        let feature = if method == "SOURCE_IP_PORT" { Feature::SourceIpPort } else { Feature::RoundRobin };
        if is_lacking(feature, &format!("the lb-method {method}"), true) {
            wanted.method = Setting::refused(None);
        }
    }
}

/// Adds a problem if the source ranges cannot be enforced. Returns whether that could be told.
pub fn check_source_ranges(facts: Facts, wanted: &mut Wanted) -> bool {
    let Facts { config, lookups, capabilities, .. } = facts;
    if !wanted.is_restricted() {
        return true;
    }
    let Some(lack) = capabilities.lack(Feature::SourceRanges, "source ranges") else { return true };
    let problems = &mut wanted.problems.of_exposure;
    if facts.has(Feature::OwnSourceAddress) {
        problems.push(lack);
        return true;
    }

    // The members see the client's address, so their security groups can enforce the ranges.
    if !config.manages_security_groups {
        problems.push("OVN enforces source ranges only with manage-security-groups=true".into());
        return true;
    }
    let (Some(ports), Some(other_groups)) = (lookups.ports.get(), lookups.other_groups.get()) else {
        return false;
    };
    if let Some(address) = ports.unguarded.first() {
        problems.push(format!("OVN cannot enforce source ranges, since port security is off for {address}"));
    }
    let neighbours = lookups.member_cidrs().unwrap_or_default();
    let allowed = || wanted.source_ranges.value.iter().chain(&neighbours);
    let mut openings = other_groups
        .openings
        .iter()
        .filter(|opening| wanted.member_families.include(opening.source.addr().is_ipv6()));
    if let Some(opening) = openings.find(|opening| !allowed().any(|range| range.contains(&opening.source))) {
        problems.push(format!(
            "OVN cannot enforce source ranges, since the nodes' security group {} opens the node port {} to {}. \
             Narrow that rule, or add its range to the Service's",
            opening.group, opening.node_port, opening.source
        ));
    }
    true
}
