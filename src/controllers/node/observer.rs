//! Observes one node: the cloud's answer and, where it matters, the kubelet's heartbeat. The
//! controller, `explain` and `doctor` all go through here.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ccm_provider::{Answer, Detail, Provider};
use k8s_openapi::api::coordination::v1;
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{
    NodeMetrics,
    lookups::{CloudCaller, LookupQueue, LookupRequest, Lookups},
    rules::{
        Heartbeat, History, KubeletLease, Observation, Policy, matching, needs_heartbeat,
        witness::WitnessCheck,
    },
    shutdowns::Shutdowns,
};
use crate::{
    controllers::Shared,
    kubernetes::{
        client::Collection,
        follow::Cache,
        nodes::{LEASE_NAMESPACE, Node},
    },
};

const LEASE_READS_AT_ONCE: usize = 8;
/// How long an observation may serve as evidence. A deletion or eviction that could not be sent by then needs a new
/// lookup.
const EVIDENCE_LIFE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Lease {
    #[serde(default)]
    spec: KubeletLease,
}

/// An observation, with what bounds its use as evidence for a deletion.
pub struct TimedObservation {
    pub observation: Observation,
    /// The version of the Node that it was gathered on.
    pub resource_version: String,
    pub expiry: Instant,
}

pub struct Observer {
    shared: Arc<Shared>,
    policy: Policy,
    lookups: Lookups,
    shutdowns: Shutdowns,
    lease_permits: Semaphore,
}

impl Observer {
    /// Starts the observer. Lookups are answered for as long as the returned future is polled.
    pub fn start(
        shared: Arc<Shared>,
        policy: Policy,
        metrics: Arc<NodeMetrics>,
    ) -> (Self, impl Future<Output = Infallible>) {
        let (lookups, answer_lookups) =
            Lookups::start(CloudCaller::new(shared.clone(), policy.clone(), metrics));
        let lease_permits = Semaphore::new(LEASE_READS_AT_ONCE);
        (Self { shared, policy, lookups, shutdowns: Shutdowns::default(), lease_permits }, answer_lookups)
    }

    /// Looks the node up. Further lookups wait for the returned permit, so keep it until the observation has been
    /// acted on.
    pub async fn observe(
        &self,
        node: &Arc<Node>,
        queue: LookupQueue,
        detail: Detail,
        history: &mut History,
    ) -> (TimedObservation, Option<OwnedSemaphorePermit>) {
        let asked = Instant::now();
        let was_absent = history.is_absent();
        let request = |wants_witness| LookupRequest { node: node.clone(), detail, wants_witness };
        let mut reply = self.lookups.ask(queue, request(was_absent)).await;
        // Witnesses cost lookups, so they are asked for only once there is an absence to confirm.
        let is_new_absence = matches!(reply.result.answer, Answer::Absent(_)) && !was_absent;
        let is_witnessed =
            reply.result.witness_check == WitnessCheck { has_witness: true, is_zone_missing: false };
        if is_new_absence && !is_witnessed && needs_heartbeat(node, &reply.result.answer, &self.policy) {
            // The first reply's permit must be free for the second lookup.
            drop(reply);
            reply = self.lookups.ask(LookupQueue::Monitoring, request(true)).await;
        }
        let answer = reply.result.answer;
        let answered = Instant::now();
        let unchanged_for = history.note_answer(&answer, asked, answered);
        let has_witness =
            history.note_witness(&answer, reply.result.witness_check.has_witness, asked, answered);
        let zone_missing_for = history.note_zone(&answer, reply.result.witness_check, asked, answered);
        let down_for = history.down_for(asked);
        let not_ready_for = history.note_readiness(node, asked, answered);
        let deletable_for = history.note_exemption(node, self.policy.deletion_delay, asked, answered);
        let is_mass_shutdown =
            self.policy.acts_early && self.shutdowns.note(node, &answer, self.shared.nodes.len());

        // The Node and its heartbeat are read last, so that a kubelet which came back during the lookup is seen.
        let latest = self.shared.nodes.get(&node.name).filter(|latest| latest.ready == node.ready);
        let resource_version = latest.as_ref().unwrap_or(node).resource_version.clone();
        let heartbeat = if needs_heartbeat(node, &answer, &self.policy) {
            Box::pin(self.heartbeat(node, history)).await
        } else {
            Heartbeat::NotRead
        };
        tracing::debug!(node = node.name, ?answer, ?heartbeat, "looked up");
        let observation = Observation {
            answer,
            detail,
            has_witness,
            zone_missing_for,
            unchanged_for,
            down_for,
            not_ready_for,
            deletable_for,
            is_mass_shutdown,
            heartbeat,
        };
        let expiry = Instant::now() + EVIDENCE_LIFE;
        (TimedObservation { observation, resource_version, expiry }, reply.permit)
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
        let lease = match self.shared.api.send::<Lease>(&call).await {
            Ok(lease) => lease.spec,
            Err(error) if error.is_not_found() => KubeletLease::default(),
            Err(error) => return history.note_unreadable_lease(error.to_string()),
        };
        history.note_lease(node, lease, asked, Instant::now())
    }
}
