//! As much of an API server as the controller uses, with its preconditions and its faults.

use std::{convert::Infallible, io, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Simulation, seconds,
    world::{NODES, World, lasts},
};

const ELECTION: &str = "/kube-system/leases";

struct Call {
    replica: usize,
    method: Method,
    path: String,
    query: String,
    body: Value,
}

impl Call {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let failure = json!({"status": "Failure", "code": code, "message": "simulated"});
    let body = if code < 400 { body } else { &failure };
    Response::builder().status(code).body(body.to_string().into()).unwrap()
}

impl Simulation {
    pub fn client(&self, replica: usize) -> Client {
        let simulation = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let simulation = simulation.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
                let (path, query) = (head.uri.path().into(), head.uri.query().unwrap_or_default().into());
                simulation.serve(Call { replica, method: head.method, path, query, body }).await
            }
        });
        Client::new(service, "default")
    }

    async fn serve(self, call: Call) -> io::Result<Response<Body>> {
        let delay = {
            let mut world = self.world();
            let (blocked, until) = world.faults.lease_blocked;
            if lasts(world.faults.api_down)
                || (call.path.contains(ELECTION) && blocked == call.replica && lasts(until))
            {
                return Err(io::Error::other("connection refused"));
            }
            let limit = if world.random.u8(..10) == 0 { 9 } else { 1 };
            if lasts(world.faults.writes_crawl) && call.method == Method::PATCH {
                seconds(8) + world.up_to(1)
            } else if lasts(world.faults.api_slow) {
                world.up_to(limit)
            } else {
                Duration::ZERO
            }
        };
        if delay.is_zero() {
            return self.world().answer(&call);
        }
        // A request goes on after its sender has given up, until the deadline that it carries.
        let deadline = call.parameter("timeout").map(|text| text.trim_end_matches("ms").parse().unwrap());
        let is_too_late = deadline.is_some_and(|deadline| delay >= Duration::from_millis(deadline));
        let detached = tokio::spawn(async move {
            sleep(delay).await;
            if is_too_late { Ok(reply(504, &Value::Null)) } else { self.world().answer(&call) }
        });
        detached.await?
    }
}

impl World {
    fn answer(&mut self, call: &Call) -> io::Result<Response<Body>> {
        let fault = lasts(self.faults.api_flaky).then(|| self.random.u8(..10));
        if let Some(code) = fault.and_then(|fault| [429, 500].get(usize::from(fault))) {
            return Ok(reply(*code, &Value::Null));
        }
        let response = match call.method {
            Method::GET if call.path == NODES || call.path.ends_with("/leases") => self.list_or_watch(call),
            Method::GET => self
                .objects
                .get(&call.path)
                .map_or_else(|| reply(404, &Value::Null), |object| reply(200, object)),
            _ if call.path.contains("/events") => reply(201, &json!({})),
            _ => match self.write(call) {
                Ok(object) => reply(200, &object),
                Err(code) => reply(code, &Value::Null),
            },
        };
        if fault == Some(2) { Err(io::Error::other("the reply was lost")) } else { Ok(response) }
    }

    fn list_or_watch(&mut self, call: &Call) -> Response<Body> {
        if call.path.contains(ELECTION) && self.faults.lease_watch_forbidden {
            self.forbidden_requests += 1;
            return reply(403, &Value::Null);
        }
        if call.parameter("watch").is_none() {
            let items: Vec<_> = self
                .objects
                .iter()
                .filter(|(path, _)| path.starts_with(&call.path))
                .map(|(_, o)| o)
                .collect();
            return reply(
                200,
                &json!({"metadata": {"resourceVersion": self.changes.len().to_string()}, "items": items}),
            );
        }
        let since: u64 = call.parameter("resourceVersion").unwrap().parse().unwrap();
        let (sender, changes) = mpsc::unbounded_channel();
        let missed =
            self.changes.iter().filter(|change| change.version > since && change.collection == call.path);
        missed.for_each(|change| drop(sender.send(change.clone())));
        self.watches.push((call.path.clone(), sender));
        let lines = stream::unfold(changes, async |mut changes| {
            let change = changes.recv().await?;
            sleep_until(change.deliver_at).await;
            Some((Ok::<_, Infallible>(change.line), changes))
        });
        let end = Instant::now() + seconds(call.parameter("timeoutSeconds").unwrap().parse().unwrap());
        Response::new(Body::from_stream(lines.take_until(sleep_until(end))))
    }

    fn write(&mut self, call: &Call) -> Result<Value, u16> {
        let path = match call.method {
            Method::POST => format!("{}/{}", call.path, call.body["metadata"]["name"].as_str().unwrap()),
            _ => call.path.trim_end_matches("/status").to_owned(),
        };
        let node_name = path.strip_prefix(NODES).map(|name| &name[1..]);
        if let Some(name) = node_name.filter(|_| lasts(self.faults.races) && self.random.u8(..3) == 0) {
            self.race(name);
        }

        let before = self.objects.get(&path);
        let guard = &call.body[if call.method == Method::DELETE { "preconditions" } else { "metadata" }];
        let after = match (&call.method, before) {
            (&Method::POST, Some(_)) => return Err(409),
            (&Method::POST, None) => Some(call.body.clone()),
            (_, None) => return Err(404),
            (_, Some(before))
                if ["uid", "resourceVersion"]
                    .iter()
                    .any(|&key| guard[key].is_string() && guard[key] != before["metadata"][key]) =>
            {
                return Err(409);
            }
            (&Method::PUT, _) => Some(call.body.clone()),
            (&Method::PATCH, Some(before)) => {
                let mut after = before.clone();
                json_patch::merge(&mut after, &call.body);
                Some(after)
            }
            _ => None,
        };

        let node_before = node_name.and_then(|name| self.node(name));
        let written = self.store(&path, after);
        match node_before {
            Some(before) => self.check_write(call.replica, &before),
            None => self.leader = (written["spec"]["holderIdentity"] != "").then_some(call.replica),
        }
        Ok(written)
    }
}
