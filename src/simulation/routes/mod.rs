//! The route controller, against the scripted Neutron.

#[cfg(feature = "aws")]
mod ec2;
mod promises;
mod random;
mod scenarios;

use mock_clouds::{
    openstack::{OpenStack, Server},
    router::{ROUTER, route},
};
use serde_json::{Value, json};

use super::{
    scene::{Scene, node_of},
    world::NODES,
};

const FLAGS: &str = "--manage-routes --cluster-cidr=10.244.0.0/16 --controllers=-cloud-node";
/// The server with this number is no node, and is the next hop of routes that are not ours.
const VPN: u32 = 99;

fn range(number: u32) -> String {
    format!("10.244.{number}.0/24")
}

fn ip(number: u32) -> String {
    Server::numbered(number).ports.remove(0).fixed_ips.remove(0)
}

fn foreign_routes() -> [Value; 4] {
    // The first leads to a live machine. The others are dead, but not wholly inside the range.
    [
        route(&range(VPN), &ip(VPN)),
        route("10.244.0.0/15", "10.0.9.9"),
        route("0.0.0.0/0", "10.0.9.9"),
        route("10.245.1.0/24", &ip(1)),
    ]
}

fn pairs(project: &OpenStack, ip: &str) -> Vec<Value> {
    let port = project.neutron.ports.get(&format!("port-{ip}"));
    port.and_then(|port| port["allowed_address_pairs"].as_array().cloned()).unwrap_or_default()
}

impl Scene {
    /// No node and no replica yet.
    async fn with_router(seed: u64) -> Self {
        let scene = Self::new(seed, &format!("[Route]\nrouter-id={ROUTER}"), FLAGS, promises::judge).await;
        scene.project(|project| {
            project.servers.push(Server::numbered(VPN));
            project.neutron.router.routes.extend(foreign_routes());
        });
        scene
    }

    fn project<T>(&self, change: impl FnOnce(&mut OpenStack) -> T) -> T {
        self.cloud.with(|cloud| change(&mut cloud.project))
    }

    /// Boots the server with this number if need be, and registers its Node with this range.
    fn register(&self, number: u32, range: &str) {
        let server = Server::numbered(number);
        let mut node = node_of(&server);
        node["spec"]["podCIDRs"] = json!([range]);
        let mut world = self.simulation.world();
        node["metadata"]["uid"] = format!("uid-{}", world.next_number()).into();
        world.store(&format!("{NODES}/{}", server.name), Some(node));
        self.project(|project| {
            if project.servers.iter().all(|other| other.id != server.id) {
                project.servers.push(server);
            }
        });
    }

    fn remove_node(&self, number: u32) {
        self.simulation.world().store(&format!("{NODES}/{}", Server::numbered(number).name), None);
    }

    fn destroy_server(&self, number: u32) {
        self.project(|project| {
            project.servers.retain(|server| server.id != Server::numbered(number).id);
            project.neutron.ports.remove(&format!("port-{}", ip(number)));
        });
    }

    fn condition(&self, number: u32) -> Value {
        let path = format!("{NODES}/{}", Server::numbered(number).name);
        self.simulation.world().storage.objects[&path]["status"]["conditions"][0].clone()
    }

    /// The next hops of the routes to this range.
    fn next_hops(&self, range: &str) -> Vec<Value> {
        let routes = self.project(|project| project.neutron.router.routes.clone());
        routes
            .iter()
            .filter(|route| route["destination"] == range)
            .map(|route| route["nexthop"].clone())
            .collect()
    }

    fn is_routed(&self, number: u32, range: &str) -> bool {
        let has_pair =
            self.project(|project| pairs(project, &ip(number)).contains(&json!({"ip_address": range})));
        has_pair
            && self.next_hops(range) == [ip(number)]
            && self.condition(number)["reason"] == "RouteCreated"
    }
}
