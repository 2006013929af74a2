//! How a member is kept from new connections. A tag says what was set for that, so that only that is undone.

use serde::Serialize;

use super::objects::Member;

/// The tag of a member whose weight was 1, and is now 0.
const BY_WEIGHT: &str = "ccm_rs_draining_by_weight";
/// The tag of a member that was switched off, since its weight is an administrator's or has no effect.
const BY_STATE: &str = "ccm_rs_draining_by_state";
/// The tag of a member that an administrator had switched off already.
const AS_IT_WAS: &str = "ccm_rs_draining";
const TAGS: [&str; 3] = [BY_WEIGHT, BY_STATE, AS_IT_WAS];

pub fn is_draining(member: &Member) -> bool {
    member.tags.iter().any(|tag| TAGS.contains(&tag.as_str()))
}

/// The fields of a member that both draining and an administrator set. `None` stands for Octavia's default.
#[derive(Default, Serialize)]
pub struct TrafficFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_state_up: Option<bool>,
    /// The member's tags. `None` only where there have been none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
}

impl TrafficFields {
    /// The fields for a member that has this row now, if any. What an administrator changes during the draining
    /// stays.
    pub fn of(row: Option<&Member>, should_drain: bool, has_weights: bool) -> Self {
        let mut fields = Self::default();
        let mut tags = Vec::new();
        if let Some(row) = row {
            fields.weight = row.weight.filter(|&weight| weight != 1);
            fields.admin_state_up = row.admin_state_up.filter(|&is_on| !is_on);
            tags.clone_from(&row.tags);
        }
        if tags.is_empty() && !should_drain {
            return fields;
        }
        if !should_drain {
            fields.undo_draining(&tags);
            tags.retain(|tag| !TAGS.contains(&tag.as_str()));
        } else if !row.is_some_and(is_draining) {
            tags.push(fields.drain(has_weights).into());
        }
        fields.tags = Some(tags);
        fields
    }

    /// Keeps the member from new connections, and returns the tag that says how.
    fn drain(&mut self, has_weights: bool) -> &'static str {
        if has_weights && self.weight.is_none() {
            self.weight = Some(0);
            BY_WEIGHT
        } else if self.admin_state_up.is_none() {
            self.admin_state_up = Some(false);
            BY_STATE
        } else {
            AS_IT_WAS
        }
    }

    fn undo_draining(&mut self, tags: &[String]) {
        if self.weight == Some(0) && tags.iter().any(|tag| tag == BY_WEIGHT) {
            self.weight = None;
        }
        if tags.iter().any(|tag| tag == BY_STATE) {
            self.admin_state_up = None;
        }
    }
}
