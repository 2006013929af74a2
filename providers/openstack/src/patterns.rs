//! Nova's `name` filter is a regular expression, so one list can ask for many names. A pattern
//! may match too much, since the results are compared again.

use std::collections::BTreeSet;

use ccm_provider::matching::without_domain;

/// Once encoded. Common proxies refuse request lines over 8 KiB.
const LONGEST_PATTERN: usize = 6000;
/// Nova's limit on a server's name.
const LONGEST_NAME: usize = 255;

/// Patterns for these names, under any domain.
pub fn exact<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    patterns(names, |c| if c.is_ascii_alphanumeric() || c == '-' { c.into() } else { ".".into() })
}

/// Patterns for the server names from which cloud-init would make these host names.
pub fn altered<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    patterns(names, |c| match c {
        '0'..='9' => c.into(),
        // Whether the filter ignores case depends on Nova's database.
        _ if c.is_ascii_alphabetic() => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        _ => "[^0-9a-zA-Z]".into(),
    })
}

fn patterns<'a>(names: impl IntoIterator<Item = &'a str>, translate: fn(char) -> String) -> Vec<String> {
    let stems = names.into_iter().map(without_domain).filter(|stem| (1..=LONGEST_NAME).contains(&stem.len()));
    let alternatives: BTreeSet<String> = stems.map(|stem| stem.chars().map(translate).collect()).collect();
    let mut groups: Vec<(usize, Vec<String>)> = Vec::new();
    for alternative in alternatives {
        let length =
            url::form_urlencoded::byte_serialize(alternative.as_bytes()).map(str::len).sum::<usize>()
                + "%7C".len();
        match groups.last_mut().filter(|(used, _)| used + length <= LONGEST_PATTERN) {
            Some((used, group)) => {
                *used += length;
                group.push(alternative);
            }
            None => groups.push((length, vec![alternative])),
        }
    }
    groups.into_iter().map(|(_, group)| format!("^({})([.].*)?$", group.join("|"))).collect()
}
