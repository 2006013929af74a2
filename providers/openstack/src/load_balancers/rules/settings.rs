//! Creates a listener, pool or monitor, or changes its settings. That takes one write, unless the cloud rejects
//! it: then each setting goes by itself, so that a bad one costs no other.

use ccm_provider::load_balancer::Part;
use serde_json::{Map, Value};

use super::{Facts, wanted_ports::Object};
use crate::load_balancers::change::{Change, OctaviaAction, divisible};

/// Creates an object. `what` names it as a noun phrase, and `links` are the fields that tie it to others.
pub fn creation(
    facts: Facts,
    what: &str,
    object: &Object,
    links: &[(&str, &str)],
    action: impl FnOnce(Value) -> OctaviaAction,
) -> Change {
    let summary = format!("create {what}");
    let id = Part::Ports.id(&summary);
    let is_rejected = facts.rejected.contains(&id);
    let mut body = if is_rejected { object.minimal() } else { object.whole() };
    if let Some(fields) = body.as_object_mut() {
        fields.extend(links.iter().map(|&(field, id)| (field.into(), id.into())));
    }
    let change = Change::new(id, summary, action(body));
    if is_rejected { change } else { divisible(change) }
}

pub fn differences(wanted: &Object, present: &Map<String, Value>) -> Map<String, Value> {
    let mut edits = wanted.settings.clone();
    edits.retain(|field, value| value != present.get(field).unwrap_or(&Value::Null));
    edits
}

pub fn updates(
    facts: Facts,
    what: &str,
    edits: Map<String, Value>,
    action: impl Fn(&Map<String, Value>) -> OctaviaAction,
) -> Vec<Change> {
    let change = |key: &str, edits: &Map<String, Value>| {
        let each: Vec<_> = edits.iter().map(|(field, value)| format!("{field} to {value}")).collect();
        let id = Part::Ports.id(format!("set {key} on {what}"));
        Change::new(id, format!("set {} on {what}", each.join(" and ")), action(edits))
    };
    if edits.len() > 1 {
        let together = change("the settings", &edits);
        if !facts.rejected.contains(&together.id) {
            return vec![divisible(together)];
        }
    }
    let single =
        |(field, value): (String, Value)| change(&field, &[(field.clone(), value)].into_iter().collect());
    edits.into_iter().map(single).collect()
}

/// These tags with the wanted ones added, if any is missing. None is taken off, since it may have been set by hand.
pub fn with_tags(present: &[String], wanted: impl IntoIterator<Item = String>) -> Option<Vec<String>> {
    let mut tags = present.to_vec();
    for tag in wanted {
        if !tags.iter().any(|other| other.eq_ignore_ascii_case(&tag)) {
            tags.push(tag);
        }
    }
    if tags.len() > present.len() { Some(tags) } else { None }
}
