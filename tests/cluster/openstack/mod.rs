mod faults;
#[cfg(all(target_os = "linux", any(feature = "load-balancers", feature = "routes")))]
mod hosts;
mod lab;
#[cfg(feature = "load-balancers")]
mod octavia;
mod parity;
#[cfg(feature = "routes")]
mod routes;

use std::os::unix::fs::symlink;

use lab::Lab;
use mock_clouds::{
    Mock,
    openstack::{OpenStack, Server},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn a_real_openstack_from_boot_to_deletion() {
    let mut lab = Lab::with_project("nodes").await;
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

    let configure = |config: &str| replace_file(&cluster.file("cloud.conf"), config);
    configure(&lab.config(""));
    let controller = Controller::spawn(
        cluster
            .command("openstack")
            .arg(cluster.flag("cloud-config", "cloud.conf"))
            .arg("--node-labels-from-tags=team"),
    );

    for (name, id) in names.iter().zip(&ids) {
        assert_eq!(cluster.initialized(name).await["spec"]["providerID"], format!("openstack:///{id}"));
    }
    cluster.event("pool-1", "InitializationFailed", "no such instance").await;
    cluster.delete(&node_path("pool-1")).await;
    let dual = cluster.node("dual").await;
    let mut listed = addresses(&dual);
    listed[..2].sort();
    assert!(
        listed[0].starts_with("InternalIP 10.0.0.") && listed[1].starts_with("InternalIP fd00:10:"),
        "{listed:?}"
    );
    assert_eq!(listed[2..], [format!("ExternalIP {floating}"), "Hostname dual".into()]);
    let labels = &dual["metadata"]["labels"];
    assert_eq!(
        [&labels[INSTANCE_TYPE], &labels[ZONE], &labels["topology.kubernetes.io/region"]],
        ["m1.small", "Z-rich-S-d", "RegionOne"]
    );

    let server = lab.server_once(&ids[0], Value::is_object).await;
    assert_eq!(labels["topology.openstack.org/host-id"], server["hostId"].as_str().unwrap());

    // The node stays Ready throughout, so only the poll can show this.
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let spec = json!({"renewTime": "2001-01-01T00:00:00.000000Z"});
    cluster.create(leases, json!({"metadata": {"name": "pool-10"}, "spec": spec})).await;
    lab.act(&ids[3], "os-stop", "SHUTOFF").await;
    cluster.shut_down("pool-10").await;
    lab.call(
        Method::POST,
        "compute",
        &format!("/servers/{}/metadata", ids[3]),
        json!({"metadata": {"team": "a"}}),
    )
    .await;
    lab.act(&ids[3], "os-start", "ACTIVE").await;
    let is_back =
        |node: &Value| !has_taint(node, SHUTDOWN) && node["metadata"]["labels"]["tags.ccm-rs/team"] == "a";
    cluster.node_once("pool-10", "is back, with its label", is_back).await;

    // Setting a password, even to the same one, revokes the user's tokens.
    let account = format!("/users/{}", lab.facts["user"].as_str().unwrap());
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
        lab.log_in().await;
        is_accepted(&lab).await
    })
    .await;
    cluster.set_ready("dual", "Unknown").await;
    cluster.shut_down("dual").await;

    configure(&lab.config("").replace("=nodes", "=other"));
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
    let credential = format!("application-credential-id={id}\napplication-credential-secret={secret}");
    configure(&format!("[Global]\nauth-url={}\nregion=RegionOne\n{credential}", lab.url("identity")));
    assert_eq!(cluster.shut_down("shelved").await["metadata"]["labels"][ZONE], "Z-rich-S-d");
    controller.assert_never_logged("DeletingNode");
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
    let cluster = Cluster::reuse().await;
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

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_mistyped_network_name_costs_no_node_its_internal_ip() {
    let cluster = Cluster::reuse().await;
    let mut server = Server::named(1, "a");
    server.ports[0].floating_ip = Some("203.0.113.1".into());
    let cloud = Mock::start(OpenStack { servers: vec![server], ..OpenStack::default() }).await;
    let config = format!("[Global]\nauth-url={}\nuser-id=u\npassword=hunter2\n", cloud.url);
    replace_file(&cluster.file("cloud.conf"), &config);
    cluster.register([joining("a")]).await;
    let _controller =
        Controller::spawn(cluster.command("openstack").arg(cluster.flag("cloud-config", "cloud.conf")));
    cluster.initialized("a").await;

    replace_file(&cluster.file("cloud.conf"), &format!("{config}[Networking]\ninternal-network-name=privat"));
    let event = cluster.event("a", "NodeUpdateFailed", "last InternalIP").await;
    assert!(event["message"].as_str().unwrap().contains(r#"internal-network-name is ["privat"]"#), "{event}");
    let expected = ["InternalIP 10.0.0.1", "ExternalIP 203.0.113.1", "Hostname a"];
    assert_eq!(addresses(&cluster.node("a").await), expected);
}

// The mock must go on answering while this test's thread waits for doctor.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
async fn gardeners_flags_start_without_a_router_and_a_region_that_nobody_chose_is_named() {
    let cluster = Cluster::reuse().await;
    let cloud = Mock::start(OpenStack::default()).await;
    let config = format!("[Global]\nauth-url={}\nuser-id=u\npassword=hunter2\n", cloud.url);
    let command = || {
        let mut command = cluster.command("openstack");
        command.arg(cluster.flag("cloud-config", "cloud.conf"));
        command.args(["--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16"]);
        command
    };
    replace_file(&cluster.file("cloud.conf"), &format!("{config}[Route]\nrouter-id=r"));
    assert_eq!(command().output().unwrap().status.code(), Some(2));

    replace_file(&cluster.file("cloud.conf"), &config);
    cluster.register([joining("elsewhere")]).await;
    let controller = Controller::spawn(&mut command());
    let choice = "the catalog's first is used: RegionOne. It also has RegionTwo";
    controller.logs(choice).await;
    cluster.event("elsewhere", "InitializationFailed", "not in RegionTwo").await;
    let report =
        command().args(["doctor", &cluster.flag("kubeconfig", "admin.kubeconfig")]).output().unwrap();
    let report = String::from_utf8(report.stdout).unwrap();
    assert!(report.contains(choice) && !report.contains("cloud routes"), "{report}");
}

#[cfg(feature = "aws")]
#[tokio::test]
#[ignore = "needs a control plane"]
async fn two_clouds_share_a_cluster_with_a_lease_each() {
    use mock_clouds::ec2::{Ec2, Instance};

    let cluster = Cluster::reuse().await;
    let ec2 = Mock::start(Ec2 { instances: vec![Instance::numbered(1)], ..Ec2::default() }).await;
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
