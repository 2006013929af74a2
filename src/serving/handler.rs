//! What each path answers.

use std::sync::Arc;

use http::{Method, Response, StatusCode, header, request::Parts};
use kube::Client;

use super::access::Access;

const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What a replica tells its probes and scrapers.
pub trait Status: Send + Sync {
    /// Why the process should be restarted, if it should.
    fn liveness_fault(&self) -> Option<&'static str>;
    /// Why the replica could not work as leader, if it could not.
    fn readiness_fault(&self) -> Option<&'static str>;
    /// The metrics, in Prometheus's text format.
    fn metrics(&self) -> String;
}

pub struct Handler {
    pub status: Arc<dyn Status>,
    /// The client for reviews, where no flag names another.
    pub client: Client,
    pub access: Access,
}

impl Handler {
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

        let fault = match path {
            "/metrics" => return response(StatusCode::OK, METRICS, self.status.metrics()),
            "/readyz" => self.status.liveness_fault().or(self.status.readiness_fault()),
            _ => self.status.liveness_fault(),
        };
        match fault {
            Some(fault) => response(StatusCode::SERVICE_UNAVAILABLE, TEXT, fault.into()),
            None => response(StatusCode::OK, TEXT, "ok".into()),
        }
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
    use super::*;

    struct Faults(Option<&'static str>, Option<&'static str>);

    impl Status for Faults {
        fn liveness_fault(&self) -> Option<&'static str> {
            self.0
        }
        fn readiness_fault(&self) -> Option<&'static str> {
            self.1
        }
        fn metrics(&self) -> String {
            String::new()
        }
    }

    #[tokio::test]
    async fn a_liveness_fault_fails_every_probe_and_a_readiness_fault_only_its_own() {
        let probes = ["/livez", "/healthz", "/readyz"];
        for (faults, expected) in [
            (Faults(None, None), [200, 200, 200]),
            (Faults(None, Some("outage")), [200, 200, 503]),
            (Faults(Some("stall"), None), [503, 503, 503]),
        ] {
            let down = tower::service_fn(async |_| Err::<Response<String>, _>(std::io::Error::other("down")));
            let access = Access::new(&probes.map(String::from), None, None);
            let handler = Handler { status: Arc::new(faults), client: Client::new(down, "default"), access };
            for (path, expected) in probes.into_iter().zip(expected) {
                let (request, ()) = http::Request::get(path).body(()).unwrap().into_parts();
                assert_eq!(handler.respond(&request).await.status(), expected, "{path}");
            }
        }
    }
}
