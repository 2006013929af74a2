//! Reads a Service's annotations, and collects every mistake in them.

use std::{collections::BTreeSet, net::IpAddr, ops::RangeInclusive};

use ccm_provider::load_balancer::{Oversized, Service};

use super::objects::LoadBalancer;

pub const PREFIX: &str = "loadbalancer.openstack.org/";
pub const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const CERTIFICATE: &str = "loadbalancer.openstack.org/default-tls-container-ref";
pub const KEEP_FLOATING_IP: &str = "loadbalancer.openstack.org/keep-floatingip";
pub const HEALTH_MONITOR: &str = "loadbalancer.openstack.org/enable-health-monitor";

/// The load balancer's ID, and next its address. The controller writes both, as the Go controller does. A user may
/// preset the ID.
pub const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
pub const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
/// The ID again, where the Service owns that load balancer. Once it is gone, nothing else tells an owner,
/// which gets a new one, from a guest.
pub const OWNED_ID: &str = "ccm-rs/owned-load-balancer";
/// The project that the Service's load balancer is in. From another project it would seem to be gone.
pub const PROJECT: &str = "ccm-rs/project-id";
/// A `loadBalancerIP` that Neutron would not attach, and why. Each try takes the old address off for a moment.
pub const REFUSED_ADDRESS: &str = "ccm-rs/refused-address";
/// The other namespaces whose Services may become an owner's guests. A user sets this on the owner.
pub const SHARE_WITH: &str = "ccm-rs/share-with-namespaces";

/// The Service's addresses in its status and in its annotation.
pub fn published_addresses(service: &Service) -> Vec<IpAddr> {
    let annotated = service.annotation(ADDRESS).and_then(|text| text.parse().ok());
    let mut addresses: Vec<_> =
        service.ingress.iter().filter_map(|entry| entry.ip).chain(annotated).collect();
    addresses.dedup();
    addresses
}

/// Whether the Service shows the VIP that a floating IP would stand for.
pub fn has_published_vip(service: &Service, balancer: &LoadBalancer) -> bool {
    balancer.main_vip().is_some_and(|vip| published_addresses(service).contains(&vip.address))
}

/// Whether the Service may have this annotation, though it was too large to be read.
pub fn is_unread(service: &Service, key: &str) -> bool {
    service.oversized.iter().any(|oversized| match oversized {
        Oversized::Annotation(other) => other == key,
        Oversized::Annotations => !service.annotations.contains_key(key),
        _ => false,
    })
}

/// Whether a value, good or bad, plainly means no.
pub fn means_no(value: &str) -> bool {
    ["", "false", "no", "off", "0"].iter().any(|no| value.trim().eq_ignore_ascii_case(no))
}

/// One setting of a Service. If it is refused, its value is the default.
#[derive(Clone, Copy, Debug)]
pub struct Setting<T> {
    pub value: T,
    pub is_refused: bool,
}

impl<T> Setting<T> {
    pub fn given(value: T) -> Self {
        Self { value, is_refused: false }
    }

    pub fn refused(default: T) -> Self {
        Self { value: default, is_refused: true }
    }

    /// The value to use. A refused setting keeps its last working value, which is the one in the cloud, if there is
    /// any.
    pub fn or_last(self, last: Option<T>) -> T {
        match last {
            Some(last) if self.is_refused => last,
            _ => self.value,
        }
    }
}

pub struct Annotations<'a> {
    service: &'a Service,
    asked_for: BTreeSet<String>,
    problems: Vec<String>,
}

/// An annotation's key. A name without a slash is short for one with the usual prefix.
fn full_name(name: &str) -> String {
    if name.contains('/') { name.to_owned() } else { format!("{PREFIX}{name}") }
}

impl<'a> Annotations<'a> {
    pub fn of(service: &'a Service) -> Self {
        Self { service, asked_for: [ADDRESS, SOURCE_RANGES].map(String::from).into(), problems: Vec::new() }
    }

    /// Reads one annotation. `parse` fails with what the value must be.
    pub fn read<T>(
        &mut self,
        name: &str,
        default: T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Setting<T> {
        let key = full_name(name);
        self.asked_for.insert(key.clone());
        if self.service.oversized.contains(&Oversized::Annotation(key.clone())) {
            self.reject(name, &format!("is longer than the limit of {} bytes", Service::LONGEST_ANNOTATION));
        }
        let Some(text) = self.service.annotation(&key) else {
            return Setting { value: default, is_refused: is_unread(self.service, &key) };
        };
        match parse(text) {
            Ok(value) => Setting::given(value),
            Err(expected) => {
                self.reject(name, &format!("must be {expected}, not {text:?}"));
                Setting::refused(default)
            }
        }
    }

    /// The value of the config's key of this name, unless the annotation is empty. For the Go controller, that
    /// switches some keys off.
    pub fn unless_empty(&self, name: &str, key: &Option<String>) -> Option<String> {
        let is_empty = self.service.annotations.get(&full_name(name)).is_some_and(String::is_empty);
        if is_empty { None } else { key.clone() }
    }

    pub fn text(&mut self, name: &str, default: Option<String>) -> Setting<Option<String>> {
        self.read(name, default, |text| Ok(Some(text.to_owned())))
    }

    pub fn flag<T: From<bool>>(&mut self, name: &str, default: T) -> Setting<T> {
        self.read(name, default, |text| text.parse::<bool>().map(T::from).map_err(|_| "true or false".into()))
    }

    pub fn number(&mut self, name: &str, default: i64, allowed: RangeInclusive<i64>) -> Setting<i64> {
        self.read(name, default, |text| {
            let number = text.parse().ok().filter(|number| allowed.contains(number));
            number.ok_or_else(|| format!("a whole number from {} to {}", allowed.start(), allowed.end()))
        })
    }

    pub fn reject(&mut self, name: &str, problem: &str) {
        self.problems.push(format!("the annotation {} {problem}", full_name(name)));
    }

    /// The mistakes since this was last asked.
    pub fn take_problems(&mut self) -> Vec<String> {
        std::mem::take(&mut self.problems)
    }

    /// The key of every annotation that has been asked for.
    pub fn into_known(self) -> BTreeSet<String> {
        self.asked_for
    }
}
