//! Credentials and regions that are wrong, from the start or after a change.

use mock_clouds::{
    Mock, Reply,
    ec2::{Ec2, Instance},
    openstack::PASSWORD,
};
use rustix::process::Signal;

use crate::support::*;

async fn readiness(controller: &Controller) -> Option<String> {
    http_client().get(controller.url("/readyz")).send().await.ok()?.text().await.ok()
}

async fn becomes(controller: &Controller, text: &str) {
    until(&format!("/readyz says {text}"), async || {
        readiness(controller).await.is_some_and(|said| said.contains(text))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
async fn a_mistyped_password_replaces_no_working_one_and_stops_a_rollout() {
    let cluster = Cluster::reuse().await;
    let mock = with_nova(&cluster, 2).await;
    let old = cluster.run_on_nova();
    cluster.uninitialized_count_is(0).await;
    cluster.set_password(&mock, "hunter3");
    cluster.event("cloud-controller-manager", "CloudConfigInvalid", "the cloud refuses it").await;
    assert_eq!(old.metric("ccm_cloud_config_valid").await, 0);
    assert!(old.metric("ccm_cloud_logins_total{result=\"refused\"}").await > 0);
    assert_eq!(
        (readiness(&old).await.unwrap().as_str(), kinds(&cluster.report(&[]))),
        ("ok", vec!["config-not-in-use"])
    );
    mock.with(|project| project.servers[0].status = "SHELVED_OFFLOADED".into());
    cluster.set_ready("cluster-worker-1", "Unknown").await;
    cluster.event("cluster-worker-1", "NodeShutdown", "is SHELVED_OFFLOADED").await;
    let config = cluster.flag("cloud-config", "cloud.conf");
    let (status, text) = cluster.diagnose(&["plan", "--cloud-provider=openstack", &config]);
    assert!(status == 1 && text.contains("401") && text.contains("2 no answer"), "{text}");

    let new = cluster.run_on_nova();
    becomes(&new, "refuses the credentials").await;
    assert_eq!(new.metric("ccm_cloud_credentials_refused").await, 1);
    old.signal(Signal::TERM);
    cluster.reports(&[], &["credentials-refused"]).await;

    cluster.set_password(&mock, PASSWORD);
    becomes(&new, "ok").await;
    cluster.reports(&[], &[]).await;

    mock.inject("", usize::MAX, Reply::new(503, ""));
    let in_an_outage = cluster.run_on_nova();
    becomes(&in_an_outage, "ok").await;
    assert_eq!(in_an_outage.metric("ccm_cloud_last_answer_timestamp_seconds").await, 0);
    assert!(new.metric("ccm_cloud_last_answer_timestamp_seconds").await > 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
async fn the_wrong_region_is_named_and_an_aws_config_that_is_cut_short_is_not_used() {
    let cluster = Cluster::reuse().await;
    let mock = Mock::start(Ec2 { instances: vec![Instance::numbered(1)], ..Ec2::default() }).await;
    cluster.register([member("a").provider_id("aws:///eu-west-1a/i-00000000000000001")]).await;
    let whole = "[Global]\nKubernetesClusterID=test\nRoleARN=arn:aws:iam::123456789012:role/ccm\n";
    replace_file(&cluster.file("cloud.conf"), whole);
    let on_aws = |arguments: &[&str]| {
        let mut command = cluster.command("aws");
        command
            .envs(aws_environment(&mock.url))
            .arg(cluster.flag("cloud-config", "cloud.conf"))
            .args(arguments);
        command
    };
    let controller = Controller::spawn_with_metrics(&mut on_aws(&[]));
    let report = cluster.reports(&[], &["no-nodes-managed"]).await;
    let planned = on_aws(&["plan", "--controllers=cloud-node,cloud-node-lifecycle"]).output().unwrap();
    assert_eq!(planned.status.code(), Some(1));
    for said in [report.to_string(), controller.log(), String::from_utf8(planned.stdout).unwrap()] {
        assert!(said.contains("aws:///eu-west-1a/") && said.contains("looks in region us-east-1"), "{said}");
    }
    assert_eq!(
        [controller.metric("ccm_managed_nodes").await, controller.metric("ccm_ignored_nodes").await],
        [0, 1]
    );
    assert_eq!(controller.metric("ccm_cloud_logins_total{result=\"accepted\"}").await, 1);
    cluster.register([joining(&Instance::numbered(1).dns_name)]).await;
    cluster.reports(&[], &[]).await;

    for (length, lost) in
        [(0, "[Global] KubernetesClusterID, "), (whole.find("RoleARN").unwrap(), "[Global] RoleARN, so")]
    {
        replace_file(&cluster.file("cloud.conf"), &whole[..length]);
        controller.logs(&format!("no longer sets {lost}")).await;
    }
    controller.assert_never_logged("the changed cloud config is in use");
}
