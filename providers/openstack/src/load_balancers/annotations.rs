//! Reads a Service's annotations, and collects every mistake in them.

use std::{collections::BTreeSet, net::IpAddr, str::FromStr};

use ccm_provider::load_balancer::Service;

pub const PREFIX: &str = "loadbalancer.openstack.org/";
pub const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
pub const KEEP_FLOATING_IP: &str = "loadbalancer.openstack.org/keep-floatingip";
pub const HEALTH_MONITOR: &str = "loadbalancer.openstack.org/enable-health-monitor";

/// The controller writes these two, as the Go controller does. A user may preset the first.
pub const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
pub const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
/// The ID again, where the Service owns that load balancer. Once it is gone, nothing else tells an owner,
/// which gets a new one, from a guest.
pub const OWNED_ID: &str = "ccm-rs/owned-load-balancer";

/// Those in the status and in the annotation.
pub fn published_addresses(service: &Service) -> Vec<IpAddr> {
    let annotated = service.annotation(ADDRESS).and_then(|text| text.parse().ok());
    let mut addresses = Vec::from_iter(service.ingress.iter().filter_map(|entry| entry.ip).chain(annotated));
    addresses.dedup();
    addresses
}

pub struct Annotations<'a> {
    service: &'a Service,
    asked_for: BTreeSet<String>,
    problems: Vec<String>,
}

/// A name without a slash is short for one with the usual prefix.
fn full_name(name: &str) -> String {
    if name.contains('/') { name.to_owned() } else { format!("{PREFIX}{name}") }
}

impl<'a> Annotations<'a> {
    pub fn of(service: &'a Service) -> Self {
        Self { service, asked_for: [ID, ADDRESS].map(String::from).into(), problems: Vec::new() }
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        let name = full_name(name);
        let value = self.service.annotation(&name).map(str::to_owned);
        self.asked_for.insert(name);
        value
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, "true or false")
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Option<T> {
        self.parsed(name, "a whole number")
    }

    pub fn choice(&mut self, name: &str, allowed: &[&str]) -> Option<String> {
        let text = self.text(name)?;
        if !allowed.contains(&text.as_str()) {
            self.reject(name, &format!("must be one of {}, not {text:?}", allowed.join(", ")));
        }
        Some(text)
    }

    pub fn reject(&mut self, name: &str, problem: &str) {
        self.problems.push(format!("the annotation {} {problem}", full_name(name)));
    }

    /// Every mistake, those annotations included that have our prefix and were never asked for.
    pub fn into_problems(mut self) -> Vec<String> {
        for name in self.service.annotations.keys() {
            if name.starts_with(PREFIX) && !self.asked_for.contains(name) {
                self.reject(name, "is not supported; correct its spelling, or remove it");
            }
        }
        self.problems
    }

    fn parsed<T: FromStr>(&mut self, name: &str, expected: &str) -> Option<T> {
        let text = self.text(name)?;
        let value = text.parse().ok();
        if value.is_none() {
            self.reject(name, &format!("must be {expected}, not {text:?}"));
        }
        value
    }
}
