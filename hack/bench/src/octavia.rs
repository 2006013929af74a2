//! On real Octavia: the calls in one Service's life, and a node that joins ten Services.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Options,
    cluster::Cluster,
    lab::Lab,
    measure::report,
    process::{Controller, bare_command},
};

/// No refresh may fall into a count, or undo what the floor writes.
const FLAGS: [&str; 2] = ["--controllers=service", "--node-status-update-frequency=1h"];
const SERVICES: u32 = 10;
const NODES: u32 = 10;
const FLOOR_PAUSE: Duration = Duration::from_millis(250);
const EVENT_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(options: &Options) {
    // The cluster's client comes first, since it chooses the TLS backend.
    let cluster = Cluster::start(options).await;
    let lab = Lab::start(false).await;
    one_service(options, cluster, &lab).await;
    a_node_joins(options, &lab).await;
}

/// A Service of two ports on three servers, with managed security groups, is made, changed and deleted.
async fn one_service(options: &Options, cluster: Cluster, lab: &Lab) {
    fs::write(cluster.file("cloud.conf"), format!("{}manage-security-groups=true\n", lab.config())).unwrap();
    for number in 0..3 {
        cluster.send("POST", "/api/v1/nodes", lab.boot(number).await).await;
    }
    let mut command = bare_command(options, &cluster);
    command.args(FLAGS);
    let _controller = Controller::spawn(options, &cluster, command, 0);

    let services = "/api/v1/namespaces/default/services";
    let mut count = 0;
    for seconds in [0, 2] {
        lab.set_change_seconds(seconds);
        let mut figures = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..options.runs {
            count += 1;
            let name = format!("web-{count}");
            let path = format!("{services}/{name}");
            let node_port = 30000 + 2 * count;
            let spec = |port: u16| {
                let ports = json!([{"name": "a", "port": port, "nodePort": node_port},
                    {"name": "b", "port": 443, "nodePort": node_port + 1}]);
                json!({"type": "LoadBalancer", "ports": ports})
            };
            let steps = [
                (
                    "POST",
                    services,
                    json!({"metadata": {"name": name}, "spec": spec(80)}),
                    "EnsuredLoadBalancer",
                ),
                ("PATCH", &path, json!({"spec": spec(81)}), "UpdatedLoadBalancer"),
                ("DELETE", &path, Value::Null, "DeletedLoadBalancer"),
            ];
            for ((method, path, body, reason), calls) in steps.into_iter().zip(&mut figures) {
                let before = lab.controller_calls();
                cluster.send(method, path, body).await;
                cluster.await_events(reason, count, EVENT_PAUSE).await;
                calls.push((lab.controller_calls() - before) as f64);
            }
        }
        println!("One Service, where each of Octavia's changes takes {seconds} s longer");
        for (name, calls) in
            ["calls to make it", "to change a port", "to delete it"].into_iter().zip(&mut figures)
        {
            report(name, calls);
        }
    }
    lab.set_change_seconds(0);
}

/// Ten Services of two ports on ten nodes, where each of Octavia's changes takes 2 s.
async fn a_node_joins(options: &Options, lab: &Lab) {
    println!("A node joins ten Services");
    let cluster = Cluster::start(options).await;
    fs::write(cluster.file("cloud.conf"), lab.config()).unwrap();
    for number in 0..NODES {
        cluster.send("POST", "/api/v1/nodes", node(number)).await;
    }
    let mut command = bare_command(options, &cluster);
    command.args(FLAGS);
    let _controller = Controller::spawn(options, &cluster, command, 0);
    cluster.create_services(SERVICES).await;
    cluster.await_events("EnsuredLoadBalancer", SERVICES.into(), EVENT_PAUSE).await;

    let mut figures = Vec::new();
    for run in 0..options.runs as u64 {
        lab.set_change_seconds(2);
        let floor = lab.set_members(NODES + 1).await;
        lab.set_change_seconds(0);
        lab.set_members(NODES).await;

        lab.set_change_seconds(2);
        let (start, calls_before) = (Instant::now(), lab.controller_calls());
        cluster.send("POST", "/api/v1/nodes", node(NODES)).await;
        cluster.await_events("UpdatedLoadBalancer", (2 * run + 1) * u64::from(SERVICES), EVENT_PAUSE).await;
        let seconds = start.elapsed().as_secs_f64();
        figures.push([floor, seconds, seconds / floor, (lab.controller_calls() - calls_before) as f64]);
        let pools = lab.call(Method::GET, "pools", Value::Null).await;
        assert!(
            pools["pools"].as_array().unwrap().iter().all(|pool| pool["members"][NODES as usize].is_object())
        );

        lab.set_change_seconds(0);
        cluster.send("DELETE", &format!("/api/v1/nodes/node-{NODES}"), Value::Null).await;
        cluster.await_events("UpdatedLoadBalancer", (2 * run + 2) * u64::from(SERVICES), EVENT_PAUSE).await;
    }
    for (column, name) in
        ["floor, s", "a node joins all, s", "× floor", "cloud calls"].into_iter().enumerate()
    {
        report(name, &mut Vec::from_iter(figures.iter().map(|row| row[column])));
    }
}

fn address(number: u32) -> String {
    format!("10.0.0.{}", 200 + number)
}

fn node(number: u32) -> Value {
    json!({"metadata": {"name": format!("node-{number}")}, "spec": {"providerID": format!("bench:///{number}")},
        "status": {"addresses": [{"type": "InternalIP", "address": address(number)}]}})
}

impl Lab {
    /// The floor: a bare client that knows every pool beforehand, and writes each as soon as its load balancer
    /// is free. Returns the seconds until the last is done.
    async fn set_members(&self, count: u32) -> f64 {
        let mut waiting = Vec::new();
        for pool in self.call(Method::GET, "pools", Value::Null).await["pools"].as_array().unwrap() {
            let path = format!("pools/{}/members", pool["id"].as_str().unwrap());
            let port = self.call(Method::GET, &path, Value::Null).await["members"][0]["protocol_port"].take();
            let member = |number| {
                json!({"name": format!("node-{number}"), "address": address(number), "protocol_port": port,
                    "subnet_id": self.facts["subnet_v4"]})
            };
            waiting.push((
                pool["loadbalancers"][0]["id"].clone(),
                path,
                json!({"members": Vec::from_iter((0..count).map(member))}),
            ));
        }

        let (start, mut busy) = (Instant::now(), Vec::new());
        while !waiting.is_empty() || !busy.is_empty() {
            let mut writes = Vec::new();
            while let Some(index) = waiting.iter().position(|(balancer, ..)| !busy.contains(balancer)) {
                let (balancer, path, body) = waiting.remove(index);
                busy.push(balancer);
                writes.push(async move { self.call(Method::PUT, &path, body).await });
            }
            join_all(writes).await;
            sleep(FLOOR_PAUSE).await;
            let pending = self
                .call(Method::GET, "loadbalancers?provisioning_status=PENDING_UPDATE&fields=id", Value::Null)
                .await;
            busy = pending["loadbalancers"]
                .as_array()
                .unwrap()
                .iter()
                .map(|balancer| balancer["id"].clone())
                .collect();
        }
        start.elapsed().as_secs_f64()
    }
}
