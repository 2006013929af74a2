//! Octavia. A load balancer takes one change at a time, and each takes a while.

use std::{collections::HashSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Call, Reply,
    neutron::{SUBNET, SUBNET_V6},
    objects::{filtered, merge, new_id, now},
    openstack::PROJECT,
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
    made: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Balancer {
    pub fields: Value,
    pub listeners: Vec<Value>,
    pub pools: Vec<Pool>,
    /// When the change under way ends, and with which status.
    pub ending: Option<(Instant, &'static str)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub fields: Value,
    pub members: Vec<Value>,
    pub monitor: Option<Value>,
}

type Outcome<T = Reply> = Result<T, Reply>;

fn fault(status: u16, message: impl AsRef<str>) -> Reply {
    Reply::new(status, json!({"faultcode": "Client", "faultstring": message.as_ref(), "debuginfo": null}))
}

fn object(defaults: Value, given: &Value) -> Value {
    let mut object = json!({"id": new_id(), "name": "", "provisioning_status": "ACTIVE", "tags": []});
    merge(&mut object, &defaults);
    merge(&mut object, given);
    object
}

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

/// Takes a nested object out of a request's body.
fn take(body: &mut Value, key: &str) -> Value {
    body.as_object_mut().unwrap().remove(key).unwrap_or_default()
}

impl Octavia {
    /// Ends the changes whose time has come, and returns the VIP ports that are gone.
    pub(crate) fn settle(&mut self) -> Vec<String> {
        for balancer in &mut self.balancers {
            if let Some((_, status)) = balancer.ending.take_if(|(time, _)| *time <= Instant::now()) {
                balancer.fields["provisioning_status"] = status.into();
            }
        }
        let gone = self.balancers.extract_if(.., |balancer| balancer.status() == "DELETED");
        gone.map(|balancer| balancer.fields["vip_port_id"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn answer(&mut self, call: &Call, path: &[&str], project: &str, subnets: &[Value]) -> Reply {
        if let ["loadbalancers", id] = path
            && let Ok(index) = self.holder(id)
            && self.balancers[index].fields["project_id"] != project
            && !self.serves_an_administrator
        {
            return fault(403, "Policy does not allow this request to be performed.");
        }
        let outcome =
            if call.method == "GET" { self.read(call, path) } else { self.write(call, path, subnets) };
        outcome.unwrap_or_else(|refusal| refusal)
    }

    /// Makes one that is `ACTIVE` at once, from the body of a creation.
    pub fn add(&mut self, mut body: Value) -> Outcome<&mut Balancer> {
        self.made += 1;
        let is_ipv6 = body["vip_subnet_id"] == SUBNET_V6;
        let vip = if is_ipv6 {
            format!("fd00:10::ff:{}", self.made)
        } else {
            format!("10.0.{}.{}", 200 + self.made / 256, self.made % 256)
        };
        let listeners = take(&mut body, "listeners");
        let defaults = json!({"project_id": PROJECT, "description": "", "provider": "amphora", "created_at": now(),
            "vip_address": vip, "vip_port_id": new_id(), "vip_subnet_id": SUBNET, "vip_network_id": "net-private"});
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
        let parents = || {
            self.balancers
                .iter()
                .filter(|b| call.get("loadbalancer_id").is_none_or(|id| b.fields["id"] == id))
        };
        let pools = |id| Ok::<_, Reply>(self.balancers[self.holder(id)?].pools.iter());
        Ok(match *path {
            ["loadbalancers"] => {
                filtered(call, "loadbalancers", self.balancers.iter().map(Balancer::show_itself))
            }
            ["loadbalancers", id] => {
                Reply::new(200, json!({"loadbalancer": self.balancers[self.holder(id)?].show_itself()}))
            }
            ["listeners"] => {
                filtered(call, "listeners", parents().flat_map(|balancer| balancer.listeners.clone()))
            }
            ["pools"] => {
                filtered(call, "pools", parents().flat_map(|b| b.pools.iter().map(|pool| b.show(pool))))
            }
            ["listeners", id] => {
                let mut listeners = self.balancers[self.holder(id)?].listeners.iter();
                Reply::new(200, json!({"listener": listeners.find(|listener| listener["id"] == id)}))
            }
            ["pools", id] => {
                let pool = pools(id)?.find(|pool| pool.fields["id"] == id).unwrap();
                Reply::new(200, json!({"pool": self.balancers[self.holder(id)?].show(pool)}))
            }
            ["pools", id, "members"] => {
                let pool = pools(id)?.find(|pool| pool.fields["id"] == id).unwrap();
                filtered(call, "members", pool.members.iter().map(show_member))
            }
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
        if let Some(text) = self.rejected.iter().find(|text| call.body.contains(*text)) {
            return Err(fault(400, format!("This cloud does not take {text}")));
        }
        let pool_id = path.get(1).map_or(body["pool_id"].clone(), |id| json!(id));
        let (index, pending) = match (call.method.as_str(), path) {
            ("POST", ["loadbalancers"]) if self.quota.is_some_and(|quota| self.balancers.len() >= quota) => {
                return Err(fault(403, "Quota has been met for resources: Load Balancer"));
            }
            ("POST", ["loadbalancers"]) => {
                self.add(body)?;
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
                balancer.change(method, path, body)?;
                (index, "PENDING_UPDATE")
            }
        };
        let mut ending = if pending == "PENDING_DELETE" { "DELETED" } else { "ACTIVE" };
        if self.failing_changes > 0 {
            (self.failing_changes, ending) = (self.failing_changes - 1, "ERROR");
        }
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
    merge(&mut shown, member);
    shown
}

impl Balancer {
    pub fn id(&self) -> &str {
        self.fields["id"].as_str().unwrap()
    }

    pub fn status(&self) -> &str {
        self.fields["provisioning_status"].as_str().unwrap()
    }

    pub fn pool_of(&self, listener: &Value) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.fields["id"] == listener["default_pool_id"])
    }

    fn show_itself(&self) -> Value {
        let mut shown = self.fields.clone();
        shown["listeners"] = self.listeners.iter().map(|listener| json!({"id": listener["id"]})).collect();
        shown["pools"] = self.pools.iter().map(|pool| json!({"id": pool.fields["id"]})).collect();
        shown
    }

    fn show(&self, pool: &Pool) -> Value {
        let users = self.listeners.iter().filter(|listener| listener["default_pool_id"] == pool.fields["id"]);
        let mut shown = pool.fields.clone();
        shown["listeners"] = users.map(|listener| json!({"id": listener["id"]})).collect();
        shown["members"] = pool.members.iter().map(|member| json!({"id": member["id"]})).collect();
        if let Some(monitor) = &pool.monitor {
            shown["healthmonitor_id"] = monitor["id"].clone();
        }
        shown
    }

    /// The reply to a creation in this collection.
    fn show_newest(&mut self, collection: &[&str], pool: &Value) -> Value {
        match collection {
            ["listeners"] => json!({"listener": self.listeners.last()}),
            ["pools"] => json!({"pool": self.show(self.pools.last().unwrap())}),
            ["pools", _, "members"] => json!({"member": self.pool(pool).members.last()}),
            ["healthmonitors"] => json!({"healthmonitor": self.pool(pool).monitor}),
            _ => json!({"loadbalancer": self.show_itself()}),
        }
    }

    fn pool(&mut self, id: &Value) -> &mut Pool {
        self.pools.iter_mut().find(|pool| pool.fields["id"] == *id).unwrap()
    }

    fn change(&mut self, method: &str, path: &[&str], body: Value) -> Outcome<()> {
        let id = json!(path.get(1));
        let has_monitor = |pool: &&mut Pool| pool.monitor.as_ref().is_some_and(|monitor| monitor["id"] == id);
        self.check_provider(&body)?;
        match (method, path) {
            ("PUT", ["loadbalancers", _]) => merge(&mut self.fields, &body),
            ("POST", ["listeners"]) => self.add_listener(body)?,
            ("PUT", ["listeners", _]) => {
                let listener = self.listeners.iter().find(|listener| listener["id"] == id).unwrap();
                self.check_default_pool(&listener["protocol"], &body["default_pool_id"])?;
                merge(self.listeners.iter_mut().find(|l| l["id"] == id).unwrap(), &body)
            }
            ("DELETE", ["listeners", _]) => self.listeners.retain(|listener| listener["id"] != id),
            ("POST", ["pools"]) => self.add_pool(&body["listener_id"].clone(), body)?,
            ("PUT", ["pools", _]) => merge(&mut self.pool(&id).fields, &body),
            ("DELETE", ["pools", _]) => {
                self.pools.retain(|pool| pool.fields["id"] != id);
                self.listeners
                    .iter_mut()
                    .filter(|l| l["default_pool_id"] == id)
                    .for_each(|l| l["default_pool_id"] = Value::Null);
            }
            ("PUT", ["pools", _, "members"]) => self.set_members(&id, &body)?,
            ("POST", ["pools", _, "members"]) => {
                let members = &mut self.pool(&id).members;
                let is_same =
                    |row: &Value| ["address", "protocol_port"].iter().all(|key| row[key] == body[key]);
                if members.iter().any(is_same) {
                    return Err(fault(409, "Another member on this pool is already using this ip and port"));
                }
                members.push(object(json!({}), &body));
            }
            ("PUT", ["pools", _, "members", member]) => {
                merge(self.pool(&id).members.iter_mut().find(|row| row["id"] == *member).unwrap(), &body);
            }
            ("DELETE", ["pools", _, "members", member]) => {
                self.pool(&id).members.retain(|row| row["id"] != *member)
            }
            ("POST", ["healthmonitors"]) => {
                let pool = self.pool(&body["pool_id"]);
                if pool.monitor.is_some() {
                    return Err(fault(409, "This pool already has a health monitor"));
                }
                pool.monitor = Some(object(json!({}), &body));
            }
            ("PUT", ["healthmonitors", _]) => {
                merge(self.pools.iter_mut().find(has_monitor).unwrap().monitor.as_mut().unwrap(), &body)
            }
            ("DELETE", ["healthmonitors", _]) => {
                self.pools.iter_mut().find(has_monitor).unwrap().monitor = None
            }
            _ => return Err(fault(404, "Not Found")),
        }
        Ok(())
    }

    /// What the drivers of amphora and OVN refuse.
    fn check_provider(&self, body: &Value) -> Outcome<()> {
        let is_outside =
            |key: &str, allowed: &[&str]| body[key].as_str().is_some_and(|value| !allowed.contains(&value));
        let is_unsupported = !body["allowed_cidrs"].is_null()
            || !body["monitor_port"].is_null()
            || is_outside("protocol", &["TCP", "UDP", "SCTP"])
            || is_outside("lb_algorithm", &["SOURCE_IP_PORT", "SOURCE_IP"])
            || is_outside("type", &["TCP", "UDP-CONNECT"]);
        if self.fields["provider"] == "ovn" && is_unsupported {
            return Err(fault(501, "Provider 'ovn' does not support a requested option"));
        }
        if self.fields["provider"] == "amphora" && body["lb_algorithm"] == "SOURCE_IP_PORT" {
            return Err(fault(501, "Amphora provider does not support SOURCE_IP_PORT algorithm."));
        }
        Ok(())
    }

    /// A pool that a listener is given must exist, and have a protocol that fits.
    fn check_default_pool(&self, listener_protocol: &Value, id: &Value) -> Outcome<()> {
        if id.is_null() {
            return Ok(());
        }
        let Some(pool) = self.pools.iter().find(|pool| pool.fields["id"] == *id) else {
            return Err(fault(404, format!("Pool {id} not found.")));
        };
        let fitting: &[&str] = match listener_protocol.as_str().unwrap() {
            "TCP" => &["HTTP", "HTTPS", "PROXY", "PROXYV2", "TCP"],
            "HTTP" | "TERMINATED_HTTPS" => &["HTTP", "PROXY", "PROXYV2"],
            other => &[other],
        };
        if !fitting.iter().any(|protocol| pool.fields["protocol"] == *protocol) {
            return Err(fault(400, "The pool protocol is invalid while the listener protocol is this"));
        }
        Ok(())
    }

    pub fn add_listener(&mut self, mut body: Value) -> Outcome<()> {
        self.check_provider(&body)?;
        self.check_default_pool(&body["protocol"], &body["default_pool_id"])?;
        let place = |l: &Value| {
            (l["protocol_port"].clone(), ["UDP", "SCTP"].into_iter().find(|name| l["protocol"] == *name))
        };
        if self.listeners.iter().any(|listener| place(listener) == place(&body)) {
            return Err(fault(
                409,
                "Another listener on this load balancer is already using this protocol and port",
            ));
        }
        let pool = take(&mut body, "default_pool");
        let defaults = json!({"loadbalancers": [{"id": self.id()}], "default_pool_id": null, "connection_limit": -1,
            "insert_headers": {}, "allowed_cidrs": null, "default_tls_container_ref": null, "timeout_client_data": 50000,
            "timeout_member_connect": 5000, "timeout_member_data": 50000, "timeout_tcp_inspect": 0});
        let id = self.listeners.push_mut(object(defaults, &body))["id"].clone();
        if pool.is_null() { Ok(()) } else { self.add_pool(&id, pool) }
    }

    fn add_pool(&mut self, listener: &Value, mut body: Value) -> Outcome<()> {
        let (members, monitor) = (take(&mut body, "members"), take(&mut body, "healthmonitor"));
        self.check_provider(&body)?;
        self.check_provider(&monitor)?;
        let fields =
            object(json!({"loadbalancers": [{"id": self.id()}], "session_persistence": null}), &body);
        let id = fields["id"].clone();
        if let Some(listener) = self.listeners.iter_mut().find(|other| other["id"] == *listener) {
            if !listener["default_pool_id"].is_null() {
                return Err(fault(409, "This listener already has a default pool"));
            }
            listener["default_pool_id"] = id.clone();
        }
        let monitor = monitor.is_object().then(|| object(json!({}), &monitor));
        self.pools.push(Pool { fields, members: Vec::new(), monitor });
        self.set_members(&id, &members)
    }

    fn set_members(&mut self, pool: &Value, members: &Value) -> Outcome<()> {
        let members = members.as_array().map(Vec::as_slice).unwrap_or_default();
        members.iter().try_for_each(|member| self.check_provider(member))?;
        if HashSet::<_>::from_iter(members.iter().map(|m| (&m["address"], &m["protocol_port"]))).len()
            < members.len()
        {
            return Err(fault(400, "A member is listed more than once"));
        }
        self.pool(pool).members = members.iter().map(|member| object(json!({}), member)).collect();
        Ok(())
    }
}
