//! The part of Neutron that load balancers and routes use: subnets, ports, floating IPs and security groups.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    Call, Reply,
    objects::{filtered, merge, new_id},
    openstack::{PROJECT, Server},
    router::Router,
};

pub const SUBNET: &str = "00000000-0000-4000-8000-0000000000f4";
pub const SUBNET_V6: &str = "00000000-0000-4000-8000-0000000000f6";
pub const PUBLIC: &str = "00000000-0000-4000-8000-0000000000e0";

#[derive(Clone, Debug, PartialEq)]
pub struct Neutron {
    pub networks: Vec<Value>,
    /// One with the field `is_full` has no address left.
    pub subnets: Vec<Value>,
    pub floating_ips: Vec<Value>,
    pub security_groups: Vec<Value>,
    /// The fields of a port that can be written, by its ID. One with `has_stateless_group` takes no other group.
    pub ports: BTreeMap<String, Value>,
    pub router: Router,
    /// ML2 can list the ports of one security group. Another plugin may pass over that filter.
    pub filters_by_group: bool,
    pub has_security_groups: bool,
    made: u32,
}

impl Default for Neutron {
    fn default() -> Self {
        let subnet = |id: &str, network: &str, name: &str, cidr: &str| {
            let version = if cidr.contains(':') { 6 } else { 4 };
            json!({"id": id, "network_id": network, "name": name, "cidr": cidr, "ip_version": version, "tags": [],
                "project_id": PROJECT})
        };
        Self {
            networks: vec![
                json!({"id": PUBLIC, "router:external": true, "subnets": ["public-a", "public-b"]}),
            ],
            subnets: vec![
                subnet(SUBNET, "net-private", "private", "10.0.0.0/16"),
                subnet(SUBNET_V6, "net-private", "private-v6", "fd00:10::/64"),
                subnet("public-a", PUBLIC, "public-a", "198.18.0.0/16"),
                subnet("public-b", PUBLIC, "public-b", "198.19.0.0/16"),
            ],
            floating_ips: Vec::new(),
            security_groups: Vec::new(),
            ports: BTreeMap::new(),
            router: Router::default(),
            filters_by_group: true,
            has_security_groups: true,
            made: 0,
        }
    }
}

pub(crate) fn subnet_of(ip: &str) -> &'static str {
    if ip.contains(':') { SUBNET_V6 } else { SUBNET }
}

pub(crate) fn error(status: u16, kind: &str, message: &str) -> Reply {
    Reply::new(status, json!({"NeutronError": {"type": kind, "message": message, "detail": ""}}))
}

pub(crate) fn not_found(kind: &str) -> Reply {
    error(404, &format!("{kind}NotFound"), &format!("{kind} could not be found"))
}

pub(crate) fn unknown_path() -> Reply {
    error(404, "HTTPNotFound", "The resource could not be found.")
}

fn unreachable_network() -> Reply {
    let message =
        "External network is not reachable from subnet. Therefore, cannot associate Port with a Floating IP.";
    error(404, "ExternalGatewayForFloatingIPNotFound", message)
}

fn revision_conflict(call: &Call, object: &Value) -> Option<Reply> {
    let current = format!("revision_number={}", object["revision_number"]);
    if ["", &current].contains(&call.header("if-match")) {
        return None;
    }
    Some(error(412, "RevisionNumberConstraintFailed", "Constrained to another revision"))
}

fn raise_revision(object: &mut Value) {
    object["revision_number"] = (object["revision_number"].as_u64().unwrap() + 1).into();
}

impl Neutron {
    pub(crate) fn answer(&mut self, call: &Call, path: &[&str], servers: &[Server]) -> Reply {
        let body = call.json();
        match (call.method.as_str(), path) {
            (_, ["security-groups", ..]) if !self.has_security_groups => unknown_path(),
            ("GET", ["ports"]) if call.get("device_owner").is_some() => {
                Reply::new(200, json!({"ports": [Router::interface()]}))
            }
            ("GET", ["networks"]) => filtered(call, "networks", self.networks.iter().cloned()),
            ("GET", ["networks", id]) => match self.networks.iter().find(|network| network["id"] == *id) {
                Some(network) => Reply::new(200, json!({"network": network})),
                None => not_found("Network"),
            },
            ("GET", ["subnets"]) => filtered(call, "subnets", self.subnets.iter().cloned()),
            ("GET", ["subnets", id]) => match self.subnets.iter().find(|subnet| subnet["id"] == *id) {
                Some(subnet) => Reply::new(200, json!({"subnet": subnet})),
                None => not_found("Subnet"),
            },
            ("GET", ["ports"]) if call.get("fixed_ips").is_some() => self.ports_by_address(call, servers),
            ("GET", ["ports"]) => {
                let mut call = call.clone();
                call.parameters.retain(|(name, _)| self.filters_by_group || name != "security_groups");
                filtered(&call, "ports", self.all_ports(servers))
            }
            (_, ["routers", id, action @ ..]) => self.router.answer(call, id, action),
            (_, ["ports", id]) => self.port(call, id, servers),
            ("GET", ["floatingips"]) => filtered(call, "floatingips", self.floating_ips.iter().cloned()),
            ("POST", ["floatingips"]) => self.create_floating_ip(&body["floatingip"]),
            (_, ["floatingips", id]) => self.floating_ip(call, id),
            ("GET", ["security-groups"]) => {
                filtered(call, "security_groups", self.security_groups.iter().cloned())
            }
            ("POST", ["security-groups"]) => self.create_group(&body["security_group"]),
            ("PUT", ["security-groups", id]) => self.update_group(id, &body["security_group"]),
            ("DELETE", ["security-groups", id]) => self.delete_group(id),
            ("POST", ["security-group-rules"]) => {
                self.create_rules(body["security_group_rules"].as_array().unwrap())
            }
            ("DELETE", ["security-group-rules", id]) => {
                for group in &mut self.security_groups {
                    group["security_group_rules"].as_array_mut().unwrap().retain(|rule| rule["id"] != *id);
                }
                Reply::new(204, "")
            }
            _ => unknown_path(),
        }
    }

    pub(crate) fn add_security(&self, port: &mut Value) {
        merge(
            port,
            &json!({"security_groups": ["default"], "port_security_enabled": true, "revision_number": 1}),
        );
        if self.router.has_address_pairs {
            port["allowed_address_pairs"] = json!([]);
        }
        if let Some(written) = self.ports.get(port["id"].as_str().unwrap()) {
            merge(port, written);
        }
    }

    pub(crate) fn detach(&mut self, port: &str) {
        for ip in self.floating_ips.iter_mut().filter(|ip| ip["port_id"] == port) {
            ip["port_id"] = Value::Null;
            raise_revision(ip);
        }
    }

    /// Makes one with these fields, and returns it. The router reaches no network but [`PUBLIC`].
    pub fn add_floating_ip(&mut self, fields: &Value) -> Value {
        self.made += 1;
        let network = if fields["subnet_id"] == "public-b" { 19 } else { 18 };
        let address = format!("198.{network}.{}.{}", self.made / 256, self.made % 256);
        let mut ip = json!({"id": new_id(), "project_id": PROJECT, "floating_network_id": PUBLIC, "port_id": null,
            "floating_ip_address": address, "description": "", "revision_number": 0,
            "created_at": format!("{}Z", crate::objects::now())});
        merge(&mut ip, fields);
        self.floating_ips.push(ip.clone());
        ip
    }

    fn all_ports(&self, servers: &[Server]) -> impl Iterator<Item = Value> {
        servers.iter().flat_map(|server| server.ports.iter().map(|port| port.json(&server.id, self)))
    }

    fn ports_by_address(&self, call: &Call, servers: &[Server]) -> Reply {
        let filters = call.all("fixed_ips");
        let is_asked_for = |fixed: &Value| {
            filters.contains(&&*format!("ip_address={}", fixed["ip_address"].as_str().unwrap()))
        };
        let ports = self.all_ports(servers).chain([Router::interface()]);
        let ports = ports.filter(|port| port["fixed_ips"].as_array().unwrap().iter().any(is_asked_for));
        Reply::new(200, json!({"ports": Vec::from_iter(ports)}))
    }

    fn port(&mut self, call: &Call, id: &str, servers: &[Server]) -> Reply {
        let Some(mut port) = self.all_ports(servers).find(|port| port["id"] == id) else {
            return not_found("Port");
        };
        if call.method == "PUT" {
            let revision = port["revision_number"].as_u64().unwrap();
            if let Some(refusal) = revision_conflict(call, &port) {
                return refusal;
            }
            if port["port_security_enabled"] == false {
                return error(
                    400,
                    "PortSecurityAndIPRequiredForSecurityGroups",
                    "Port security must be enabled",
                );
            }
            if port["has_stateless_group"] == true
                && call.json()["port"]["security_groups"].as_array().is_some_and(|groups| groups.len() > 1)
            {
                return error(
                    409,
                    "SecurityGroupConflict",
                    "Cannot apply both stateful and stateless groups",
                );
            }
            if call.json()["port"]["allowed_address_pairs"].as_array().is_some_and(|pairs| pairs.len() > 10) {
                return error(
                    400,
                    "AllowedAddressPairExhausted",
                    "The number of allowed address pair exceeds the maximum 10.",
                );
            }
            let written = self.ports.entry(id.into()).or_insert(json!({}));
            merge(written, &call.json()["port"]);
            written["revision_number"] = (revision + 1).into();
            merge(&mut port, written);
        }
        Reply::new(200, json!({"port": port}))
    }

    fn port_conflict(&self, fields: &Value) -> Option<Reply> {
        let is_taken = fields["port_id"].is_string()
            && self.floating_ips.iter().any(|ip| ip["port_id"] == fields["port_id"]);
        is_taken
            .then(|| error(409, "FloatingIPPortAlreadyAssociated", "That fixed IP already has a floating IP"))
    }

    fn create_floating_ip(&mut self, fields: &Value) -> Reply {
        if !fields["floating_ip_address"].is_null() {
            return error(
                403,
                "PolicyNotAuthorized",
                "rule:create_floatingip:floating_ip_address is disallowed by policy",
            );
        }
        if self.subnets.iter().any(|subnet| subnet["id"] == fields["subnet_id"] && subnet["is_full"] == true)
        {
            return error(409, "IpAddressGenerationFailure", "No more IP addresses available");
        }
        if fields["floating_network_id"] != PUBLIC {
            return unreachable_network();
        }
        self.port_conflict(fields)
            .unwrap_or_else(|| Reply::new(201, json!({"floatingip": self.add_floating_ip(fields)})))
    }

    fn floating_ip(&mut self, call: &Call, id: &str) -> Reply {
        let Some(index) = self.floating_ips.iter().position(|ip| ip["id"] == id) else {
            return not_found("FloatingIP");
        };
        let ip = &self.floating_ips[index];
        if call.method == "GET" {
            return Reply::new(200, json!({"floatingip": ip}));
        }
        if let Some(refusal) = revision_conflict(call, ip) {
            return refusal;
        }
        if call.method == "DELETE" {
            self.floating_ips.remove(index);
            return Reply::new(204, "");
        }
        let fields = &call.json()["floatingip"];
        if fields["port_id"].is_string() && ip["floating_network_id"] != PUBLIC {
            return unreachable_network();
        }
        // One that is on another port is moved without a word.
        self.port_conflict(fields).unwrap_or_else(|| {
            merge(&mut self.floating_ips[index], fields);
            raise_revision(&mut self.floating_ips[index]);
            Reply::new(200, json!({"floatingip": self.floating_ips[index]}))
        })
    }

    fn create_group(&mut self, fields: &Value) -> Reply {
        let egress = ["IPv4", "IPv6"]
            .map(|family| json!({"id": new_id(), "direction": "egress", "ethertype": family}));
        let mut group = json!({"id": new_id(), "project_id": PROJECT, "security_group_rules": egress,
            "created_at": format!("{}Z", crate::objects::now())});
        merge(&mut group, fields);
        self.security_groups.push(group.clone());
        Reply::new(201, json!({"security_group": group}))
    }

    fn update_group(&mut self, id: &str, fields: &Value) -> Reply {
        let Some(group) = self.security_groups.iter_mut().find(|group| group["id"] == id) else {
            return not_found("SecurityGroup");
        };
        merge(group, fields);
        Reply::new(200, json!({"security_group": group}))
    }

    fn delete_group(&mut self, id: &str) -> Reply {
        if self.ports.values().any(|port| port["security_groups"].to_string().contains(id)) {
            return error(409, "SecurityGroupInUse", "Security Group in use.");
        }
        match self.security_groups.extract_if(.., |group| group["id"] == id).count() {
            0 => not_found("SecurityGroup"),
            _ => Reply::new(204, ""),
        }
    }

    fn create_rules(&mut self, rules: &[Value]) -> Reply {
        let group =
            self.security_groups.iter_mut().find(|group| group["id"] == rules[0]["security_group_id"]);
        let Some(group) = group else { return not_found("SecurityGroup") };
        let present = group["security_group_rules"].as_array_mut().unwrap();
        let is_same =
            |old: &Value, new: &Value| new.as_object().unwrap().iter().all(|(key, value)| old[key] == *value);
        if rules.iter().any(|new| present.iter().any(|old| is_same(old, new))) {
            return error(409, "SecurityGroupRuleExists", "Security group rule already exists.");
        }
        for rule in rules {
            merge(present.push_mut(json!({"id": new_id()})), rule);
        }
        Reply::new(201, json!({"security_group_rules": present[present.len() - rules.len()..]}))
    }
}
