//! The HTTP server that both clouds share.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Request, Response},
};
use futures::stream;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

/// What common proxies accept.
const LONGEST_URL: usize = 8000;

pub trait Cloud: Send + 'static {
    fn answer(&mut self, call: &Call) -> Reply;
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    /// From the query string, and from a form in the body.
    pub parameters: Vec<(String, String)>,
    /// The address under which the server was reached.
    pub base_url: String,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Reply(Reply),
    /// The first half of the real reply, as a whole HTTP message.
    Truncate,
    /// A 200 whose body never ends, and does not say how long it is.
    Endless,
    Hang,
    /// The server gets to the call only this much later.
    Delay(Duration),
    /// A gateway gives up with a 504, and the server carries the call out this much later.
    GatewayTimeout(Duration),
}

struct Shared<C> {
    cloud: C,
    latency: Duration,
    calls: Vec<Call>,
    /// The text that a call must hold, how many more it strikes, and how.
    faults: Vec<(String, usize, Fault)>,
}

impl<C> Shared<C> {
    /// Records the call if the first fault that strikes it is a delay.
    fn take_delay(&mut self, call: &Call) -> Option<Duration> {
        let fault = self.faults.iter_mut().find(|(text, times, _)| *times > 0 && call.mentions(text));
        let Some((_, times, Fault::Delay(delay))) = fault else { return None };
        *times -= 1;
        self.calls.push(call.clone());
        Some(*delay)
    }
}

pub struct Mock<C> {
    pub url: String,
    shared: Arc<Mutex<Shared<C>>>,
    _server: AbortOnDropHandle<()>,
}

impl Call {
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.parameters.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Whether the method and the path, or some `name=value`, holds this text.
    pub fn mentions(&self, text: &str) -> bool {
        format!("{} {}", self.method, self.path).contains(text)
            || self.parameters.iter().any(|(key, value)| format!("{key}={value}").contains(text))
    }
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

impl From<Reply> for Fault {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

impl<C: Cloud> Mock<C> {
    pub async fn start(cloud: C) -> Self {
        Self::start_with_tls(cloud, None).await
    }

    pub async fn start_with_tls(cloud: C, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new(Shared {
            cloud,
            latency: Duration::ZERO,
            calls: Vec::new(),
            faults: Vec::new(),
        }));
        let (state, base_url) = (shared.clone(), url.clone());
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (state, base_url, tls) = (state.clone(), base_url.clone(), tls.clone());
                let service = service_fn(move |request| respond(state.clone(), base_url.clone(), request));
                connections.spawn(async move {
                    let http = http1::Builder::new();
                    match tls {
                        Some(tls) => http
                            .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                            .await
                            .ok(),
                        None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
                    }
                });
            }
        });
        Self { url, shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut C) -> T) -> T {
        change(&mut self.shared().cloud)
    }

    pub fn set_latency(&self, latency: Duration) {
        self.shared().latency = latency;
    }

    /// Strikes the next so many calls that mention this text.
    pub fn inject(&self, mentioning: &str, times: usize, fault: impl Into<Fault>) {
        self.shared().faults.push((mentioning.into(), times, fault.into()));
    }

    pub fn heal(&self) {
        self.shared().faults.clear();
    }

    pub fn calls(&self, mentioning: &str) -> Vec<Call> {
        self.shared().calls.iter().filter(|call| call.mentions(mentioning)).cloned().collect()
    }

    /// How many calls there were since this was last asked.
    pub fn take_count(&self) -> usize {
        std::mem::take(&mut self.shared().calls).len()
    }

    fn shared(&self) -> MutexGuard<'_, Shared<C>> {
        self.shared.lock().unwrap()
    }
}

async fn respond<C: Cloud>(
    shared: Arc<Mutex<Shared<C>>>,
    base_url: String,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let arrived = tokio::time::Instant::now();
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.unwrap_or_default();
    let form = if body.starts_with(b"{") { &[][..] } else { &body };
    let parameters = [head.uri.query().unwrap_or_default().as_bytes(), form]
        .into_iter()
        .flat_map(url::form_urlencoded::parse);
    let call = Call {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        parameters: parameters.map(|(key, value)| (key.into(), value.into())).collect(),
        body: String::from_utf8_lossy(&body).into(),
        headers: head.headers,
        base_url,
    };

    let delay = shared.lock().unwrap().take_delay(&call);
    if let Some(delay) = delay {
        tokio::time::sleep(delay).await;
        return Ok(response(shared.lock().unwrap().cloud.answer(&call)));
    }
    let (reply, latency) = {
        let Shared { cloud, latency, calls, faults } = &mut *shared.lock().unwrap();
        let fault = faults.iter_mut().find(|(text, times, _)| *times > 0 && call.mentions(text));
        let reply = match fault.map(|(_, times, fault)| (*times -= 1, fault.clone()).1) {
            Some(Fault::Hang | Fault::Delay(_)) => None,
            Some(Fault::Endless) => {
                let spaces = stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[b' '; 1 << 16])));
                return Ok(Response::new(Body::from_stream(spaces)));
            }
            Some(Fault::GatewayTimeout(delay)) => {
                if delay.is_zero() {
                    cloud.answer(&call);
                } else {
                    let (shared, call) = (shared.clone(), call.clone());
                    tokio::spawn(async move {
                        tokio::time::sleep(delay).await;
                        shared.lock().unwrap().cloud.answer(&call);
                    });
                }
                Some(Reply::new(504, "<html><h1>504 Gateway Time-out</h1></html>"))
            }
            Some(Fault::Reply(reply)) => Some(reply),
            Some(Fault::Truncate) => {
                let mut reply = cloud.answer(&call);
                reply
                    .body
                    .truncate(reply.body[..reply.body.len() / 2].rfind('<').unwrap_or(reply.body.len() / 2));
                Some(reply)
            }
            None if head.uri.to_string().len() > LONGEST_URL => Some(Reply::new(414, "URI too long")),
            None => Some(cloud.answer(&call)),
        };
        calls.push(call);
        (reply, *latency)
    };
    let Some(reply) = reply else { return std::future::pending().await };
    if !latency.is_zero() {
        tokio::time::sleep_until(arrived + latency).await;
    }
    Ok(response(reply))
}

fn response(reply: Reply) -> Response<Body> {
    let response = Response::builder().status(reply.status);
    let response =
        reply.headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
    response.body(reply.body.into()).unwrap()
}
