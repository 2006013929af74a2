//! Nova's `name` filter is a regular expression, so one list can ask for many names. A pattern
//! may match too much, since the results are compared again.
//!
//! On MySQL and MariaDB, Nova escapes each `|`. So names are not alternatives but optional groups,
//! as in `^(a)?(b)?([.].*)?$`, in the POSIX syntax that all of Nova's databases share.

use std::collections::BTreeSet;

use ccm_provider::matching::without_domain;

/// The longest pattern, once it is encoded. Common proxies refuse request lines over 8 KiB.
const LONGEST_PATTERN: usize = 6500;
/// Nova's limit on a server's name.
const LONGEST_NAME: usize = 255;

/// A way to write names as a pattern. Each asks for names under any domain, and with any character for a separator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatternForm {
    /// Hundreds of names a call. It finds another case only if the database ignores case, as MySQL's does.
    Compact,
    /// Dozens of names a call, with each letter in both cases.
    AnyCase,
    /// One name a call, which asks no more of a cloud than the Go controller does.
    Single,
}

impl PatternForm {
    pub fn patterns<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let stems =
            names.into_iter().map(without_domain).filter(|stem| (1..=LONGEST_NAME).contains(&stem.len()));
        let spellings: BTreeSet<String> = stems.map(|stem| self.spell(stem)).collect();
        let bodies = match self {
            Self::Single => spellings.into_iter().collect(),
            Self::Compact | Self::AnyCase => join_as_groups(spellings),
        };
        bodies.into_iter().map(|body| format!("^{body}([.].*)?$")).collect()
    }

    fn spell(self, stem: &str) -> String {
        let spell = |c: char| match c {
            _ if !c.is_ascii_alphanumeric() => ".".into(),
            _ if c.is_ascii_digit() || self == Self::Compact => c.to_string(),
            _ => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        };
        stem.chars().map(spell).collect()
    }
}

fn join_as_groups(spellings: BTreeSet<String>) -> Vec<String> {
    let mut bodies = Vec::<String>::new();
    let mut room = 0;
    for spelling in spellings {
        let group = format!("({spelling})?");
        let length: usize = url::form_urlencoded::byte_serialize(group.as_bytes()).map(str::len).sum();
        match bodies.last_mut() {
            Some(body) if length <= room => body.push_str(&group),
            _ => {
                bodies.push(group);
                room = LONGEST_PATTERN;
            }
        }
        room = room.saturating_sub(length);
    }
    bodies
}
