//! Label selectors, in kubectl's syntax. They are applied here and not by the API server, because
//! a node outside the selector still holds its instance.

use std::str::FromStr;

use ccm_provider::labels::{is_valid_key, is_valid_value};

use super::Labels;

#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug)]
struct Requirement {
    key: String,
    /// The values that match. `None` stands for any value.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            let is_listed =
                |value| values.as_ref().is_none_or(|values| values.iter().any(|listed| listed == value));
            labels.get(key).is_some_and(is_listed) != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            let forms = "key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)";
            requirement(term.trim()).ok_or_else(|| format!("{term:?} is not {forms}"))
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, values, negated) = if let Some((head, set)) = term.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let negated = match operator {
            "in" => false,
            "notin" => true,
            _ => return None,
        };
        (key, Some(set.strip_suffix(')')?), negated)
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Some(value), true)
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Some(value), false)
    } else if let Some(key) = term.strip_prefix('!') {
        (key, None, true)
    } else {
        (term, None, false)
    };
    let values: Option<Vec<_>> =
        values.map(|values| values.split(',').map(|value| value.trim().to_owned()).collect());
    let is_valid = is_valid_key(key.trim()) && values.iter().flatten().all(|value| is_valid_value(value));
    if !is_valid {
        return None;
    }
    Some(Requirement { key: key.trim().to_owned(), values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let labels = [("a.io/pool", "web"), ("role", "")].into_iter().collect();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in
            ["", "role", "role=", "!edge", "edge!=1", "a.io/pool == web", "a.io/pool in (db, web),role"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["rol", "!role", "a.io/pool=we", "a.io/pool notin (web)", "role,edge"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["a,", "=b", "a=b=c", "a in (b", "a of (b)", "a b", "!a=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
