//! Octavia. A load balancer takes one change at a time, and each takes a while.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

pub use crate::balancer::{Balancer, LEFT_OFFLINE, Pool, UNPROBED};
use crate::{
    Call, Reply,
    balancer::{Outcome, fault, object, take},
    neutron::{SUBNET, SUBNET_V6},
    objects::{filtered, merge, new_id, now},
    openstack::PROJECT,
    probe_ports::ProbePorts,
};

#[derive(Clone, Debug, Default)]
pub struct Octavia {
    pub balancers: Vec<Balancer>,
    pub change_time: Duration,
    /// So many of the next changes end in `ERROR`.
    pub failing_changes: usize,
    /// The most load balancers that the project may have.
    pub quota: Option<usize>,
    /// A write whose body holds one of these texts gets a 400, as for a limit that only this cloud has.
    pub rejected: Vec<String>,
    /// An administrator may read another project's load balancer.
    pub serves_an_administrator: bool,
    /// The minor version of the API, if it is not the newest.
    pub version: Option<u32>,
    /// So many of the next changes to a part are stored and not made. The part ends in `ERROR`, and the load balancer
    /// in `ACTIVE`.
    pub failing_pushes: usize,
    /// As under `allow_filtering=false`.
    pub ignores_filters: bool,
    /// The VIP ports of load balancers that were rejected for one of their parts.
    pub leaked_ports: usize,
    pub probe_ports: ProbePorts,
    /// What OVN shows of a load balancer until its change has ended. It says `ACTIVE` after the first step.
    unfinished: Vec<Balancer>,
    made: u32,
}

const NEWEST_VERSION: u32 = 30;
/// The default of `max_request_body_size`.
const MOST_REQUEST_BYTES: usize = 114_688;

/// The bounds of `octavia/api/v2/types`, and the members' subnets, at any depth of a request's body.
fn check_limits(body: &Value, subnets: &[Value]) -> Outcome<()> {
    if let Some(items) = body.as_array() {
        return items.iter().try_for_each(|item| check_limits(item, subnets));
    }
    for (field, value) in body.as_object().into_iter().flatten() {
        let allowed = match field.as_str() {
            "connection_limit" => -1..=i64::MAX,
            "max_retries" | "max_retries_down" => 1..=10,
            "delay" | "timeout" => 0..=i64::MAX,
            _ if field.starts_with("timeout_") => 0..=24 * 24 * 60 * 60 * 1000,
            _ => i64::MIN..=i64::MAX,
        };
        if value.as_i64().is_some_and(|number| !allowed.contains(&number)) {
            return Err(fault(400, format!("Invalid input for field/attribute {field}. Value: '{value}'.")));
        }
        if field == "subnet_id" && subnets.iter().all(|subnet| subnet["id"] != *value) {
            return Err(fault(400, format!("Subnet {value} not found.")));
        }
        check_limits(value, subnets)?;
    }
    Ok(())
}

impl Octavia {
    /// Ends the changes whose time has come, and returns the VIP ports that are gone.
    pub(crate) fn settle(&mut self) -> Vec<String> {
        for balancer in &mut self.balancers {
            if let Some((_, status)) = balancer.ending.take_if(|(time, _)| *time <= Instant::now()) {
                balancer.fields["provisioning_status"] = status.into();
            }
        }
        let is_pending =
            |id: &str| self.balancers.iter().any(|other| other.id() == id && other.ending.is_some());
        self.unfinished.retain(|shown| is_pending(shown.id()));
        let gone = self.balancers.extract_if(.., |balancer| balancer.status() == "DELETED");
        let vips = gone.flat_map(|balancer| balancer.vips());
        vips.map(|vip| vip["port_id"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn answer(&mut self, call: &Call, path: &[&str], project: &str, subnets: &[Value]) -> Reply {
        if let ["loadbalancers", id] = path
            && let Ok(index) = self.holder(id)
            && self.balancers[index].fields["project_id"] != project
            && !self.serves_an_administrator
        {
            return fault(403, "Policy does not allow this request to be performed.");
        }
        if call.body.len() > MOST_REQUEST_BYTES {
            let message =
                format!("Request is too large. Larger than max_request_body_size ({MOST_REQUEST_BYTES}).");
            return Reply::new(413, json!({"code": "413 Request Entity Too Large", "message": message}));
        }
        let mut call = call.clone();
        if self.ignores_filters {
            call.parameters.retain(|(name, _)| {
                ["fields", "marker", "cascade", "additive_only"].contains(&name.as_str())
            });
        }
        let outcome =
            if call.method == "GET" { self.read(&call, path) } else { self.write(&call, path, subnets) };
        outcome.unwrap_or_else(|refusal| refusal)
    }

    pub(crate) fn versions(&self) -> Reply {
        let version = |minor| json!({"id": format!("v2.{minor}"), "status": "SUPPORTED"});
        let versions: Vec<_> = (0..=self.version.unwrap_or(NEWEST_VERSION)).map(version).collect();
        Reply::new(200, json!({"versions": versions}))
    }

    /// Refuses what came with a later version of the API, at any depth of a request's body.
    fn check_version(&self, body: &Value) -> Outcome<()> {
        let has_http_monitor = body["healthmonitor"]["type"] == "HTTP";
        let needs = [
            (14, !body["availability_zone"].is_null()),
            (16, body["protocol"] == "UDP" && has_http_monitor),
            (22, body["protocol"] == "PROXYV2"),
            (23, body["protocol"] == "SCTP"),
            (26, !body["additional_vips"].is_null()),
        ];
        if needs.iter().any(|&(minor, is_used)| is_used && self.version.unwrap_or(NEWEST_VERSION) < minor) {
            return Err(fault(400, "Invalid input for field/attribute"));
        }
        let mut children = body["listeners"].as_array().into_iter().flatten().chain(body.get("default_pool"));
        children.try_for_each(|child| self.check_version(child))
    }

    fn shown<'a>(&'a self, balancer: &'a Balancer) -> &'a Balancer {
        self.unfinished.iter().find(|shown| shown.id() == balancer.id()).unwrap_or(balancer)
    }

    /// Makes one that is `ACTIVE` at once, from the body of a creation.
    pub fn add(&mut self, mut body: Value) -> Outcome<&mut Balancer> {
        self.made += 1;
        let made = self.made;
        let address_in = |subnet: &Value| {
            if subnet == SUBNET_V6 {
                format!("fd00:10::ff:{made}")
            } else {
                format!("10.0.{}.{}", 200 + made / 256, made % 256)
            }
        };
        let vip = address_in(&body["vip_subnet_id"]);
        let port = json!(new_id());
        let mut additional_vips = take(&mut body, "additional_vips").as_array().cloned().unwrap_or_default();
        for other in &mut additional_vips {
            if other["ip_address"].is_null() {
                other["ip_address"] = address_in(&other["subnet_id"]).into();
            }
            other["port_id"] = if body["provider"] == "ovn" { json!(new_id()) } else { port.clone() };
        }
        let listeners = take(&mut body, "listeners");
        let defaults = json!({"project_id": PROJECT, "description": "", "provider": "amphora", "created_at": now(),
            "operating_status": "ONLINE", "admin_state_up": true,
            "vip_address": vip, "vip_port_id": port, "vip_subnet_id": SUBNET, "vip_network_id": "net-private",
            "additional_vips": additional_vips});
        let mut balancer = Balancer {
            fields: object(defaults, &body),
            listeners: Vec::new(),
            pools: Vec::new(),
            ending: None,
        };
        for listener in listeners.as_array().into_iter().flatten() {
            balancer.add_listener(listener.clone())?;
        }
        Ok(self.balancers.push_mut(balancer))
    }

    /// The index of the load balancer that is or holds this object.
    fn holder(&self, id: &str) -> Outcome<usize> {
        let holds = |balancer: &Balancer| {
            let pools =
                balancer.pools.iter().flat_map(|pool| [&pool.fields].into_iter().chain(&pool.monitor));
            [&balancer.fields]
                .into_iter()
                .chain(&balancer.listeners)
                .chain(pools)
                .any(|object| object["id"] == id)
        };
        self.balancers.iter().position(holds).ok_or_else(|| fault(404, format!("Object {id} not found.")))
    }

    fn read(&self, call: &Call, path: &[&str]) -> Outcome {
        let all = || self.balancers.iter().map(|balancer| self.shown(balancer));
        let parents = || all().filter(|b| call.get("loadbalancer_id").is_none_or(|id| b.fields["id"] == id));
        let holder = |id| Ok::<_, Reply>(self.shown(&self.balancers[self.holder(id)?]));
        let pools = |id| Ok::<_, Reply>(holder(id)?.pools.iter());
        Ok(match *path {
            ["loadbalancers"] => filtered(call, "loadbalancers", all().map(Balancer::show_itself)),
            ["loadbalancers", id] => Reply::new(200, json!({"loadbalancer": holder(id)?.show_itself()})),
            ["listeners"] => {
                filtered(call, "listeners", parents().flat_map(|balancer| balancer.listeners.clone()))
            }
            ["pools"] => {
                filtered(call, "pools", parents().flat_map(|b| b.pools.iter().map(|pool| b.show(pool))))
            }
            ["listeners", id] => {
                let mut listeners = holder(id)?.listeners.iter();
                Reply::new(200, json!({"listener": listeners.find(|listener| listener["id"] == id)}))
            }
            ["pools", id] => {
                let pool = pools(id)?.find(|pool| pool.fields["id"] == id).unwrap();
                Reply::new(200, json!({"pool": holder(id)?.show(pool)}))
            }
            ["pools", id, "members"] => {
                let pool = pools(id)?.find(|pool| pool.fields["id"] == id).unwrap();
                filtered(call, "members", pool.members.iter().map(show_member))
            }
            ["providers"] => Reply::new(
                200,
                json!({"providers": [{"name": "amphora"}, {"name": "octavia"}, {"name": "ovn"}]}),
            ),
            ["flavors" | "availabilityzones", id] => fault(404, format!("Object {id} not found.")),
            ["healthmonitors", id] => {
                let monitor =
                    pools(id)?.filter_map(|pool| pool.monitor.as_ref()).find(|monitor| monitor["id"] == id);
                Reply::new(200, json!({"healthmonitor": monitor}))
            }
            _ => fault(404, "Not Found"),
        })
    }

    fn write(&mut self, call: &Call, path: &[&str], subnets: &[Value]) -> Outcome {
        let body = call
            .json()
            .as_object_mut()
            .and_then(|body| body.values_mut().next().map(Value::take))
            .unwrap_or_default();
        check_limits(&body, subnets)?;
        self.check_version(&body)?;
        if let Some(text) = self.rejected.iter().find(|text| call.body.contains(*text)) {
            return Err(fault(400, format!("This cloud does not take {text}")));
        }
        let pool_id = path.get(1).map_or(body["pool_id"].clone(), |id| json!(id));
        let mut before = None;
        let (index, pending) = match (call.method.as_str(), path) {
            ("POST", ["loadbalancers"]) if self.quota.is_some_and(|quota| self.balancers.len() >= quota) => {
                return Err(fault(403, "Quota has been met for resources: Load Balancer"));
            }
            ("POST", ["loadbalancers"]) => {
                let made = self.add(body).map(|made| made.with_pending_parts());
                let made = made.inspect_err(|_| self.leaked_ports += 1)?;
                // An empty one is made in a single step.
                if !made.listeners.is_empty() {
                    before = Some(made);
                }
                (self.balancers.len() - 1, "PENDING_CREATE")
            }
            ("DELETE", ["loadbalancers", id]) => {
                let index = self.holder(id)?;
                let balancer = &self.balancers[index];
                if call.get("cascade") != Some("true") && balancer.listeners.len() + balancer.pools.len() > 0
                {
                    return Err(fault(400, format!("Cannot delete Load Balancer {id} with children")));
                }
                if balancer.status().starts_with("PENDING") {
                    return Err(fault(
                        409,
                        format!("Invalid state {} of loadbalancer resource {id}", balancer.status()),
                    ));
                }
                before = Some(balancer.clone());
                (index, "PENDING_DELETE")
            }
            (method, _) => {
                let parent =
                    ["loadbalancer_id", "listener_id", "pool_id"].iter().find_map(|key| body[key].as_str());
                let index = self.holder(path.get(1).copied().or(parent).unwrap())?;
                let balancer = &mut self.balancers[index];
                if balancer.status() != "ACTIVE" {
                    return Err(fault(
                        409,
                        format!("Load Balancer {} is immutable and cannot be updated.", balancer.id()),
                    ));
                }
                if balancer.is_on_ovn() && method == "PUT" && path.ends_with(&["members"]) {
                    before = Some(balancer.clone());
                }
                let is_made = self.failing_pushes == 0;
                let is_stateless_pool_update = balancer.is_on_ovn()
                    && matches!((method, path), ("PUT", ["pools", _]))
                    && body.get("session_persistence").is_some()
                    && body["admin_state_up"].is_null();
                balancer.change(method, path, body, call.get("additive_only") == Some("true"))?;
                balancer.note_push(method, path, is_made && !is_stateless_pool_update);
                self.failing_pushes = self.failing_pushes.saturating_sub(1);
                (index, "PENDING_UPDATE")
            }
        };
        let mut ending = if pending == "PENDING_DELETE" { "DELETED" } else { "ACTIVE" };
        if self.failing_changes > 0 {
            (self.failing_changes, ending) = (self.failing_changes - 1, "ERROR");
        }
        self.probe_ports.note_write(&self.balancers, index, Instant::now() + self.change_time);
        self.unfinished.extend(before.filter(Balancer::is_on_ovn));
        let balancer = &mut self.balancers[index];
        balancer.fields["provisioning_status"] = pending.into();
        balancer.ending = Some((Instant::now() + self.change_time, ending));
        Ok(match call.method.as_str() {
            "POST" => Reply::new(201, balancer.show_newest(path, &pool_id)),
            "PUT" => Reply::new(202, ""),
            _ => Reply::new(204, ""),
        })
    }
}

/// The other fields bring a member to the size of a real one.
fn show_member(member: &Value) -> Value {
    let mut shown = json!({"operating_status": "NO_MONITOR", "admin_state_up": true, "weight": 1, "backup": false,
        "project_id": PROJECT, "tenant_id": PROJECT, "created_at": "2026-01-01T00:00:00", "vnic_type": "normal",
        "updated_at": "2026-01-01T00:00:00", "monitor_address": null, "monitor_port": null});
    if member["admin_state_up"] == false {
        shown["operating_status"] = "OFFLINE".into();
    }
    merge(&mut shown, member);
    shown
}
