//! A cluster on the scripted OpenStack.

use mock_clouds::{
    Mock,
    openstack::{OpenStack, PASSWORD, Server},
};

use super::{Cluster, Controller, joining, replace_file};

/// So many servers, whose nodes wait to be matched by name.
pub async fn with_nova(cluster: &Cluster, count: u32) -> Mock<OpenStack> {
    let servers: Vec<_> = (1..=count).map(Server::numbered).collect();
    cluster.register(servers.iter().map(|server| joining(&server.name))).await;
    let mock = Mock::start(OpenStack { servers, ..OpenStack::default() }).await;
    cluster.set_password(&mock, PASSWORD);
    mock
}

impl Cluster {
    pub fn set_password(&self, mock: &Mock<OpenStack>, password: &str) {
        let account = format!(
            "username=k8s\npassword={password}\ndomain-id=default\ntenant-name=k8s\nregion=RegionOne"
        );
        replace_file(&self.file("cloud.conf"), &format!("[Global]\nauth-url={}/v3\n{account}", mock.url));
    }

    pub fn run_on_nova(&self) -> Controller {
        Controller::spawn_with_metrics(self.command("openstack").arg(self.flag("cloud-config", "cloud.conf")))
    }
}
