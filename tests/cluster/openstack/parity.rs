//! The same tests on the mock and on a real OpenStack, so that the two cannot drift apart.

use mock_clouds::{
    Mock,
    openstack::{OpenStack, PASSWORD, Server},
};
use reqwest::Method;
use serde_json::{Value, json};

use super::Lab;
use crate::support::*;

const UNKNOWN_ID: &str = "00000000-0000-4000-8000-000000000000";

enum Project {
    Real(Lab),
    Mock(Mock<OpenStack>),
}

impl Project {
    /// Returns the server's ID.
    async fn boot(&self, name: &str) -> String {
        match self {
            Self::Real(lab) => lab.boot(name).await,
            Self::Mock(mock) => mock.with(|project| {
                let server = Server::named(project.servers.len() as u32 + 1, name);
                project.servers.push(server.clone());
                server.id
            }),
        }
    }

    async fn stop(&self, id: &str) {
        match self {
            Self::Real(lab) => lab.act(id, "os-stop", "SHUTOFF").await,
            Self::Mock(mock) => mock.with(|project| project.server(id).status = "SHUTOFF".into()),
        }
    }

    async fn delete(&self, id: &str) {
        let path = format!("/servers/{id}");
        match self {
            Self::Real(lab) => drop(lab.call(Method::DELETE, "compute", &path, Value::Null).await),
            Self::Mock(mock) => mock.with(|project| project.server(id).status = "DELETED".into()),
        }
        until("the server is gone", async || self.get("compute", &path, &[]).await.0 == 404).await;
    }

    /// The status and the body.
    async fn get(&self, service: &str, path: &str, query: &[(&str, &str)]) -> (u16, Value) {
        let (base, token) = match self {
            Self::Real(lab) => (lab.url(service).to_owned(), lab.token.clone()),
            Self::Mock(mock) => {
                let version = if service == "compute" { "/v2.1" } else { "" };
                (format!("{}/{service}{version}", mock.url), format!("token-{}", mock.with(|p| p.token)))
            }
        };
        let request = http_client().get(format!("{base}{path}")).query(query).header("X-Auth-Token", token);
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// The names on the first page, sorted.
    async fn list(&self, query: &[(&str, &str)]) -> Vec<String> {
        let (_, page) = self.get("compute", "/servers/detail", query).await;
        let servers = page["servers"].as_array().unwrap().iter();
        let mut names: Vec<String> = servers.map(|server| server["name"].as_str().unwrap().into()).collect();
        names.sort();
        names
    }

    /// As Horizon offers it for download, with the password added.
    fn clouds_yaml(&self) -> String {
        let (keystone, password) = match self {
            Self::Real(lab) => (lab.url("identity"), "secret"),
            Self::Mock(mock) => (mock.url.as_str(), PASSWORD),
        };
        format!(
            r#"# This is a clouds.yaml file, which can be used by OpenStack tools.
clouds:
  openstack:
    auth:
      auth_url: {keystone}
      username: "k8s"
      password: "{password}"
      project_name: "k8s"
      user_domain_name: "Default"
    region_name: "RegionOne"
    interface: "public"
    identity_api_version: 3
"#
        )
    }
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn a_real_openstack_passes_the_shared_tests() {
    shared_tests(Project::Real(Lab::with_project("k8s").await)).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_mock_passes_the_shared_tests() {
    // The lab's Nova has pages of this size.
    shared_tests(Project::Mock(Mock::start(OpenStack { page_size: 3, ..OpenStack::default() }).await)).await;
}

async fn shared_tests(project: Project) {
    the_replies_are_those_that_the_provider_relies_on(&project).await;
    a_batch_matches_by_name_and_only_deleted_servers_lose_their_nodes(&project).await;
}

async fn the_replies_are_those_that_the_provider_relies_on(project: &Project) {
    let (a, b) = (project.boot("a").await, project.boot("B.example").await);
    project.boot("a|b").await;
    assert_eq!(project.list(&[("name", "^(a|b)$")]).await, ["a|b"], "a bar is no alternation");
    assert_eq!(project.list(&[("name", "^(a)?(b)?([.].*)?$")]).await, ["B.example", "a"], "case is ignored");
    assert_eq!(project.get("compute", "/servers/detail", &[("name", "(")]).await.0, 400);
    assert_eq!(project.get("compute", "/servers/detail", &[("marker", UNKNOWN_ID)]).await.0, 400);
    let (_, full_page) = project.get("compute", "/servers/detail", &[]).await;
    assert_eq!(full_page["servers_links"][0]["rel"], "next", "a full last page has a link too");

    let devices = [("device_id", &*a), ("device_id", &*b), ("device_id", UNKNOWN_ID)];
    assert_eq!(project.get("network", "/v2.0/ports", &devices).await.1["ports"].as_array().unwrap().len(), 2);

    project.delete(&a).await;
    for id in [&a, UNKNOWN_ID] {
        assert!(project.get("compute", &format!("/servers/{id}"), &[]).await.1["itemNotFound"].is_object());
    }
    assert_eq!(project.list(&[("name", "^a$")]).await, [""; 0]);
    assert_eq!(project.list(&[("name", "^a$"), ("changes-since", "2010-01-01T00:00:00Z")]).await, ["a"]);
}

async fn a_batch_matches_by_name_and_only_deleted_servers_lose_their_nodes(project: &Project) {
    let cluster = Cluster::reuse().await;
    let servers = ["pool-1", "pool-2", "pool-10", "pool-11", "pool-3", "Pool_4"];
    let names = ["pool-1", "pool-2", "pool-10", "pool-11", "pool-3.novalocal", "pool-4"];
    let mut ids = Vec::new();
    for name in servers {
        ids.push(project.boot(name).await);
    }
    let old = project.boot("reused").await;
    project.stop(&old).await;
    // As on bare metal, no system UUID is a server's ID.
    for (number, name) in names.iter().chain(&["reused"]).enumerate() {
        let mut node = joining(name);
        node.0["status"]["nodeInfo"] = json!({"systemUUID": format!("4c4c4544-0000-4000-8000-{number:012}")});
        cluster.register([node]).await;
    }

    replace_file(&cluster.file("clouds.yaml"), &project.clouds_yaml());
    let mut command = cluster.command("openstack");
    command.arg(cluster.flag("cloud-config", "clouds.yaml")).arg("--unmatched-node-grace=1s");
    let controller = Controller::spawn(&mut command);
    for (name, id) in names.iter().zip(&ids) {
        assert_eq!(cluster.initialized(name).await["spec"]["providerID"], format!("openstack:///{id}"));
    }
    controller.logs("region RegionOne, project k8s").await;

    cluster.event("reused", "InitializationFailed", &format!("rejected {old}, which is off")).await;
    let new = project.boot("reused").await;
    assert_eq!(cluster.initialized("reused").await["spec"]["providerID"], format!("openstack:///{new}"));

    let (deleted, kept) = ([0, 3, 5], [1, 2, 4]);
    for index in deleted {
        project.delete(&ids[index]).await;
    }
    project.stop(&ids[kept[0]]).await;
    for name in names {
        cluster.set_ready(name, "Unknown").await;
    }
    for index in deleted {
        cluster.deleted(names[index]).await;
    }
    cluster.shut_down(names[kept[0]]).await;
    cluster.renewals(3).await;
    for index in kept {
        cluster.node(names[index]).await;
    }
    assert_eq!(controller.count("DeletingNode"), deleted.len());
}
