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
        ("provider=aws,livenessProbe.httpGet.path=/", "httpGet"),
        ("provider=aws,args={--v=2},env=1", "put other flags in extraArgs\n  env: use extraEnv"),
        ("provider=aws,serviceMonitor.enabled=true", "use podMonitor"),
        ("provider=aws,enabledControllers={cloud-node,route}", "take out route, and set routes.enabled"),
        ("provider=aws,routes.enabled=true", "routes.clusterCIDR"),
        ("provider=openstack", "needs credentials"),
        ("provider=openstack,cloudConfig.global.password=123", "password"),
    ] {
        let output = helm(&["template", "--set", values]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{values}: {message}");
    }
    output_of(Command::new(in_repository("hack/render-manifests.sh")).arg("--check"));
}

/// Helm takes a blank value for a null, and deletes its default.
#[test]
#[ignore = "needs helm"]
fn helm_refuses_a_blank_value_by_name_or_loses_nothing_to_it() {
    let all_on =
        "provider=fake,loadBalancers.enabled=true,podMonitor.enabled=true,prometheusRule.enabled=true";
    let render = |values: &str| helm(&["template", "--set", all_on, "--set", values]).output().unwrap();
    let count_objects = |manifests: &str| manifests.matches("\nkind: ").count();
    let objects = count_objects(&String::from_utf8_lossy(&render("replicas=2").stdout));

    let paths = value_paths().into_iter().flat_map(|(key, inner)| std::iter::once(key).chain(inner));
    for path in paths {
        if all_on.contains(&format!("{path}=")) {
            continue;
        }
        let output = render(&format!("{path}=null"));
        if output.status.success() {
            let manifests = String::from_utf8_lossy(&output.stdout);
            assert_eq!(count_objects(&manifests), objects, "{path}");
            assert!(!manifests.contains("%!"), "{path}");
            let is_an_empty_flag = |line: &str| line.contains("- --") && line.ends_with('=');
            assert!(!manifests.lines().any(is_an_empty_flag), "{path}");
        } else {
            let message = String::from_utf8_lossy(&output.stderr);
            let key = path.rsplit('.').next().unwrap();
            assert!(message.contains("schema") && message.contains(key), "{path}: {message}");
        }
    }
}

/// Each key at the top of `values.yaml`, with the paths of the values right under it.
fn value_paths() -> Vec<(String, Vec<String>)> {
    let text = std::fs::read_to_string(in_repository(CHART).join("values.yaml")).unwrap();
    let values: Value = serde_saphyr::from_str(&text).unwrap();
    let mut paths = Vec::new();
    for (key, value) in values.as_object().unwrap() {
        let inner = value.as_object().into_iter().flatten().map(|(inner, _)| format!("{key}.{inner}"));
        paths.push((key.clone(), inner.collect()));
    }
    paths
}

#[test]
#[ignore = "needs helm"]
fn helm_switches_load_balancers_and_routes_on_only_when_told_to() {
    let flags = [
        "--manage-load-balancers",
        "--cluster-name=prod",
        "--adopt-load-balancers",
        "--manage-routes",
        "--cluster-cidr=10.244.0.0/16,fd00::/48",
    ];
    for is_on in [false, true] {
        let objects = render(&[
            &format!(
                "--set=provider=aws,cluster.name=prod,loadBalancers.enabled={is_on},routes.enabled={is_on}"
            ),
            "--set=loadBalancers.adopt=true",
            "--set-literal=routes.clusterCIDR=10.244.0.0/16,fd00::/48",
        ]);
        let arguments = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0]["args"];
        assert_eq!(flags.map(|flag| arguments.as_array().unwrap().contains(&json!(flag))), [is_on; 5]);
        assert_eq!(of_kind(&objects, "ClusterRole").to_string().contains("services/status"), is_on);
    }
}

#[test]
#[ignore = "needs helm"]
fn helm_passes_optional_values_on() {
    let objects = render(&[
        "--set=provider=aws,adoptNodes=true,outOfServiceTaint=true,apiServer.url=https://api.example,extraArgs={-v=4}",
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true,secret.create=false,secret.name=mine",
        "--set=nodeLabelsFromTags={team,aws:x}",
        "--set=serviceAccount.annotations.role=r,extraEnv[0].name=A,extraVolumes[0].name=ca,nodeSelector.pool=x",
    ]);
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"];
    let arguments: Vec<_> =
        pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    for flag in [
        "--adopt-nodes",
        "--out-of-service-taint",
        "--node-labels-from-tags=team,aws:x",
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

#[test]
#[ignore = "needs helm"]
fn helm_takes_the_values_that_most_charts_have() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let objects = render(&[
        "--set=provider=fake,podMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true",
        "--set=commonLabels.team=a,commonLabels.app\\.kubernetes\\.io/name=b,commonAnnotations.owner=c",
        "--set=updateStrategy.type=OnDelete,secret.key=inventory.yaml,livenessProbe.failureThreshold=9",
        "--set=dnsPolicy=None,dnsConfig.nameservers={192.0.2.1},topologySpreadConstraints[0].maxSkew=1",
        "--set=extraInitContainers[0].name=wait,extraEnvFrom[0].prefix=A",
        &format!("--set=image.tag=v2,image.digest={digest}"),
    ]);
    let spec = &of_kind(&objects, "DaemonSet")["spec"];
    for object in objects.iter().chain([&spec["template"]]) {
        let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
        let common = [&labels["team"], &labels["app.kubernetes.io/name"], &annotations["owner"]];
        assert_eq!(common, ["a", "cloud-controller-manager", "c"], "{object}");
    }
    assert_eq!(spec["updateStrategy"], json!({"type": "OnDelete"}));
    let pod = &spec["template"]["spec"];
    for (pointer, expected) in [
        ("/containers/0/image", json!(format!("localhost/ccm-rs:v2@{digest}"))),
        ("/containers/0/args/1", json!("--cloud-config=/etc/config/inventory.yaml")),
        ("/containers/0/envFrom/0/prefix", json!("A")),
        ("/containers/0/livenessProbe/failureThreshold", json!(9)),
        ("/containers/0/livenessProbe/timeoutSeconds", json!(5)),
        ("/dnsConfig/nameservers/0", json!("192.0.2.1")),
        ("/initContainers/0/name", json!("wait")),
        ("/topologySpreadConstraints/0/maxSkew", json!(1)),
    ] {
        assert_eq!(pod.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert!(objects.iter().any(|object| object["data"]["inventory.yaml"].is_string()));

    let alone = render(&[
        "--set=provider=openstack,secret.enabled=false,rbac.create=false",
        "--set=serviceAccount.create=false,serviceAccount.name=mine",
    ]);
    let [workload] = &*alone else { panic!("{alone:?}") };
    let pod = &workload["spec"]["template"]["spec"];
    assert_eq!((&pod["serviceAccountName"], &pod["volumes"]), (&json!("mine"), &Value::Null));
}

#[test]
#[ignore = "needs helm"]
fn helm_names_each_value_that_has_no_effect() {
    for (values, ignored) in [
        ("provider=aws,cloudConfig.global.a=b", &[][..]),
        (
            "provider=aws,secret.create=false,cloudConfig.global.a=b,cloudConfigContents=c",
            &["cloudConfigContents", "cloudConfig"],
        ),
        ("provider=aws,secret.enabled=false,cloudConfigContents=c", &["cloudConfigContents"]),
        ("provider=aws,cloudConfig.global.a=b,cloudConfigContents=c", &["cloudConfig"]),
        ("provider=fake,cloudConfig.global.a=b,replicas=3", &["cloudConfig", "replicas"]),
        ("provider=aws,serviceAccountName=a,serviceAccount.name=b", &["serviceAccount.name"]),
        (
            "provider=aws,serviceAccount.create=false,serviceAccount.annotations.a=b",
            &["serviceAccount.annotations"],
        ),
        (
            "provider=aws,rbac.create=false,clusterRoleName=a,diagnosis.enabled=true",
            &["clusterRoleName", "diagnosis.enabled"],
        ),
    ] {
        let output = output_of(&mut helm(&["install", "--dry-run=client", "--set", values]));
        // The notes are for `helm install`, and the comments for `helm template`.
        for prefix in ["WARNING: ", "# WARNING: "] {
            let named =
                output.lines().filter_map(|line| line.strip_prefix(prefix)?.split_once(" is ignored"));
            assert_eq!(Vec::from_iter(named.map(|(value, _)| value)), ignored, "{values}");
        }
    }
}

#[test]
fn the_charts_readme_has_every_value() {
    let readme = std::fs::read_to_string(in_repository(CHART).join("README.md")).unwrap();
    let is_listed = |path: &String| readme.contains(&format!("`{path}`"));
    for (key, inner) in value_paths() {
        let are_inner_listed = !inner.is_empty() && inner.iter().all(is_listed);
        assert!(is_listed(&key) || are_inner_listed, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane and helm"]
async fn helm_manifests_keep_their_rights_in_kustomizes_namespace() {
    let cluster = Cluster::start_without_rbac().await;
    let folder = cluster.file("overlay");
    std::fs::create_dir(&folder).unwrap();
    std::fs::copy(in_repository("manifests/plain/fake.yaml"), folder.join("ccm-rs.yaml")).unwrap();
    replace_file(
        &folder.join("kustomization.yaml"),
        "{namespace: cloud, namePrefix: my-, resources: [ccm-rs.yaml]}",
    );
    cluster
        .paste(&format!("kubectl create namespace cloud && kubectl apply --kustomize {}", folder.display()));

    cluster.register([joining("new").node_ip("10.0.0.1"), member("gone").ready("Unknown")]).await;
    cluster.set_inventory(json!({"instances": [{"name": "gone", "state": "terminated"}]}));
    cluster.write_account_kubeconfig("cloud", "my-ccm-rs", "controller.kubeconfig");
    let controller = cluster.run(&[]);
    cluster.event("new", "Synced", "").await;
    cluster.event("cloud-controller-manager", "LeaderElection", "").await;
    cluster.deleted("gone").await;
    cluster.renewals(1).await;
    assert!(!controller.log().contains("RBAC"), "{}", controller.log());
}

#[test]
fn the_kind_config_fits_every_version_of_kubeadm() {
    let text = std::fs::read_to_string(in_repository("manifests/kind/cluster.yaml")).unwrap();
    let patches = serde_saphyr::from_str::<Value>(&text).unwrap()["kubeadmConfigPatches"].to_string();
    assert!(patches.contains("cloud-provider: external") && !patches.contains("apiVersion"), "{patches}");
}
