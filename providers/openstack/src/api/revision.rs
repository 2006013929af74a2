//! Changing a list that Neutron only writes whole, without losing another writer's change.

use std::collections::BTreeMap;

use ccm_provider::Leadership;
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{Api, Failure, Request, Service};

/// How often a write is tried. Ports and routers change seldom, so one that keeps changing under us is a fault.
const TRIES: usize = 3;

/// One list of one object.
pub struct ListField<'a> {
    /// The labels in metrics for reading and for writing.
    pub labels: [&'static str; 2],
    /// The kind of object, such as `port`.
    pub kind: &'static str,
    pub id: &'a str,
    pub field: &'static str,
}

impl<'a> ListField<'a> {
    pub fn of_port(id: &'a str, field: &'static str) -> Self {
        Self { labels: ["port_get", "port_update"], kind: "port", id, field }
    }

    /// Edits the list. It is read just before it is written, and the write is guarded by the object's revision.
    pub async fn edit(
        &self,
        api: &Api,
        leadership: &dyn Leadership,
        edit: &(dyn Fn(&mut Vec<Value>) + Sync),
    ) -> Result<(), Failure> {
        let Self { labels, kind, id, field } = *self;
        let [read, write] =
            labels.map(|label| Request::new(label, Service::Neutron, &[&format!("{kind}s"), id]));
        let mut outcome = Ok(());
        for _ in 0..TRIES {
            let mut reply: BTreeMap<String, Map<String, Value>> = api.get(&read).await?;
            let object = reply.remove(kind).unwrap_or_default();
            let Some(before) = object.get(field).and_then(Value::as_array) else {
                return Err(format!("Neutron shows no {field} on the {kind} {id}").into());
            };
            let mut after = before.clone();
            edit(&mut after);
            if after == *before {
                return Ok(());
            }
            let revision = object.get("revision_number").and_then(Value::as_u64);
            let request = write.clone().put(&json!({kind: {field: after}})).at_revision(revision);
            outcome = api.call::<IgnoredAny>(&request, &|| leadership.holds()).await.map(drop);
            if !outcome.as_ref().is_err_and(|failure| failure.status == Some(StatusCode::PRECONDITION_FAILED))
            {
                break;
            }
        }
        outcome
    }
}
