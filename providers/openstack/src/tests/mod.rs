//! The provider against a scripted loopback server.

mod changes;
mod config;
mod describing;
mod faults;
#[cfg(feature = "load-balancers")]
mod load_balancers;
mod login;
mod matching;
#[cfg(feature = "load-balancers")]
mod reloading;
#[cfg(feature = "routes")]
mod routes;

use std::{net::IpAddr, sync::Arc};

use ccm_conformance::{Cloud, Machine, outline};
use ccm_provider::{Answer, Factory, Instance, Provider, Query, Setup, SetupError, async_trait};
use mock_clouds::{
    Mock, Reply,
    openstack::{OpenStack as Project, Port, Server},
};
use serde_json::json;

const USER: &str = "username=k8s\npassword=hunter2\ndomain-id=default\ntenant-name=k8s\nregion=RegionOne";

async fn start(servers: impl IntoIterator<Item = Server>) -> Mock<Project> {
    Mock::start(Project { servers: servers.into_iter().collect(), ..Project::default() }).await
}

/// Builds from these files, the first of which is cloud.conf. `@` in them is their folder.
async fn build(
    files: &[(&str, &str)],
    environment: &[(&str, &str)],
) -> (Result<Arc<dyn Provider>, SetupError>, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text.replace('@', folder.path().to_str().unwrap())).unwrap();
    }
    let mut setup =
        Setup::new(Some(folder.path().join(files[0].0))).with_environment(environment.iter().copied());
    (crate::OpenStack::default().build(&mut setup).await, setup.warnings().to_vec())
}

async fn provider_with(mock: &Mock<Project>, settings: &str) -> Arc<dyn Provider> {
    build(&[("cloud.conf", &format!("[Global]\nauth-url={}/v3\n{settings}", mock.url))], &[]).await.0.unwrap()
}

async fn provider(mock: &Mock<Project>) -> Arc<dyn Provider> {
    provider_with(mock, USER).await
}

fn by_id(number: u32) -> Query {
    let server = Server::numbered(number);
    Query::new(&server.name).with_provider_id(server.provider_id())
}

async fn outlines(provider: &dyn Provider, queries: &[Query]) -> Vec<String> {
    provider.lookup(queries).await.iter().map(outline).collect()
}

async fn found(provider: &dyn Provider, query: Query) -> Instance {
    match provider.lookup(&[query]).await.remove(0) {
        Answer::Found(instance) => *instance,
        other => panic!("{other:?}"),
    }
}

async fn failure(provider: &dyn Provider, query: Query) -> String {
    match provider.lookup(&[query]).await.remove(0) {
        Answer::Failed(cause) => cause,
        other => panic!("{other:?}"),
    }
}

struct Mocked(Mock<Project>);

#[async_trait]
impl Cloud for Mocked {
    async fn provider(&mut self) -> Arc<dyn Provider> {
        provider(&self.0).await
    }
    async fn launch(&mut self, ip: IpAddr) -> Machine {
        let IpAddr::V4(ip) = ip else { panic!("{ip}") };
        let server = Server::numbered(ip.octets()[3].into());
        self.0.with(|project| project.servers.push(server.clone()));
        Machine { provider_id: server.provider_id(), node_name: server.name }
    }
    async fn stop(&mut self, machine: &Machine) {
        self.0.with(|project| project.server(&machine.provider_id).status = "SHUTOFF".into());
    }
    async fn terminate(&mut self, machine: &Machine) {
        self.0.with(|project| project.server(&machine.provider_id).status = "DELETED".into());
    }
    async fn forget(&mut self, machine: &Machine) {
        self.0.with(|project| project.servers.retain(|server| server.name != machine.node_name));
    }
    async fn break_down(&mut self) {
        self.0.inject("/compute", usize::MAX, Reply::new(404, "<html>no route</html>"));
    }
}

#[tokio::test]
async fn conforms() {
    ccm_conformance::run(&mut Mocked(start([]).await)).await;
    ccm_conformance::changes::run(&mut Mocked(start([]).await)).await;
}
