//! The real OpenStack that all tests share, and a project of its own for each.

use std::{path::PathBuf, sync::LazyLock, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// The services, which the first test to need them starts. They carry packets if `PACKETS` is set.
static SERVICES: LazyLock<LabFolder> = LazyLock::new(|| LabFolder::start("hack/lab/openstack/lab.sh"));

/// The lab, as the user of one project.
pub struct Lab {
    /// The user's name too.
    pub project: &'static str,
    region: &'static str,
    pub facts: Value,
    pub token: String,
}

impl Lab {
    /// No other test may take the same name.
    pub async fn with_project(project: &'static str) -> Self {
        Self::with_subnet(project, "10.0.0").await
    }

    /// The prefix is the first three numbers of the project's IPv4 addresses.
    async fn with_subnet(project: &'static str, prefix: &str) -> Self {
        output_of(SERVICES.script("add-project").args([project, prefix]));
        let mut lab = Self { project, region: "RegionOne", facts: Value::Null, token: String::new() };
        lab.facts =
            serde_json::from_slice(&std::fs::read(lab.file(&format!("{project}.json"))).unwrap()).unwrap();
        lab.log_in().await;
        lab
    }

    /// In the region whose load balancers carry packets. No other test there may take the same prefix: OVN's provider
    /// keeps the port from which it probes a subnet while any other project has such a port at the same address.
    #[cfg(all(target_os = "linux", any(feature = "load-balancers", feature = "routes")))]
    pub async fn with_packets(project: &'static str, prefix: &str) -> Self {
        let mut lab = Self::with_subnet(project, prefix).await;
        assert_eq!(lab.facts["packets"], true, "run hack/test.sh as root, or set PACKETS=1");
        lab.region = "Packets";
        lab.facts["urls"]["load-balancer"] = lab.facts["urls"]["packets"].clone();
        lab
    }

    pub fn file(&self, name: &str) -> PathBuf {
        SERVICES.path.join(name)
    }

    /// The flag that lets [`requests`](Self::requests) tell this project's controllers from others.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn user_agent(&self) -> String {
        format!("--user-agent={}", self.project)
    }

    /// The controllers' requests so far, each as its method and path.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn requests(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.file("access.log")).unwrap();
        let agent = format!(" {} ccm-rs/", self.project);
        log.lines().filter(|line| line.contains(&agent)).map(Into::into).collect()
    }

    /// Runs a command of the `openstack` client as it was printed, as this project's user.
    #[cfg(all(target_os = "linux", feature = "load-balancers"))]
    pub fn paste(&self, command: &str) {
        let mut words = command.split(' ');
        let mut client = SERVICES.script(words.next().unwrap());
        client.envs([("OS_AUTH_URL", self.url("identity")), ("OS_REGION_NAME", self.region)]);
        client.envs([
            ("OS_USERNAME", self.project),
            ("OS_PASSWORD", "secret"),
            ("OS_PROJECT_NAME", self.project),
        ]);
        client.envs([("OS_USER_DOMAIN_ID", "default"), ("OS_PROJECT_DOMAIN_ID", "default")]);
        output_of(client.args(words));
    }

    /// A cloud.conf that ends in these sections.
    pub fn config(&self, sections: &str) -> String {
        let Self { project, region, .. } = self;
        let account =
            format!("username={project}\npassword=secret\ntenant-name={project}\ndomain-name=Default");
        format!("[Global]\nauth-url={}\nregion={region}\n{account}\n{sections}", self.url("identity"))
    }

    pub fn url(&self, service: &str) -> &str {
        self.facts["urls"][service].as_str().unwrap()
    }

    pub async fn log_in(&mut self) {
        self.token = self.token_of(self.project).await;
    }

    /// Each user has a project of the same name.
    pub async fn token_of(&self, name: &str) -> String {
        let user = json!({"name": name, "domain": {"id": "default"}, "password": "secret"});
        let scope = json!({"project": {"name": name, "domain": {"id": "default"}}});
        let login = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope}});
        let response = http_client()
            .post(format!("{}/auth/tokens", self.url("identity")))
            .json(&login)
            .send()
            .await
            .unwrap();
        response.headers()["x-subject-token"].to_str().unwrap().into()
    }

    pub async fn call(&self, method: Method, service: &str, path: &str, body: Value) -> Value {
        self.call_with(&self.token, method, service, path, body).await
    }

    pub async fn call_with(
        &self,
        token: &str,
        method: Method,
        service: &str,
        path: &str,
        body: Value,
    ) -> Value {
        let request = http_client()
            .request(method, format!("{}{path}", self.url(service)))
            .header("X-Auth-Token", token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub async fn boot(&self, name: &str) -> String {
        let server = json!({"name": name, "imageRef": self.facts["image"], "flavorRef": self.facts["flavor"],
            "networks": [{"uuid": self.facts["private_network"]}], "return_reservation_id": true});
        let reply = self.call(Method::POST, "compute", "/servers", json!({"server": server})).await;
        // Unlike a server's details, this list costs no call to Neutron.
        let path =
            format!("/servers?status=ACTIVE&reservation_id={}", reply["reservation_id"].as_str().unwrap());
        let read = async || self.call(Method::GET, "compute", &path, Value::Null).await["servers"][0].clone();
        let id = poll("it has booted", read, Value::is_object).await["id"].as_str().unwrap().to_owned();
        poll("its port is active", async || self.port(&id).await, |port| port["status"] == "ACTIVE").await;
        id
    }

    /// The server's port on the project's first network.
    pub async fn port(&self, server: &str) -> Value {
        let network = self.facts["private_network"].as_str().unwrap();
        let path = format!("/v2.0/ports?device_id={server}&network_id={network}");
        self.call(Method::GET, "network", &path, Value::Null).await["ports"][0].take()
    }

    pub async fn server_once(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let read = async || {
            self.call(Method::GET, "compute", &format!("/servers/{id}"), Value::Null).await["server"].take()
        };
        poll("Nova has caught up", read, holds).await
    }

    pub async fn act(&self, id: &str, action: &str, status: &str) {
        self.call(Method::POST, "compute", &format!("/servers/{id}/action"), json!({action: null})).await;
        self.server_once(id, |server| server["status"] == status).await;
    }

    pub async fn add_floating_ip(&self, id: &str) -> String {
        let port = self.port(id).await;
        let request = json!({"floatingip": {"floating_network_id": self.facts["public_network"], "port_id": port["id"]}});
        let created = self.call(Method::POST, "network", "/v2.0/floatingips", request).await;
        // The lab's Neutron does not send this itself.
        let events = json!({"events": [{"name": "network-changed", "server_uuid": id}]});
        let token = self.token_of("admin").await;
        self.call_with(&token, Method::POST, "compute", "/os-server-external-events", events).await;
        self.server_once(id, |server| server["addresses"].to_string().contains("floating")).await;
        created["floatingip"]["floating_ip_address"].as_str().unwrap().into()
    }
}

impl Drop for Lab {
    /// The services' logs go with the lab, and OVN's provider tells of its failures nowhere else.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for service in ["nova", "neutron", "octavia", "packets", "driver-agent"] {
            let log = std::fs::read_to_string(self.file(&format!("{service}.log"))).unwrap_or_default();
            let mut lines: Vec<_> = log.lines().collect();
            // A provider that is stalled logs no error until its retries end.
            if service != "driver-agent" {
                lines.retain(|line| line.split(' ').nth(3) == Some("ERROR"));
            }
            eprintln!("--- {service}\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

/// Reads until the reply is as expected. Each read takes from the time that the services have for the work itself.
pub async fn poll(what: &str, read: impl AsyncFn() -> Value, holds: impl Fn(&Value) -> bool) -> Value {
    until_some(what, async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Some(read().await).filter(&holds)
    })
    .await
}
