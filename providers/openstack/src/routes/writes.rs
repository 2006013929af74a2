//! Adds and removes routes, many at a time, and allowed address pairs.

use ccm_provider::{
    Leadership,
    route::{IpNet, Permit, Route},
};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects::{ExtraRoute, RouterReply};
use crate::api::{Api, Failure, ListField, Request, Service};

/// How Neutron words a full router, since it has had a quota for routes and before.
const FULL: [&str; 2] = ["Quota exceeded", "exceeds the maximum"];

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Add,
    Remove,
}

pub struct Writer<'a> {
    pub api: &'a Api,
    pub router: &'a str,
    pub action: Action,
    pub leadership: &'a dyn Leadership,
}

impl Writer<'_> {
    /// Adds or removes these routes. Neutron takes all of a write or none. So a batch that it refuses is halved,
    /// until the routes that it will not take stand alone.
    pub async fn routes(&self, routes: &[Route]) -> Vec<Result<(), String>> {
        let mut results = Vec::new();
        let mut batches = vec![routes];
        while let Some(batch) = batches.pop() {
            let Err(failure) = self.write(batch).await else {
                results.extend(batch.iter().map(|_| Ok(())));
                continue;
            };
            let cause = failure.to_string();
            let is_refused = matches!(failure.status, Some(StatusCode::BAD_REQUEST | StatusCode::CONFLICT));
            if is_refused && batch.len() > 1 {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
            } else if is_refused && !FULL.iter().any(|words| cause.contains(words)) {
                results.push(Err(cause));
            } else {
                // The rest would fail in the same way.
                results.resize(routes.len(), Err(cause));
                break;
            }
        }
        results
    }

    async fn write(&self, routes: &[Route]) -> Result<(), Failure> {
        let call = if self.action == Action::Add { "add_extraroutes" } else { "remove_extraroutes" };
        let body = json!({"router": {"routes": routes.iter().map(to_json).collect::<Vec<_>>()}});
        let request =
            Request::new("router_update", Service::Neutron, &["routers", self.router, call]).put(&body);
        let reply: RouterReply = match self.api.call(&request, &|| self.leadership.holds()).await {
            // This is the answer without the extension extraroute-atomic.
            Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) && !failure.is_item_not_found => {
                return self.rewrite(routes).await;
            }
            reply => reply?,
        };
        // Neutron compares text, so it keeps a route that somebody has spelled in another way.
        let mut left = reply.router.routes.iter().flatten();
        if self.action == Action::Remove && left.any(|left| routes.iter().any(|route| is_same(left, route))) {
            return self.rewrite(routes).await;
        }
        Ok(())
    }

    async fn rewrite(&self, routes: &[Route]) -> Result<(), Failure> {
        let labels = ["router_get", "router_update"];
        let list = ListField { labels, kind: "router", id: self.router, field: "routes" };
        let is_route =
            |entry: &Value, route| ExtraRoute::deserialize(entry).is_ok_and(|entry| is_same(&entry, route));
        let edit = |entries: &mut Vec<Value>| {
            for route in routes {
                if self.action == Action::Remove {
                    entries.retain(|entry| !is_route(entry, route));
                } else if !entries.iter().any(|entry| is_route(entry, route)) {
                    entries.push(to_json(route));
                }
            }
        };
        list.edit(self.api, self.leadership, &edit).await
    }

    pub async fn address_pair(&self, permit: &Permit) -> Result<(), String> {
        let is_pair = |pair: &Value| {
            let range = pair.get("ip_address").and_then(Value::as_str);
            range.and_then(|range| range.parse::<IpNet>().ok()) == Some(permit.range)
        };
        let edit = |pairs: &mut Vec<Value>| {
            if self.action == Action::Remove {
                pairs.retain(|pair| !is_pair(pair));
            } else if !pairs.iter().any(is_pair) {
                pairs.push(json!({"ip_address": permit.range.to_string()}));
            }
        };
        let list = ListField::of_port(&permit.holder, "allowed_address_pairs");
        match list.edit(self.api, self.leadership, &edit).await {
            Err(failure) if failure.is_item_not_found && self.action == Action::Remove => Ok(()),
            outcome => outcome.map_err(|failure| failure.to_string()),
        }
    }
}

fn to_json(route: &Route) -> Value {
    json!({"destination": route.destination.to_string(), "nexthop": route.next_hop})
}

fn is_same(entry: &ExtraRoute, route: &Route) -> bool {
    entry
        .parsed()
        .is_some_and(|(destination, ip)| destination == route.destination && ip.to_string() == route.next_hop)
}
