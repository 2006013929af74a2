//! One request, with a deadline and no retry.
//!
//! kube builds the requests. They are sent from here, because `kube::Api` hides `Retry-After` and
//! copies each reply twice.

use std::time::Duration;

use ccm_http::BodyReader;
use ccm_provider::error_chain;
use http::{Response, header};
use kube::{
    Client, Resource,
    client::Body,
    core::{
        Request, Status,
        params::{
            DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams,
        },
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use super::ApiError;

pub const DEADLINE: Duration = Duration::from_secs(10);

static REPLIES: BodyReader = BodyReader::new();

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

    pub(super) fn watch(&self, parameters: &WatchParams, version: &str) -> Call {
        Call::new(self.0.watch(parameters, version))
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

    /// A strategic merge patch, which merges a list such as the conditions entry by entry.
    #[cfg(feature = "routes")]
    pub fn merge_into_status(&self, name: &str, patch: &Value) -> Call {
        Call::new(self.0.patch_subresource("status", name, &PatchParams::default(), &Patch::Strategic(patch)))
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
        timeout(deadline, exchange).await.unwrap_or(Err(ApiError::Timeout(deadline)))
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

    /// Returns as soon as the reply's head has come, and leaves its body to the caller.
    pub(super) async fn open(&self, client: &Client) -> Result<Body, ApiError> {
        let opened = timeout(DEADLINE, body_of(client, self.request()?)).await;
        opened.unwrap_or(Err(ApiError::Timeout(DEADLINE)))
    }

    /// The verb as RBAC names it, if this is a write.
    pub(super) fn write_verb(&self) -> Option<&'static str> {
        match self.0.as_ref().ok()?.method().as_str() {
            "POST" => Some("create"),
            "PUT" => Some("update"),
            "PATCH" => Some("patch"),
            "DELETE" => Some("delete"),
            _ => None,
        }
    }

    fn request(&self) -> Result<http::Request<Vec<u8>>, ApiError> {
        Ok(*self.0.clone().map_err(ApiError::Transport)?)
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        client: &Client,
        deadline: Duration,
    ) -> Result<T, ApiError> {
        let mut request = self.request()?;
        // The server is told the deadline too, so that a write we gave up on is not applied later.
        let query = request.uri().query().unwrap_or_default().trim_start_matches('&');
        let separator = if query.is_empty() { "" } else { "&" };
        let timeout = deadline.as_millis().max(1);
        let uri = format!("{}?{query}{separator}timeout={timeout}ms", request.uri().path());
        *request.uri_mut() = uri.parse().map_err(ApiError::transport)?;
        let body = REPLIES.read(body_of(client, request).await?).await?;
        serde_json::from_slice(&body).map_err(ApiError::transport)
    }
}

/// The body of a successful reply.
async fn body_of(client: &Client, request: http::Request<Vec<u8>>) -> Result<Body, ApiError> {
    let response = client.send(request.map(Into::into)).await.map_err(ApiError::transport)?;
    if response.status().is_success() { Ok(response.into_body()) } else { Err(refusal(response).await) }
}

async fn refusal(response: Response<Body>) -> ApiError {
    let (head, body) = response.into_parts();
    let code = head.status.as_u16();
    let body = REPLIES.read(body).await.unwrap_or_default();
    let message = match serde_json::from_slice::<Status>(&body) {
        Ok(status) if is_namespace_terminating(&status) => return ApiError::NamespaceTerminating,
        Ok(status) if status.is_failure() => status.message,
        // A proxy's 404 does not say that the object is missing.
        _ if code == 404 => return ApiError::Transport("HTTP 404, not from the API server".into()),
        _ => String::from_utf8_lossy(&body).trim().chars().take(200).collect(),
    };
    let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    ApiError::Refused { code, message, retry_after: seconds.map(Duration::from_secs) }
}

fn is_namespace_terminating(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}
