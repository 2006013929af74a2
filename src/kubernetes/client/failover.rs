//! One client over several addresses of the API server. On a new cluster the Service IP leads
//! nowhere until kube-proxy runs, and kube-proxy may be waiting for us.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use ccm_provider::error_chain;
use http::{Request, Response, StatusCode};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tower::BoxError;

pub struct Endpoint {
    /// The address, with its proxy if it has one.
    pub name: String,
    pub client: Client,
}

/// Stays with an address until it refuses a connection, then tries the others in turn.
pub struct Failover {
    all: Mutex<Arc<[Endpoint]>>,
    current: AtomicUsize,
    was_refused: AtomicBool,
}

impl Failover {
    pub fn new(all: Vec<Endpoint>) -> Self {
        Self {
            all: Mutex::new(all.into()),
            current: AtomicUsize::new(0),
            was_refused: AtomicBool::new(false),
        }
    }

    pub fn into_client(self: Arc<Self>) -> Client {
        Client::new(tower::service_fn(move |request| self.clone().send(request)), "kube-system")
    }

    /// Puts other endpoints into use. Requests that are under way end on their old connections.
    pub fn replace(&self, all: Vec<Endpoint>) {
        *self.all.lock() = all.into();
    }

    /// Whether the credentials were refused since this was last asked.
    pub fn take_refusal(&self) -> bool {
        self.was_refused.swap(false, Ordering::Relaxed)
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let all = self.all.lock().clone();
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut failures = Vec::new();
        let from_current = all.iter().enumerate().cycle().skip(self.current.load(Ordering::Relaxed));
        for (index, Endpoint { name, client }) in from_current.take(all.len()) {
            let next = (index + 1) % all.len();
            match client.send(Request::from_parts(head.clone(), body.clone().into())).await {
                // Only a request that never left is safe to send again.
                Err(error) if is_connect_error(&error) => {
                    failures.push(format!("{name} ({})", root_cause(&error)));
                    let _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
                }
                Err(error) => return Err(format!("{name}: {}", error_chain(&error)).into()),
                Ok(response) => {
                    if response.status() == StatusCode::UNAUTHORIZED {
                        self.was_refused.store(true, Ordering::Relaxed);
                    }
                    if !failures.is_empty() {
                        tracing::info!(
                            "using the API server at {name}, since {} failed",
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
