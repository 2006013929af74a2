//! From the cloud's facts to the Node's labels.

use ccm_provider::{
    Instance,
    labels::{is_valid_key, is_valid_value},
};

use super::{Plan, TagLabels};
use crate::kubernetes::{
    events::Reason,
    nodes::{Node, keys},
};

/// The keys of the labels. Each fact has a GA and a beta label.
const INSTANCE_TYPE: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const ZONE: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

/// The node's instance type, zone and region.
pub fn cloud_labels(node: &Node) -> [Option<&str>; 3] {
    [INSTANCE_TYPE, ZONE, REGION].map(|keys| keys.iter().find_map(|key| node.labels.get(key)))
}

pub fn zone(node: &Node) -> Option<&str> {
    ZONE.iter().find_map(|key| node.labels.get(key))
}

pub(super) fn offers_any(instance: &Instance) -> bool {
    facts(instance).iter().any(|(_, value)| value.is_some_and(is_valid_value))
}

pub(super) fn initialize(plan: &mut Plan, node: &Node, instance: &Instance, tags: &TagLabels) {
    for (keys, value) in facts(instance) {
        if let Some(value) = value {
            set_both(plan, node, keys, value);
        }
        if !value.is_some_and(is_valid_value) {
            restore(plan, node, keys, None);
        }
    }
    add_extras(plan, node, instance);
    follow_changes(plan, node, instance, tags);
}

/// Follows a resize and restores what is missing. A zone is never rewritten, since volumes and
/// running pods were placed by it.
pub(super) fn refresh(plan: &mut Plan, node: &Node, instance: &Instance, tags: &TagLabels) {
    for (keys, in_cloud) in facts(instance) {
        let on_node = keys.iter().find_map(|key| node.labels.get(key));
        match on_node.zip(in_cloud).filter(|(old, new)| old != new && is_valid_value(new)) {
            Some((old, new)) if keys == INSTANCE_TYPE => {
                set_both(plan, node, keys, new);
                plan.notify(Reason::InstanceTypeChanged, format!("The instance type changed from {old} to {new}"));
                continue;
            }
            Some((old, new)) => plan.notify(
                Reason::ZoneChanged,
                format!(
                    "The label {} is {old}, but the cloud says {new}. It is left alone, since volumes were placed by \
                     it. To change it, drain the node, delete it and restart its kubelet",
                    keys[0]
                ),
            ),
            None => {}
        }
        restore(plan, node, keys, in_cloud);
    }
    add_extras(plan, node, instance);
    follow_changes(plan, node, instance, tags);
}

/// Gives a missing label its partner's value, or else the cloud's.
fn restore(plan: &mut Plan, node: &Node, keys: [&str; 2], in_cloud: Option<&str>) {
    let Some(value) = keys.iter().find_map(|key| node.labels.get(key)).or(in_cloud) else { return };
    for key in keys.iter().filter(|key| node.labels.get(key).is_none()) {
        set(plan, node, key, value);
    }
}

fn set_both(plan: &mut Plan, node: &Node, keys: [&str; 2], value: &str) {
    for key in keys {
        set(plan, node, key, value);
    }
}

fn facts(instance: &Instance) -> [([&'static str; 2], Option<&str>); 3] {
    [(INSTANCE_TYPE, &instance.instance_type), (ZONE, &instance.zone), (REGION, &instance.region)]
        .map(|(keys, value)| (keys, value.as_deref().filter(|value| !value.is_empty())))
}

fn is_reserved(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io")
}

fn follow_changes(plan: &mut Plan, node: &Node, instance: &Instance, tag_labels: &TagLabels) {
    for (key, value) in &instance.changing_labels {
        if !is_reserved(key) {
            replace(plan, node, key, value.as_deref());
        }
    }
    if let Some(is_spot) = instance.is_spot {
        let value = if is_spot { Some("true") } else { None };
        replace(plan, node, keys::SPOT, value);
    }
    let Some(tags) = &instance.tags else { return };
    let wanted = tag_labels.of(tags);
    for (key, _) in node.labels.iter() {
        if key.starts_with(keys::TAG_PREFIX) && !wanted.contains_key(key) {
            replace(plan, node, key, None);
        }
    }
    for (key, value) in wanted {
        replace(plan, node, key, Some(value));
    }
}

/// Sets or removes a label. An old value goes even if the new one is illegal, since it is no longer true.
fn replace(plan: &mut Plan, node: &Node, key: &str, value: Option<&str>) {
    if let Some(value) = value {
        set(plan, node, key, value);
    }
    if !value.is_some_and(is_valid_value) && node.labels.get(key).is_some() {
        plan.edit.labels.insert(key.into(), None);
    }
}

fn add_extras(plan: &mut Plan, node: &Node, instance: &Instance) {
    let mut extras: Vec<_> = instance.labels.iter().collect();
    extras.sort();
    for (key, value) in
        extras.into_iter().filter(|(key, _)| node.labels.get(key).is_none() && !is_reserved(key))
    {
        set(plan, node, key, value);
    }
}

/// Sets a label. An illegal one would fail the whole write, so it is left out and the others are written.
fn set(plan: &mut Plan, node: &Node, key: &str, value: &str) {
    if !is_valid_key(key) || !is_valid_value(value) {
        plan.notify(
            Reason::InvalidCloudLabel,
            format!("The cloud's label {key:?}={value:?} is not legal, and is left out. Change it in the cloud to at most 63 letters, digits, -, _ or ., with a letter or digit at each end"),
        );
    } else if node.labels.get(key) != Some(value) {
        plan.edit.labels.insert(key.into(), Some(value.into()));
    }
}
