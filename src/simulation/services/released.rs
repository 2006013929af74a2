//! What an earlier release made goes on working, and is cleaned up whole.

use mock_clouds::{
    octavia::Pool,
    openstack::{PROJECT, Port},
};

use super::*;

const RELEASED: &str = include_str!("../../../tests/released/load_balancers.json");

fn rows<'a>(released: &'a Value, kind: &str) -> impl Iterator<Item = &'a Value> {
    released[kind].as_array().unwrap().iter()
}

fn balancer(released: &Value, fields: &Value) -> Balancer {
    let children =
        |kind| rows(released, kind).filter(|child| child["loadbalancers"][0]["id"] == fields["id"]);
    let pool = |pool: &Value| Pool {
        fields: pool.clone(),
        members: pool["members"].as_array().unwrap().clone(),
        monitor: rows(released, "healthmonitors")
            .find(|monitor| monitor["id"] == pool["healthmonitor_id"])
            .cloned(),
    };
    Balancer {
        fields: fields.clone(),
        listeners: children("listeners").cloned().collect(),
        pools: children("pools").map(pool).collect(),
        ending: None,
    }
}

/// The cluster and the cloud as the release left them, with no replica.
async fn as_released() -> Scene {
    let released: Value = serde_json::from_str(RELEASED).unwrap();
    let project = released["loadbalancers"][0]["project_id"].as_str().unwrap();
    let released: Value = serde_json::from_str(&RELEASED.replace(project, PROJECT)).unwrap();
    let scene = Scene::new(0, "[LoadBalancer]\nmanage-security-groups=true", FLAGS, promises::judge).await;
    for (kind, collection) in [("services", SERVICES), ("nodes", NODES)] {
        for object in rows(&released, kind) {
            scene
                .simulation
                .world()
                .store(&format!("{collection}/{}", name_of(object)), Some(object.clone()));
        }
    }
    let mut groups = vec![json!("default")];
    groups.extend(rows(&released, "security_groups").map(|group| group["id"].clone()));
    scene.cloud.with(|cloud| {
        let project = &mut cloud.project;
        project.octavia.balancers =
            rows(&released, "loadbalancers").map(|fields| balancer(&released, fields)).collect();
        project.neutron.floating_ips = rows(&released, "floatingips").cloned().collect();
        project.neutron.security_groups = rows(&released, "security_groups").cloned().collect();
        project.neutron.subnets = rows(&released, "subnets").cloned().collect();
        project.servers.clear();
        for node in rows(&released, "nodes") {
            let addresses = node["status"]["addresses"].as_array().unwrap().iter();
            let internal = addresses.filter(|entry| entry["type"] == "InternalIP");
            let ips: Vec<_> = internal.map(|entry| entry["address"].as_str().unwrap()).collect();
            let port = Port::new("private", &ips);
            project.neutron.ports.insert(port.id(), json!({"security_groups": groups}));
            let id = node["spec"]["providerID"].as_str().unwrap().replace("openstack:///", "");
            project.servers.push(Server { id, ports: vec![port], ..Server::numbered(1) });
        }
    });
    scene
}

#[tokio::test(start_paused = true)]
async fn what_the_release_made_gets_only_tags_and_leaves_only_reserved_addresses() {
    let scene = as_released().await;
    let statuses =
        || -> Vec<_> { scene.services().iter().map(|service| service["status"].clone()).collect() };
    let before = statuses();
    let named: Vec<_> = ["pinned", "reused"].map(|name| scene.address(name).unwrap()).into();
    scene.start_replica().await;
    scene.run_for(seconds(250)).await;
    assert!(scene.metrics().contains("ccm_load_balancers{state=\"ready\"} 6"));
    assert!(scene.metrics().contains("ccm_load_balancer_orphans 0"));
    assert_eq!((statuses(), scene.events("LoadBalancerDiffers")), (before, 0));
    // The guest's place, and the address that is pinned.
    let taggings = scene.cloud.calls("PUT /load-balancer/v2/lbaas/loadbalancers/").len();
    assert_eq!((taggings, scene.cloud.with(|cloud| cloud.writes)), (2, 2));

    for service in scene.services() {
        scene.delete(name_of(&service));
    }
    scene.time_until(|| scene.services().is_empty()).await;
    let mut left: Vec<_> = scene.floating_ips().iter().map(|ip| ip["floating_ip_address"].clone()).collect();
    left.sort_by_key(|address| *address != named[0]);
    assert_eq!((left, scene.balancers()), (named.into_iter().map(Value::from).collect(), Vec::new()));
    assert_eq!(scene.cloud.with(|cloud| cloud.project.neutron.security_groups.len()), 0);
}
