//! Lists servers by name. A pattern that a cloud misreads gives an empty list and no error, so an
//! empty list proves nothing until the same form has found a server that is known to exist.

use std::sync::OnceLock;

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;

use crate::{
    api::{Api, Failure, Request},
    limits::CALLS_AT_ONCE,
    patterns::PatternForm,
    server::{Server, servers},
};

/// How many servers are listed to find one whose name begins with a letter.
const SAMPLES: usize = 10;

#[derive(Default)]
pub struct NameFilter {
    proven: OnceLock<PatternForm>,
}

impl NameFilter {
    /// The cheapest form that finds every spelling of a name in this cloud.
    pub async fn proven_form(&self, api: &Api) -> Result<PatternForm, Failure> {
        if let Some(&form) = self.proven.get() {
            return Ok(form);
        }
        let samples: Vec<Server> = api.list(&servers().with("limit", SAMPLES), |_| true).await?;
        if samples.is_empty() {
            // In an empty project every form gives the true answer, and none can be proven.
            return Ok(PatternForm::Compact);
        }
        let begins_with_letter =
            |server: &&Server| server.name.starts_with(|c: char| c.is_ascii_alphabetic());
        let Some(sample) = samples.iter().find(begins_with_letter) else { return Ok(PatternForm::Single) };

        let in_other_case: String = sample.name.chars().map(swap_case).collect();
        for form in [PatternForm::Compact, PatternForm::AnyCase] {
            let patterns = form.patterns([in_other_case.as_str(), "no-such-server"]);
            let listed = list_unless_refused(api, &servers(), patterns).await?.unwrap_or_default();
            if listed.iter().any(|server| server.id == sample.id) {
                return Ok(*self.proven.get_or_init(|| form));
            }
        }
        // This is not remembered, since the sample may merely have been deleted.
        Ok(PatternForm::Single)
    }
}

pub async fn list(api: &Api, request: &Request, patterns: Vec<String>) -> Result<Vec<Server>, Failure> {
    let list =
        |pattern: String| async move { api.list(&request.clone().with("name", pattern), |_| false).await };
    stream::iter(patterns).map(list).buffer_unordered(CALLS_AT_ONCE).try_concat().await
}

/// Like [`list`], but gives `None` if a gateway or a database refuses a pattern, which leaves the slower ways.
pub async fn list_unless_refused(
    api: &Api,
    request: &Request,
    patterns: Vec<String>,
) -> Result<Option<Vec<Server>>, Failure> {
    match list(api, request, patterns).await {
        Err(Failure { status: Some(StatusCode::BAD_REQUEST | StatusCode::URI_TOO_LONG), .. }) => Ok(None),
        listed => listed.map(Some),
    }
}

fn swap_case(c: char) -> char {
    if c.is_ascii_lowercase() { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() }
}
