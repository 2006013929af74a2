//! The requests that fail while every node is replaced, and after a machine is powered off.
//!
//! Each of Octavia's providers has a cluster and a controller of its own. They have the same machines, so both are
//! measured at once.

use std::{
    collections::VecDeque,
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{process::Child, task::JoinSet, time::sleep};

use crate::{
    Options,
    cluster::Cluster,
    lab::Lab,
    measure::report,
    process::{Controller, bare_command},
    workload::{Kubelet, controller_manager},
};

const PROVIDERS: [&str; 2] = ["amphora", "ovn"];
const NODES: usize = 3;
const NODE_PORT: u16 = 30080;
const TIME_BETWEEN_REQUESTS: Duration = Duration::from_millis(200);
/// From a node's registration until it is Ready and its node port answers.
const TIME_TO_START: Duration = Duration::from_secs(10);
/// From the autoscaler's taint until the node port is closed.
const TIME_TO_DRAIN: Duration = Duration::from_secs(15);
/// From then until the Node is deleted.
const TIME_TO_DELETE: Duration = Duration::from_secs(5);
const TIME_POWERED_OFF: Duration = Duration::from_secs(60);
const TIME_TO_RECOVER: Duration = Duration::from_secs(20);

/// One provider's cluster.
struct Site {
    _controller: Controller,
    _controller_manager: Child,
    cluster: Cluster,
    address: String,
}

struct Machine {
    /// As its kubelet registers it.
    node: Value,
    web_server: Option<Child>,
    kubelets: Vec<Kubelet>,
}

pub async fn run(options: &Options) {
    let clusters = [Cluster::start(options).await, Cluster::start(options).await];
    let lab = Lab::start(true).await;
    open_the_node_port(&lab).await;
    let mut sites = Vec::new();
    for (index, cluster) in clusters.into_iter().enumerate() {
        sites.push(Site::start(options, &lab, cluster, index));
    }
    let mut machines = VecDeque::new();
    for number in 0..=NODES as u32 {
        machines.push_back(Machine { node: lab.boot(number).await, web_server: None, kubelets: Vec::new() });
    }
    for machine in machines.iter_mut().take(NODES) {
        machine.register(&sites).await;
        machine.start(&lab, &sites).await;
    }
    for site in &mut sites {
        site.create_service().await;
    }
    sleep(TIME_TO_RECOVER).await;

    let mut replacements = Vec::new();
    let mut power_offs = Vec::new();
    for _ in 0..options.runs {
        replacements.push(failures_during(&lab, &sites, replace_all(&lab, &sites, &mut machines)).await);
        power_offs.push(failures_during(&lab, &sites, machines[0].power_off(&lab)).await);
        machines[0].act(&lab, "os-start").await;
        machines[0].start(&lab, &sites).await;
        sleep(TIME_TO_RECOVER).await;
    }
    for (index, provider) in PROVIDERS.into_iter().enumerate() {
        println!("{provider}: failed requests");
        let figures = |runs: &[Vec<Vec<Duration>>], figure: fn(&[Duration]) -> f64| -> Vec<f64> {
            runs.iter().map(|by_site| figure(&by_site[index])).collect()
        };
        let count = |failures: &[Duration]| failures.len() as f64;
        let last = |failures: &[Duration]| failures.iter().max().map_or(0.0, Duration::as_secs_f64);
        report("while all nodes are replaced", &mut figures(&replacements, count));
        report("in a minute after a power-off", &mut figures(&power_offs, count));
        report("  the last of them, s", &mut figures(&power_offs, last));
    }
}

async fn open_the_node_port(lab: &Lab) {
    let groups = lab.call_to("network", Method::GET, "v2.0/security-groups?name=default", Value::Null).await;
    let rule = json!({"security_group_id": groups["security_groups"][0]["id"], "direction": "ingress",
        "protocol": "tcp", "port_range_min": NODE_PORT, "port_range_max": NODE_PORT});
    lab.call_to("network", Method::POST, "v2.0/security-group-rules", json!({"security_group_rule": rule}))
        .await;
}

/// The last machine is the spare one, and each that leaves is the next.
async fn replace_all(lab: &Lab, sites: &[Site], machines: &mut VecDeque<Machine>) {
    for _ in 0..NODES {
        machines[NODES].register(sites).await;
        sleep(TIME_TO_START).await;
        machines[NODES].start(lab, sites).await;

        let old = &mut machines[0];
        let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
        send_to_all(sites, "PATCH", &old.path(), json!({"spec": {"taints": [taint]}})).await;
        sleep(TIME_TO_DRAIN).await;
        old.stop().await;
        sleep(TIME_TO_DELETE).await;
        send_to_all(sites, "DELETE", &old.path(), Value::Null).await;
        machines.rotate_left(1);
    }
}

/// For each site, how long after the start each request was sent that failed.
async fn failures_during(lab: &Lab, sites: &[Site], work: impl Future<Output = ()>) -> Vec<Vec<Duration>> {
    let start = Instant::now();
    let mut requests: Vec<_> = sites.iter().map(|_| JoinSet::new()).collect();
    let sending = async {
        let mut ticks = tokio::time::interval(TIME_BETWEEN_REQUESTS);
        loop {
            ticks.tick().await;
            for (site, requests) in sites.iter().zip(&mut requests) {
                let mut curl = lab.on_host("outside", "curl");
                curl.args([
                    "--fail",
                    "--noproxy",
                    "*",
                    "--max-time",
                    "3",
                    "--interface",
                    "198.51.100.10",
                    &site.address,
                ]);
                let sent = start.elapsed();
                requests.spawn(async move { (sent, curl.status().await.unwrap().success()) });
            }
        }
    };
    tokio::select! {
        () = work => {}
        () = sending => {}
    }
    let outcomes = join_all(requests.into_iter().map(JoinSet::join_all)).await;
    let failures = |outcomes: Vec<(Duration, bool)>| {
        outcomes.into_iter().filter(|(_, is_answered)| !is_answered).map(|(sent, _)| sent).collect()
    };
    outcomes.into_iter().map(failures).collect()
}

async fn send_to_all(sites: &[Site], method: &str, path: &str, body: Value) {
    join_all(sites.iter().map(|site| site.cluster.send(method, path, body.clone()))).await;
}

impl Site {
    fn start(options: &Options, lab: &Lab, cluster: Cluster, index: usize) -> Self {
        let provider = PROVIDERS[index];
        let method = if provider == "ovn" { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
        let config = format!("{}lb-provider={provider}\nlb-method={method}\n", lab.config());
        fs::write(cluster.file("cloud.conf"), config).unwrap();
        let mut command = bare_command(options, &cluster);
        command.args(["--controllers=service,cloud-node-lifecycle", &format!("--cluster-name={provider}")]);
        let mut manager =
            tokio::process::Command::from(controller_manager(&cluster.file("admin.kubeconfig")));
        Self {
            _controller: Controller::spawn(options, &cluster, command, index),
            _controller_manager: manager.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap(),
            cluster,
            address: String::new(),
        }
    }

    async fn create_service(&mut self) {
        let services = "/api/v1/namespaces/default/services";
        let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": NODE_PORT}]});
        self.cluster.send("POST", services, json!({"metadata": {"name": "web"}, "spec": spec})).await;
        self.cluster.await_events("EnsuredLoadBalancer", 1, Duration::from_secs(1)).await;
        sleep(Duration::from_secs(2)).await;
        let service = self.cluster.get(&format!("{services}/web")).await;
        self.address = service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap().into();
    }
}

impl Machine {
    fn name(&self) -> &str {
        self.node["metadata"]["name"].as_str().unwrap()
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name())
    }

    fn server(&self) -> &str {
        self.node["spec"]["providerID"].as_str().unwrap().rsplit('/').next().unwrap()
    }

    async fn register(&self, sites: &[Site]) {
        send_to_all(sites, "POST", "/api/v1/nodes", self.node.clone()).await;
        self.set_ready(sites, "False").await;
    }

    async fn set_ready(&self, sites: &[Site], status: &str) {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        send_to_all(sites, "PATCH", &format!("{}/status", self.path()), patch).await;
    }

    async fn start(&mut self, lab: &Lab, sites: &[Site]) {
        let mut web_server = lab.on_host(self.server(), "python3");
        web_server.args([
            "-m",
            "http.server",
            "--directory",
            env!("CARGO_MANIFEST_DIR"),
            &NODE_PORT.to_string(),
        ]);
        self.web_server = Some(web_server.spawn().unwrap());
        let mut probe = lab.on_host(self.server(), "curl");
        probe.args([
            "--noproxy",
            "*",
            "--retry",
            "30",
            "--retry-connrefused",
            &format!("127.0.0.1:{NODE_PORT}"),
        ]);
        assert!(probe.status().await.unwrap().success());
        for site in sites {
            let kubelet = Kubelet::start(&site.cluster.connect().await, self.name()).await;
            self.kubelets.push(kubelet);
        }
        self.set_ready(sites, "True").await;
    }

    async fn stop(&mut self) {
        self.kubelets.clear();
        self.web_server.take().unwrap().kill().await.unwrap();
    }

    async fn power_off(&mut self, lab: &Lab) {
        self.act(lab, "os-stop").await;
        self.stop().await;
        sleep(TIME_POWERED_OFF).await;
    }

    async fn act(&self, lab: &Lab, action: &str) {
        let path = format!("servers/{}/action", self.server());
        lab.call_to("compute", Method::POST, &path, json!({action: null})).await;
    }
}
