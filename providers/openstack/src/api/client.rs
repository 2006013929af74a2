//! Calls to the services: logging in again, backing off, and paging.

use std::{collections::HashSet, sync::Arc, time::Duration};

use ccm_provider::{Cooldown, Scope};
use reqwest::{Method, Response, StatusCode, header};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::{
    Failure, Request, Service,
    keystone::Keystone,
    response::{read, retry_after},
};
use crate::{config::Account, metrics::Metrics};

const TRIES: usize = 3;
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(250);
const MOST_PAGES: usize = 1000;
const MOST_ROWS: usize = 10_000;
/// The longest pause that a call waits out. Beyond it, the call fails at once and says why, instead of waiting in
/// silence.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Api {
    http: reqwest::Client,
    keystone: Keystone,
    nova: Cooldown,
    neutron: Cooldown,
    /// The pause for the services that only load balancers use.
    others: Cooldown,
    metrics: Arc<Metrics>,
}

/// A row of a list.
pub trait Row: DeserializeOwned {
    fn id(&self) -> &str;
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "servers", alias = "ports", alias = "networks", alias = "subnets")]
    #[serde(alias = "floatingips", alias = "security_groups")]
    #[serde(alias = "loadbalancers", alias = "listeners", alias = "pools", alias = "members")]
    rows: Vec<T>,
    #[serde(default, alias = "servers_links", alias = "ports_links", alias = "networks_links")]
    #[serde(alias = "subnets_links", alias = "floatingips_links", alias = "security_groups_links")]
    #[serde(alias = "loadbalancers_links", alias = "listeners_links", alias = "pools_links")]
    #[serde(alias = "members_links")]
    links: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
}

impl Api {
    pub fn new(http: reqwest::Client, account: Account, metrics: Arc<Metrics>) -> Self {
        let keystone = Keystone::new(http.clone(), account, metrics.clone());
        Self {
            http,
            keystone,
            nova: Cooldown::default(),
            neutron: Cooldown::default(),
            others: Cooldown::default(),
            metrics,
        }
    }

    pub async fn scope(&self) -> Scope {
        self.keystone.scope().await
    }

    pub fn is_throttled(&self) -> bool {
        self.nova.is_recent() || self.neutron.is_recent()
    }

    pub async fn get<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        self.call(request, &|| true).await
    }

    /// The project that the token is for. An administrator's lists span all projects unless they name it.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub async fn project_id(&self) -> Result<String, Failure> {
        let project = self.keystone.login().await?.project_id.clone();
        project.ok_or_else(|| "the credentials are for no project".to_owned().into())
    }

    /// Makes a call, with retries. A write is sent again only after a 401 or a 429, which show that it was not
    /// made.
    pub async fn call<T: DeserializeOwned>(
        &self,
        request: &Request,
        may_send: &(dyn Fn() -> bool + Sync),
    ) -> Result<T, Failure> {
        let cooldown = match request.service {
            Service::Nova => &self.nova,
            Service::Neutron => &self.neutron,
            Service::Octavia | Service::Barbican => &self.others,
        };
        let is_read = request.method == Method::GET;
        let mut tries = 0;
        let mut has_logged_in_again = false;
        let mut has_had_an_error = false;
        loop {
            if cooldown.remaining() > LONGEST_WAIT {
                return Err(
                    format!("{:?} is throttling us, and asked for a long pause", request.service).into()
                );
            }
            cooldown.wait().await;
            let login = self.keystone.login().await.map_err(Failure::before_sending)?;
            if !may_send() {
                return Err("this replica no longer leads".to_owned().into());
            }
            let started = Instant::now();
            let response = self.send(&login.session, request).await;
            let retry_after = response.as_ref().ok().and_then(retry_after);
            let result = async { read(response?, &format!("{:?}", request.service)).await }.await;
            self.metrics.count(
                request.name,
                started.elapsed(),
                result.as_ref().is_err_and(|f| !f.is_item_not_found),
            );

            match result.as_ref().err().and_then(|failure| failure.status) {
                Some(StatusCode::UNAUTHORIZED) if !has_logged_in_again => {
                    self.keystone.forget(&login).await;
                    has_logged_in_again = true;
                    continue;
                }
                // A token that is new and still refused would otherwise cost a login at every call.
                Some(StatusCode::UNAUTHORIZED) => cooldown.slow_down(None),
                Some(status)
                    if status == StatusCode::TOO_MANY_REQUESTS
                        || (is_read && status.is_server_error() && retry_after.is_some()) =>
                {
                    cooldown.slow_down(retry_after);
                    tries += 1;
                    if tries < TRIES {
                        continue;
                    }
                }
                // One broken server can cause this, so it slows no other call.
                Some(status) if is_read && status.is_server_error() && !has_had_an_error => {
                    has_had_an_error = true;
                    sleep(PAUSE_AFTER_AN_ERROR).await;
                    continue;
                }
                _ => cooldown.recover(),
            }
            return result;
        }
    }

    /// Pages to the end, or until `is_enough` says so of the rows so far.
    pub async fn list<T: Row>(
        &self,
        request: &Request,
        is_enough: impl Fn(&[T]) -> bool,
    ) -> Result<Vec<T>, Failure> {
        self.list_mapped(request, |row| row, is_enough).await
    }

    /// Like [`list`](Self::list), but keeps only what `keep` makes of each row, so that large rows do not pile up.
    pub async fn list_mapped<T: Row, U>(
        &self,
        request: &Request,
        keep: impl Fn(T) -> U,
        is_enough: impl Fn(&[U]) -> bool,
    ) -> Result<Vec<U>, Failure> {
        let mut rows = Vec::new();
        let mut restarts = 0;
        let mut next = request.clone();
        let mut markers = HashSet::new();
        let service = request.service;
        for _ in 0..MOST_PAGES {
            let page: Page<T> = match self.get(&next).await {
                // The marker's row was deleted since the last page.
                Err(Failure { status: Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND), .. })
                    if !rows.is_empty() && restarts < TRIES =>
                {
                    rows.clear();
                    next = request.clone();
                    restarts += 1;
                    markers.clear();
                    continue;
                }
                result => result?,
            };
            // The link itself often names a host behind the proxy, so only its presence is used.
            let has_more = page.links.iter().any(|link| link.rel == "next");
            let marker = page.rows.last().map(|row| row.id().to_owned());
            rows.extend(page.rows.into_iter().map(&keep));
            if !has_more || is_enough(&rows) {
                return Ok(rows);
            }
            match marker {
                Some(marker) if !markers.insert(marker.clone()) => {
                    return Err(
                        format!("{service:?}'s list does not advance past the marker {marker}").into()
                    );
                }
                Some(_) if rows.len() >= MOST_ROWS => {
                    return Err(
                        format!("{service:?}'s list is longer than the limit of {MOST_ROWS} rows").into()
                    );
                }
                Some(marker) => next = request.clone().with("marker", marker),
                None => return Ok(rows),
            }
        }
        Err(format!("{service:?}'s list did not end within {MOST_PAGES} pages").into())
    }

    /// Sends one request. The session makes the URL and authenticates. It does not send, since its errors drop
    /// their causes.
    async fn send(
        &self,
        session: &openstack::session::Session,
        request: &Request,
    ) -> Result<Response, Failure> {
        let failure = |error: openstack::Error| Failure::from(error.to_string());
        let endpoint = session.get_endpoint(request.service, &request.path).await;
        let mut url = endpoint.map_err(|error| Failure::of_catalog(error.to_string()))?;
        if request.is_at_root
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().pop().push("");
        }
        let origin = url.origin().ascii_serialization();
        let builder = self.http.request(request.method.clone(), url).query(&request.query);
        let mut builder = builder.header(header::ACCEPT, "application/json");
        if let Some((name, value)) = &request.header {
            builder = builder.header(*name, value);
        }
        if let Some(body) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        let sent = session.auth_type().authenticate(&self.http, builder).await.map_err(failure)?.send().await;
        sent.map_err(|error| Failure::of_transport(&format!("{:?} at {origin}", request.service), error))
    }
}
