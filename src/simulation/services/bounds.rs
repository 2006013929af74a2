//! Large Services, and a watch that fails or misses changes.

use std::time::Duration;

use mock_clouds::Fault;

use super::{
    scenarios::{is_settled, serving},
    *,
};

#[tokio::test(start_paused = true)]
async fn the_reads_for_a_service_of_many_ports_grow_with_its_ports_and_go_side_by_side() {
    let scene = Scene::start(0, "").await;
    scene.cloud.with(|cloud| cloud.project.octavia.change_time = Duration::ZERO);
    scene.create("web", &(1..=100).collect::<Vec<_>>(), |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.cloud.take_count();

    scene.cloud.inject("/members", usize::MAX, Fault::Delay(Duration::from_millis(700)));
    scene.edit("web", |service| service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]));
    assert!(scene.time_until(|| !scene.cloud.calls("PUT ").is_empty()).await < seconds(12));
    let is_restricted = |listener: &Value| listener["allowed_cidrs"][0] == "192.0.2.0/24";
    scene.time_until(|| scene.balancers()[0].listeners.iter().all(is_restricted)).await;
    // For each port: its members, a poll and its listener, and its members again at one refresh.
    let reads = scene.cloud.calls("GET ").len();
    assert!(reads <= 4 * 100 + 10, "{reads}");
}

#[tokio::test(start_paused = true)]
async fn pools_that_cannot_all_be_read_within_one_deadline_are_read_over_several() {
    let scene = Scene::start(0, "").await;
    scene.create("web", &(1..=40).collect::<Vec<_>>(), |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.cloud.with(|cloud| cloud.project.octavia.change_time = Duration::ZERO);
    scene.cloud.inject("GET /load-balancer/v2/lbaas/pools/", usize::MAX, Fault::Delay(seconds(15)));
    scene.edit("web", |service| annotate(service, "keep-floatingip", "true"));
    scene.join(4);
    scene.time_until(|| is_settled(&scene)).await;
    assert_eq!(scene.events("SyncLoadBalancerFailed"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_appears_while_the_watch_has_expired_is_served_from_any_page() {
    let scene = Scene::start(0, "").await;
    for number in 0..150 {
        scene.create(&format!("z{number}"), &[80], |service| service["spec"]["type"] = "ClusterIP".into());
    }
    scene.run_for(seconds(5)).await;
    scene.simulation.world().storage.end_watches();
    scene.create("a", &[80], |_| {});
    scene.simulation.world().storage.compact();
    assert!(scene.time_until(|| scene.address("a").is_some()).await < seconds(10));
}

#[tokio::test(start_paused = true)]
async fn a_service_is_followed_after_etcd_is_restored() {
    let scene = serving("").await;
    let backup = scene.simulation.world().storage.back_up();
    for round in 0..1000 {
        scene.edit("web", |service| service["metadata"]["labels"] = json!({"round": round.to_string()}));
    }
    scene.run_for(seconds(5)).await;
    scene.simulation.world().storage.restore(backup);
    scene.edit("web", |service| service["spec"]["ports"][0]["nodePort"] = 31000.into());
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(40));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_watch_services_is_not_ready_and_its_members_still_follow() {
    let scene = serving("").await;
    let fault = || scene.replicas.lock().unwrap()[0].status.readiness_fault();
    assert_eq!(fault(), None);
    scene.simulation.world().faults.refused = Some(("GET /api/v1/namespaces/default/services", 403));
    scene.time_until(|| fault() == Some("Services are not being watched")).await;
    scene.join(4);
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(7));
    scene.simulation.world().faults.refused = None;
    assert!(scene.time_until(|| fault().is_none()).await < seconds(10));
}
