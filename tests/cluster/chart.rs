use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "needs helm"]
fn helm_refuses_mistakes_and_the_plain_manifests_match_it() {
    for (values, cause) in [
        ("replicas=1", "--set provider=aws, openstack or fake"),
        ("provider=gce", "provider"),
        ("provider=aws,tolerationz=1", "tolerationz"),
        ("provider=openstack", "needs credentials"),
        ("provider=openstack,cloudConfig.global.password=123", "password"),
    ] {
        let output = helm(&["template", "--kube-version=1.34.0", "--set", values]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{values}: {message}");
    }
    output_of(Command::new(in_repository("hack/render-manifests.sh")).arg("--check"));
}

#[test]
#[ignore = "needs helm"]
fn helm_passes_optional_values_on() {
    let objects = render(&[
        "--set=provider=aws,adoptNodes=true,outOfServiceTaint=true,apiServer.url=https://api.example,extraArgs={-v=4}",
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true,secret.create=false,secret.name=mine",
        "--set=serviceAccount.annotations.role=r,extraEnv[0].name=A,extraVolumes[0].name=ca,nodeSelector.pool=x",
    ]);
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"];
    let arguments: Vec<_> =
        pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    for flag in [
        "--adopt-nodes",
        "--out-of-service-taint",
        "--master=https://api.example",
        "--bind-address=0.0.0.0",
        "-v=4",
    ] {
        assert!(arguments.contains(&flag), "{flag}: {arguments:?}");
    }
    assert_eq!(
        pod["volumes"],
        json!([{"name": "cloud-config", "secret": {"secretName": "mine"}}, {"name": "ca"}])
    );
    assert_eq!((&pod["affinity"], &pod["nodeSelector"]), (&Value::Null, &json!({"pool": "x"})));
    assert_eq!(pod["containers"][0]["env"][0]["name"], "A");
    assert!(objects.iter().any(|object| object["metadata"]["annotations"]["role"] == "r"));
    assert_eq!(of_kind(&objects, "PodMonitor")["spec"]["podMetricsEndpoints"][0]["port"], "https");
    let first_alert = &of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"][0];
    assert_eq!(
        first_alert["expr"],
        r#"absent(leader_election_master_status{job="kube-system/ccm-rs"} == 1)"#
    );
}

#[cfg(feature = "openstack")]
#[tokio::test]
#[ignore = "needs helm"]
async fn helm_and_the_parser_carry_any_password_to_keystone() {
    use ccm_rs::provider::{Factory, Setup};
    use mock_clouds::{Mock, openstack::OpenStack};

    let folder = tempfile::tempdir().unwrap();
    let (values, config) = (folder.path().join("values.json"), folder.path().join("cloud.conf"));
    for password in ["a#b;c$d", r#""quoted" \ 'back\n"#, " {{ .Values }}: %s\t", "pä\u{a0}ß\nword", "007"] {
        let cloud = Mock::start(OpenStack { password: password.into(), ..OpenStack::default() }).await;
        let global = json!({"auth-url": cloud.url, "user-id": 12_345_678_901_u64, "password": password});
        let networking = json!({"internal-network-name": ["a", "b"], "ipv6-support-disabled": true});
        let all =
            json!({"provider": "openstack", "cloudConfig": {"global": global, "networking": networking}});
        replace_file(&values, &all.to_string());
        let secret =
            of_kind(&render(&["--values", values.to_str().unwrap()]), "Secret")["data"]["cloud.conf"].clone();
        std::fs::write(&config, serde_json::from_value::<k8s_openapi::ByteString>(secret).unwrap().0)
            .unwrap();

        let provider =
            ccm_openstack::OpenStack::default().build(&mut Setup::new(Some(config.clone()))).await.unwrap();
        provider.check().await.unwrap();
        assert!(cloud.calls("/tokens")[0].body.contains(r#""id":"12345678901""#));
    }
}

#[tokio::test]
#[ignore = "needs helm, kube-controller-manager and kube-scheduler"]
async fn helm_defaults_place_a_pod_on_every_kind_of_new_control_plane_node() {
    let cluster = Cluster::start_without_rbac().await;
    let role = |name: &str| format!("node-role.kubernetes.io/{name}");
    let new = |name: &str| {
        let mut node = joining(name).ready("False");
        node.0["status"]["allocatable"] = json!({"cpu": "1", "memory": "1Gi", "pods": "10"});
        node
    };
    cluster
        .register([
            new("kubeadm").label(&role("control-plane"), "").taint(&role("control-plane"), "", "NoSchedule"),
            new("old").label(&role("master"), "").taint(&role("master"), "", "NoSchedule"),
            new("rke2").label(&role("control-plane"), "true").taint(&role("etcd"), "true", "NoExecute"),
            new("rke1").label(&role("controlplane"), "true").taint(
                &role("controlplane"),
                "true",
                "NoSchedule",
            ),
            new("cilium").label(&role("control-plane"), "").taint(
                "node.cilium.io/agent-not-ready",
                "true",
                "NoExecute",
            ),
            new("worker"),
        ])
        .await;
    let common =
        [&*cluster.flag("kubeconfig", "admin.kubeconfig"), "--secure-port=0", "--leader-elect=false"]
            .map(str::to_owned);
    let _scheduler = Controller::spawn(Command::new("kube-scheduler").args(&common));
    let _manager = Controller::spawn(
        Command::new("kube-controller-manager")
            .args(&common)
            .arg("--controllers=daemonset,deployment,replicaset"),
    );
    let placed = async |owner: &str, count: usize| {
        until_some("the pods are placed", async || {
            let pods = cluster.get("/api/v1/namespaces/kube-system/pods").await?["items"].as_array()?.clone();
            let pods = pods.iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] == owner);
            let mut nodes = pods
                .map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned()))
                .collect::<Option<Vec<_>>>()?;
            nodes.sort();
            (nodes.len() >= count).then_some(nodes)
        })
        .await
    };
    let install = |values: &str| {
        output_of(
            helm(&["upgrade", "--install", "--set", values])
                .arg(cluster.flag("kubeconfig", "admin.kubeconfig")),
        )
    };

    assert!(install("provider=aws").contains("doctor"));
    assert_eq!(placed("DaemonSet", 5).await, ["cilium", "kubeadm", "old", "rke1", "rke2"]);
    // The DaemonSet's pods hold the port on the other five.
    install("provider=aws,kind=Deployment,replicas=1");
    assert_eq!(placed("ReplicaSet", 1).await, ["worker"]);
}
