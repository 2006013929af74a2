//! The Warnings that the running controller has standing, read from its Events.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Event;
use kube::{Client, ResourceExt, core::params::ListParams};
use serde::{Deserialize, de::IntoDeserializer};

use super::objects;
use crate::{
    cli::Options,
    controllers::node::rules::is_skipped,
    kubernetes::{
        client::{ApiError, Collection},
        events::{CAUSE, Notice, RESOLVED, Reason},
        nodes::{Node, Ready},
    },
};

#[derive(Default)]
pub struct Warnings {
    /// The Warnings about the controller itself.
    pub on_lease: Vec<Notice>,
    by_uid: HashMap<String, Vec<Notice>>,
}

impl Warnings {
    pub async fn read(client: &Client, options: &Options) -> Result<Self, ApiError> {
        Self::on_kind(client, options, "Node", Some("default")).await
    }

    pub async fn on_services(client: &Client, options: &Options) -> Result<Self, ApiError> {
        Self::on_kind(client, options, "Service", None).await
    }

    async fn on_kind(
        client: &Client,
        options: &Options,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Self, ApiError> {
        let list = async |namespace: Option<&str>, fields: &str| {
            let events = Collection::of::<Event>(namespace);
            objects::list::<Event>(client, &events, ListParams::default().fields(fields)).await
        };
        let on_lease = match &options.election {
            Some(lease) => {
                list(
                    Some(&lease.namespace),
                    &format!("involvedObject.kind=Lease,involvedObject.name={}", lease.name),
                )
                .await?
            }
            None => Vec::new(),
        };
        Ok(Self::of(&on_lease, &list(namespace, &format!("involvedObject.kind={kind},type=Warning")).await?))
    }

    fn of(on_lease: &[Event], on_objects: &[Event]) -> Self {
        // Each leader raises all that stand again, and knows nothing of those that ended before its term.
        let elections = on_lease.iter().filter(|event| reason_of(event) == Some(Reason::LeaderElection));
        let term_start = elections.filter_map(|event| event.last_timestamp.as_ref()).max();
        let standing = |event: &Event| {
            let is_of_this_term = event.last_timestamp.as_ref().is_none_or(|time| Some(time) >= term_start);
            let reason = reason_of(event).filter(|reason| reason.is_warning())?;
            if !is_ours(event) || !is_of_this_term || event.annotations().contains_key(RESOLVED) {
                return None;
            }
            let mut notice = Notice::new(reason, event.message.as_deref().unwrap_or_default());
            notice.cause = event.annotations().get(CAUSE).cloned();
            Some(notice)
        };
        let mut by_uid = HashMap::<_, Vec<_>>::new();
        for event in on_objects {
            by_uid
                .entry(event.involved_object.uid.clone().unwrap_or_default())
                .or_default()
                .extend(standing(event));
        }
        Self { on_lease: on_lease.iter().filter_map(standing).collect(), by_uid }
    }

    /// A node's Warnings, without those that the Node itself shows to have ended.
    pub fn on_node(&self, node: &Node) -> Vec<Notice> {
        let may_stand = |notice: &&Notice| match notice.reason {
            Reason::InitializationFailed => node.is_uninitialized(),
            Reason::NodeSkipped => is_skipped(node),
            Reason::DeletionHeld | Reason::DeletingNodeFailed => node.ready != Ready::True,
            _ => true,
        };
        self.on_uid(&node.uid).iter().filter(may_stand).cloned().collect()
    }

    pub fn on_uid(&self, uid: &str) -> &[Notice] {
        self.by_uid.get(uid).map(Vec::as_slice).unwrap_or_default()
    }
}

/// Whether this program wrote an Event. The Go controllers use some of the same reasons, and never resolve them.
/// The API server names a writer by the first word of its user agent.
fn is_ours(event: &Event) -> bool {
    event.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some("cloud-controller-manager"))
}

fn reason_of(event: &Event) -> Option<Reason> {
    let parsed: Result<_, serde::de::value::Error> =
        Reason::deserialize(event.reason.as_deref()?.into_deserializer());
    parsed.ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_warning_stands_unless_it_is_resolved_or_from_an_earlier_term() {
        let event = |reason: &str, minute: u32, annotations| {
            let time = format!("2026-01-01T00:{minute:02}:00Z");
            let event = json!({"metadata": {"annotations": annotations, "managedFields": [{"manager": "cloud-controller-manager"}]}, "involvedObject": {}, "reason": reason, "lastTimestamp": time});
            serde_json::from_value(event).unwrap()
        };
        let on_lease = [
            event("LeaderElection", 10, json!({})),
            event("RoutesNotCreated", 9, json!({})),
            event("CloudConfigInvalid", 10, json!({})),
            event("NoNodesManaged", 11, json!({RESOLVED: "true"})),
            event("SomebodyElses", 11, json!({})),
        ];
        assert_eq!(Warnings::of(&on_lease, &[]).on_lease, [Notice::new(Reason::CloudConfigInvalid, "")]);
    }
}
