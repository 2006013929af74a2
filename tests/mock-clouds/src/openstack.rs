//! Keystone, Nova, Neutron and Octavia on one port, for one project.

use std::{cmp::Reverse, collections::HashSet, net::Ipv4Addr};

use jiff::Timestamp;
use regex::RegexBuilder;
use serde_json::{Value, json};

use crate::{
    Call, Cloud, Reply,
    neutron::Neutron,
    octavia::Octavia,
    probe_ports,
    router::{ROUTER, Router},
};

pub const PASSWORD: &str = "hunter2";
pub const PROJECT: &str = "0123456789abcdef0123456789abcdef";
pub const HOST_ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef01234567";
/// Nova's clock starts in 2096, far from the client's, which must not matter.
const CLOCK_START: i64 = 4_000_000_000;

#[derive(Clone, Debug)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub status: String,
    /// Nova answers 500 to any request whose reply would hold it.
    pub is_broken: bool,
    pub ports: Vec<Port>,
    /// When it last changed, in seconds by Nova's clock.
    pub updated: i64,
    /// Laid over the fields of Nova's reply.
    pub fields: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Port {
    pub network: String,
    pub fixed_ips: Vec<String>,
    pub floating_ip: Option<String>,
    pub is_down: bool,
    pub subports: Vec<Port>,
}

/// Nova hands its `name` filter to the database, as `nova/db/utils.py` shows.
#[derive(Clone, Copy, Debug)]
pub enum Database {
    /// Also MySQL. Case is ignored, and Nova escapes each `|`.
    MariaDb,
    /// Also PostgreSQL. Case counts.
    Sqlite,
}

#[derive(Debug)]
pub struct OpenStack {
    pub database: Database,
    pub servers: Vec<Server>,
    pub password: String,
    /// Only the newest token is valid, and raising this revokes it.
    pub token: u32,
    /// For several clients at once, whose logins must not revoke each other's tokens.
    pub keeps_old_tokens: bool,
    pub token_seconds: u32,
    pub page_size: usize,
    pub services: Vec<&'static str>,
    pub has_microversion_2_47: bool,
    /// How many servers have been sent, which is what a list costs Nova.
    pub servers_sent: usize,
    pub neutron: Neutron,
    pub octavia: Octavia,
    /// The IDs of the containers that Barbican has.
    pub certificates: Vec<String>,
    /// The project that tokens are for. All that is made is [`PROJECT`]'s.
    pub token_project: &'static str,
    /// The next list that mentions this text and has a row leaves its first row out.
    pub omits_from: Option<String>,
}

impl Default for OpenStack {
    fn default() -> Self {
        Self {
            database: Database::MariaDb,
            servers: Vec::new(),
            password: PASSWORD.into(),
            token: 0,
            keeps_old_tokens: false,
            token_seconds: 3599,
            page_size: 1000,
            services: vec!["compute", "network", "load-balancer", "key-manager"],
            has_microversion_2_47: true,
            servers_sent: 0,
            neutron: Neutron::default(),
            octavia: Octavia::default(),
            certificates: Vec::new(),
            token_project: PROJECT,
            omits_from: None,
        }
    }
}

impl Port {
    pub fn new(network: &str, fixed_ips: &[&str]) -> Self {
        Self {
            network: network.into(),
            fixed_ips: fixed_ips.iter().map(|&ip| ip.into()).collect(),
            ..Self::default()
        }
    }

    pub fn id(&self) -> String {
        format!("port-{}", self.fixed_ips[0])
    }

    pub(crate) fn json(&self, device: &str, neutron: &Neutron) -> Value {
        let ips: Vec<_> = self
            .fixed_ips
            .iter()
            .map(|ip| json!({"ip_address": ip, "subnet_id": crate::neutron::subnet_of(ip)}))
            .collect();
        let mut port = json!({"id": self.id(), "device_id": device, "network_id": format!("net-{}", self.network),
            "status": if self.is_down { "DOWN" } else { "ACTIVE" }, "fixed_ips": ips});
        if !self.subports.is_empty() {
            let subports: Vec<_> = self.subports.iter().map(|port| json!({"port_id": port.id()})).collect();
            port["trunk_details"] = json!({"sub_ports": subports});
        }
        neutron.add_security(&mut port);
        port
    }
}

impl Server {
    /// A running server at the `number`th address from 10.0.0.0.
    pub fn numbered(number: u32) -> Self {
        Self {
            id: format!("abcdef00-0000-4000-8000-{number:012}"),
            name: format!("cluster-worker-{number}"),
            status: "ACTIVE".into(),
            is_broken: false,
            ports: vec![Port::new("private", &[&Ipv4Addr::from(0x0a00_0000 + number).to_string()])],
            updated: 0,
            fields: Value::Null,
        }
    }

    pub fn named(number: u32, name: &str) -> Self {
        Self { name: name.into(), ..Self::numbered(number) }
    }

    pub fn provider_id(&self) -> String {
        format!("openstack:///{}", self.id)
    }

    fn json(&self) -> Value {
        let mut addresses = serde_json::Map::new();
        for port in &self.ports {
            let ips = port
                .fixed_ips
                .iter()
                .map(|ip| (ip, "fixed"))
                .chain(port.floating_ip.iter().map(|ip| (ip, "floating")));
            let network = addresses.entry(&port.network).or_insert(json!([])).as_array_mut().unwrap();
            network.extend(ips.map(|(ip, kind)| json!({"addr": ip, "OS-EXT-IPS:type": kind})));
        }
        // The padding brings the reply to the size of a real one.
        let mut server = json!({"id": self.id, "name": self.name, "status": self.status, "addresses": addresses,
            "accessIPv4": "", "accessIPv6": "", "metadata": {}, "flavor": {"id": "small"},
            "OS-EXT-AZ:availability_zone": "az-a", "hostId": HOST_ID, "updated": time_of(self.updated),
            "OS-EXT-STS:task_state": null, "padding": format!("{:01100}", 0)});
        server.as_object_mut().unwrap().extend(self.fields.as_object().cloned().unwrap_or_default());
        server
    }
}

impl Cloud for OpenStack {
    fn answer(&mut self, call: &Call) -> Reply {
        self.settle();
        let path: Vec<_> = call.path.split('/').skip(1).collect();
        let reply = match path[..] {
            ["v3", "auth", "tokens"] => self.log_in(call),
            // gophercloud asks for these before it uses a service.
            ["compute", ""] | ["compute", "v2.1", ""] => versions("v2.1"),
            ["network", ""] => versions("v2.0"),
            ["load-balancer", ""] => self.octavia.versions(),
            _ if !self.accepts(call.header("x-auth-token")) => unauthorized(),
            ["compute", "v2.1", "servers", "detail"] => self.list_servers(call),
            ["compute", "v2.1", "servers", id] => self.show_server(call, id),
            ["compute", "v2.1", "flavors", id] => match id {
                "small" => Reply::new(200, json!({"flavor": {"id": id, "name": "m1.small"}})),
                "spaced" => Reply::new(200, json!({"flavor": {"id": id, "name": "2 vCPU"}})),
                _ => item_not_found(),
            },
            ["network", "v2.0", "ports"] if call.mentions(probe_ports::NAME_PREFIX) => {
                self.octavia.probe_ports.list(call)
            }
            ["network", "v2.0", "ports"]
                if ["security_groups", "fixed_ips", "network_id"]
                    .iter()
                    .all(|name| call.get(name).is_none()) =>
            {
                self.list_ports(call)
            }
            ["network", "v2.0", "networks"] if call.get("id").is_some() => {
                let network = |id: &&str| json!({"id": id, "name": id.trim_start_matches("net-")});
                Reply::new(200, json!({"networks": call.all("id").iter().map(network).collect::<Vec<_>>()}))
            }
            ["network", "v2.0", ref rest @ ..] => self.neutron.answer(call, rest, &self.servers),
            ["load-balancer", "v2", "lbaas", ref rest @ ..] => {
                self.octavia.answer(call, rest, self.token_project, &self.neutron.subnets)
            }
            ["key-manager", "v1", "containers", id] if self.certificates.iter().any(|known| known == id) => {
                Reply::new(200, json!({"status": "ACTIVE"}))
            }
            _ => return Reply::new(404, "<html><h1>404 Not Found</h1></html>"),
        };
        self.omit_a_row(call, reply).with_header("content-type", "application/json")
    }
}

impl OpenStack {
    fn omit_a_row(&mut self, call: &Call, reply: Reply) -> Reply {
        if call.method != "GET" || !self.omits_from.as_ref().is_some_and(|text| call.mentions(text)) {
            return reply;
        }
        let mut body: Value = serde_json::from_str(&reply.body).unwrap();
        let Some(rows) = body.as_object_mut().unwrap().values_mut().find_map(Value::as_array_mut) else {
            return reply;
        };
        if !rows.is_empty() {
            rows.remove(0);
            self.omits_from = None;
        }
        Reply::new(reply.status, body)
    }

    /// Ends the changes whose time has come. A floating IP outlives its load balancer, detached.
    pub fn settle(&mut self) {
        for port in self.octavia.settle() {
            self.neutron.detach(&port);
        }
    }

    /// For a change, which Nova notes as the latest.
    pub fn server(&mut self, provider_id: &str) -> &mut Server {
        let now = self.servers.iter().map(|server| server.updated).max().unwrap_or_default() + 1;
        let server = self.servers.iter_mut().find(|server| provider_id.ends_with(&server.id)).unwrap();
        server.updated = now;
        server
    }

    fn accepts(&self, token: &str) -> bool {
        token == format!("token-{}", self.token) || (self.keeps_old_tokens && token.starts_with("token-"))
    }

    fn log_in(&mut self, call: &Call) -> Reply {
        if !call.body.contains(&json!(self.password).to_string()) {
            return unauthorized();
        }
        self.token += 1;
        let service = |&kind: &&str| {
            let url = format!("{}/{kind}{}", call.base_url, if kind == "compute" { "/v2.1" } else { "/" });
            let endpoint = |region, interface, url: &str| json!({"region_id": region, "region": region, "interface": interface, "url": url});
            let nowhere = format!("{}/nowhere/v2.1", call.base_url);
            let endpoints = [
                endpoint("RegionOne", "internal", &nowhere),
                endpoint("RegionOne", "public", &url),
                endpoint("RegionTwo", "public", &nowhere),
                endpoint("RegionTwo", "internal", &url),
            ];
            json!({"type": kind, "endpoints": endpoints})
        };
        // Years behind the client's clock, which must not matter.
        let expiry =
            format!("2001-01-01T00:{:02}:{:02}.000000Z", self.token_seconds / 60, self.token_seconds % 60);
        let token = json!({"issued_at": "2001-01-01T00:00:00.000000Z", "expires_at": expiry,
            "project": {"id": self.token_project, "name": "k8s"},
            "catalog": self.services.iter().map(service).collect::<Vec<_>>()});
        Reply::new(201, json!({"token": token}))
            .with_header("x-subject-token", format!("token-{}", self.token))
    }

    fn show_server(&mut self, call: &Call, id: &str) -> Reply {
        let Some(server) = self.servers.iter().find(|server| server.id == id && server.status != "DELETED")
        else {
            return item_not_found();
        };
        if server.is_broken {
            return internal_error();
        }
        let mut server = server.json();
        match call.header("x-openstack-nova-api-version") {
            "2.47" if self.has_microversion_2_47 => server["flavor"] = json!({"original_name": "m1.retired"}),
            "2.47" => {
                return Reply::new(
                    406,
                    json!({"computeFault": {"message": "Version 2.47 is not supported"}}),
                );
            }
            _ => {}
        }
        self.servers_sent += 1;
        Reply::new(200, json!({"server": server}))
    }

    fn list_servers(&mut self, call: &Call) -> Reply {
        let pattern = call.get("name").unwrap_or_default();
        let name = match self.database {
            Database::MariaDb => {
                RegexBuilder::new(&pattern.replace('|', "\\|")).case_insensitive(true).build()
            }
            Database::Sqlite => RegexBuilder::new(pattern).build(),
        };
        let Ok(name) = name else {
            return bad_request("invalid regex");
        };
        let mut servers: Vec<_> = self.servers.iter().collect();
        if call.get("sort_key") == Some("updated_at") {
            servers.sort_by_key(|server| Reverse(server.updated));
        }
        let start =
            match call.get("marker").map(|marker| servers.iter().position(|server| server.id == marker)) {
                Some(None) => return bad_request("marker not found"),
                position => position.flatten().map_or(0, |position| position + 1),
            };
        let since = call.get("changes-since").map(|time| time.parse::<Timestamp>().unwrap());
        let is_listed = |server: &&Server| {
            let is_wanted = match since {
                Some(since) => time_of(server.updated) >= since,
                None => !server.status.ends_with("DELETED"),
            };
            is_wanted && name.is_match(&server.name)
        };
        let size = self.size(call);
        let listed = servers[start..].iter().copied().filter(is_listed).take(size);
        if listed.clone().any(|server| server.is_broken) {
            return internal_error();
        }
        let page: Vec<_> = listed.map(Server::json).collect();
        self.servers_sent += page.len();
        paged(call, "servers", page, size)
    }

    fn list_ports(&self, call: &Call) -> Reply {
        let [devices, ids]: [HashSet<_>; 2] =
            ["device_id", "id"].map(|name| call.all(name).into_iter().collect());
        let mut ports = Vec::from_iter(devices.contains(ROUTER).then(Router::interface));
        for server in self.servers.iter().filter(|server| !ids.is_empty() || devices.contains(&*server.id)) {
            for port in &server.ports {
                ports.extend(ids.is_empty().then(|| port.json(&server.id, &self.neutron)));
                ports.extend(
                    port.subports
                        .iter()
                        .filter(|port| ids.contains(&*port.id()))
                        .map(|port| port.json("", &self.neutron)),
                );
            }
        }
        let start =
            ports.iter().position(|port| port["id"].as_str() == call.get("marker")).map_or(0, |at| at + 1);
        paged(call, "ports", ports.into_iter().skip(start).take(self.size(call)).collect(), self.size(call))
    }

    fn size(&self, call: &Call) -> usize {
        call.get("limit").map_or(usize::MAX, |limit| limit.parse().unwrap()).min(self.page_size)
    }
}

/// As in the real services, a full last page still has a link to the next.
pub(crate) fn paged(call: &Call, key: &str, mut page: Vec<Value>, size: usize) -> Reply {
    let fields = call.all("fields");
    if !fields.is_empty() {
        for row in &mut page {
            row.as_object_mut().unwrap().retain(|name, _| fields.contains(&name.as_str()));
        }
    }
    let next = page.last().filter(|_| page.len() == size).map(|last| {
        let mut url = url::Url::parse(&format!("{}{}", call.base_url, call.path)).unwrap();
        url.query_pairs_mut().extend_pairs(call.parameters.iter().filter(|(name, _)| name != "marker"));
        url.query_pairs_mut().append_pair("marker", last["id"].as_str().unwrap());
        json!({"rel": "next", "href": url.as_str()})
    });
    Reply::new(200, json!({key: page, format!("{key}_links"): Vec::from_iter(next)}))
}

fn time_of(seconds: i64) -> Timestamp {
    Timestamp::from_second(CLOCK_START + seconds).unwrap()
}

fn versions(id: &str) -> Reply {
    Reply::new(200, json!({"versions": [{"id": id, "status": "CURRENT"}]}))
}

fn unauthorized() -> Reply {
    Reply::new(
        401,
        json!({"error": {"code": 401, "message": "The request you have made requires authentication."}}),
    )
}

pub fn internal_error() -> Reply {
    Reply::new(500, json!({"computeFault": {"code": 500, "message": "Unexpected API Error."}}))
}

pub fn item_not_found() -> Reply {
    Reply::new(404, json!({"itemNotFound": {"code": 404, "message": "It could not be found."}}))
}

pub fn bad_request(message: &str) -> Reply {
    Reply::new(400, json!({"badRequest": {"code": 400, "message": message}}))
}
