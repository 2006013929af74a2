//! A Neutron router's extra routes, after `neutron/db/extraroute_db.py`.

use serde_json::{Value, json};

use crate::{
    Call, Reply,
    neutron::{PUBLIC, SUBNET, SUBNET_V6, error, not_found, unknown_path},
};

pub const ROUTER: &str = "00000000-0000-4000-8000-0000000000aa";

#[derive(Clone, Debug, PartialEq)]
pub struct Router {
    pub routes: Vec<Value>,
    pub quota: usize,
    pub has_atomic_calls: bool,
    pub has_address_pairs: bool,
    /// Another writer adds this route just before the next write arrives.
    pub racing_route: Option<Value>,
    revision: u64,
}

impl Default for Router {
    fn default() -> Self {
        Self {
            routes: Vec::new(),
            quota: 30,
            has_atomic_calls: true,
            has_address_pairs: true,
            racing_route: None,
            revision: 1,
        }
    }
}

pub fn route(destination: &str, next_hop: &str) -> Value {
    json!({"destination": destination, "nexthop": next_hop})
}

impl Router {
    pub(crate) fn interface() -> Value {
        let ips = [("10.0.255.254", SUBNET), ("fd00:10::fffe", SUBNET_V6)];
        let ips = ips.map(|(ip, subnet)| json!({"ip_address": ip, "subnet_id": subnet}));
        json!({"id": "port-router", "device_id": ROUTER, "fixed_ips": ips})
    }

    pub(crate) fn answer(&mut self, call: &Call, id: &str, action: &[&str]) -> Reply {
        if !action.is_empty() && !self.has_atomic_calls {
            return unknown_path();
        }
        if id != ROUTER {
            return not_found("Router");
        }
        if call.method == "PUT"
            && let Err(refusal) = self.write(call, action)
        {
            return refusal;
        }
        Reply::new(
            200,
            json!({"router": {"id": id, "routes": self.routes, "revision_number": self.revision,
                "external_gateway_info": {"network_id": PUBLIC}}}),
        )
    }

    fn write(&mut self, call: &Call, action: &[&str]) -> Result<(), Reply> {
        if let Some(route) = self.racing_route.take() {
            self.routes.push(route);
            self.revision += 1;
        }
        if !["", &format!("revision_number={}", self.revision)].contains(&call.header("if-match")) {
            return Err(error(412, "RevisionNumberConstraintFailed", "Constrained to another revision"));
        }
        let given = call.json()["router"]["routes"].as_array().unwrap().clone();
        let mut routes = Vec::from_iter(self.routes.iter().filter(|route| !given.contains(route)).cloned());
        match action {
            ["add_extraroutes"] => routes.extend(given),
            ["remove_extraroutes"] => {}
            _ => routes = given,
        }
        let is_connected = |route: &Value| {
            ["10.0.", "fd00:10:"].iter().any(|start| route["nexthop"].as_str().unwrap().starts_with(start))
        };
        if !routes.iter().all(is_connected) {
            return Err(error(
                400,
                "InvalidRoutes",
                "Invalid format for routes, the nexthop is not connected with router",
            ));
        }
        if routes.len() > self.quota {
            return Err(error(409, "OverQuota", "Quota exceeded for resources: ['router_route']."));
        }
        (self.routes, self.revision) = (routes, self.revision + 1);
        Ok(())
    }
}
