use std::sync::Arc;

use ccm_provider::Provider;
use tokio::sync::watch;

use super::{
    NodeMetrics, Observer,
    changed_nodes::ChangedNodes,
    first_pass::FirstPass,
    rules::{self, Policy, matching::Reservations},
    schedule::Schedule,
    write_queue::WriteQueue,
    writer::Writer,
};
use crate::{
    controllers::Shared,
    kubernetes::{events::Recorder, nodes::Node},
};

/// What the workers of one term share.
pub struct Context {
    pub shared: Arc<Shared>,
    pub policy: Policy,
    pub schedule: Schedule,
    /// The provider in use. It is replaced only after the node cache has been indexed with the new one.
    pub provider: watch::Sender<Arc<dyn Provider>>,
    pub observer: Observer,
    pub changed_nodes: ChangedNodes,
    pub reservations: Reservations,
    pub writer: Writer,
    pub write_queue: Arc<WriteQueue>,
    pub recorder: Arc<Recorder>,
    pub metrics: Arc<NodeMetrics>,
    pub first_pass: FirstPass,
}

impl Context {
    /// Why a node is not ours, if it is not.
    pub fn exclusion(&self, node: &Node) -> Option<&'static str> {
        rules::exclusion(node, &self.policy, &**self.provider.borrow())
    }
}
