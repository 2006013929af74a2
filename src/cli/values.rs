//! The flags that were given, read as their types.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use super::table::{self, Flag, Kind, Role};

/// The longest duration that a flag takes. Anything longer is a typing error, and would overflow a deadline.
const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// The flags and words of one command line, and the problems found so far in reading them.
#[derive(Debug, Default)]
pub struct GivenFlags {
    values: BTreeMap<&'static str, Vec<String>>,
    /// Arguments that are not flags.
    pub words: Vec<String>,
    pub problems: Vec<String>,
}

impl GivenFlags {
    pub fn set(&mut self, flag: &'static Flag, value: String) {
        let expected = match flag.kind {
            Kind::Switch if !["version", "help"].contains(&flag.name) && switch(&value).is_none() => {
                "true or false"
            }
            Kind::Number if !value.parse::<f64>().is_ok_and(f64::is_finite) => "a number",
            Kind::Duration if duration(&value).is_none() => {
                "a duration such as 90s or 1m30s, of at most a year"
            }
            _ => return self.values.entry(flag.name).or_default().push(value),
        };
        self.problems.push(format!("--{}={value:?} is not {expected}", flag.name));
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// The last value or the default, unless that is empty.
    pub fn text(&self, name: &str) -> Option<String> {
        let last = self.values.get(name).and_then(|values| values.last()).map(String::as_str);
        Some(last.unwrap_or_else(|| default(name)).to_owned()).filter(|value| !value.is_empty())
    }

    pub fn switch(&self, name: &str) -> bool {
        self.text(name).and_then(|value| switch(&value)).unwrap_or(false)
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        duration(&self.text(name)?)
    }

    pub fn positive_duration(&mut self, name: &str) -> Duration {
        let value = self.duration(name).unwrap_or_default();
        if value < Duration::from_millis(1) {
            self.problems.push(format!("--{name} must be at least 1ms"));
        }
        value
    }

    pub fn parsed<T: FromStr>(&mut self, name: &str, expected: &str) -> Option<T> {
        let value = self.text(name)?;
        let parsed = value.parse().ok();
        if parsed.is_none() {
            self.problems.push(format!("--{name}={value:?} is not {expected}"));
        }
        parsed
    }

    pub fn choice(&mut self, name: &str, choices: &[&str]) -> Option<String> {
        let value = self.text(name)?;
        if !choices.contains(&value.as_str()) {
            self.problems.push(format!("--{name}={value:?} is not one of: {}", choices.join(", ")));
        }
        Some(value)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let joined =
            self.values.get(name).map_or_else(|| default(name).to_owned(), |values| values.join(","));
        joined.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// Each of these flags that was given, with each of its values.
    pub fn among(&self, flags: impl Iterator<Item = &'static Flag>) -> Vec<(&'static str, String)> {
        let mut given = Vec::new();
        for flag in flags {
            for value in self.values.get(flag.name).into_iter().flatten() {
                given.push((flag.name, value.clone()));
            }
        }
        given
    }

    /// One line for each flag that was repeated or does nothing.
    pub fn notes(&self, is_serving: bool) -> Vec<String> {
        let mut notes = Vec::new();
        for (flag, values) in table::all().filter_map(|flag| Some((flag, self.values.get(flag.name)?))) {
            let name = flag.name;
            if flag.role == Role::NoEffect || (flag.role == Role::Unsupported && !is_serving) {
                notes.push(format!("--{name} is accepted for compatibility and has no effect"));
            } else if let [_, .., last] = values.as_slice()
                && flag.kind != Kind::List
            {
                notes.push(format!(
                    "--{name} is given {} times; the last value, {last:?}, is used",
                    values.len()
                ));
            }
        }
        notes
    }
}

fn default(name: &str) -> &'static str {
    debug_assert!(table::find(name).is_some(), "--{name} is not in the table");
    table::find(name).map_or("", |flag| flag.default)
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    // kube's parser also takes nothing at all, stray signs, a last number with no unit, and
    // numbers too large for it.
    let is_plain = text.trim_start_matches('+').starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && text.ends_with(char::is_alphabetic)
        && text.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 12);
    if !is_plain {
        return None;
    }
    let parsed: kube::core::Duration = text.parse().ok()?;
    Some(Duration::from(parsed)).filter(|&duration| duration <= LONGEST_DURATION)
}
