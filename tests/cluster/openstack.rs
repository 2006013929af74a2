use std::{os::unix::fs::symlink, process::Command};

use mock_clouds::{
    Mock,
    openstack::{OpenStack, Server},
};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A real OpenStack, as the user of the project `k8s`.
struct Lab {
    folder: TempDir,
    facts: Value,
    token: String,
}

impl Lab {
    async fn start() -> Self {
        let mut lab = Self { folder: tempfile::tempdir().unwrap(), facts: Value::Null, token: String::new() };
        output_of(lab.script("up").arg(free_ports().to_string()));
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

    fn url(&self, service: &str) -> &str {
        self.facts["urls"][service].as_str().unwrap()
    }

    async fn log_in(&mut self, password: &str) {
        let user = json!({"id": self.facts["k8s_user"], "password": password});
        let scope = json!({"project": {"name": "k8s", "domain": {"id": "default"}}});
        let login = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope}});
        let response = http_client()
            .post(format!("{}/auth/tokens", self.url("identity")))
            .json(&login)
            .send()
            .await
            .unwrap();
        self.token = response.headers()["x-subject-token"].to_str().unwrap().into();
    }

    async fn call(&self, method: Method, service: &str, path: &str, body: Value) -> Value {
        let request = http_client()
            .request(method, format!("{}{path}", self.url(service)))
            .header("X-Auth-Token", &self.token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    async fn boot(&self, name: &str) -> String {
        let server = json!({"name": name, "imageRef": self.facts["image"], "flavorRef": self.facts["flavor"],
            "networks": [{"uuid": self.facts["private_network"]}]});
        let id =
            self.call(Method::POST, "compute", "/servers", json!({"server": server})).await["server"]["id"]
                .take();
        let id = id.as_str().unwrap().to_owned();
        self.server_once(&id, |server| server["status"] == "ACTIVE").await;
        id
    }

    async fn server_once(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let read = async || {
            self.call(Method::GET, "compute", &format!("/servers/{id}"), Value::Null).await["server"].take()
        };
        until_some("Nova has caught up", async || Some(read().await).filter(&holds)).await
    }

    async fn act(&self, id: &str, action: &str, status: &str) {
        self.call(Method::POST, "compute", &format!("/servers/{id}/action"), json!({action: null})).await;
        self.server_once(id, |server| server["status"] == status).await;
    }

    async fn add_floating_ip(&self, id: &str) -> String {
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

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn a_real_openstack_from_boot_to_deletion() {
    let mut lab = Lab::start().await;
    let cluster = Cluster::start().await;
    let mut ids = Vec::new();
    for name in ["dual", "Web-v1.31.2", "renamed", "pool-10", "shelved"] {
        ids.push(lab.boot(name).await);
    }
    let names = ["dual", "web-v1-31-2.novalocal", "by-uuid", "pool-10", "shelved"];
    let floating = lab.add_floating_ip(&ids[0]).await;
    let mut nodes = names.map(joining);
    nodes[2].0["status"]["nodeInfo"] = json!({"systemUUID": ids[2].to_uppercase()});
    cluster.register(nodes.into_iter().chain([joining("pool-1")])).await;

    let keystone = lab.url("identity").to_owned();
    let configure = |credentials: &str| {
        replace_file(
            &cluster.file("cloud.conf"),
            &format!("[Global]\nauth-url={keystone}\nregion=RegionOne\n{credentials}"),
        );
    };
    let user =
        |name: &str| format!("username={name}\npassword=secret\ntenant-name={name}\ndomain-name=Default");
    configure(&user("k8s"));
    let controller =
        Controller::spawn(cluster.command("openstack").arg(cluster.flag("cloud-config", "cloud.conf")));

    for (name, id) in names.iter().zip(&ids) {
        assert_eq!(cluster.initialized(name).await["spec"]["providerID"], format!("openstack:///{id}"));
    }
    cluster.event("pool-1", "InitializationFailed", "no such instance").await;
    cluster.delete(&node_path("pool-1")).await;
    let dual = cluster.node("dual").await;
    let mut listed = addresses(&dual);
    listed[..2].sort();
    assert!(
        listed[0].starts_with("InternalIP 10.0.0.") && listed[1].starts_with("InternalIP fd00:10::"),
        "{listed:?}"
    );
    assert_eq!(listed[2..], [format!("ExternalIP {floating}"), "Hostname dual".into()]);
    let labels = &dual["metadata"]["labels"];
    assert_eq!(
        [&labels[INSTANCE_TYPE], &labels[ZONE], &labels["topology.kubernetes.io/region"]],
        ["m1.small", "Z-rich-S-d", "RegionOne"]
    );

    // Setting a password, even to the same one, revokes the user's tokens.
    let account = format!("/users/{}", lab.facts["k8s_user"].as_str().unwrap());
    lab.act(&ids[0], "os-stop", "SHUTOFF").await;
    lab.call(
        Method::POST,
        "identity",
        &format!("{account}/password"),
        json!({"user": {"original_password": "secret", "password": "secret"}}),
    )
    .await;
    let is_accepted = async |lab: &Lab| {
        let request =
            http_client().get(format!("{}/servers", lab.url("compute"))).header("X-Auth-Token", &lab.token);
        request.send().await.unwrap().status().is_success()
    };
    assert!(!is_accepted(&lab).await);
    until("Keystone issues valid tokens again", async || {
        lab.log_in("secret").await;
        is_accepted(&lab).await
    })
    .await;
    cluster.set_ready("dual", "Unknown").await;
    cluster.shut_down("dual").await;

    configure(&user("other"));
    controller.logs("the changed cloud config is in use").await;
    for name in names {
        cluster.set_ready(name, "Unknown").await;
    }
    for name in names {
        cluster.event(name, "DeletionHeld", "see no other instance").await;
    }

    lab.act(&ids[4], "shelve", "SHELVED_OFFLOADED").await;
    let created = lab
        .call(
            Method::POST,
            "identity",
            &format!("{account}/application_credentials"),
            json!({"application_credential": {"name": "ccm"}}),
        )
        .await;
    let [id, secret] =
        ["id", "secret"].map(|key| created["application_credential"][key].as_str().unwrap().to_owned());
    configure(&format!("application-credential-id={id}\napplication-credential-secret={secret}"));
    assert_eq!(cluster.shut_down("shelved").await["metadata"]["labels"][ZONE], "Z-rich-S-d");
    assert_eq!(controller.count("DeletingNode"), 0);
    assert_eq!(addresses(&cluster.node("dual").await), addresses(&dual));

    // The last to go has no witness left.
    for (name, id) in names.iter().zip(&ids) {
        lab.call(Method::DELETE, "compute", &format!("/servers/{id}"), Value::Null).await;
        cluster.event(name, "DeletingNode", "the instance is terminated").await;
        cluster.deleted(name).await;
    }
    assert!(!controller.log().contains(&secret));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_swapped_secret_is_used_without_a_restart_and_a_broken_one_is_not() {
    let cluster = Cluster::start().await;
    let cloud =
        Mock::start(OpenStack { servers: (1..=3).map(Server::numbered).collect(), ..OpenStack::default() })
            .await;
    // The kubelet mounts a Secret as links into a folder, and replaces the link to that folder.
    let publish = |version: &str, clouds: &str| {
        std::fs::create_dir(cluster.file(version)).unwrap();
        std::fs::write(cluster.file(version).join("clouds.yaml"), clouds).unwrap();
        symlink(version, cluster.file("..next")).unwrap();
        std::fs::rename(cluster.file("..next"), cluster.file("..data")).unwrap();
    };
    // Nothing resolves this name, so it can only be reached through the proxy.
    let clouds = |password| {
        json!({"clouds": {"a": {"auth": {"auth_url": "http://keystone.invalid", "user_id": "u", "password": password}}}}).to_string()
    };
    publish("1", &clouds("hunter2"));
    symlink("..data/clouds.yaml", cluster.file("clouds.yaml")).unwrap();
    replace_file(
        &cluster.file("cloud.conf"),
        &format!("[Global]\nuse-clouds=true\nclouds-file={}", cluster.file("clouds.yaml").display()),
    );
    let mut command = cluster.command("openstack");
    let controller = Controller::spawn(
        command
            .arg(cluster.flag("cloud-config", "cloud.conf"))
            .env("HTTP_PROXY", &cloud.url)
            .arg("--user-agent=ours"),
    );
    let initializes = async |name| {
        cluster.register([joining(name)]).await;
        cluster.initialized(name).await;
    };
    initializes("cluster-worker-1").await;
    assert!(cloud.calls("/servers")[0].header("user-agent").starts_with("ours ccm-rs/"));

    publish("2", "clouds: [hunter3");
    controller.logs("is not in use").await;
    initializes("cluster-worker-2").await;

    cloud.with(|cloud| (cloud.password, cloud.token) = ("hunter3 #;$\"\\".into(), 100));
    publish("3", &clouds("hunter3 #;$\"\\"));
    initializes("cluster-worker-3").await;
    assert!(!controller.log().contains("hunter"));
}

#[cfg(feature = "aws")]
#[tokio::test]
#[ignore = "needs a control plane"]
async fn two_clouds_share_a_cluster_with_a_lease_each() {
    use mock_clouds::ec2::{Ec2, Instance};

    let cluster = Cluster::start().await;
    let ec2 = Mock::start(Ec2 { instances: vec![Instance::numbered(1)], page_size: None }).await;
    let nova = Mock::start(OpenStack { servers: vec![Server::numbered(1)], ..OpenStack::default() }).await;
    let config =
        format!("[Global]\nauth-url={}\nuser-id=u\npassword=hunter2\nKubernetesClusterID=test", nova.url);
    replace_file(&cluster.file("cloud.conf"), &config);
    cluster
        .register(["ip-10-0-0-1", "cluster-worker-1", "neither"].map(|name| joining(name).ready("Unknown")))
        .await;
    let controllers = ["aws", "openstack"].map(|provider| {
        let mut command = cluster.command(provider);
        command
            .arg(cluster.flag("cloud-config", "cloud.conf"))
            .arg(format!("--leader-elect-resource-name={provider}"));
        Controller::spawn(command.envs(aws_environment(&ec2.url)))
    });

    assert_eq!(
        cluster.initialized("ip-10-0-0-1").await["spec"]["providerID"],
        Instance::numbered(1).provider_id()
    );
    assert_eq!(
        cluster.initialized("cluster-worker-1").await["spec"]["providerID"],
        Server::numbered(1).provider_id()
    );
    for controller in &controllers {
        controller.logs("DeletionHeld").await;
        assert_eq!([controller.count("synced successfully"), controller.count("DeletingNode")], [1, 0]);
    }
}
