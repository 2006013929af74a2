//! What each path answers.

use std::sync::Arc;

use http::{Method, Response, StatusCode, header, request::Parts};
use kube::Client;

use super::access::Access;
use crate::{controller::Context, decisions::exclusion};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Site {
    pub context: Arc<Context>,
    pub client: Client,
    pub access: Access,
}

impl Site {
    pub async fn respond(&self, request: &Parts) -> Response<String> {
        let path = request.uri.path();
        if !["/healthz", "/livez", "/readyz", "/metrics"].contains(&path) {
            return refusal(StatusCode::NOT_FOUND);
        }
        if request.method != Method::GET && request.method != Method::HEAD {
            return refusal(StatusCode::METHOD_NOT_ALLOWED);
        }
        if let Err(status) = self.access.check(request, &self.client).await {
            return refusal(status);
        }

        let Context { cloud, store, metrics, watchdog, policy, .. } = &*self.context;
        let fault = match path {
            "/metrics" => {
                let provider = cloud.current();
                let is_ours =
                    |node: &_| provider.as_deref().is_none_or(|p| exclusion(node, policy, p).is_none());
                return response(StatusCode::OK, OPEN_METRICS, metrics.render(store, cloud, is_ours));
            }
            _ if watchdog.is_wedged() => "work on nodes has stopped making progress",
            "/readyz" if !store.is_synced() => "nodes are not being watched",
            "/readyz" if cloud.current().is_none() => "the cloud provider is not set up",
            _ => return response(StatusCode::OK, TEXT, "ok".into()),
        };
        response(StatusCode::SERVICE_UNAVAILABLE, TEXT, fault.into())
    }
}

fn refusal(status: StatusCode) -> Response<String> {
    response(status, TEXT, status.to_string())
}

fn response(status: StatusCode, media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
    response
}
