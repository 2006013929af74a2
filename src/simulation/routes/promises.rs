//! What must hold at every write to the cloud.

use mock_clouds::{Call, Cloud, Reply, openstack::OpenStack};
use serde_json::Value;

use super::{foreign_routes, pairs};
use crate::simulation::{
    scene::those_broken,
    world::{NODES, World},
};

pub fn judge(project: &mut OpenStack, call: &Call, world: &World) -> (Reply, Vec<&'static str>) {
    let before = project.neutron.router.routes.clone();
    let pairs_before = all_pairs(project);
    let reply = project.answer(call);
    let after = &project.neutron.router.routes;
    let pairs_after = all_pairs(project);

    let is_needed = |route: &Value| {
        let is_its = |node: &Value| {
            node["spec"]["podCIDRs"][0] == route["destination"]
                && node["metadata"]["name"] == name_at(&route["nexthop"])
        };
        world.storage.all(NODES).any(is_its)
            && project.servers.iter().any(|server| server.name == name_at(&route["nexthop"]))
    };
    let has_twin =
        |route: &Value| after.iter().filter(|other| other["destination"] == route["destination"]).count() > 1;
    let promises = [
        (
            before.iter().all(|route| after.contains(route) || !is_needed(route)),
            "no live node's route is deleted",
        ),
        (
            pairs_before.iter().all(|pair| pairs_after.contains(pair) || !is_needed(pair)),
            "no live node's pair is removed",
        ),
        (foreign_routes().iter().all(|route| after.contains(route)), "no foreign route is deleted"),
        (after.iter().all(|route| before.contains(route) || !has_twin(route)), "no range gets two next hops"),
    ];
    (reply, those_broken(&promises))
}

fn name_at(ip: &Value) -> String {
    format!("cluster-worker-{}", ip.as_str().unwrap().trim_start_matches("10.0.0."))
}

/// Each in the form of the route that it belongs to.
pub fn all_pairs(project: &OpenStack) -> Vec<Value> {
    let of_ip = |ip: &String| {
        let pairs = pairs(project, ip);
        pairs.iter().map(|pair| super::route(pair["ip_address"].as_str().unwrap(), ip)).collect::<Vec<_>>()
    };
    project.servers.iter().flat_map(|server| &server.ports[0].fixed_ips).flat_map(of_ip).collect()
}
