//! Which nodes get a load balancer's traffic.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{
    AddressKind,
    load_balancer::{Backend, Cluster, Service},
};
use tokio::{sync::watch, time::sleep};

use crate::kubernetes::nodes::{Node, NodeCache, Ready};

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// What Kubernetes reads as false.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];
/// A node is written twice as it is initialized, and this lets one pass see both.
const GATHERING: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default, PartialEq)]
pub struct Backends {
    included: Vec<Backend>,
    excluded: Vec<Backend>,
}

impl Backends {
    /// Readiness plays no part, since the load balancer's own probes follow that faster.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut backends = Self::default();
        for node in nodes.into_iter().filter(|node| !node.deleting && !node.has_taint(AUTOSCALER_TAINT)) {
            match node.labels.get(EXCLUDE_LABEL) {
                Some(value) if !FALSE.contains(&value) => backends.excluded.push(backend(node)),
                _ => backends.included.push(backend(node)),
            }
        }
        backends
    }

    pub fn in_cache(cache: &NodeCache) -> Self {
        Self::of(cache.nodes().iter().map(AsRef::as_ref))
    }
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
    backend
}

/// Keeps `latest` in step with the cache. While the cache is out of step, the last good list stays.
pub async fn follow(cache: &NodeCache, latest: &watch::Sender<Arc<Backends>>) -> Infallible {
    let mut changes = cache.changes();
    loop {
        cache.synced().await;
        changes.mark_unchanged();
        let backends = Backends::in_cache(cache);
        if **latest.borrow() != backends {
            latest.send_replace(Arc::new(backends));
        }
        sleep(SHORTEST_PAUSE).await;
        // The cache holds the sender, so this cannot fail.
        let _ = changes.changed().await;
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

    #[test]
    fn only_the_label_the_autoscaler_and_deletion_keep_a_node_out() {
        let labelled = |value| json!({"metadata": {"labels": {EXCLUDE_LABEL: value}}});
        let tainted = |key| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        let counts = |node: Value| {
            let backends = Backends::of([&serde_json::from_value(node).unwrap()]);
            (backends.included.len(), backends.excluded.len())
        };
        assert_eq!(
            [json!({}), labelled("false"), tainted("node.kubernetes.io/unschedulable")].map(counts),
            [(1, 0); 3]
        );
        assert_eq!([labelled(""), labelled("true"), labelled("no")].map(counts), [(0, 1); 3]);
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        assert_eq!([tainted(AUTOSCALER_TAINT), deleted].map(counts), [(0, 0); 2]);
    }
}
