//! What each path answers.

use std::sync::Arc;

use http::{Method, Response, StatusCode, header, request::Parts};
use kube::Client;

use super::access::Access;
use crate::controllers::node::{Context, rules::exclusion};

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

        let Context { cloud, cache, metrics, watchdog, policy, .. } = &*self.context;
        let fault = match path {
            "/metrics" => {
                let provider = cloud.current();
                let is_ours =
                    |node: &_| provider.as_deref().is_none_or(|p| exclusion(node, policy, p).is_none());
                return response(StatusCode::OK, OPEN_METRICS, metrics.render(cache, cloud, is_ours));
            }
            _ if watchdog.is_stalled() => "work on nodes has stopped making progress",
            "/readyz" if !cache.is_synced() => "nodes are not being watched",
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        cli::{self, Request},
        cloud::Cloud,
        manager,
    };

    #[tokio::test(start_paused = true)]
    async fn a_wedge_fails_liveness_and_an_outage_only_readiness() {
        let Ok(Request::Work(options)) = cli::parse(["--cloud-provider=fake".into()], &["fake"]) else {
            panic!()
        };
        let down = tower::service_fn(async |_| Err::<Response<String>, _>(std::io::Error::other("down")));
        let client = Client::new(down, "default");
        let cloud = Arc::new(Cloud::new(Arc::new(ccm_fake::Fake::default()), options.cloud.clone()));
        let access = Access::new(options.serving.as_ref().unwrap()).unwrap();
        let site = Site { context: manager::context(&options, client.clone(), cloud), client, access };
        let status = async |path| {
            let (request, ()) = http::Request::get(path).body(()).unwrap().into_parts();
            site.respond(&request).await.status().as_u16()
        };

        let _stuck = site.context.watchdog.begin();
        assert_eq!(
            [status("/livez").await, status("/healthz").await, status("/readyz").await],
            [200, 200, 503]
        );
        tokio::time::advance(Duration::from_secs(301)).await;
        assert_eq!([status("/livez").await, status("/healthz").await], [503, 503]);
    }
}
