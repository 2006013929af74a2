//! Logging in: one at a time, ahead of expiry, and not again at once after a failure.

use std::{sync::Arc, time::Duration};

use ccm_provider::{Backoff, Scope};
use jiff::Timestamp;
use openstack::session::Session;
use reqwest::{StatusCode, header};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Failure,
    catalog::{self, CatalogEntry},
    response::{read, retry_after},
    token::ScopedToken,
};
use crate::{
    config::{Account, explain},
    metrics::Metrics,
};

const LOGIN_DEADLINE: Duration = Duration::from_secs(15);
const LONGEST_USE: Duration = Duration::from_secs(3600);
/// How long a catalog that lacks a service is believed.
const INCOMPLETE_CATALOG_USE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Keystone {
    http: reqwest::Client,
    account: Account,
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

struct State {
    login: Option<Arc<Login>>,
    /// The last failure, and until when it is given without a new try.
    failure: Option<(Failure, Instant)>,
    backoff: Backoff,
}

pub struct Login {
    pub session: Session,
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub project_id: Option<String>,
    scope: Scope,
    renew_at: Instant,
    expires_at: Instant,
}

/// What the head of Keystone's reply said, if one came.
#[derive(Default)]
struct Head {
    status: Option<StatusCode>,
    pause: Duration,
}

#[derive(Deserialize)]
struct Reply {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<Timestamp>,
    expires_at: Timestamp,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
    project: Option<Project>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
    name: Option<String>,
}

impl Keystone {
    pub fn new(http: reqwest::Client, account: Account, metrics: Arc<Metrics>) -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
        Self { http, account, state: Mutex::new(State { login: None, failure: None, backoff }), metrics }
    }

    pub async fn login(&self) -> Result<Arc<Login>, Failure> {
        let mut state = self.state.lock().await;
        let is_due = state.login.as_ref().is_none_or(|login| login.renew_at <= Instant::now());
        if is_due && state.failure.as_ref().is_none_or(|&(_, until)| until <= Instant::now()) {
            let mut head = Head::default();
            let attempt = tokio::time::timeout(LOGIN_DEADLINE, self.log_in(&mut head)).await;
            match attempt.unwrap_or_else(|_| Err(format!("no answer within {LOGIN_DEADLINE:?}"))) {
                Ok(login) => {
                    self.metrics.count_login("accepted");
                    state.failure = None;
                    state.backoff.reset();
                    return Ok(state.login.insert(Arc::new(login)).clone());
                }
                Err(cause) => {
                    let until =
                        Instant::now() + state.backoff.next_delay().max(head.pause.min(LONGEST_PAUSE));
                    let message = format!("cannot log in at {}: {cause}", self.account.tokens_url);
                    let failure = Failure::of_login(message, head.status);
                    self.metrics.count_login(if failure.is_refusal() { "refused" } else { "failed" });
                    state.failure = Some((failure, until));
                }
            }
        }
        // A renewal that failed leaves the old token in use until it expires.
        let usable = state.login.clone().filter(|login| Instant::now() < login.expires_at);
        usable
            .ok_or_else(|| state.failure.clone().map_or_else(|| String::new().into(), |(failure, _)| failure))
    }

    /// The scope of the latest login, or else of the configuration. Makes no call.
    pub async fn scope(&self) -> Scope {
        if let Some(login) = &self.state.lock().await.login {
            return login.scope.clone();
        }
        let Account { region, project, .. } = &self.account;
        let region = region.as_deref().unwrap_or("not known yet");
        let project = project.as_deref().unwrap_or("not known yet");
        Scope::new(format!("region {region}, project {project}"))
    }

    /// Drops a login whose token was refused, unless another caller has replaced it already.
    pub async fn forget(&self, refused: &Arc<Login>) {
        self.state.lock().await.login.take_if(|login| Arc::ptr_eq(login, refused));
    }

    async fn log_in(&self, head: &mut Head) -> Result<Login, String> {
        let started = Instant::now();
        let request =
            self.http.post(self.account.tokens_url.clone()).header(header::CONTENT_TYPE, "application/json");
        let response = request.body(self.account.login.expose_secret().to_owned()).send().await;
        let response = response.map_err(explain)?;
        *head = Head { status: Some(response.status()), pause: retry_after(&response).unwrap_or_default() };
        let secret = response.headers().get("X-Subject-Token").cloned();
        // A 400 quotes the part of the request that was wrong, which may be the password.
        if response.status() == StatusCode::BAD_REQUEST {
            return Err(
                "Keystone answered 400 Bad Request; check the user, project and domain settings".into()
            );
        }
        let Reply { token } = read(response, "Keystone").await.map_err(|failure| failure.to_string())?;
        let scoped =
            ScopedToken::new(secret.ok_or("the reply holds no token")?, &token.catalog, &self.account);

        // Keystone's clock is compared only with itself.
        let lifetime = token.expires_at.duration_since(token.issued_at.unwrap_or_else(Timestamp::now));
        let lifetime = Duration::try_from(lifetime).unwrap_or_default().min(LONGEST_USE * 24);
        let longest = if scoped.is_complete() { LONGEST_USE } else { INCOMPLETE_CATALOG_USE };
        Ok(Login {
            scope: scope_of(&token, &self.account),
            #[cfg(any(feature = "load-balancers", feature = "routes"))]
            project_id: token.project.map(|project| project.id),
            session: Session::new_with_client(self.http.clone(), scoped)
                .await
                .map_err(|error| error.to_string())?,
            renew_at: started + lifetime.mul_f64(0.8).min(longest),
            expires_at: started + lifetime,
        })
    }
}

fn scope_of(token: &Token, account: &Account) -> Scope {
    let project = match &token.project {
        Some(Project { id, name: Some(name) }) => format!("project {name} ({id})"),
        Some(Project { id, name: None }) => format!("project {id}"),
        None => "no project".into(),
    };
    let (region, others) = catalog::regions(&token.catalog, account);
    let region = region.unwrap_or("unnamed");
    let mut scope = Scope::new(format!("region {region}, {project}"));
    if account.region.is_none() && !others.is_empty() {
        let others = others.join(", ");
        scope.description.push_str(&format!(", and not in {others}"));
        scope.warning = Some(format!(
            "no region is set, so the catalog's first is used: {region}. It also has {others}. Set region in \
             cloud.conf, or region_name in clouds.yaml"
        ));
    }
    scope
}
