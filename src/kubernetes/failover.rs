//! One client over several addresses of the API server. On a new cluster the Service IP leads
//! nowhere until kube-proxy runs, and kube-proxy may be waiting for us.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use ccm_provider::error_chain;
use http::{Request, Response, Uri};
use kube::{Client, client::Body};
use tower::BoxError;

struct Routes {
    all: Vec<(Uri, Client)>,
    current: AtomicUsize,
}

/// Stays with an address until it refuses a connection, then tries the others in turn.
pub fn client(all: Vec<(Uri, Client)>) -> Client {
    let routes = Arc::new(Routes { all, current: AtomicUsize::new(0) });
    Client::new(tower::service_fn(move |request| routes.clone().send(request)), "kube-system")
}

impl Routes {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut failures = Vec::new();
        let in_turn = self.all.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed));
        for (index, (url, client)) in in_turn.take(self.all.len()) {
            let next = (index + 1) % self.all.len();
            match client.send(Request::from_parts(head.clone(), body.clone().into())).await {
                // Only a request that never left is safe to send again.
                Err(error) if is_connect_error(&error) => {
                    failures.push(format!("{url} ({})", root_cause(&error)));
                    let _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
                }
                Err(error) => return Err(error_chain(&error).into()),
                Ok(response) => {
                    if !failures.is_empty() {
                        tracing::info!(
                            "using the API server at {url}, since {} failed",
                            failures.join(" and ")
                        );
                    }
                    return Ok(response);
                }
            }
        }
        let tried = failures.join(" or ");
        Err(format!(
            "cannot reach the API server at {tried}; --master or --api-server-fallbacks names another"
        )
        .into())
    }
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&cause| cause.source())
}

fn is_connect_error(error: &kube::Error) -> bool {
    causes(error).filter_map(|cause| cause.downcast_ref()).any(hyper_util::client::legacy::Error::is_connect)
}

fn root_cause(error: &kube::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
