//! Reading objects from the API server.

use k8s_openapi::api::core::v1::Service;
use kube::{Client, Resource, ResourceExt, core::params::ListParams};
use serde::de::DeserializeOwned;

use crate::kubernetes::client::{ApiError, Collection, Pages};

/// Every object of a kind, in one namespace or in all.
pub async fn all<K>(client: &Client, namespace: Option<&str>) -> Result<Vec<K>, ApiError>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    list(client, &Collection::of::<K>(namespace), ListParams::default()).await
}

/// Reads every page of a list. `T` may be any part of the listed kind.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    collection: &Collection,
    selectors: ListParams,
) -> Result<Vec<T>, ApiError> {
    let mut items = Vec::new();
    let mut pages = Pages::new(client, collection, selectors);
    loop {
        let mut page = pages.next_despite_throttling().await?;
        items.append(&mut page.items);
        if page.is_last() {
            return Ok(items);
        }
    }
}

/// Whether a Service has the load balancer finalizer. A service controller sets it as soon as it starts on a
/// Service, and only such a controller removes it.
pub fn has_finalizer(service: &Service) -> bool {
    service.finalizers().iter().any(|finalizer| finalizer == "service.kubernetes.io/load-balancer-cleanup")
}

pub fn qualified_name(service: &Service) -> String {
    format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any())
}
