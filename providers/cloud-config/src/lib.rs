//! The gcfg dialect of INI, in which the Go controllers read `cloud.conf`.
//!
//! Reading never stops at a mistake: each one is collected, with its file and line, and
//! [`CloudConfig::finish`] returns them together. No message holds a value unless the caller puts
//! it there, since any value may be a secret.

mod syntax;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

use ccm_provider::{KeyKind, Setup, SetupError};
use syntax::{Entry, LineMessage};

/// A section's name and, for `[Name "sub"]`, its subsection.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a>(pub &'a str, pub Option<&'a str>);

impl<'a> From<&'a str> for Section<'a> {
    fn from(name: &'a str) -> Self {
        Self(name, None)
    }
}

/// A parsed file, and the mistakes found in it so far.
#[derive(Default)]
pub struct CloudConfig {
    file: String,
    entries: Vec<Entry>,
    problems: Vec<LineMessage>,
    warnings: Vec<LineMessage>,
    /// The sections and keys that were asked for. Others are unknown.
    known: Vec<(String, &'static str)>,
    /// How many values of each key are in use, by [`name_of`] the key.
    used: BTreeMap<String, usize>,
}

impl CloudConfig {
    /// Reads the file given as `--cloud-config`. Without one, every key is unset.
    pub fn load(setup: &mut Setup) -> Result<Self, SetupError> {
        Ok(match setup.cloud_config() {
            Some(path) => Self::parse(&setup.read(&path)?, path.display().to_string()),
            None => Self::parse("", "cloud config".into()),
        })
    }

    fn parse(text: &str, file: String) -> Self {
        let syntax::Parsed { entries, problems, warnings } = syntax::parse(text);
        Self { file, entries, problems, warnings, ..Self::default() }
    }

    /// The last value of a key, unless that is empty.
    pub fn text<'a>(&mut self, section: impl Into<Section<'a>>, key: &'static str) -> Option<String> {
        let (line, value) = self.take_last(section.into(), key)?;
        if value.is_none() {
            self.problems.push((line, format!("{key} needs `=` and a value")));
        }
        value.filter(|value| !value.is_empty())
    }

    /// Whether a key has a value. This finds no fault with it, so it suits another component's key.
    pub fn has<'a>(&mut self, section: impl Into<Section<'a>>, key: &'static str) -> bool {
        self.find(section.into(), key)
            .pop()
            .and_then(|(_, value)| value)
            .is_some_and(|value| !value.is_empty())
    }

    /// Whether a key's last entry has nothing after its `=`. For some keys, that switches their default off.
    pub fn is_empty<'a>(&mut self, section: impl Into<Section<'a>>, key: &'static str) -> bool {
        self.find(section.into(), key).pop().is_some_and(|(_, value)| value.as_deref() == Some(""))
    }

    /// Every value of a key that may be repeated. A bare key clears those before it.
    pub fn list<'a>(&mut self, section: impl Into<Section<'a>>, key: &'static str) -> Vec<String> {
        let section = section.into();
        let found = self.find(section, key);
        let mut values: Vec<_> = found.into_iter().rev().map_while(|(_, value)| value).collect();
        values.retain(|value| !value.is_empty());
        values.reverse();
        self.used.insert(name_of(section, key), values.len());
        values
    }

    /// A boolean. A bare key is true.
    pub fn flag<'a>(&mut self, section: impl Into<Section<'a>>, key: &'static str) -> Option<bool> {
        let (line, value) = self.take_last(section.into(), key)?;
        match value.map(|value| value.to_ascii_lowercase()).as_deref() {
            None | Some("true" | "yes" | "on" | "1") => Some(true),
            Some("false" | "no" | "off" | "0") => Some(false),
            Some(_) => {
                self.problems.push((line, format!("{key} must be true or false")));
                None
            }
        }
    }

    /// The subsections of `[section "…"]`, in the order of their first keys.
    pub fn subsections(&self, section: &str) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let entries = self.entries.iter().filter(|entry| entry.section.eq_ignore_ascii_case(section));
        entries
            .filter_map(|entry| entry.subsection.clone())
            .filter(|name| seen.insert(name.clone()))
            .collect()
    }

    /// Marks keys that other components read, so that they are not taken for typing errors.
    pub fn ignore(&mut self, section: &str, keys: &[&'static str]) {
        self.known.extend(keys.iter().map(|&key| (section.to_owned(), key)));
    }

    /// Leaves it to the caller to [declare](Setup::declare_key) the keys that it has read in this section, since
    /// other files can give them too.
    pub fn declare_elsewhere(&mut self, section: &str) {
        self.used.retain(|name, _| !name.starts_with(&format!("[{section}] ")));
    }

    /// Records a mistake, at the key's line if the file has that key.
    pub fn reject<'a>(
        &mut self,
        section: impl Into<Section<'a>>,
        key: &'static str,
        problem: impl fmt::Display,
    ) {
        let section = section.into();
        let entry = self.find(section, key).pop();
        self.problems.push(match entry {
            Some((line, _)) => (line, format!("{key} {problem}")),
            None => (0, format!("{} {problem}", name_of(section, key))),
        });
    }

    /// Hands the keys and the warnings to `setup`, and fails with every problem if there is one.
    pub fn finish(mut self, setup: &mut Setup) -> Result<(), SetupError> {
        self.declare_keys(setup);
        let near_misses: Vec<_> = self.entries.iter().filter_map(|entry| self.near_miss(entry)).collect();
        self.warnings.extend(near_misses);
        for warning in locate(&self.file, self.warnings) {
            setup.warn(warning);
        }
        if self.problems.is_empty() {
            Ok(())
        } else {
            Err(SetupError::Invalid(locate(&self.file, self.problems)))
        }
    }

    fn declare_keys(&self, setup: &mut Setup) {
        for entry in self.entries.iter().filter(|entry| entry.value.as_deref() != Some("")) {
            let section = Section(&entry.section, entry.subsection.as_deref());
            setup.declare_key(name_of(section, &entry.key), KeyKind::Unused);
        }
        for (name, &count) in &self.used {
            for number in 1..=count {
                let name = if number == 1 { name.clone() } else { format!("{name} (value {number})") };
                setup.declare_key(name, KeyKind::Setting);
            }
        }
    }

    /// The line and the value of a key's last entry.
    fn take_last(&mut self, section: Section, key: &'static str) -> Option<(usize, Option<String>)> {
        let (line, value) = self.find(section, key).pop()?;
        if value.as_deref() != Some("") {
            self.used.insert(name_of(section, key), 1);
        }
        Some((line, value))
    }

    fn find(
        &mut self,
        Section(section, subsection): Section,
        key: &'static str,
    ) -> Vec<(usize, Option<String>)> {
        if !self.known.iter().any(|known| known.0 == section && known.1 == key) {
            self.ignore(section, &[key]);
        }
        let entries = self.entries.iter().filter(|entry| {
            entry.section.eq_ignore_ascii_case(section)
                && entry.subsection.as_deref() == subsection
                && entry.key.eq_ignore_ascii_case(key)
        });
        entries.map(|entry| (entry.line, entry.value.clone())).collect()
    }

    /// A warning about a key that resembles a known one, and is probably meant as it. Unknown keys are otherwise
    /// ignored, as in Go.
    fn near_miss(&self, entry: &Entry) -> Option<LineMessage> {
        let distance = |a: &str, b: &str| match a.len().abs_diff(b.len()) {
            gap @ 3.. => gap,
            _ => strsim::osa_distance(&a.to_ascii_lowercase(), &b.to_ascii_lowercase()),
        };
        let (gap, section, key) = self
            .known
            .iter()
            .map(|(section, key)| {
                (distance(section, &entry.section) + distance(key, &entry.key), section, key)
            })
            .min()?;
        if !(1..=2).contains(&gap) {
            return None;
        }
        let given = format!("[{}] {}", entry.section, entry.key);
        Some((entry.line, format!("{given} is unknown and ignored; did you mean [{section}] {key}?")))
    }
}

fn name_of(section: Section, key: &str) -> String {
    match section {
        Section(name, None) => format!("[{name}] {key}"),
        Section(name, Some(sub)) => format!("[{name} {sub:?}] {key}"),
    }
}

fn locate(file: &str, mut messages: Vec<LineMessage>) -> Vec<String> {
    const MOST_SHOWN: usize = 50;
    messages.sort();
    let hidden = messages.len().saturating_sub(MOST_SHOWN);
    messages.truncate(MOST_SHOWN);
    if hidden > 0 {
        messages.push((0, format!("and {hidden} more")));
    }
    let located = messages.into_iter().map(|message| match message {
        (0, text) => format!("{file}: {text}"),
        (line, text) => format!("{file}:{line}: {text}"),
    });
    located.collect()
}
