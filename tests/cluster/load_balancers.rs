//! The Service controller on a real API server, with the fake provider and with AWS.

use serde_json::{Value, json};

use crate::support::*;

const FLAG: &str = "--manage-load-balancers";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_service_gets_a_nodes_address_only_under_the_flag_and_as_the_tools_foretold() {
    let cluster = Cluster::start().await;
    cluster.set_inventory(json!({"instances": []}));
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let classed =
        cluster.create_service("classed", json!({"spec": {"loadBalancerClass": "example.com/other"}})).await;
    let web = cluster.create_service("web", json!({})).await;

    // Without the flag, no right to Services is needed, and none is missed.
    let without = cluster.run(&["--controllers=*"]);
    cluster.initialized("a").await;
    cluster.renewals(2).await;
    assert_eq!(without.count("services") + without.count("Services"), 0);
    drop(without);

    cluster.grant_service_rights().await;
    let (status, plan) = cluster.diagnose_with_cloud(&["plan", FLAG, "-o=json"]);
    let changes = json!(["set the address to 10.0.0.1", "add the finalizer"]);
    assert_eq!(
        (status, &serde_json::from_str::<Value>(&plan).unwrap()["services"]["items"][0]["changes"]),
        (3, &changes)
    );
    assert!(cluster.diagnose_with_cloud(&["explain", "svc/web"]).1.contains("- set the address to 10.0.0.1"));
    cluster.run(&[FLAG, "--dry-run"]).logs("would set the address to 10.0.0.1; add the finalizer").await;
    assert_eq!(cluster.get(&service_path("web")).await.unwrap(), web);

    let controller = cluster.run_with_metrics(&[FLAG, "--leader-elect=false"]);
    assert_eq!(cluster.ingress("web").await["ip"], "10.0.0.1");
    assert_eq!(
        cluster.event("web", "EnsuredLoadBalancer", "10.0.0.1").await["source"]["component"],
        "service-controller"
    );
    assert_eq!(cluster.diagnose_with_cloud(&["plan", FLAG]).0, 0);

    cluster.create_service("second", json!({})).await;
    cluster.event("second", "UnAvailableLoadBalancer", "default/web has TCP port 80").await;
    assert_eq!(controller.metric("ccm_load_balancers{state=\"unavailable\"}").await, 1);
    assert_eq!(
        finding(&cluster.report(&[FLAG]), "load-balancer-unavailable")["subjects"][0]["name"],
        "default/second"
    );

    cluster.merge(&service_path("web"), json!({"spec": {"type": "NodePort"}})).await;
    let retyped = cluster.service_once("web", |service| service["metadata"]["finalizers"].is_null()).await;
    assert_eq!(
        (&retyped["metadata"]["annotations"], &retyped["status"]["loadBalancer"]),
        (&Value::Null, &json!({}))
    );
    assert_eq!(cluster.ingress("second").await["ip"], "10.0.0.1");
    until("doctor has no finding about load balancers", async || {
        !kinds(&cluster.report(&[FLAG])).iter().any(|kind| kind.contains("load-balancer"))
    })
    .await;
    cluster.delete_service("second").await;
    assert_eq!(cluster.get(&service_path("classed")).await.unwrap(), classed);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn no_service_that_the_api_server_stores_stops_the_others_or_takes_much_memory() {
    let cluster = Cluster::start().await;
    cluster.grant_service_rights().await;
    cluster.set_inventory(json!({"instances": []}));
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    let headless =
        |metadata: Value| json!({"metadata": metadata, "spec": {"type": "ClusterIP", "clusterIP": "None"}});

    cluster.create_service("odd", headless(json!({}))).await;
    let entry = json!({"manager": "odd", "operation": "Update", "apiVersion": "v1", "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:type": {}}}});
    let odd = cluster.merge(&service_path("odd"), json!({"metadata": {"managedFields": [entry]}})).await;
    assert_eq!(odd["metadata"]["managedFields"][0]["time"], entry["time"]);

    let finalizers: Vec<_> = (0..700).map(|number| format!("{}.example/{number}", "a".repeat(230))).collect();
    let large = json!({"annotations": {"a": "x".repeat(250_000)}, "finalizers": finalizers});
    for number in 0..100 {
        cluster.create_service(&format!("large-{number}"), headless(large.clone())).await;
    }
    cluster.create_service("web", json!({})).await;

    let without = cluster.run_with_metrics(&["--leader-elect=false"]);
    cluster.initialized("a").await;
    let baseline = without.peak_memory_mib();
    drop(without);
    let controller = cluster.run_with_metrics(&[FLAG, "--leader-elect=false"]);
    assert_eq!(cluster.ingress("web").await["ip"], "10.0.0.1");
    // A release takes under half of the chart's 64 MiB before it reads any Service.
    let growth = controller.peak_memory_mib() - baseline;
    assert!(growth < 32, "{growth} MiB");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_events_of_a_namespace_that_is_being_deleted_are_no_failure() {
    let cluster = Cluster::start().await;
    cluster.grant_service_rights().await;
    cluster.set_inventory(json!({"instances": []}));
    cluster.register([joining("a").node_ip("10.0.0.1")]).await;
    cluster.create("/api/v1/namespaces", json!({"metadata": {"name": "doomed"}})).await;
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 81}]}});
    cluster.create("/api/v1/namespaces/doomed/services", service).await;
    cluster.delete("/api/v1/namespaces/doomed").await;

    let controller = cluster.run_with_metrics(&[FLAG, "--leader-elect=false"]);
    controller.logs("EnsuredLoadBalancer").await;
    cluster.create_service("other", json!({})).await;
    cluster.event("other", "EnsuredLoadBalancer", "10.0.0.1").await;
    assert_eq!(cluster.get("/api/v1/namespaces/doomed/events").await.unwrap()["items"], json!([]));
    controller.assert_never_logged("cannot write Events");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn doctor_finds_a_second_service_controller_be_it_go_or_this_program() {
    let cluster = Cluster::start().await;
    let labels = json!({"app": "go"});
    let arguments =
        ["--cloud-provider=openstack", "--controllers=service", "--leader-elect-resource-name=go"];
    let container = json!({"name": "go", "image": "openstack-cloud-controller-manager", "args": arguments});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}});
    cluster
        .create(
            "/apis/apps/v1/namespaces/kube-system/daemonsets",
            json!({"metadata": {"name": "go"}, "spec": spec}),
        )
        .await;
    assert!(!kinds(&cluster.report(&[])).contains(&"second-service-controller"));
    let report = cluster.report(&[FLAG]);
    assert_eq!(
        finding(&report, "second-service-controller")["subjects"][0]["name"],
        "daemonset/go in kube-system"
    );

    for (last, is_found) in [("--v=1", true), ("--dry-run", false)] {
        let arguments = [FLAG, "--controllers=service", "--leader-elect-resource-name=second", last];
        let pod = json!({"containers": [{"name": "go", "image": "ccm-rs", "args": arguments}]});
        let path = "/apis/apps/v1/namespaces/kube-system/daemonsets/go";
        cluster.merge(path, json!({"spec": {"template": {"spec": pod}}})).await;
        assert_eq!(kinds(&cluster.report(&[FLAG])).contains(&"second-service-controller"), is_found);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
#[cfg(feature = "aws")]
async fn on_aws_only_the_finalizers_of_the_load_balancer_controllers_services_are_released() {
    let cluster = Cluster::start().await;
    cluster.grant_service_rights().await;
    let ec2 = mock_clouds::Mock::start(mock_clouds::ec2::Ec2::default()).await;
    let typed = |kind: &str| {
        let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-type": kind});
        json!({"metadata": {"annotations": annotations, "finalizers": [FINALIZER, "service.k8s.aws/resources"]}})
    };
    let nlb = cluster.create_service("nlb", typed("nlb")).await;
    let classic = cluster.create_service("classic", json!({})).await;
    for kind in ["external", "nlb-ip"] {
        cluster.create_service(kind, typed(kind)).await;
    }
    let _controller = Controller::spawn(cluster.command("aws").envs(aws_environment(&ec2.url)).arg(FLAG));
    for name in ["external", "nlb-ip"] {
        cluster.event(name, "ReleasedLoadBalancer", "AWS Load Balancer Controller").await;
        let finalizers = cluster.get(&service_path(name)).await.unwrap()["metadata"]["finalizers"].take();
        assert_eq!(finalizers, json!(["service.k8s.aws/resources"]));
    }
    for (name, before) in [("nlb", nlb), ("classic", classic)] {
        assert_eq!(cluster.get(&service_path(name)).await.unwrap(), before);
    }

    let mut doctor = binary();
    doctor.envs(aws_environment(&ec2.url)).arg(cluster.flag("kubeconfig", "admin.kubeconfig"));
    let output = doctor.args(["doctor", "--cloud-provider=aws", FLAG, "-o=json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let subjects = finding(&report, "needs-go-controller")["subjects"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(subjects.iter().map(|subject| &subject["name"])),
        ["default/classic", "default/nlb"]
    );

    let mut plan = binary();
    plan.envs(aws_environment(&ec2.url)).arg(cluster.flag("kubeconfig", "admin.kubeconfig"));
    let output = plan.args(["plan", "--cloud-provider=aws", FLAG, "-o=json"]).output().unwrap();
    let pass: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(pass["abandonedServices"], json!(["default/nlb"]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane"]
async fn an_octavia_that_hangs_is_one_problem_and_keeps_no_replica_from_being_ready() {
    let cluster = Cluster::start().await;
    let mock = with_nova(&cluster, 1).await;
    cluster.grant_service_rights().await;
    mock.inject("/load-balancer", usize::MAX, mock_clouds::Fault::Hang);
    let config = cluster.flag("cloud-config", "cloud.conf");
    let controller = Controller::spawn_with_metrics(cluster.command("openstack").args([FLAG, &config]));
    cluster.uninitialized_count_is(0).await;

    let report = cluster.report(&[FLAG, "--cloud-provider=openstack", &config]);
    assert_eq!(kinds(&report), ["cloud-outage"]);
    until("the replica is ready", async || controller.is_ready().await).await;
}
