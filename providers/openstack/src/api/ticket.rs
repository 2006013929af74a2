//! A token and its catalog, in the shape that the `openstack` crate's session takes. The crate's
//! own authentication cannot use a trust or recover from a revoked token.

use ccm_provider::async_trait;
use openstack::{EndpointFilters, Error, ErrorKind, auth::AuthType, session::ServiceType};
use reqwest::{Client, RequestBuilder, Url, header::HeaderValue};
use serde::Deserialize;

use crate::config::Account;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Nova,
    Neutron,
}

impl ServiceType for Service {
    fn catalog_type(&self) -> &'static str {
        match self {
            Self::Nova => "compute",
            Self::Neutron => "network",
        }
    }

    fn version_discovery_supported(&self) -> bool {
        false
    }
}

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

#[derive(Debug)]
pub struct Ticket {
    token: HeaderValue,
    nova: Result<Url, String>,
    neutron: Result<Url, String>,
}

impl Ticket {
    pub fn new(mut token: HeaderValue, catalog: &[CatalogEntry], account: &Account) -> Self {
        // Keeps it out of `Debug`.
        token.set_sensitive(true);
        Self {
            token,
            nova: endpoint(catalog, account, Service::Nova, "v2.1"),
            neutron: endpoint(catalog, account, Service::Neutron, "v2.0"),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.nova.is_ok() && self.neutron.is_ok()
    }
}

fn endpoint(
    catalog: &[CatalogEntry],
    account: &Account,
    service: Service,
    version: &str,
) -> Result<Url, String> {
    let Account { region, interface, .. } = account;
    let kind = service.catalog_type();
    let offered = catalog
        .iter()
        .filter(|entry| entry.r#type.as_deref() == Some(kind))
        .flat_map(|entry| &entry.endpoints);
    let fits = |e: &&Endpoint| {
        e.interface == *interface && (region.is_none() || e.region == *region || e.region_id == *region)
    };
    let Some(endpoint) = offered.clone().find(fits) else {
        let others: Vec<_> = offered
            .map(|e| format!("{} in {}", e.interface, e.region_id.as_deref().unwrap_or("no region")))
            .collect();
        return Err(format!(
            "the catalog has no {interface} {kind} endpoint in {}, only [{}]; check region, os-endpoint-type and the project",
            region.as_deref().unwrap_or("any region"),
            others.join(", ")
        ));
    };
    let base = endpoint.url.trim_end_matches('/');
    let has_version = base.split('/').skip(3).any(|segment| segment.starts_with("v2"));
    let url = if has_version { Url::parse(base) } else { Url::parse(&format!("{base}/{version}")) };
    url.map_err(|error| format!("the catalog's {kind} endpoint {base:?} is no URL: {error}"))
}

#[async_trait]
impl AuthType for Ticket {
    async fn authenticate(&self, _: &Client, request: RequestBuilder) -> Result<RequestBuilder, Error> {
        Ok(request.header("X-Auth-Token", self.token.clone()))
    }

    async fn get_endpoint(&self, _: &Client, kind: &str, _: &EndpointFilters) -> Result<Url, Error> {
        let endpoint = if kind == Service::Nova.catalog_type() { &self.nova } else { &self.neutron };
        endpoint.clone().map_err(|problem| Error::new(ErrorKind::EndpointNotFound, problem))
    }

    /// A new login makes a new session, so that its catalog is new too.
    async fn refresh(&self, _: &Client) -> Result<(), Error> {
        Ok(())
    }
}
