//! Reading lists from the API server.

use kube::{Client, Resource, core::params::ListParams};
use serde::de::DeserializeOwned;

use crate::kubernetes::client::{ApiError, Collection, Pages};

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
    let (mut items, mut pages) = (Vec::new(), Pages::new(client, collection, selectors));
    loop {
        let mut page = pages.next_despite_throttling().await?;
        items.append(&mut page.items);
        if page.is_last() {
            return Ok(items);
        }
    }
}
