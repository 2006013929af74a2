//! Real Keystone, Nova and Neutron, and Octavia for those that ask.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A real OpenStack, as the user of the project `k8s`.
pub struct Lab {
    folder: TempDir,
    pub facts: Value,
    pub token: String,
}

impl Lab {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(environment: &[(&str, &str)]) -> Self {
        let mut lab = Self { folder: tempfile::tempdir().unwrap(), facts: Value::Null, token: String::new() };
        output_of(lab.script("up").arg(free_ports().to_string()).envs(environment.iter().copied()));
        lab.facts =
            serde_json::from_slice(&std::fs::read(lab.folder.path().join("lab.json")).unwrap()).unwrap();
        lab.log_in("secret").await;
        lab
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(in_repository("hack/lab/openstack/lab.sh"));
        command.arg(self.folder.path()).arg(action);
        command
    }

    /// The controllers' requests so far, each as its method and path.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn requests(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        log.lines().filter(|line| line.contains(" ccm-rs/")).map(Into::into).collect()
    }

    /// A cloud.conf that ends in these sections.
    #[cfg(any(feature = "load-balancers", feature = "routes"))]
    pub fn config(&self, sections: &str) -> String {
        let account = "username=k8s\npassword=secret\ntenant-name=k8s\ndomain-name=Default\nregion=RegionOne";
        format!("[Global]\nauth-url={}\n{account}\n{sections}", self.url("identity"))
    }

    pub fn url(&self, service: &str) -> &str {
        self.facts["urls"][service].as_str().unwrap()
    }

    pub async fn log_in(&mut self, password: &str) {
        self.token = self.token_of("k8s", password).await;
    }

    /// Each user has a project of the same name.
    pub async fn token_of(&self, name: &str, password: &str) -> String {
        let user = json!({"id": self.facts[format!("{name}_user")], "password": password});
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
            "networks": [{"uuid": self.facts["private_network"]}]});
        let id =
            self.call(Method::POST, "compute", "/servers", json!({"server": server})).await["server"]["id"]
                .take();
        let id = id.as_str().unwrap().to_owned();
        self.server_once(&id, |server| server["status"] == "ACTIVE").await;
        id
    }

    pub async fn server_once(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let read = async || {
            self.call(Method::GET, "compute", &format!("/servers/{id}"), Value::Null).await["server"].take()
        };
        until_some("Nova has caught up", async || Some(read().await).filter(&holds)).await
    }

    pub async fn act(&self, id: &str, action: &str, status: &str) {
        self.call(Method::POST, "compute", &format!("/servers/{id}/action"), json!({action: null})).await;
        self.server_once(id, |server| server["status"] == status).await;
    }

    pub async fn add_floating_ip(&self, id: &str) -> String {
        let ports =
            self.call(Method::GET, "network", &format!("/v2.0/ports?device_id={id}"), Value::Null).await;
        let request = json!({"floatingip": {"floating_network_id": self.facts["public_network"], "port_id": ports["ports"][0]["id"]}});
        let created = self.call(Method::POST, "network", "/v2.0/floatingips", request).await;
        self.server_once(id, |server| server["addresses"].to_string().contains("floating")).await;
        created["floatingip"]["floating_ip_address"].as_str().unwrap().into()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.script("down").status();
    }
}
