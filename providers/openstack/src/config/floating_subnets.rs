//! Which subnets a floating IP may come from.

use regex_lite::{Regex, RegexBuilder};

/// The limits on a pattern. A match takes memory for each group in each state of the compiled pattern, so all three
/// are bounded.
const LONGEST_PATTERN: usize = 255;
const MOST_GROUPS: usize = 16;
const LARGEST_COMPILED_PATTERN: usize = 32 << 10;

#[derive(Clone, Debug)]
pub enum FloatingSubnets {
    Id(String),
    Matching { name: Option<NamePattern>, tags: Option<TagPattern> },
}

#[derive(Clone, Debug)]
pub struct NamePattern {
    regex: Regex,
    is_negated: bool,
}

#[derive(Clone, Debug)]
pub struct TagPattern {
    tags: Vec<String>,
    needs_all: bool,
    is_negated: bool,
}

impl FloatingSubnets {
    /// The subnets that these settings choose, if any is set. Fails with what is wrong with the name's pattern.
    pub fn new(
        id: Option<String>,
        name: Option<String>,
        tags: Option<String>,
    ) -> Result<Option<Self>, String> {
        Ok(match (id, name, tags) {
            (Some(id), ..) => Some(Self::Id(id)),
            (None, None, None) => None,
            (None, name, tags) => Some(Self::Matching {
                name: name.as_deref().map(NamePattern::new).transpose()?,
                tags: tags.as_deref().map(TagPattern::new),
            }),
        })
    }

    pub fn include(&self, id: &str, name: &str, tags: &[String]) -> bool {
        match self {
            Self::Id(wanted) => id == wanted,
            Self::Matching { name: by_name, tags: by_tags } => {
                by_name.as_ref().is_none_or(|pattern| pattern.regex.is_match(name) != pattern.is_negated)
                    && by_tags.as_ref().is_none_or(|pattern| pattern.matches(tags))
            }
        }
    }
}

impl NamePattern {
    fn new(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST_PATTERN {
            return Err(format!("is longer than the limit of {LONGEST_PATTERN} bytes"));
        }
        let (is_negated, text) = strip(text, '!');
        let expression = match strip(text, '~') {
            (true, expression) => expression.to_owned(),
            (false, glob) if glob.contains(['[', '{']) => {
                return Err(
                    "may hold only the wildcards * and ?; start it with ~ for a regular expression".into()
                );
            }
            (false, glob) => regex_lite::escape(glob).replace(r"\*", ".*").replace(r"\?", "."),
        };
        let built =
            RegexBuilder::new(&format!("^(?:{expression})$")).size_limit(LARGEST_COMPILED_PATTERN).build();
        let regex = built.map_err(|error| format!("is no regular expression that can be used: {error}"))?;
        // The whole match counts as a group too.
        if regex.captures_len() > MOST_GROUPS + 1 {
            return Err(format!("has more than the limit of {MOST_GROUPS} groups"));
        }
        Ok(Self { regex, is_negated })
    }
}

impl TagPattern {
    fn new(text: &str) -> Self {
        let (is_negated, text) = strip(text, '!');
        let (needs_all, text) = strip(text, '&');
        Self { tags: text.split(',').map(|tag| tag.trim().to_owned()).collect(), needs_all, is_negated }
    }

    fn matches(&self, present: &[String]) -> bool {
        let mut found = self.tags.iter().map(|tag| present.contains(tag));
        let matches = if self.needs_all { found.all(|found| found) } else { found.any(|found| found) };
        matches != self.is_negated
    }
}

fn strip(text: &str, prefix: char) -> (bool, &str) {
    text.strip_prefix(prefix).map_or((false, text), |rest| (true, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tags_select_as_documented() {
        let include = |name: Option<&str>, tags: Option<&str>| {
            let subnets = FloatingSubnets::new(None, name.map(Into::into), tags.map(Into::into));
            subnets.unwrap().unwrap().include("id", "ext.1", &["a".into(), "b".into()])
        };
        let names = ["ext*", "ext.?", "ext", "e.t.1", "!ext*", "~e.t.[0-9]", "~ext|x", "!~x.*"];
        assert_eq!(
            names.map(|name| include(Some(name), None)),
            [true, true, false, false, false, true, false, true]
        );
        let tags = ["a, c", "c", "&a,b", "&a,c", "!a,c", "!c", "!&a,c"];
        assert_eq!(tags.map(|tags| include(None, Some(tags))), [true, false, true, false, false, true, true]);
        assert!(!include(Some("ext*"), Some("c")));
        for bad in ["~(", "ext[12]"] {
            assert!(FloatingSubnets::new(None, Some(bad.into()), None).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pattern_that_would_be_costly_is_refused() {
        let problem =
            |pattern: String| FloatingSubnets::new(None, Some(pattern), None).err().unwrap_or_default();
        assert!(problem(format!("~{}(a{{300}}){{300}}", "()".repeat(100))).contains("size limit"));
        assert!(problem("~((?:){4000000000}){4000000000}".into()).contains("size limit"));
        assert!(problem(format!("~{}", "()".repeat(17))).contains("limit of 16 groups"));
        assert!(problem("a".repeat(256)).contains("limit of 255 bytes"));
        assert_eq!([problem("*".repeat(255)), problem(format!("~{}", "(a|b)".repeat(16)))], ["", ""]);
    }
}
