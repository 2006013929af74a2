//! Chooses endpoints from Keystone's catalog.

use openstack::session::ServiceType;
use reqwest::Url;
use serde::Deserialize;

use super::Service;
use crate::config::Account;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CatalogEntry {
    r#type: Option<String>,
    endpoints: Vec<Endpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> Option<&str> {
        self.region_id.as_deref().or(self.region.as_deref())
    }

    fn is_in(&self, region: &str) -> bool {
        self.region.as_deref() == Some(region) || self.region_id.as_deref() == Some(region)
    }
}

/// The region in use, and the others that offer Nova. Without a setting, the first is used.
pub fn regions<'a>(catalog: &'a [CatalogEntry], account: &'a Account) -> (Option<&'a str>, Vec<&'a str>) {
    let usable = offered(catalog, Service::Nova).filter(|endpoint| endpoint.interface == account.interface);
    let in_use = account.region.as_deref().or_else(|| usable.clone().next()?.region());
    let mut others: Vec<_> =
        usable.filter_map(Endpoint::region).filter(|&name| Some(name) != in_use).collect();
    others.sort_unstable();
    others.dedup();
    (in_use, others)
}

pub fn endpoint(catalog: &[CatalogEntry], account: &Account, service: Service) -> Result<Url, String> {
    let Account { region, interface, .. } = account;
    let kind = service.catalog_type();
    let mut usable = offered(catalog, service).filter(|endpoint| endpoint.interface == *interface);
    // Each service must be that of Nova's region, also when no region is set.
    let in_use = regions(catalog, account).0;
    let in_region = in_use.and_then(|name| usable.clone().find(|endpoint| endpoint.is_in(name)));
    let anywhere = if region.is_none() { usable.next() } else { None };
    let Some(endpoint) = in_region.or(anywhere) else {
        let describe =
            |other: &Endpoint| format!("{} in {}", other.interface, other.region().unwrap_or("no region"));
        return Err(format!(
            "the catalog has no {interface} {kind} endpoint in {}, only [{}]; check region, os-endpoint-type and the project",
            region.as_deref().unwrap_or("any region"),
            offered(catalog, service).map(describe).collect::<Vec<_>>().join(", ")
        ));
    };
    let base = endpoint.url.trim_end_matches('/');
    let version = service.version();
    let major = version.split('.').next().unwrap_or(version);
    let has_version = base.split('/').skip(3).any(|segment| segment.starts_with(major));
    let url = if has_version { Url::parse(base) } else { Url::parse(&format!("{base}/{version}")) };
    url.map_err(|error| format!("the catalog's {kind} endpoint {base:?} is no URL: {error}"))
}

fn offered(catalog: &[CatalogEntry], service: Service) -> impl Iterator<Item = &Endpoint> + Clone {
    let is_wanted = move |entry: &&CatalogEntry| entry.r#type.as_deref() == Some(service.catalog_type());
    catalog.iter().filter(is_wanted).flat_map(|entry| &entry.endpoints)
}
