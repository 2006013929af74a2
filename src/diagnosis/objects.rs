//! Reading lists from the API server.

use kube::{Client, Resource, core::params::ListParams};
use serde::{Deserialize, de::DeserializeOwned};

use crate::kubernetes::client::{ApiError, Collection, DEADLINE};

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

/// Every object of a kind, in one namespace or in all.
pub async fn all<K>(client: &Client, namespace: Option<&str>) -> Result<Vec<K>, ApiError>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    list(client, &Collection::of::<K>(namespace), ListParams::default()).await
}

/// Every page. `T` may be any part of the listed kind.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    collection: &Collection,
    selectors: ListParams,
) -> Result<Vec<T>, ApiError> {
    let (mut items, mut parameters) = (Vec::new(), selectors.limit(250));
    loop {
        let page: Page<T> = collection.list(&parameters).send(client, DEADLINE * 3).await?;
        items.extend(page.items);
        if page.metadata.r#continue.is_empty() {
            return Ok(items);
        }
        parameters = parameters.continue_token(&page.metadata.r#continue);
    }
}
