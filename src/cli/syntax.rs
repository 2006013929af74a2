//! Splits arguments into flags and words, by the rules of Go's pflag.

use super::{
    table::{self, Kind},
    values::GivenFlags,
};

pub fn split(arguments: impl IntoIterator<Item = String>) -> GivenFlags {
    let mut given = GivenFlags::default();
    // Templates leave empty arguments behind.
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next() {
        if argument == "--" {
            given.words.extend(arguments.by_ref().filter(|word| !word.is_empty()));
        }
        let Some((name, inline)) = name_and_value(&argument) else {
            if !argument.is_empty() && argument != "--" {
                given.words.push(argument);
            }
            continue;
        };
        let is_well_formed = argument.starts_with("--") || short_name(&argument).is_some();
        let flag = if is_well_formed { table::find(name) } else { None };
        let Some(flag) = flag else {
            given.problems.push(unknown(argument.split('=').next().unwrap_or_default(), name));
            // What follows is probably its value, and no second mistake.
            arguments.next_if(|next| inline.is_none() && !next.starts_with('-'));
            continue;
        };
        match inline.map(str::to_owned) {
            Some(value) => given.set(flag, value),
            None if flag.kind == Kind::Switch => given.set(flag, "true".into()),
            None => match arguments.next() {
                Some(value) => given.set(flag, value),
                None => given.problems.push(format!("--{name} needs a value")),
            },
        }
    }
    given
}

fn name_and_value(argument: &str) -> Option<(&str, Option<&str>)> {
    if let Some(short) = short_name(argument) {
        return Some(short);
    }
    let text =
        argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')).filter(|text| !text.is_empty())?;
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))))
}

/// The long name and the value of a short flag, such as `-v=2`, `-v 2` or `-v2`.
fn short_name(argument: &str) -> Option<(&'static str, Option<&str>)> {
    [("-v", "v"), ("-h", "help"), ("-o", "output")].into_iter().find_map(|(short, name)| {
        let rest = argument.strip_prefix(short)?;
        if rest.is_empty() {
            return Some((name, None));
        }
        Some((name, Some(rest.strip_prefix('=').unwrap_or(rest))))
    })
}

fn unknown(written: &str, name: &str) -> String {
    let closest = table::all().map(|flag| (strsim::osa_distance(flag.name, name), flag.name)).min();
    match closest {
        Some((distance, known)) if distance <= (name.len() / 4).min(3) => {
            format!("unknown flag {written}; did you mean --{known}?")
        }
        _ => format!("unknown flag {written}; see --help"),
    }
}
