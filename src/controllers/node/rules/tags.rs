//! Which of an instance's tags become labels, and under which keys.

use std::collections::BTreeMap;

use ccm_provider::labels::is_valid_key;

use crate::kubernetes::nodes::keys;

/// The key of each chosen tag, by the key of its label. Nothing that the cloud says goes into a label's key.
#[derive(Clone, Debug, Default)]
pub struct TagLabels(BTreeMap<String, String>);

impl TagLabels {
    /// Adds a tag to those that are copied. Fails with the cause if it can have no label of its own.
    pub fn choose(&mut self, tag: &str) -> Result<(), String> {
        let is_legal = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
        let name = tag.replace(|character| !is_legal(character), "-");
        let label = format!("{}{name}", keys::TAG_PREFIX);
        if !is_valid_key(&label) {
            return Err(format!(
                "the tag {tag:?} would be the label {label}, whose name must have 1 to 63 characters, and begin and \
                 end with a letter or digit"
            ));
        }
        match self.0.insert(label.clone(), tag.into()) {
            Some(other) if other != tag => {
                Err(format!("the tags {other:?} and {tag:?} would both be the label {label}"))
            }
            _ => Ok(()),
        }
    }

    /// The labels for an instance with these tags.
    pub(super) fn of<'a>(&'a self, tags: &'a [(String, String)]) -> BTreeMap<&'a str, &'a str> {
        let mut labels = BTreeMap::new();
        for (label, chosen) in &self.0 {
            if let Some((_, value)) = tags.iter().find(|(key, _)| key == chosen) {
                labels.insert(label.as_str(), value.as_str());
            }
        }
        labels
    }
}
