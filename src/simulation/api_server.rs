//! As much of an API server as the controller uses, with its preconditions and its faults.

use std::{convert::Infallible, io, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Simulation, lasts,
    machine::Ailment,
    seconds,
    world::{ELECTION_LEASES, NODE_LEASES, NODES, SERVICES, World},
};

/// How long a write keeps its seat.
const WRITE_TIME: Duration = Duration::from_millis(50);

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

    fn number(&self, name: &str) -> Option<usize> {
        self.parameter(name).map(|text| text.trim_end_matches("ms").parse().unwrap())
    }

    /// The name of the node that it writes to.
    fn written_node(&self) -> Option<&str> {
        if self.method == Method::GET {
            return None;
        }
        let path = self.path.strip_prefix(NODES)?;
        path.split('/').nth(1)
    }

    fn is_struck_by(&self, (replica, until): (usize, Instant)) -> bool {
        self.replica == replica && lasts(until)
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
                // Every Service is in one namespace.
                let path = head.uri.path().replace("/api/v1/services", SERVICES);
                // No two Services have one name, so those of both namespaces are stored together.
                let path = path.replace("/api/v1/namespaces/other/services", SERVICES);
                let query = head.uri.query().unwrap_or_default().into();
                simulation.serve(Call { replica, method: head.method, path, query, body }).await
            }
        });
        Client::new(service, "default")
    }

    async fn serve(self, call: Call) -> io::Result<Response<Body>> {
        let stall = self.world().faults.link_stalled;
        if call.is_struck_by(stall) {
            let delivery = async move {
                sleep_until(stall.1).await;
                self.world().answer(&call)
            };
            return tokio::spawn(delivery).await?;
        }
        let (delay, takes_seat) = {
            let mut world = self.world();
            let is_blocked =
                call.path.starts_with(ELECTION_LEASES) && call.is_struck_by(world.faults.lease_blocked);
            if lasts(world.faults.api_down) || is_blocked {
                return Err(io::Error::other("connection refused"));
            }
            let is_write = call.method != Method::GET && !call.path.starts_with(ELECTION_LEASES);
            let seats = if is_write { world.faults.seats } else { None };
            if let Some(response) = world.throttle(&call, seats) {
                return Ok(response);
            }
            world.seats_taken += usize::from(seats.is_some());
            (if seats.is_some() { WRITE_TIME } else { world.delay(&call) }, seats.is_some())
        };
        if delay.is_zero() {
            return self.world().answer(&call);
        }
        // A request goes on after its sender has given up, until the deadline that it carries.
        let is_too_late =
            call.number("timeout").is_some_and(|deadline| delay.as_millis() >= deadline as u128);
        let detached = tokio::spawn(async move {
            sleep(delay).await;
            self.world().seats_taken -= usize::from(takes_seat);
            if is_too_late { Ok(reply(504, &Value::Null)) } else { self.world().answer(&call) }
        });
        detached.await?
    }
}

impl World {
    fn throttle(&mut self, call: &Call, seats: Option<usize>) -> Option<Response<Body>> {
        let request =
            format!("{} {} {}?{} {}", call.replica, call.method, call.path, call.query, call.body["reason"]);
        let request = format!("{request} {}", call.body["involvedObject"]);
        self.counts.early_retries += usize::from(self.throttled_until.remove(&request).is_some_and(lasts));
        let is_full = seats.is_some_and(|seats| self.seats_taken >= seats);
        if !is_full && (!lasts(self.faults.api_throttles) || self.random.u8(..10) >= 3) {
            return None;
        }
        self.counts.throttled_requests += 1;
        self.throttled_until.insert(request, Instant::now() + seconds(2));
        let mut response = reply(429, &Value::Null);
        response.headers_mut().insert("retry-after", 2.into());
        Some(response)
    }

    fn ailment(&self, call: &Call) -> Option<Ailment> {
        if self.machines.is_empty() {
            return None;
        }
        self.owner(&self.node(call.written_node()?)?).ailment()
    }

    fn delay(&mut self, call: &Call) -> Duration {
        let limit = if self.random.u8(..10) == 0 { 9 } else { 1 };
        if let Some(Ailment::WritesTake(time)) = self.ailment(call) {
            seconds(time)
        } else if lasts(self.faults.writes_crawl) && call.method == Method::PATCH {
            seconds(8) + self.up_to(1)
        } else if lasts(self.faults.api_slow) {
            self.up_to(limit)
        } else {
            Duration::ZERO
        }
    }

    fn answer(&mut self, call: &Call) -> io::Result<Response<Body>> {
        let fault = lasts(self.faults.api_flaky).then(|| self.random.u8(..10));
        if let Some(code) = fault.and_then(|fault| [429, 500].get(usize::from(fault))) {
            return Ok(reply(*code, &Value::Null));
        }
        if let Some((text, code)) = self.faults.refused
            && format!("{} {}", call.method, call.path).contains(text)
        {
            self.counts.forbidden_requests += 1;
            return Ok(reply(code, &Value::Null));
        }
        self.counts.heartbeat_reads += usize::from(call.path.starts_with(NODE_LEASES));
        self.counts.node_writes += usize::from(call.written_node().is_some());
        let response = match call.method {
            Method::GET if [NODES, SERVICES, ELECTION_LEASES].contains(&call.path.as_str()) => {
                self.list_or_watch(call)
            }
            Method::GET => match self.storage.objects.get(&call.path) {
                Some(object) => reply(200, object),
                None => reply(404, &Value::Null),
            },
            Method::PATCH if call.path.contains("/events") => reply(200, &json!({})),
            _ if call.path.contains("/events") => {
                let [name, reason] = [&call.body["involvedObject"]["name"], &call.body["reason"]];
                self.events.push((name.as_str().unwrap().into(), reason.as_str().unwrap().into()));
                reply(201, &json!({}))
            }
            _ => match self.write(call) {
                Ok(object) => reply(200, &object),
                Err(code) => reply(code, &Value::Null),
            },
        };
        let is_lost =
            fault == Some(2) || (call.method == Method::DELETE && self.faults.deletion_replies_lost);
        if is_lost { Err(io::Error::other("the reply was lost")) } else { Ok(response) }
    }

    fn list_or_watch(&mut self, call: &Call) -> Response<Body> {
        if call.path == ELECTION_LEASES && self.faults.lease_watch_forbidden {
            self.counts.forbidden_requests += 1;
            return reply(403, &Value::Null);
        }
        if call.path == NODES && call.is_struck_by(self.faults.nodes_blocked) {
            return reply(504, &Value::Null);
        }
        if call.parameter("watch").is_none() {
            let limit = call.number("limit").unwrap();
            let token = call.number("continue");
            let page = self.storage.list(&call.path, limit, token);
            self.counts.node_lists += usize::from(call.path != SERVICES && limit > 1 && token.is_none());
            return page.map_or_else(|| reply(410, &Value::Null), |page| reply(200, &page));
        }
        let changes = self.storage.watch(&call.path, call.number("resourceVersion").unwrap());
        let stuck_until = self.faults.watches_stuck;
        let lines = stream::unfold(changes, move |mut changes| async move {
            let change = changes.recv().await?;
            sleep_until(change.deliver_at.max(stuck_until)).await;
            Some((Ok::<_, Infallible>(change.line), changes))
        });
        let end = Instant::now() + seconds(call.number("timeoutSeconds").unwrap() as u64);
        Response::new(Body::from_stream(lines.take_until(sleep_until(end))))
    }

    fn write(&mut self, call: &Call) -> Result<Value, u16> {
        let path = match call.method {
            Method::POST => format!("{}/{}", call.path, call.body["metadata"]["name"].as_str().unwrap()),
            _ => call.path.trim_end_matches("/status").to_owned(),
        };
        let node_name = call.written_node();
        if let Some(name) = node_name
            && lasts(self.faults.races)
            && self.random.u8(..3) == 0
        {
            self.race(name);
        }
        let ailment = self.ailment(call);
        if ailment == Some(Ailment::WritesRefused) {
            return Err(403);
        }

        let before = self.storage.objects.get(&path);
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
                if ailment == Some(Ailment::TaintsRestored) {
                    after["spec"]["taints"] = before["spec"]["taints"].clone();
                }
                Some(after)
            }
            _ => None,
        };

        if path.starts_with(SERVICES) {
            return Ok(self.store_service(&path, after.unwrap()));
        }
        // In a scene, the machines are the scripted OpenStack's.
        if node_name.is_some() && self.machines.is_empty() {
            return Ok(self.store(&path, after));
        }
        let node_before = node_name.and_then(|name| self.node(name));
        let written = self.store(&path, after);
        match node_before {
            Some(before) => self.check_write(call.replica, &before),
            None => self.check_lease_write(call.replica, written["spec"]["holderIdentity"] != ""),
        }
        Ok(written)
    }
}
