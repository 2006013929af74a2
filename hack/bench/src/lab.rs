//! Real OpenStack, with one project.

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

pub struct Lab {
    folder: TempDir,
    pub facts: Value,
    has_packets: bool,
    http: reqwest::Client,
    token: String,
}

impl Lab {
    pub async fn start(has_packets: bool) -> Self {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut lab = Self {
            folder: tempfile::tempdir().unwrap(),
            facts: Value::Null,
            has_packets,
            http,
            token: String::new(),
        };
        assert!(
            lab.script("up").env("PACKETS", if has_packets { "1" } else { "" }).status().unwrap().success()
        );
        assert!(lab.script("add-project").arg("k8s").status().unwrap().success());
        lab.facts = serde_json::from_slice(&fs::read(lab.folder.path().join("k8s.json")).unwrap()).unwrap();
        let password = json!({"user": {"id": lab.facts["user"], "password": "secret"}});
        let scope = json!({"project": {"name": "k8s", "domain": {"id": "default"}}});
        let login =
            json!({"auth": {"identity": {"methods": ["password"], "password": password}, "scope": scope}});
        let reply =
            lab.http.post(format!("{}/auth/tokens", lab.fact("/urls/identity"))).json(&login).send().await;
        lab.token = reply.unwrap().headers()["x-subject-token"].to_str().unwrap().into();
        lab
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../lab/openstack/lab.sh"));
        command.arg(self.folder.path()).arg(action);
        command
    }

    fn fact(&self, pointer: &str) -> &str {
        self.facts.pointer(pointer).and_then(Value::as_str).unwrap()
    }

    /// `search-order` keeps the Go controller off the metadata service.
    pub fn config(&self) -> String {
        let [url, subnet, public] =
            ["/urls/identity", "/subnet_v4", "/public_network"].map(|pointer| self.fact(pointer));
        let region = if self.has_packets { "Packets" } else { "RegionOne" };
        format!(
            "[Global]\nauth-url={url}\nusername=k8s\npassword=secret\ntenant-name=k8s\ndomain-id=default\nregion={region}\n\
             [Metadata]\nsearch-order=configDrive\n[LoadBalancer]\nsubnet-id={subnet}\nfloating-network-id={public}\n"
        )
    }

    pub fn set_change_seconds(&self, seconds: u32) {
        fs::write(self.folder.path().join("octavia-seconds"), seconds.to_string()).unwrap();
    }

    /// The services call each other too, so the controller's calls are told by their user agent. Polls of health
    /// are left out, since their number follows the time and not the work.
    pub fn controller_calls(&self) -> usize {
        let log = fs::read_to_string(self.folder.path().join("access.log")).unwrap();
        let calls = log.lines().filter(|line| line.contains(" ccm-rs/") || line.contains("gophercloud"));
        calls.filter(|line| !line.contains("fields=operating_status&fields=admin_state_up")).count()
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        self.call_to("load-balancer", method, &format!("v2/lbaas/{path}"), body).await
    }

    pub async fn call_to(&self, service: &str, method: Method, path: &str, body: Value) -> Value {
        let request = self.http.request(method, format!("{}/{path}", self.fact(&format!("/urls/{service}"))));
        let request = if body.is_null() { request } else { request.json(&body) };
        let reply =
            request.header("X-Auth-Token", &self.token).send().await.unwrap().error_for_status().unwrap();
        reply.json().await.unwrap_or_default()
    }

    /// Runs a program on the server with this ID, or on `outside`. That takes a lab with packets.
    pub fn on_host(&self, host: &str, program: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("nsenter");
        command.arg(format!("--net={}/hosts/{host}", self.folder.path().display())).arg(program);
        command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Boots a server, and returns its initialized Node.
    pub async fn boot(&self, number: u32) -> Value {
        let ip = format!("10.0.0.{}", 230 + number);
        let server = json!({"name": format!("node-{number}"), "imageRef": self.facts["image"],
            "flavorRef": self.facts["flavor"], "networks": [{"uuid": self.facts["private_network"], "fixed_ip": ip}]});
        let server = self.call_to("compute", Method::POST, "servers", json!({"server": server})).await;
        let id = server["server"]["id"].as_str().unwrap();
        let (path, start) = (format!("servers/{id}"), Instant::now());
        while self.call_to("compute", Method::GET, &path, Value::Null).await["server"]["status"] != "ACTIVE" {
            assert!(start.elapsed() < Duration::from_secs(120), "the server {id} does not boot");
            sleep(Duration::from_millis(250)).await;
        }
        json!({"metadata": {"name": format!("node-{number}")}, "spec": {"providerID": format!("openstack:///{id}")},
            "status": {"addresses": [{"type": "InternalIP", "address": ip}]}})
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.script("down").status();
    }
}
