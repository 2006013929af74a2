//! Reading lists from the API server.

use kube::Client;
use serde::{Deserialize, de::DeserializeOwned};

use crate::kubernetes::client::{ApiError, Call, DEADLINE};

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    metadata: PageMetadata,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default)]
    r#continue: String,
}

/// `path` may have a query string.
pub async fn list<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Vec<T>, ApiError> {
    let separator = if path.contains('?') { '&' } else { '?' };
    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        // The token is URL-safe base64.
        let call = Call::get(format!("{path}{separator}limit=250&continue={token}"));
        let page: Page<T> = call.send(client, DEADLINE * 3).await?;
        items.extend(page.items);
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok(items);
        }
    }
}
