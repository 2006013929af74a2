//! Single stories, for times and counts, and for what operators are told.

use std::time::Duration;

use mock_clouds::{Fault, Reply};

use super::*;
use crate::simulation::seconds;

/// A leader, and so many nodes that have their routes.
async fn routed(nodes: u32) -> Scene {
    let scene = Scene::with_router(0).await;
    (1..=nodes).for_each(|number| scene.register(number, &range(number)));
    scene.start_replica().await;
    scene.time_until(|| (1..=nodes).all(|number| scene.is_routed(number, &range(number)))).await;
    scene.run_for(seconds(5)).await;
    scene.cloud.take_count();
    scene
}

#[tokio::test(start_paused = true)]
async fn ten_nodes_are_routed_at_once_in_few_writes() {
    let scene = routed(1).await;
    // kube-controller-manager assigns 20 ranges a second.
    for number in 2..12 {
        scene.register(number, &range(number));
        scene.run_for(Duration::from_millis(50)).await;
    }
    assert!(!scene.cloud.calls("/routers").is_empty(), "it starts at once");
    let time = scene.time_until(|| (2..12).all(|number| scene.is_routed(number, &range(number)))).await;
    assert!(time < seconds(3), "{time:?}");
    assert!(scene.cloud.calls("PUT /network/v2.0/routers").len() <= 2);
}

#[tokio::test(start_paused = true)]
async fn at_rest_it_makes_three_calls_in_five_minutes_and_repairs_drift() {
    let scene = routed(3).await;
    let node_writes = scene.simulation.world().counts.node_writes;
    for round in 0..60 {
        let name = Server::numbered(1).name;
        scene
            .simulation
            .world()
            .edit_node(&name, |node| node["metadata"]["labels"] = json!({"round": round.to_string()}));
        scene.run_for(seconds(5)).await;
    }
    assert_eq!((scene.cloud.take_count(), scene.simulation.world().counts.node_writes), (3, node_writes));
    assert_eq!(
        (scene.events("ForeignRoutesKept"), scene.metrics().contains("ccm_foreign_routes 1")),
        (1, true)
    );

    scene.project(|project| project.neutron.ports.clear());
    assert!(scene.time_until(|| scene.is_routed(2, &range(2))).await <= seconds(301));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_node_loses_its_route_and_its_pair_though_its_machine_lives() {
    let scene = routed(2).await;
    scene.remove_node(1);
    scene.register(3, &range(1));
    assert!(scene.time_until(|| scene.is_routed(3, &range(1))).await < seconds(2));
    assert!(scene.project(|project| pairs(project, &ip(1)).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_node_loses_its_pair_though_neutron_leaves_its_port_out() {
    for empty_lists in [&["device_id"][..], &["device_id", "fixed_ips"]] {
        let scene = routed(2).await;
        for list in empty_lists {
            scene.cloud.inject(list, 1, Reply::new(200, json!({"ports": []})));
        }
        scene.remove_node(1);
        scene.time_until(|| scene.next_hops(&range(1)).is_empty()).await;
        assert!(scene.project(|project| pairs(project, &ip(1)).is_empty()), "{empty_lists:?}");
        assert!(scene.is_routed(2, &range(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_foreign_route_stays_while_neutron_lists_no_port_by_address_or_network() {
    let scene = routed(1).await;
    for list in ["fixed_ips=", "network_id="] {
        scene.cloud.inject(list, usize::MAX, Reply::new(200, json!({"ports": []})));
    }
    scene.register(2, &range(2));
    scene.time_until(|| scene.events("FailedToSyncRoutes") == 1).await;
    let routes = scene.project(|project| project.neutron.router.routes.clone());
    assert!(foreign_routes().iter().all(|route| routes.contains(route)), "{routes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_router_and_a_foreign_route_are_named_and_hold_up_no_other_node() {
    let scene = routed(1).await;
    scene.project(|project| project.neutron.router.quota = foreign_routes().len() + 2);
    for (number, range) in [(2, range(VPN)), (3, range(3)), (4, range(4))] {
        scene.register(number, &range);
    }
    scene.time_until(|| scene.is_routed(3, &range(3)) && scene.events("FailedToCreateRoute") == 2).await;
    for (number, cause) in [(2, "leads to the port port-10.0.0.99"), (4, "Quota exceeded")] {
        let condition = scene.condition(number);
        assert_eq!([&condition["status"], &condition["reason"]], ["True", "NoRouteCreated"]);
        assert!(condition["message"].as_str().unwrap().contains(cause), "{condition}");
    }
    assert!(scene.metrics().contains("ccm_nodes_without_routes 2"));
    scene.run_for(seconds(120)).await;
    assert!(scene.cloud.calls("PUT /network/v2.0/routers").len() <= 12, "it backs off");

    scene.project(|project| project.neutron.router.quota += 1);
    scene.time_until(|| scene.is_routed(4, &range(4))).await;
}

#[tokio::test(start_paused = true)]
async fn a_cloud_that_cannot_be_read_changes_no_condition() {
    let scene = routed(1).await;
    scene.cloud.inject("/routers", usize::MAX, Reply::new(403, "{}"));
    scene.register(2, &range(2));
    scene.time_until(|| scene.events("FailedToSyncRoutes") == 1).await;
    scene.run_for(seconds(20)).await;
    assert_eq!((scene.is_routed(1, &range(1)), scene.condition(2)), (true, Value::Null));
    assert_eq!(scene.events("FailedToCreateRoute"), 1);
    scene.cloud.heal();
    scene.time_until(|| scene.is_routed(2, &range(2))).await;
}

#[tokio::test(start_paused = true)]
async fn the_range_of_a_node_that_is_not_ours_is_left_alone() {
    let scene = Scene::with_router(0).await;
    scene.project(|project| project.neutron.router.routes.push(route(&range(1), &ip(2))));
    (1..=2).for_each(|number| scene.register(number, &range(number)));
    scene
        .simulation
        .world()
        .edit_node(&Server::numbered(1).name, |node| node["spec"]["providerID"] = "metal://1".into());
    scene.start_replica().await;
    scene.time_until(|| scene.is_routed(2, &range(2))).await;
    assert_eq!((scene.next_hops(&range(1)), scene.condition(1)), (vec![json!(ip(2))], Value::Null));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_of_routes_writes_nothing() {
    let scene = Scene::with_router(0).await;
    scene.project(|project| project.neutron.router.routes.push(route(&range(7), &ip(7))));
    scene.register(1, &range(1));
    scene.start_replica_with("--dry-run").await;
    scene.time_until(|| !scene.cloud.calls("/subnets").is_empty()).await;
    scene.run_for(seconds(20)).await;
    assert_eq!((scene.cloud.calls("PUT").len(), scene.simulation.world().counts.node_writes), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_port_that_hangs_holds_up_only_its_own_node() {
    let scene = routed(2).await;
    // The first hangs as it gets its pair, and the second as it loses it.
    for number in [3, 1] {
        scene.cloud.inject(&format!("PUT /network/v2.0/ports/port-{}", ip(number)), usize::MAX, Fault::Hang);
    }
    scene.register(3, &range(3));
    scene.remove_node(1);
    for number in 4..=6 {
        scene.register(number, &range(number));
        assert!(scene.time_until(|| scene.is_routed(number, &range(number))).await < seconds(2));
        scene.run_for(seconds(20)).await;
    }
    assert_eq!(scene.condition(3)["reason"], "NoRouteCreated");
    scene.cloud.heal();
    scene.time_until(|| scene.is_routed(3, &range(3)) && scene.next_hops(&range(1)).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_condition_that_cannot_be_written_holds_up_no_other() {
    let scene = routed(1).await;
    scene.simulation.world().faults.refused = Some(("PATCH /api/v1/nodes/cluster-worker-2", 500));
    scene.register(2, &range(2));
    scene.run_for(seconds(100)).await;
    scene.register(3, &range(3));
    assert!(scene.time_until(|| scene.is_routed(3, &range(3))).await < seconds(2));
    assert!(scene.simulation.world().counts.forbidden_requests < 25, "it backs off");
}

#[tokio::test(start_paused = true)]
async fn a_new_node_does_not_inherit_the_backoff_of_one_that_has_long_failed() {
    for call in ["PUT /network/v2.0/routers", "PUT /network/v2.0/ports", "GET /network/v2.0/routers"] {
        let scene = routed(1).await;
        scene.register(2, &range(VPN));
        scene.run_for(seconds(1000)).await;
        // A read is sent twice before it counts as failed.
        scene.cloud.inject(call, if call.starts_with("GET") { 2 } else { 1 }, Reply::new(503, "{}"));
        scene.register(3, &range(3));
        let time = scene.time_until(|| scene.is_routed(3, &range(3))).await;
        assert!(time < seconds(4), "{call}: {time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_that_is_being_written_is_not_given_a_second_next_hop() {
    let scene = routed(1).await;
    scene.cloud.inject("PUT /network/v2.0/routers", 1, Fault::Delay(seconds(10)));
    scene.register(2, &range(2));
    scene.run_for(seconds(3)).await;
    scene.remove_node(2);
    scene.register(3, &range(2));
    scene.run_for(seconds(20)).await;
    assert!(scene.is_routed(3, &range(2)));
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_its_lease_until_a_slow_route_write_has_ended() {
    let scene = routed(1).await;
    scene.start_replica().await;
    scene.cloud.inject("PUT /network/v2.0/routers", 1, Fault::Delay(seconds(8)));
    scene.register(2, &range(2));
    scene.time_until(|| !scene.cloud.calls("PUT /network/v2.0/routers").is_empty()).await;
    let leader = scene.simulation.world().leader;
    scene.replicas.lock().unwrap()[0].stop.cancel();
    assert!(scene.time_until(|| scene.simulation.world().leader != leader).await >= seconds(7));
    scene.time_until(|| scene.is_routed(2, &range(2))).await;
}

#[tokio::test(start_paused = true)]
async fn a_range_outside_the_cluster_gets_no_route_and_no_pair() {
    let scene = routed(1).await;
    scene.register(2, "0.0.0.0/0");
    scene.time_until(|| scene.condition(2)["status"] == "True").await;
    assert!(scene.condition(2)["message"].as_str().unwrap().contains("not wholly inside --cluster-cidr"));
    assert!(!scene.next_hops("0.0.0.0/0").contains(&json!(ip(2))));
    assert!(scene.project(|project| pairs(project, &ip(2)).is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_route_to_an_address_pair_stays_until_no_port_holds_it() {
    let scene = routed(1).await;
    let set_pairs = |pairs: Value| {
        let port = json!({"allowed_address_pairs": pairs, "security_groups": ["default"]});
        scene.project(|project| project.neutron.ports.insert(format!("port-{}", ip(5)), port));
    };
    set_pairs(json!([{"ip_address": "10.0.0.200"}]));
    scene.project(|project| project.neutron.router.routes.push(route(&range(50), "10.0.0.200")));
    scene.run_for(seconds(400)).await;
    assert_eq!(scene.next_hops(&range(50)), ["10.0.0.200"]);
    set_pairs(json!([]));
    scene.time_until(|| scene.next_hops(&range(50)).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_not_initialized_yet_gets_no_warning() {
    let scene = Scene::with_router(0).await;
    scene.register(1, &range(1));
    let name = Server::numbered(1).name;
    let addresses = node_of(&Server::numbered(1))["status"]["addresses"].take();
    scene.simulation.world().edit_node(&name, |node| {
        node["spec"]["taints"] =
            json!([{"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}]);
        node["status"]["addresses"] = json!([]);
    });
    scene.start_replica().await;
    scene.run_for(seconds(20)).await;
    scene.simulation.world().edit_node(&name, |node| {
        node["spec"]["taints"] = json!([]);
        node["status"]["addresses"] = addresses;
    });
    scene.time_until(|| scene.is_routed(1, &range(1))).await;
    assert_eq!(scene.events("FailedToCreateRoute"), 0);
}
