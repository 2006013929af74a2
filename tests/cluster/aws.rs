use std::process::Command;

use mock_clouds::{
    Mock,
    ec2::{Ec2, Instance},
};
use serde_json::json;

use crate::support::*;

struct Moto {
    url: String,
    _process: Controller,
}

impl Moto {
    async fn start() -> Self {
        let port = free_ports().to_string();
        let mut command = Command::new("moto_server");
        command.args(["--host", "127.0.0.1", "--port", &port]).env("AWS_EC2_METADATA_DISABLED", "true");
        let moto =
            Self { url: format!("http://127.0.0.1:{port}"), _process: Controller::spawn(&mut command) };
        until("moto answers", async || http_client().get(&moto.url).send().await.is_ok()).await;
        moto
    }

    async fn call(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        // moto tells the service and the region from the signature, and does not check it.
        let signature = "AWS4-HMAC-SHA256 Credential=test/20200101/us-east-1/ec2/aws4_request, SignedHeaders=host, Signature=0";
        let form = [&[("Action", action), ("Version", "2016-11-15")], parameters].concat();
        let response = http_client()
            .post(&self.url)
            .header("Authorization", signature)
            .form(&form)
            .send()
            .await
            .unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    }

    /// Returns the instance's ID, private DNS name, IP and zone.
    async fn launch(&self) -> [String; 4] {
        let parameters = [
            ("ImageId", "ami-12c6146b"),
            ("InstanceType", "m5.large"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("TagSpecification.1.ResourceType", "instance"),
            ("TagSpecification.1.Tag.1.Key", "kubernetes.io/cluster/test"),
            ("TagSpecification.1.Tag.1.Value", "owned"),
        ];
        let reply = self.call("RunInstances", &parameters).await;
        ["instanceId", "privateDnsName", "privateIpAddress", "availabilityZone"].map(|tag| first(tag, &reply))
    }
}

fn first(tag: &str, xml: &str) -> String {
    let (_, rest) = xml.split_once(&format!("<{tag}>")).unwrap();
    rest.split('<').next().unwrap().to_owned()
}

#[cfg(feature = "routes")]
#[tokio::test]
#[ignore = "needs a control plane and moto"]
async fn moto_routes_are_created_in_each_tagged_table_and_deleted_with_their_node() {
    let (cluster, moto) = (Cluster::reuse().await, Moto::start().await);
    let ([id, name, ..], [vpn, ..]) = (moto.launch().await, moto.launch().await);
    let vpc = first("vpcId", &moto.call("DescribeVpcs", &[]).await);
    let mut tables = Vec::new();
    for key in ["kubernetes.io/cluster/test", "kubernetes.io/cluster/test", "Name"] {
        let table = first("routeTableId", &moto.call("CreateRouteTable", &[("VpcId", &vpc)]).await);
        moto.call("CreateTags", &[("ResourceId.1", &table), ("Tag.1.Key", key), ("Tag.1.Value", "owned")])
            .await;
        moto.call(
            "CreateRoute",
            &[("RouteTableId", &table), ("DestinationCidrBlock", "10.244.99.0/24"), ("InstanceId", &vpn)],
        )
        .await;
        tables.push(table);
    }
    let tables_with = async |text: &str| {
        let mut count = 0;
        for table in &tables {
            count += usize::from(
                moto.call("DescribeRouteTables", &[("RouteTableId.1", table)]).await.contains(text),
            );
        }
        count
    };
    replace_file(&cluster.file("cloud.conf"), "[Global]\nKubernetesClusterID=test");
    let flags =
        [&cluster.flag("cloud-config", "cloud.conf"), "--manage-routes", "--cluster-cidr=10.244.0.0/16"];
    let command = || {
        let mut command = cluster.command("aws");
        command.args(flags).envs(aws_environment(&moto.url));
        command
    };
    cluster.register([joining(&name).untainted().provider_id(&format!("aws:///us-east-1a/{id}"))]).await;
    cluster.assign_ranges(&name, &["10.244.1.0/24"]).await;

    let explained = output_of(command().args(["explain", &name, "-o=json"]));
    assert_eq!(
        explained.matches(&format!("create the route to 10.244.1.0/24 via {id}")).count(),
        2,
        "{explained}"
    );
    let dry_run = Controller::spawn(command().arg("--dry-run"));
    dry_run
        .logs(&format!("turn off the source/destination check of {id}; set NetworkUnavailable to False"))
        .await;
    assert_eq!(tables_with(&id).await, 0);

    let _controller = Controller::spawn(&mut command());
    cluster.network_condition(&name, "RouteCreated").await;
    assert_eq!(tables_with(&id).await, 2);
    let attribute = moto
        .call("DescribeInstanceAttribute", &[("InstanceId", &id), ("Attribute", "sourceDestCheck")])
        .await;
    assert_eq!(first("value", &attribute), "false");
    cluster.event("cloud-controller-manager", "ForeignRoutesKept", &vpn).await;

    let [_, blocked, ..] = moto.launch().await;
    cluster.register([joining(&blocked)]).await;
    cluster.assign_ranges(&blocked, &["10.244.99.0/24"]).await;
    let condition = cluster.network_condition(&blocked, "NoRouteCreated").await;
    assert!(
        condition["status"] == "True" && condition["message"].as_str().unwrap().contains(&vpn),
        "{condition}"
    );
    cluster.event(&blocked, "FailedToCreateRoute", &vpn).await;
    assert_eq!(finding(&cluster.report(&[]), "unrouted-nodes")["subjects"][0]["name"], blocked);

    cluster.delete(&node_path(&name)).await;
    until("its routes are deleted", async || tables_with("10.244.1.0/24").await == 0).await;
    assert_eq!(tables_with(&vpn).await, 3);
}

#[tokio::test]
#[ignore = "needs a control plane and moto"]
async fn moto_instances_are_initialized_stopped_started_and_terminated() {
    let (cluster, moto) = (Cluster::reuse().await, Moto::start().await);
    let [id, name, ip, zone] = moto.launch().await;
    let [short_id, full_name, ..] = moto.launch().await;
    let [named_id, ..] = moto.launch().await;
    let (short_name, id_name) = (full_name.split('.').next().unwrap(), format!("{named_id}.corp.example"));
    cluster.register([&name, short_name, &id_name].map(joining)).await;
    let forgotten = member("forgotten").provider_id("aws:///us-east-1a/i-0123456789abcdef0");
    let elsewhere = member("elsewhere").provider_id("aws:///eu-west-1a/i-0123456789abcdef0");
    cluster.register([forgotten, elsewhere].map(|node| node.ready("Unknown"))).await;

    replace_file(&cluster.file("cloud.conf"), "\u{feff}[global]\r\nKubernetesClusterID = \"test\"\r\n");
    let mut command = cluster.command("aws");
    command.arg(cluster.flag("cloud-config", "cloud.conf")).envs(aws_environment(&moto.url));
    let _controller = Controller::spawn(&mut command);

    let node = cluster.initialized(&name).await;
    assert_eq!(node["spec"]["providerID"], format!("aws:///{zone}/{id}"));
    let kinds: Vec<_> =
        addresses(&node).iter().map(|address| address.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(kinds, ["InternalIP", "ExternalIP", "InternalDNS", "Hostname", "ExternalDNS"]);
    assert_eq!(
        [&addresses(&node)[0], &addresses(&node)[3]],
        [&format!("InternalIP {ip}"), &format!("Hostname {name}")]
    );
    let labels = &node["metadata"]["labels"];
    assert_eq!(
        [&labels[INSTANCE_TYPE], &labels[ZONE], &labels["topology.kubernetes.io/region"]],
        ["m5.large", &zone, "us-east-1"]
    );
    assert!(labels["topology.k8s.aws/zone-id"].as_str().unwrap().starts_with("use1-az"));
    for (name, id) in [(short_name, short_id), (&id_name, named_id)] {
        assert!(cluster.initialized(name).await["spec"]["providerID"].as_str().unwrap().ends_with(&id));
    }

    moto.call("StopInstances", &[("InstanceId.1", &id)]).await;
    cluster.set_ready(&name, "Unknown").await;
    cluster.shut_down(&name).await;
    moto.call("StartInstances", &[("InstanceId.1", &id)]).await;
    cluster.set_ready(&name, "True").await;
    cluster.node_once(&name, "recovers", |node| !has_taint(node, SHUTDOWN)).await;
    moto.call("TerminateInstances", &[("InstanceId.1", &id)]).await;
    cluster.set_ready(&name, "Unknown").await;
    cluster.deleted(&name).await;
    cluster.deleted("forgotten").await;
    cluster.node("elsewhere").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_source_of_credentials_works_with_no_config() {
    let cluster = Cluster::reuse().await;
    let ec2 =
        Mock::start(Ec2 { instances: (1..=3).map(Instance::numbered).collect(), ..Ec2::default() }).await;
    let token = cluster.file("token");
    replace_file(&token, "pod-token");
    let (token, pod_identity) = (token.to_str().unwrap(), format!("{}/pod-identity", ec2.url));
    let sources: [(_, _, &[_]); 3] = [
        ("ip-10-0-0-1", "KEYInstance", &[]),
        (
            "ip-10-0-0-2",
            "KEYAssumeRoleWithWebIdentity",
            &[("AWS_ROLE_ARN", "arn:aws:iam::1:role/r"), ("AWS_WEB_IDENTITY_TOKEN_FILE", token)],
        ),
        (
            "ip-10-0-0-3",
            "KEYPodIdentity",
            &[
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*pod_identity),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token),
            ],
        ),
    ];
    for (name, key, environment) in sources {
        let mut command = cluster.command("aws");
        command.env("AWS_ENDPOINT_URL", &ec2.url).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &ec2.url);
        command.env_remove("AWS_EC2_METADATA_DISABLED").envs(environment.iter().copied());
        let _controller = Controller::spawn(command.arg("--leader-elect=false"));
        cluster.register([joining(name)]).await;
        cluster.initialized(name).await;
        let call = ec2.calls(&format!("Value.1={}", name[3..].replace('-', "."))).pop().unwrap();
        assert!(call.header("authorization").contains(&format!("Credential={key}/")), "{key}");
    }
}

/// The API server is nowhere, since the cloud is tried without it.
fn without_a_cluster() -> Command {
    let mut command = binary();
    command.args(["--cloud-provider=aws", "--master=http://127.0.0.1:1", "--secure-port=0"]);
    command
}

#[tokio::test]
async fn fips_and_dual_stack_reach_sts_and_an_override_wins() {
    let (proxy, ec2) = (Mock::start(Ec2::default()).await, Mock::start(Ec2::default()).await);
    let folder = tempfile::tempdir().unwrap();
    let [token, config] = ["token", "cloud.conf"].map(|name| folder.path().join(name));
    replace_file(&token, "pod-token");
    replace_file(
        &config,
        &format!("[ServiceOverride \"1\"]\nService=ec2\nRegion=us-east-1\nURL={}", ec2.url),
    );
    for (variable, host) in [
        ("AWS_USE_FIPS_ENDPOINT", "sts-fips.us-east-1.amazonaws.com:443"),
        ("AWS_USE_DUALSTACK_ENDPOINT", "sts.us-east-1.api.aws:443"),
    ] {
        // The proxy is a mock that passes nothing on. It only shows which host was asked for.
        let mut command = without_a_cluster();
        command.env_remove("AWS_ENDPOINT_URL").env("HTTPS_PROXY", &proxy.url).env("AWS_REGION", "us-east-1");
        command.env("AWS_ROLE_ARN", "arn:aws:iam::1:role/r").env("AWS_WEB_IDENTITY_TOKEN_FILE", &token);
        let _with_irsa = Controller::spawn(command.env(variable, "true"));
        until(host, async || proxy.calls("").iter().any(|call| call.header("host") == host)).await;

        ec2.take_count();
        let mut command = without_a_cluster();
        command.arg("--cloud-config").arg(&config).envs(aws_environment("http://127.0.0.1:1"));
        let _with_override = Controller::spawn(command.env(variable, "true"));
        until("the override is called", async || !ec2.calls("DescribeInstances").is_empty()).await;
    }
}

#[tokio::test]
async fn a_metadata_service_that_never_answers_is_explained_with_both_cures() {
    // A reply that exceeds its hop limit is dropped on the way.
    let imds = Mock::start(Ec2::default()).await;
    imds.inject("api/token", usize::MAX, mock_clouds::Fault::Hang);
    for (region, problem) in [("", "the region is unknown"), ("us-east-1", "no AWS credentials")] {
        let mut command = without_a_cluster();
        command.env_remove("AWS_EC2_METADATA_DISABLED").env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &imds.url);
        let controller = Controller::spawn(command.env("AWS_REGION", region));
        for text in [problem, "hostNetwork: true", "--http-put-response-hop-limit 2"] {
            controller.logs(text).await;
        }
    }
    assert!(imds.calls("meta-data").is_empty(), "IMDSv1 was tried");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_burst_of_nodes_costs_two_writes_each_and_a_few_calls() {
    const NODES: u32 = 400;
    let cluster = Cluster::reuse().await;
    let ec2 =
        Mock::start(Ec2 { instances: (1..=5000).map(Instance::numbered).collect(), ..Ec2::default() }).await;
    cluster.register((1..=NODES).map(|number| joining(&Instance::numbered(number).dns_name))).await;
    let patches = async || {
        let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
        let metrics = cluster.client.request_text(request).await.unwrap();
        let is_write = |line: &&str| line.contains("verb=\"PATCH\"") || line.contains("verb=\"PUT\"");
        let lines = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total") && line.contains("resource=\"nodes\"")
        });
        lines
            .filter(is_write)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>()
    };

    replace_file(&cluster.file("cloud.conf"), "[Global]\nRegion=us-east-1\nKubernetesClusterID=test");
    let mut command = cluster.command("aws");
    command.arg(cluster.flag("cloud-config", "cloud.conf")).envs(aws_environment(&ec2.url));
    // Here the region must come from the config.
    let controller = Controller::spawn_with_metrics(command.env_remove("AWS_REGION"));
    controller.logs_times("synced successfully", NODES as usize).await;
    cluster.renewals(1).await;

    assert_eq!(patches().await, 2 * NODES);
    assert_eq!(controller.answers("found").await, NODES);
    let calls = ec2.take_count();
    assert!(calls <= 10, "{calls} cloud calls");
    let last = cluster.node(&Instance::numbered(NODES).dns_name).await;
    assert_eq!(last["spec"]["providerID"], json!(Instance::numbered(NODES).provider_id()));
}
