//! Finds the annotations that were meant for this controller and that it does not know, and guesses at what each
//! was meant to be.

use std::collections::BTreeSet;

use ccm_provider::load_balancer::{Oversized, Service};
use strsim::{levenshtein, normalized_levenshtein};

use super::annotations::{CERTIFICATE, INTERNAL, PREFIX, SOURCE_RANGES, means_no};

/// A key without our prefix is taken for a known one within this many edits, as when `beta.` is left out.
const MOST_EDITS: usize = 5;
/// The like limit for a name without its prefix.
const MOST_EDITS_OF_A_NAME: usize = 2;

/// The share of a name that must be right for a guess to be worth showing.
const LEAST_LIKENESS: f64 = 0.4;

/// The settings that make a Service less exposed, each with the words that ask for it.
const PROTECTIONS: [(&str, &[&str]); 3] = [
    (INTERNAL, &["internal", "private"]),
    (SOURCE_RANGES, &["source-range", "sourcerange", "source_range", "cidr", "allowlist", "whitelist"]),
    (CERTIFICATE, &["tls", "ssl", "cert", "https"]),
];

/// The names that guides give for the spec's field `loadBalancerIP`.
const NAMES_OF_THE_IP: [&str; 3] = ["loadbalancerip", "load-balancer-ip", "floating-ip"];

pub struct Unknown {
    pub message: String,
    /// The key of the protection that the annotation plainly asks for.
    pub protection: Option<&'static str>,
}

pub fn find(service: &Service, known: &BTreeSet<String>) -> Vec<Unknown> {
    let unread = service.oversized.iter().filter_map(|oversized| match oversized {
        Oversized::Annotation(key) => Some((key, true)),
        _ => None,
    });
    let read = service.annotations.iter().map(|(key, value)| (key, !means_no(value)));
    let mut found = Vec::new();
    for (key, is_on) in read.chain(unread) {
        if known.contains(key) || !is_meant_for_us(&key.to_ascii_lowercase(), known) {
            continue;
        }
        let name = name_of(key).to_ascii_lowercase();
        let protection = protection_of(&name);
        let meant = match protection {
            None if NAMES_OF_THE_IP.contains(&name.as_str()) => Some("the field spec.loadBalancerIP"),
            None => nearest(&name, known),
            some => some,
        };
        let guess = meant.map(|meant| format!(" (did you mean {meant}?)")).unwrap_or_default();
        let message = format!("the annotation {key} is unknown{guess}");
        found.push(Unknown { message, protection: if is_on { protection } else { None } });
    }
    found
}

fn is_meant_for_us(key: &str, known: &BTreeSet<String>) -> bool {
    // These two names are long enough to be ours under any prefix, or none.
    let has_our_name = [INTERNAL, SOURCE_RANGES].map(name_of).contains(&name_of(key));
    key.starts_with(PREFIX) || has_our_name || known.iter().any(|other| is_near(key, other))
}

fn name_of(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or(key)
}

fn is_near(key: &str, other: &str) -> bool {
    key.len().abs_diff(other.len()) <= MOST_EDITS && levenshtein(key, other) <= MOST_EDITS
}

fn protection_of(name: &str) -> Option<&'static str> {
    let is_misspelled = |word: &str| word.len() > 6 && levenshtein(name, word) <= MOST_EDITS_OF_A_NAME;
    let fits = |(key, words): &(&str, &[&str])| {
        is_near(name, name_of(key)) || words.iter().any(|word| name.contains(word) || is_misspelled(word))
    };
    PROTECTIONS.into_iter().find(fits).map(|(key, _)| key)
}

fn nearest<'a>(name: &str, known: &'a BTreeSet<String>) -> Option<&'a str> {
    let likeness = known.iter().map(|key| (normalized_levenshtein(name, name_of(key)), key.as_str()));
    let (likeness, key) = likeness.max_by(|one, other| one.0.total_cmp(&other.0))?;
    if likeness >= LEAST_LIKENESS { Some(key) } else { None }
}
