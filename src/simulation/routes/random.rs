//! Random histories of nodes and machines that come and go, operators' mistakes, faults and kills.

use std::{collections::BTreeMap, time::Duration};

use mock_clouds::{Fault, Reply, openstack::Server};
use serde_json::json;

use super::{Scene, foreign_routes, ip, promises::all_pairs, range};
use crate::simulation::{random::run_seeds, seconds};

const STEPS: usize = 40;
/// So few that a range is soon given to another node.
const RANGES: u32 = 8;

struct History {
    scene: Scene,
    random: fastrand::Rng,
    /// The number of each node's range, by the number of its server.
    nodes: BTreeMap<u32, u32>,
    /// The servers that outlive their Nodes.
    retired: Vec<u32>,
    booted: u32,
}

impl History {
    async fn step(&mut self) {
        let some_node = self.random.choice(self.nodes.keys().copied());
        match (self.random.u8(..12), some_node) {
            (0..2, Some(number)) => self.leave(number),
            (2, Some(number)) => self.lose_address(number).await,
            (3, _) => self.meddle(),
            (4..6, _) => self.break_the_cloud(),
            (6, _) => self.scene.break_a_replica(&mut self.random),
            _ => self.join(),
        }
        let longest = if self.random.bool() { 500 } else { 8000 };
        self.scene.run_for(Duration::from_millis(self.random.u64(..longest))).await;
        while self.scene.replicas.lock().unwrap().len() < 2 {
            self.scene.start_replica().await;
        }
    }

    fn join(&mut self) {
        let free = (0..RANGES).filter(|range| !self.nodes.values().any(|taken| taken == range));
        let Some(free) = self.random.choice(Vec::from_iter(free)) else { return };
        self.booted += 1;
        self.scene.register(self.booted, &range(free));
        self.nodes.insert(self.booted, free);
    }

    fn leave(&mut self, number: u32) {
        self.nodes.remove(&number);
        self.scene.remove_node(number);
        if self.random.bool() { self.scene.destroy_server(number) } else { self.retired.push(number) }
    }

    async fn lose_address(&mut self, number: u32) {
        let name = Server::numbered(number).name;
        let world = || self.scene.simulation.world();
        world().edit_node(&name, |node| node["status"]["addresses"] = json!([]));
        self.scene.run_for(seconds(3)).await;
        let addresses = json!([{"type": "InternalIP", "address": ip(number)}]);
        world().edit_node(&name, |node| node["status"]["addresses"] = addresses);
    }

    /// An operator deletes a route and its pair by hand.
    fn meddle(&mut self) {
        let doomed = range(self.random.u32(..RANGES));
        self.scene.project(|project| {
            project.neutron.router.routes.retain(|route| route["destination"] != doomed);
            project.neutron.ports.retain(|_, port| !port.to_string().contains(&doomed));
        });
    }

    fn break_the_cloud(&mut self) {
        let cloud = &self.scene.cloud;
        let random = &mut self.random;
        let call = random.choice(["PUT ", "/remove_extraroutes", "/routers", "/ports", "/subnets"]).unwrap();
        let list = random.choice(["device_id", "fixed_ips"]).unwrap();
        match random.u8(..4) {
            0 => cloud.inject(call, random.usize(1..5), Reply::new(500, "{}")),
            1 => cloud.inject(call, random.usize(1..5), Reply::new(404, "<html></html>")),
            2 => cloud.inject(call, 1, Fault::GatewayTimeout(Duration::ZERO)),
            _ => cloud.inject(list, random.usize(1..3), Reply::new(200, json!({"ports": []}))),
        }
    }

    fn shortfalls(&self) -> Vec<String> {
        let unrouted =
            self.nodes.iter().filter(|&(&number, &taken)| !self.scene.is_routed(number, &range(taken)));
        let mut shortfalls: Vec<_> =
            unrouted.map(|(number, _)| format!("node {number} is not routed")).collect();
        let routes = self.scene.project(|project| project.neutron.router.routes.clone());
        if routes.len() != self.nodes.len() + foreign_routes().len() {
            shortfalls.push(format!("the router has {routes:?}"));
        }
        shortfalls
    }
}

/// Returns how many writes the cloud got.
async fn live_through(seed: u64) -> usize {
    let scene = Scene::with_router(seed).await;
    let mut random = fastrand::Rng::with_seed(seed);
    scene.project(|project| project.neutron.router.has_atomic_calls = random.u8(..4) > 0);
    let mut history = History { scene, random, nodes: BTreeMap::new(), retired: Vec::new(), booted: 0 };
    for _ in 0..STEPS {
        history.step().await;
    }
    let scene = &history.scene;
    scene.cloud.heal();
    scene.cloud.with(|cloud| cloud.writes_until_kill = None);
    let (routes, pairs) =
        scene.project(|project| (project.neutron.router.routes.clone(), all_pairs(project)));
    let is_routed = |pair: &serde_json::Value| routes.contains(pair);
    assert!(
        pairs.iter().all(is_routed),
        "broken promise: no pair outlasts its route (seed {seed}): {pairs:?} {routes:?}"
    );

    // A new leader takes a retired machine for a stranger, and keeps its route for as long as it lives.
    history.retired.iter().for_each(|&number| scene.destroy_server(number));
    scene.converge(|| history.shortfalls(), "all routes converge").await;
    scene.cloud.with(|cloud| cloud.writes)
}

#[test]
fn no_history_of_routes_breaks_a_promise() {
    let (histories, writes) = run_seeds(10, live_through);
    println!("{histories} histories of routes, with {writes} writes to the cloud");
    assert!(writes >= histories * 10, "the histories are too tame to show anything");
}
