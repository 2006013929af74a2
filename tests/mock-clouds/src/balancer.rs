//! One of Octavia's load balancers, and the changes to its parts.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Reply,
    objects::{merge, new_id, now},
};

/// Marks a member that OVN sends nothing, since it does not probe its address, or does so from one that is gone.
pub const UNPROBED: &str = "is_unprobed";
/// Marks a member that OVN drops at the next change, since its monitor was deleted beside another pool. Only for every
/// second member does the status `OFFLINE` reach Octavia.
pub const LEFT_OFFLINE: &str = "is_left_offline";
/// Marks a pool for whose members OVN has noted a source of probes that went with the last monitor.
const HAS_STALE_SOURCE: &str = "has_stale_source";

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

impl Pool {
    /// As OVN does when a monitor comes or goes, even to a member that is switched off.
    fn set_every_status(&mut self, status: &str) {
        for member in &mut self.members {
            member["operating_status"] = status.into();
        }
    }
}

pub(crate) type Outcome<T = Reply> = Result<T, Reply>;

pub(crate) fn fault(status: u16, message: impl AsRef<str>) -> Reply {
    Reply::new(status, json!({"faultcode": "Client", "faultstring": message.as_ref(), "debuginfo": null}))
}

pub(crate) fn object(defaults: Value, given: &Value) -> Value {
    let mut object = json!({"id": new_id(), "name": "", "provisioning_status": "ACTIVE", "tags": []});
    merge(&mut object, &defaults);
    merge(&mut object, given);
    object
}

/// Takes a nested object out of a request's body.
pub(crate) fn take(body: &mut Value, key: &str) -> Value {
    body.as_object_mut().unwrap().remove(key).unwrap_or_default()
}

fn bring_online(member: &mut Value) {
    take(member, LEFT_OFFLINE);
    take(member, "operating_status");
}

impl Balancer {
    pub fn id(&self) -> &str {
        self.fields["id"].as_str().unwrap()
    }

    pub fn status(&self) -> &str {
        self.fields["provisioning_status"].as_str().unwrap()
    }

    /// Each has an `ip_address` and a `port_id`.
    pub fn vips(&self) -> Vec<Value> {
        let mut vips =
            vec![json!({"ip_address": self.fields["vip_address"], "port_id": self.fields["vip_port_id"]})];
        vips.extend(self.fields["additional_vips"].as_array().cloned().unwrap_or_default());
        vips
    }

    pub fn pool_of(&self, listener: &Value) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.fields["id"] == listener["default_pool_id"])
    }

    pub(crate) fn is_on_ovn(&self) -> bool {
        self.fields["provider"] == "ovn"
    }

    pub(crate) fn with_pending_parts(&self) -> Self {
        let mut copy = self.clone();
        let pools = copy.pools.iter_mut().flat_map(|pool| pool.members.iter_mut().chain([&mut pool.fields]));
        for part in copy.listeners.iter_mut().chain(pools) {
            part["provisioning_status"] = "PENDING_CREATE".into();
        }
        copy
    }

    /// Sets the statuses that the worker's flows leave. A change of a pool or its members clears that of a listener.
    pub(crate) fn note_push(&mut self, method: &str, path: &[&str], is_made: bool) {
        let id = json!(path.get(1));
        let mut parts: Vec<&mut Value> = Vec::new();
        for listener in &mut self.listeners {
            if listener["default_pool_id"] == id && path[0] == "pools" {
                listener["provisioning_status"] = "ACTIVE".into();
            } else if listener["id"] == id {
                parts.push(listener);
            }
        }
        for pool in &mut self.pools {
            parts.extend(pool.monitor.as_mut().filter(|monitor| monitor["id"] == id));
            match (method, path) {
                _ if pool.fields["id"] != id => {}
                ("PUT", [_, _]) => parts.push(&mut pool.fields),
                ("PUT", [_, _, "members"]) => parts.extend(&mut pool.members),
                ("POST", [_, _, "members"]) => parts.extend(pool.members.last_mut()),
                ("PUT", [_, _, "members", member]) => {
                    parts.extend(pool.members.iter_mut().find(|row| row["id"] == *member))
                }
                _ => {}
            }
        }
        for part in parts {
            part["provisioning_status"] = if is_made { "ACTIVE" } else { "ERROR" }.into();
        }
    }

    pub(crate) fn show_itself(&self) -> Value {
        let mut shown = self.fields.clone();
        shown["listeners"] = self.listeners.iter().map(|listener| json!({"id": listener["id"]})).collect();
        shown["pools"] = self.pools.iter().map(|pool| json!({"id": pool.fields["id"]})).collect();
        shown
    }

    pub(crate) fn show(&self, pool: &Pool) -> Value {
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
    pub(crate) fn show_newest(&mut self, collection: &[&str], pool: &Value) -> Value {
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

    pub(crate) fn change(
        &mut self,
        method: &str,
        path: &[&str],
        body: Value,
        is_additive: bool,
    ) -> Outcome<()> {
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
            ("PUT", ["pools", _, "members"]) => self.set_members(&id, &body, is_additive)?,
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
                let row = self.pool(&id).members.iter_mut().find(|row| row["id"] == *member).unwrap();
                merge(row, &body);
                bring_online(row);
            }
            ("DELETE", ["pools", _, "members", member]) => {
                self.delete_members(&id, |row| row["id"] == *member)
            }
            ("POST", ["healthmonitors"]) => {
                let is_probed = self.listeners.iter().any(|l| l["default_pool_id"] == body["pool_id"]);
                let is_on_ovn = self.is_on_ovn();
                let pool = self.pool(&body["pool_id"]);
                if pool.monitor.is_some() {
                    return Err(fault(409, "This pool already has a health monitor"));
                }
                pool.monitor = Some(object(json!({"created_at": now()}), &body));
                for member in &mut pool.members {
                    take(member, UNPROBED);
                }
                if is_on_ovn {
                    pool.set_every_status("ONLINE");
                }
                let protocol = pool.fields["protocol"].clone();
                let mut is_source_stale = false;
                for pool in self.pools.iter_mut().filter(|pool| pool.fields["protocol"] == protocol) {
                    is_source_stale |= take(&mut pool.fields, HAS_STALE_SOURCE) == true;
                }
                if is_source_stale && is_probed {
                    for member in &mut self.pool(&body["pool_id"]).members {
                        member[UNPROBED] = true.into();
                    }
                }
            }
            ("PUT", ["healthmonitors", _]) => {
                let is_on_ovn = self.is_on_ovn();
                let pool = self.pools.iter_mut().find(has_monitor).unwrap();
                merge(pool.monitor.as_mut().unwrap(), &body);
                // OVN's report on this change leaves out the listener.
                for listener in &mut self.listeners {
                    if is_on_ovn && listener["default_pool_id"] == pool.fields["id"] {
                        listener["provisioning_status"] = "PENDING_UPDATE".into();
                    }
                }
            }
            ("DELETE", ["healthmonitors", _]) => {
                let protocols: Vec<_> =
                    self.pools.iter().map(|pool| pool.fields["protocol"].clone()).collect();
                let is_on_ovn = self.is_on_ovn();
                let pool = self.pools.iter_mut().find(has_monitor).unwrap();
                pool.monitor = None;
                if is_on_ovn {
                    pool.set_every_status("NO_MONITOR");
                }
                if is_on_ovn
                    && protocols.iter().filter(|&protocol| *protocol == pool.fields["protocol"]).count() > 1
                {
                    for (index, member) in pool.members.iter_mut().enumerate() {
                        member[LEFT_OFFLINE] = true.into();
                        member["operating_status"] = ["NO_MONITOR", "OFFLINE"][index % 2].into();
                    }
                    let protocol = pool.fields["protocol"].clone();
                    let mut pools: Vec<_> =
                        self.pools.iter_mut().filter(|pool| pool.fields["protocol"] == protocol).collect();
                    if pools.iter().all(|pool| pool.monitor.is_none()) {
                        for pool in &mut pools {
                            pool.fields[HAS_STALE_SOURCE] = true.into();
                        }
                    }
                }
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
        if self.is_on_ovn() && is_unsupported {
            return Err(fault(501, "Provider 'ovn' does not support a requested option"));
        }
        let ranges = body["allowed_cidrs"].as_array().map(Vec::as_slice).unwrap_or_default();
        if !ranges.is_empty() && self.fields["vip_sg_ids"][0].is_string() {
            return Err(fault(400, "Allowed CIDRs are not allowed when using custom VIP Security Groups."));
        }
        let is_ipv6 = |text: &Value| text.as_str().unwrap().contains(':');
        let has_a_vip =
            |text: &Value| self.vips().iter().any(|vip| is_ipv6(&vip["ip_address"]) == is_ipv6(text));
        if !ranges.iter().all(has_a_vip) {
            return Err(fault(400, "A CIDR is not compatible with any VIPs"));
        }
        if self.is_on_ovn() && body["address"].is_string() && !has_a_vip(&body["address"]) {
            return Err(fault(501, "OVN provider does not support mixing IPv4/IPv6 configuration"));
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
            "operating_status": "ONLINE", "admin_state_up": true,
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
        let monitor = monitor.is_object().then(|| object(json!({"created_at": now()}), &monitor));
        self.pools.push(Pool { fields, members: Vec::new(), monitor });
        self.set_members(&id, &members, false)
    }

    fn set_members(&mut self, pool: &Value, members: &Value, is_additive: bool) -> Outcome<()> {
        let members = members.as_array().map(Vec::as_slice).unwrap_or_default();
        members.iter().try_for_each(|member| self.check_provider(member))?;
        if HashSet::<_>::from_iter(members.iter().map(|m| (&m["address"], &m["protocol_port"]))).len()
            < members.len()
        {
            return Err(fault(400, "A member is listed more than once"));
        }
        let place = |member: &Value| format!("{} {}", member["address"], member["protocol_port"]);
        let rows = &mut self.pool(pool).members;
        let known: HashMap<_, _> = rows.iter().enumerate().map(|(index, row)| (place(row), index)).collect();
        for member in members {
            match known.get(&place(member)) {
                // These have defaults, which a batch writes.
                Some(&index) => {
                    merge(
                        &mut rows[index],
                        &json!({"weight": 1, "backup": false, "admin_state_up": true,
                        "monitor_port": null, "monitor_address": null}),
                    );
                    merge(&mut rows[index], member);
                    take(&mut rows[index], UNPROBED);
                    bring_online(&mut rows[index]);
                }
                None => rows.push(object(json!({}), member)),
            }
        }
        if !is_additive {
            let sent: HashSet<_> = members.iter().map(place).collect();
            self.delete_members(pool, |row| !sent.contains(&place(row)));
        }
        Ok(())
    }

    fn delete_members(&mut self, pool: &Value, is_deleted: impl Fn(&Value) -> bool) {
        let is_on_ovn = self.is_on_ovn();
        let pool = self.pool(pool);
        let deleted: Vec<_> = pool.members.extract_if(.., |row| is_deleted(row)).collect();
        if is_on_ovn && pool.monitor.is_some() {
            for row in &mut pool.members {
                if deleted.iter().any(|other| other["address"] == row["address"]) {
                    row[UNPROBED] = true.into();
                }
            }
        }
    }
}
