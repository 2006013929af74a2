//! One request, with a deadline and no retry.
//!
//! kube builds the requests. They are sent from here, because `kube::Api` hides `Retry-After` and
//! copies each reply twice.

use std::time::Duration;

use ccm_provider::error_chain;
use http::header;
use http_body_util::BodyExt;
use kube::{
    Client, Resource,
    core::{
        Request, Status,
        params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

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

/// The objects of one kind, in one namespace or in the whole cluster.
pub struct Collection(Request);

impl Collection {
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self(Request::new(K::url_path(&(), namespace)))
    }

    pub fn get(&self, name: &str) -> Call {
        Call::new(self.0.get(name, &GetParams::default()))
    }

    pub fn list(&self, parameters: &ListParams) -> Call {
        Call::new(self.0.list(parameters))
    }

    pub fn create(&self, object: &impl Serialize) -> Call {
        Call::new(encode(object).and_then(|body| self.0.create(&PostParams::default(), body)))
    }

    pub fn replace(&self, name: &str, object: &impl Serialize) -> Call {
        Call::new(encode(object).and_then(|body| self.0.replace(name, &PostParams::default(), body)))
    }

    /// A JSON merge patch, which replaces lists whole.
    pub fn patch(&self, name: &str, patch: &Value) -> Call {
        Call::new(self.0.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
    }

    pub fn patch_status(&self, name: &str, patch: &Value) -> Call {
        Call::new(self.0.patch_subresource("status", name, &PatchParams::default(), &Patch::Merge(patch)))
    }

    pub fn delete(&self, name: &str, preconditions: Preconditions) -> Call {
        Call::new(self.0.delete(name, &DeleteParams::default().preconditions(preconditions)))
    }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>, kube::core::request::Error> {
    serde_json::to_vec(object).map_err(kube::core::request::Error::SerializeBody)
}

/// A request that can be sent more than once. One that could not be built fails when it is sent.
#[derive(Clone, Debug)]
pub struct Call(Result<Box<http::Request<Vec<u8>>>, String>);

impl Call {
    fn new(request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Self {
        Self(request.map(Box::new).map_err(|error| error_chain(&error)))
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
        let mut request = *self.0.clone().map_err(ApiError::Transport)?;
        // The server is told the deadline too, so that a write we gave up on is not applied later.
        let query = request.uri().query().unwrap_or_default().trim_start_matches('&');
        let separator = if query.is_empty() { "" } else { "&" };
        let timeout = deadline.as_millis().max(1);
        let uri = format!("{}?{query}{separator}timeout={timeout}ms", request.uri().path());
        *request.uri_mut() = uri.parse().map_err(ApiError::transport)?;
        let request = request.map(Into::into);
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
