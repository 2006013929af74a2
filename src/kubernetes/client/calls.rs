//! One request, with a deadline and no retry.
//!
//! `kube::Api` hides `Retry-After` and copies each reply twice, so requests are sent from here.

use std::time::Duration;

use ccm_provider::error_chain;
use http::{Method, header};
use http_body_util::BodyExt;
use kube::{Client, core::Status};
use serde::{Serialize, de::DeserializeOwned};

pub const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {code})")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("{0}")]
    Transport(String),
    #[error("the API server did not answer within {0:.0?}")]
    Timeout(Duration),
    #[error("this replica no longer leads")]
    NotLeader,
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { code: 409, .. })
    }

    fn transport(error: impl std::error::Error + 'static) -> Self {
        Self::Transport(error_chain(&error))
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    method: Method,
    path: String,
    body: Vec<u8>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), body: Vec::new() }
    }

    /// A PATCH is a JSON merge patch, which replaces lists whole.
    pub fn write(method: Method, path: impl Into<String>, body: &impl Serialize) -> Self {
        // API objects have string keys only, so encoding cannot fail.
        Self { method, path: path.into(), body: serde_json::to_vec(body).unwrap_or_default() }
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        client: &Client,
        deadline: Duration,
    ) -> Result<T, ApiError> {
        let exchange = Box::pin(self.exchange(client, deadline));
        tokio::time::timeout(deadline, exchange).await.unwrap_or(Err(ApiError::Timeout(deadline)))
    }

    /// Like [`send`](Self::send), for an object that need not exist.
    pub async fn find<T: DeserializeOwned>(
        &self,
        client: &Client,
        deadline: Duration,
    ) -> Result<Option<T>, ApiError> {
        match self.send(client, deadline).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        client: &Client,
        deadline: Duration,
    ) -> Result<T, ApiError> {
        let media_type =
            if self.method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        // The server is told the deadline too, so that a write we gave up on is not applied later.
        let separator = if self.path.contains('?') { '&' } else { '?' };
        let request = http::Request::builder()
            .method(&self.method)
            .uri(format!("{}{separator}timeout={}ms", self.path, deadline.as_millis().max(1)))
            .header(header::CONTENT_TYPE, media_type)
            .body(self.body.clone().into())
            .map_err(ApiError::transport)?;
        let (head, body) = client.send(request).await.map_err(ApiError::transport)?.into_parts();
        let body = body.collect().await.map_err(ApiError::transport)?.to_bytes();
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(ApiError::transport);
        }

        let code = head.status.as_u16();
        let message = match serde_json::from_slice::<Status>(&body) {
            Ok(status) if status.is_failure() => status.message,
            // A proxy's 404 does not say that the object is missing.
            _ if code == 404 => return Err(ApiError::Transport("HTTP 404, not from the API server".into())),
            _ => String::from_utf8_lossy(&body).trim().chars().take(200).collect(),
        };
        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(ApiError::Refused { code, message, retry_after: seconds.map(Duration::from_secs) })
    }
}
