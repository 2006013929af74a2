//! Which nodes get a load balancer's traffic.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{
    AddressKind,
    load_balancer::{Backend, Cluster, Service},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::kubernetes::nodes::{Node, NodeCache, Ready, keys};

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The taints of a node that is about to be removed: the cluster autoscaler's, Karpenter's, and Karpenter's before
/// its version 1.
const REMOVAL_TAINTS: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
const SHUTDOWN_TAINTS: [&str; 3] =
    [keys::SHUTDOWN_TAINT, keys::SHUTTING_DOWN_TAINT, keys::OUT_OF_SERVICE_TAINT];
/// What Kubernetes reads as false.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];
/// The wait after a change of the nodes. A node is written twice as it is initialized, and so one pass sees both.
const GATHERING: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default, PartialEq)]
pub struct Backends {
    included: Vec<Backend>,
    excluded: Vec<Backend>,
}

impl Backends {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut backends = Self::default();
        for node in nodes.into_iter().filter(|node| !is_shut_down(node)) {
            let backend = backend(node);
            let has_the_label = node.labels.get(EXCLUDE_LABEL).is_some_and(|value| !FALSE.contains(&value));
            if has_the_label || backend.is_being_removed {
                backends.excluded.push(backend);
            } else {
                backends.included.push(backend);
            }
        }
        backends
    }

    pub fn in_cache(cache: &NodeCache) -> Self {
        Self::of(cache.nodes().iter().map(AsRef::as_ref))
    }
}

/// Whether the node's machine is down. A taint that nobody lifts must not keep a working node out.
fn is_shut_down(node: &Node) -> bool {
    SHUTDOWN_TAINTS.iter().any(|key| node.has_taint(key)) && !node.is_freshly_ready()
}

fn backend(node: &Node) -> Backend {
    let ips = |kind| {
        node.addresses.iter().filter(move |address| address.kind == kind).filter_map(|address| address.ip())
    };
    let mut backend =
        Backend::new(&node.name, ips(AddressKind::InternalIP).chain(ips(AddressKind::ExternalIP)));
    backend.provider_id.clone_from(&node.provider_id);
    backend.labels = node.labels.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    backend.is_ready = node.ready == Ready::True;
    backend.is_being_removed = node.deleting || REMOVAL_TAINTS.iter().any(|key| node.has_taint(key));
    backend
}

/// When the draining of each excluded node ends, by its name. Only this leader's own time counts.
struct DrainDeadlines {
    timeout: Duration,
    by_name: HashMap<String, Instant>,
}

impl DrainDeadlines {
    /// Marks the nodes whose time is over, and returns when that of the next one is.
    fn apply(&mut self, excluded: &mut [Backend]) -> Option<Instant> {
        let now = Instant::now();
        let known = std::mem::take(&mut self.by_name);
        for backend in excluded {
            let deadline = known.get(&backend.name).copied().unwrap_or(now + self.timeout);
            backend.has_drain_timed_out = deadline <= now;
            self.by_name.insert(backend.name.clone(), deadline);
        }
        self.by_name.values().copied().filter(|&deadline| deadline > now).min()
    }
}

/// Keeps `latest` in step with the cache. While the cache is out of step, the last good list stays.
pub async fn follow(
    cache: &NodeCache,
    latest: &watch::Sender<Arc<Backends>>,
    drain_timeout: Duration,
) -> Infallible {
    let mut changes = cache.changes();
    let mut deadlines = DrainDeadlines { timeout: drain_timeout, by_name: HashMap::new() };
    loop {
        cache.synced().await;
        changes.mark_unchanged();
        let mut backends = Backends::in_cache(cache);
        let next_deadline = deadlines.apply(&mut backends.excluded);
        if **latest.borrow() != backends {
            latest.send_replace(Arc::new(backends));
        }
        sleep(SHORTEST_PAUSE).await;
        // The cache holds the sender, so `changed` cannot fail.
        match next_deadline {
            Some(deadline) => drop(timeout_at(deadline, changes.changed()).await),
            None => drop(changes.changed().await),
        }
        sleep(GATHERING).await;
    }
}

/// What a provider sees of the cluster. Few need the Services, so those are collected only when asked for.
pub struct View<'a> {
    pub backends: &'a Backends,
    pub services: &'a (dyn Fn() -> Vec<Arc<Service>> + Sync),
}

impl Cluster for View<'_> {
    fn backends(&self) -> &[Backend] {
        &self.backends.included
    }

    fn excluded_nodes(&self) -> &[Backend] {
        &self.backends.excluded
    }

    fn services(&self) -> Vec<Arc<Service>> {
        (self.services)()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn place(node: Value) -> &'static str {
        let backends = Backends::of([&serde_json::from_value(node).unwrap()]);
        match (backends.included.first(), backends.excluded.first()) {
            (Some(_), _) => "included",
            (None, Some(backend)) if backend.is_being_removed => "being removed",
            (None, Some(_)) => "excluded",
            (None, None) => "off",
        }
    }

    fn tainted(key: &str) -> Value {
        json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    }

    #[test]
    fn only_the_label_an_autoscaler_and_deletion_exclude_a_node() {
        let labelled = |value| json!({"metadata": {"labels": {EXCLUDE_LABEL: value}}});
        for node in [json!({}), labelled("false"), tainted("node.kubernetes.io/unschedulable")] {
            assert_eq!(place(node), "included");
        }
        for value in ["", "true", "no"] {
            assert_eq!(place(labelled(value)), "excluded");
        }
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        for node in [deleted, tainted("ToBeDeletedByClusterAutoscaler"), tainted("karpenter.sh/disrupted")] {
            assert_eq!(place(node), "being removed");
        }
    }

    #[test]
    fn a_node_that_is_tainted_as_shut_down_is_off_until_its_kubelet_says_ready() {
        for key in SHUTDOWN_TAINTS {
            let mut node = tainted(key);
            assert_eq!(place(node.clone()), "off");
            node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
            assert_eq!(place(node.clone()), "included");
            node["metadata"]["annotations"] = json!({keys::LAST_HEARTBEAT: "2026-01-01T00:00:00Z"});
            assert_eq!(place(node), "off");
        }
    }
}
