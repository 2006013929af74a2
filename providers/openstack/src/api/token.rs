//! A token and its catalog, in the shape that the `openstack` crate's session takes. The crate's
//! own authentication cannot use a trust or recover from a revoked token.

use ccm_provider::async_trait;
use openstack::{EndpointFilters, Error, ErrorKind, auth::AuthType, session::ServiceType};
use reqwest::{Client, RequestBuilder, Url, header::HeaderValue};

use super::{
    Service,
    catalog::{CatalogEntry, endpoint},
};
use crate::config::Account;

#[derive(Debug)]
pub struct ScopedToken {
    token: HeaderValue,
    endpoints: [(Service, Result<Url, String>); Service::ALL.len()],
}

impl ScopedToken {
    pub fn new(mut token: HeaderValue, catalog: &[CatalogEntry], account: &Account) -> Self {
        // Keeps it out of `Debug`.
        token.set_sensitive(true);
        Self { token, endpoints: Service::ALL.map(|service| (service, endpoint(catalog, account, service))) }
    }

    /// Whether the catalog has the services that nodes need.
    pub fn is_complete(&self) -> bool {
        let is_needed = |service: &Service| matches!(service, Service::Nova | Service::Neutron);
        self.endpoints.iter().all(|(service, url)| url.is_ok() || !is_needed(service))
    }
}

#[async_trait]
impl AuthType for ScopedToken {
    async fn authenticate(&self, _: &Client, request: RequestBuilder) -> Result<RequestBuilder, Error> {
        Ok(request.header("X-Auth-Token", self.token.clone()))
    }

    async fn get_endpoint(&self, _: &Client, kind: &str, _: &EndpointFilters) -> Result<Url, Error> {
        let known = self.endpoints.iter().find(|(service, _)| service.catalog_type() == kind);
        let endpoint = known.map_or_else(|| Err(format!("{kind} is unknown")), |(_, url)| url.clone());
        endpoint.map_err(|problem| Error::new(ErrorKind::EndpointNotFound, problem))
    }

    /// Does nothing. A new login makes a new session, so that its catalog is new too.
    async fn refresh(&self, _: &Client) -> Result<(), Error> {
        Ok(())
    }
}
