//! Partial faults of Nova, through the real binary.

use crate::support::*;

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_server_that_fails_every_reply_it_is_in_keeps_only_its_own_node_tainted() {
    let cluster = Cluster::reuse().await;
    let mock = with_nova(&cluster, 20).await;
    mock.with(|project| project.servers[6].is_broken = true);
    let _controller = cluster.run_on_nova();
    cluster.uninitialized_count_is(1).await;
    cluster.event("cluster-worker-7", "InitializationFailed", "Nova answered 500").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a control plane"]
async fn replies_that_never_end_fail_within_100_mib() {
    let cluster = Cluster::reuse().await;
    let mock = with_nova(&cluster, 50).await;
    mock.inject("/compute", usize::MAX, mock_clouds::Fault::Endless);
    let controller = cluster.run_on_nova();
    cluster.event("cluster-worker-50", "InitializationFailed", "larger than the limit of 16 MiB").await;
    assert!(
        controller.peak_memory_mib() < 80,
        "{} MiB, and a release maps 13 more",
        controller.peak_memory_mib()
    );
}
