//! Partial faults of Nova, through the real binary.

use mock_clouds::{
    Mock,
    openstack::{OpenStack, PASSWORD, Server},
};

use crate::support::*;

/// So many servers, whose nodes wait to be matched by name.
async fn start(count: u32) -> (Cluster, Mock<OpenStack>) {
    let servers: Vec<_> = (1..=count).map(Server::numbered).collect();
    let cluster = Cluster::start().await;
    cluster.register(servers.iter().map(|server| joining(&server.name))).await;
    let mock = Mock::start(OpenStack { servers, ..OpenStack::default() }).await;
    let account =
        format!("username=k8s\npassword={PASSWORD}\ndomain-id=default\ntenant-name=k8s\nregion=RegionOne");
    replace_file(&cluster.file("cloud.conf"), &format!("[Global]\nauth-url={}/v3\n{account}", mock.url));
    (cluster, mock)
}

fn run(cluster: &Cluster) -> Controller {
    Controller::spawn(cluster.command("openstack").arg(cluster.flag("cloud-config", "cloud.conf")))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_server_that_fails_every_reply_it_is_in_keeps_only_its_own_node_tainted() {
    let (cluster, mock) = start(20).await;
    mock.with(|project| project.servers[6].is_broken = true);
    let _controller = run(&cluster);
    cluster.uninitialized_count_is(1).await;
    cluster.event("cluster-worker-7", "InitializationFailed", "Nova answered 500").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a control plane"]
async fn replies_that_never_end_fail_within_100_mib() {
    let (cluster, mock) = start(50).await;
    mock.inject("/compute", usize::MAX, mock_clouds::Fault::Endless);
    let controller = run(&cluster);
    cluster.event("cluster-worker-50", "InitializationFailed", "larger than the limit of 16 MiB").await;
    assert!(
        controller.peak_memory_mib() < 80,
        "{} MiB, and a release maps 13 more",
        controller.peak_memory_mib()
    );
}
