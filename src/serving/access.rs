//! Who may read what. The API server decides, through TokenReview and SubjectAccessReview.

use std::path::PathBuf;

use http::{StatusCode, header, request::Parts};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{NonResourceAttributes, SubjectAccessReviewSpec},
};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::ServingOptions;
use crate::{
    kubernetes::{
        self,
        client::{ApiError, ApiOptions, Collection, DEADLINE},
        permissions,
    },
    logging::ThrottledLog,
};

/// The most reviews at once. Anyone who can connect can cause one, and must not be able to flood the API server.
const REVIEWS_AT_ONCE: usize = 2;

pub struct Access {
    open_paths: Vec<String>,
    authenticator: Option<Client>,
    authorizer: Option<Client>,
    permits: Semaphore,
    failure_log: Mutex<ThrottledLog>,
}

impl Access {
    pub fn from_options(options: &ServingOptions) -> Result<Self, String> {
        let authenticator = client_for(&options.authentication_kubeconfig)?;
        Ok(Self::new(&options.open_paths, authenticator, client_for(&options.authorization_kubeconfig)?))
    }

    pub fn new(open_paths: &[String], authenticator: Option<Client>, authorizer: Option<Client>) -> Self {
        let permits = Semaphore::new(REVIEWS_AT_ONCE);
        Self {
            open_paths: open_paths.to_vec(),
            authenticator,
            authorizer,
            permits,
            failure_log: Mutex::default(),
        }
    }

    pub async fn check(&self, request: &Parts, client: &Client) -> Result<(), StatusCode> {
        let path = request.uri.path();
        let is_open =
            |open: &String| open.strip_suffix('*').map_or(open == path, |prefix| path.starts_with(prefix));
        if self.open_paths.iter().any(is_open) {
            return Ok(());
        }
        let credentials =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) = credentials
            .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty())
            .ok_or(StatusCode::UNAUTHORIZED)?;
        let _permit = self.permits.acquire().await;
        self.review(token.trim(), path, client).await.unwrap_or_else(|error| {
            self.failure_log.lock().report("cannot check who is asking for metrics", &error);
            Err(StatusCode::SERVICE_UNAVAILABLE)
        })
    }

    async fn review(
        &self,
        token: &str,
        path: &str,
        client: &Client,
    ) -> Result<Result<(), StatusCode>, ApiError> {
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: None };
        let call = Collection::of::<TokenReview>(None).create(&TokenReview { spec, ..Default::default() });
        let review: TokenReview = call.send(self.authenticator.as_ref().unwrap_or(client), DEADLINE).await?;
        let Some(user) =
            review.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
        else {
            return Ok(Err(StatusCode::UNAUTHORIZED));
        };
        let attributes = NonResourceAttributes { path: Some(path.into()), verb: Some("get".into()) };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(attributes),
            resource_attributes: None,
        };
        let is_allowed = permissions::is_allowed(self.authorizer.as_ref().unwrap_or(client), spec).await?;
        Ok(if is_allowed { Ok(()) } else { Err(StatusCode::FORBIDDEN) })
    }
}

fn client_for(kubeconfig: &Option<PathBuf>) -> Result<Option<Client>, String> {
    if kubeconfig.is_none() {
        return Ok(None);
    }
    kubernetes::client::connect(
        &ApiOptions { kubeconfig: kubeconfig.clone(), ..ApiOptions::default() },
        false,
    )
    .map(Some)
}
