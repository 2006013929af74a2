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
    nova: Result<Url, String>,
    neutron: Result<Url, String>,
}

impl ScopedToken {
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

#[async_trait]
impl AuthType for ScopedToken {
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
