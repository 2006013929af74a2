//! What Neutron's and Octavia's objects have in common.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;

use crate::{Call, Reply, openstack::paged};

const PAGE_SIZE: usize = 1000;

/// IDs rise in the order of creation, so that a seeded test runs the same way each time.
pub fn new_id() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("11111111-0000-4000-8000-{:012}", MADE.fetch_add(1, Ordering::Relaxed))
}

/// As Octavia writes it, with no zone.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

pub fn merge(object: &mut Value, fields: &Value) {
    object.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap_or_default());
}

/// One page of the rows that pass each filter. A repeated filter takes any of its values.
pub fn filtered(call: &Call, key: &str, rows: impl Iterator<Item = Value>) -> Reply {
    let is = |field: &Value, text: &str| {
        field == text || (!field.is_string() && text.parse().is_ok_and(|v: Value| v == *field))
    };
    let has = |field: &Value, text: &str| {
        is(field, text) || field.as_array().is_some_and(|all| all.iter().any(|one| one == text))
    };
    let passes = |row: &Value| {
        let mut filters = call.parameters.iter().filter(|(name, _)| row.get(name).is_some());
        let any_tags = call.all("tags-any");
        let has_a_tag = any_tags.is_empty() || any_tags.iter().any(|tag| has(&row["tags"], tag));
        has_a_tag && filters.all(|(name, _)| call.all(name).iter().any(|text| has(&row[name], text)))
    };
    let rows: Vec<_> = rows.filter(passes).collect();
    let start = rows.iter().position(|row| row["id"].as_str() == call.get("marker")).map_or(0, |at| at + 1);
    let size = call.get("limit").map_or(PAGE_SIZE, |limit| limit.parse().unwrap()).min(PAGE_SIZE);
    paged(call, key, rows.into_iter().skip(start).take(size).collect(), size)
}
