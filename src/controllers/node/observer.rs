//! Observes one node: the cloud's answer and, where it matters, the kubelet's heartbeat. The
//! controller, `explain` and `doctor` all go through here.

use std::{convert::Infallible, sync::Arc};

use ccm_provider::{Answer, Detail, Provider};
use k8s_openapi::api::coordination::v1;
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{
    NodeMetrics,
    batch::Batcher,
    lookups::{Lane, Lookups},
    rules::{Heartbeat, History, KubeletLease, Observation, Policy, matching, needs_heartbeat},
};
use crate::{
    controllers::Shared,
    kubernetes::{
        client::Collection,
        nodes::{LEASE_NAMESPACE, Node},
    },
};

const LEASE_READS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Lease {
    #[serde(default)]
    spec: KubeletLease,
}

pub struct Observer {
    shared: Arc<Shared>,
    policy: Policy,
    lookups: Lookups,
    lease_permits: Semaphore,
}

impl Observer {
    /// Lookups are answered for as long as the returned future is polled.
    pub fn start(
        shared: Arc<Shared>,
        policy: Policy,
        metrics: Arc<NodeMetrics>,
    ) -> (Self, impl Future<Output = Infallible>) {
        let (lookups, answer_lookups) = Lookups::start(Batcher::new(shared.clone(), policy.clone(), metrics));
        (Self { shared, policy, lookups, lease_permits: Semaphore::new(LEASE_READS_AT_ONCE) }, answer_lookups)
    }

    /// Further lookups wait for the permit, so keep it until the observation has been acted on.
    pub async fn observe(
        &self,
        node: &Arc<Node>,
        lane: Lane,
        detail: Detail,
        history: &mut History,
    ) -> (Observation, Option<OwnedSemaphorePermit>) {
        let asked = Instant::now();
        let mut reply = self.lookups.ask(lane, node.clone(), detail, history.suspects_gone()).await;
        // Witnesses cost lookups, so they are asked for only once there is an absence to confirm.
        let is_new_absence = matches!(reply.answer, Answer::Absent(_)) && !history.suspects_gone();
        if is_new_absence && !reply.has_witness && needs_heartbeat(node, &reply.answer, &self.policy) {
            // The first reply's permit must be free for the second lookup.
            drop(reply);
            reply = self.lookups.ask(Lane::Monitoring, node.clone(), detail, true).await;
        }
        let answered = Instant::now();
        let unchanged_for = history.note_answer(&reply.answer, asked, answered);
        let has_witness = history.note_witness(&reply.answer, reply.has_witness, asked, answered);
        // The heartbeat is read last, so that a kubelet which came back during the lookup is seen.
        let heartbeat = if needs_heartbeat(node, &reply.answer, &self.policy) {
            Box::pin(self.heartbeat(node, history)).await
        } else {
            Heartbeat::NotRead
        };
        tracing::debug!(node = node.name, answer = ?reply.answer, ?heartbeat, "looked up");
        (Observation { answer: reply.answer, detail, has_witness, unchanged_for, heartbeat }, reply.permit)
    }

    /// The name of another Node that holds the instance which this one matched.
    pub fn holder(&self, node: &Node, answer: &Answer, provider: &dyn Provider) -> Option<String> {
        let instance_id = matching::matched_instance(node, answer, provider)?;
        matching::holder(node, &self.shared.nodes.holders(&instance_id))
    }

    async fn heartbeat(&self, node: &Node, history: &mut History) -> Heartbeat {
        let _permit = self.lease_permits.acquire().await;
        let call = Collection::of::<v1::Lease>(Some(LEASE_NAMESPACE)).get(&node.name);
        let asked = Instant::now();
        let lease = match self.shared.api.read::<Lease>(&call).await {
            Ok(lease) => lease.spec,
            Err(error) if error.is_not_found() => KubeletLease::default(),
            Err(error) => return history.note_unreadable_lease(error.to_string()),
        };
        history.note_lease(node, lease, asked, Instant::now())
    }
}
