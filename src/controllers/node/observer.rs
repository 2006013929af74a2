//! One look at a node: the cloud's answer and, where it matters, the kubelet's heartbeat.

use std::sync::Arc;

use ccm_provider::{Answer, Detail};
use k8s_openapi::api::coordination::v1;
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{Lane, Lookups};
use crate::{
    controllers::node::rules::{Heartbeat, History, KubeletLease, Observation, Policy, needs_heartbeat},
    kubernetes::{
        client::{Collection, Throttled},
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
    lookups: Lookups,
    api: Arc<Throttled>,
    lease_permits: Semaphore,
}

impl Observer {
    pub fn new(lookups: Lookups, api: Arc<Throttled>) -> Self {
        Self { lookups, api, lease_permits: Semaphore::new(LEASE_READS_AT_ONCE) }
    }

    /// Further lookups wait for the permit, so keep it until the observation has been acted on.
    pub async fn observe(
        &self,
        node: &Arc<Node>,
        lane: Lane,
        detail: Detail,
        history: &mut History,
        policy: &Policy,
    ) -> (Observation, Option<OwnedSemaphorePermit>) {
        let asked = Instant::now();
        let mut reply = self.lookups.ask(lane, node.clone(), detail, history.suspects_gone()).await;
        // Witnesses cost lookups, so they are called only once there is an absence to vouch for.
        let is_new_absence = matches!(reply.answer, Answer::Absent(_)) && !history.suspects_gone();
        if is_new_absence && !reply.has_witness && needs_heartbeat(node, &reply.answer, policy) {
            drop(reply);
            reply = self.lookups.ask(Lane::Monitoring, node.clone(), detail, true).await;
        }
        let answered = Instant::now();
        let unchanged_for = history.note_answer(&reply.answer, asked, answered);
        let is_answer = !matches!(reply.answer, Answer::Failed(_));
        let has_witness = is_answer && history.note_witness(reply.has_witness, asked, answered);
        // The heartbeat is read last, so that a kubelet which came back during the lookup is seen.
        let heartbeat = match needs_heartbeat(node, &reply.answer, policy) {
            true => Box::pin(self.heartbeat(node, history)).await,
            false => Heartbeat::NotRead,
        };
        tracing::debug!(node = node.name, answer = ?reply.answer, ?heartbeat, "looked up");
        (Observation { answer: reply.answer, detail, has_witness, unchanged_for, heartbeat }, reply.permit)
    }

    async fn heartbeat(&self, node: &Node, history: &mut History) -> Heartbeat {
        let _permit = self.lease_permits.acquire().await;
        let call = Collection::of::<v1::Lease>(Some(LEASE_NAMESPACE)).get(&node.name);
        let asked = Instant::now();
        let lease = match self.api.read::<Lease>(&call).await {
            Ok(lease) => lease.spec,
            Err(error) if error.is_not_found() => KubeletLease::default(),
            Err(error) => return history.note_unreadable_lease(error.to_string()),
        };
        history.note_lease(node, lease, asked, Instant::now())
    }
}
