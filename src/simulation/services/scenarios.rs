//! Single stories, for times and for the guards that random histories seldom reach.

use std::time::Duration;

use mock_clouds::{Fault, Reply};

use super::*;
use crate::simulation::for_ever;

/// A Service `web` with two ports, which has its address.
pub async fn serving(settings: &str) -> Scene {
    let scene = Scene::start(0, settings).await;
    scene.create("web", &[80, 443], |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.run_for(seconds(2)).await;
    scene
}

pub fn is_settled(scene: &Scene) -> bool {
    scene.services().iter().all(|service| scene.shortfall(service).is_none())
        && scene.balancers().iter().all(|balancer| balancer.status() == "ACTIVE")
}

#[tokio::test(start_paused = true)]
async fn a_node_joins_ten_services_side_by_side_in_few_calls() {
    let scene = Scene::start(0, "").await;
    (0..10).for_each(|number| scene.create(&format!("s{number}"), &[80, 443], |_| {}));
    scene.time_until(|| is_settled(&scene)).await;
    scene.run_for(seconds(5)).await;
    scene.cloud.take_count();
    scene.join(4);
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(6));
    scene.run_for(seconds(5)).await;
    // 20 writes, each with a look for failed members, one look at each load balancer, and the polls.
    assert!(scene.cloud.take_count() <= 20 + 20 + 10 + 15);
    assert_eq!(
        ["EnsuringLoadBalancer", "EnsuredLoadBalancer", "UpdatedLoadBalancer"]
            .map(|reason| scene.events(reason)),
        [10; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_changed_address_is_followed_at_once_and_a_deleted_member_within_one_refresh() {
    let scene = serving("").await;
    let moved = |node: &mut Value| node["status"]["addresses"][0]["address"] = "10.0.0.99".into();
    scene.simulation.world().edit_node("cluster-worker-1", moved);
    assert!(scene.time_until(|| scene.balancers()[0].status() != "ACTIVE").await < seconds(2));
    scene.time_until(|| is_settled(&scene)).await;

    for _ in 0..3 {
        scene.run_for(seconds(1)).await;
        scene.cloud.with(|cloud| cloud.project.octavia.balancers[0].pools[0].members.pop());
        assert!(scene.time_until(|| is_settled(&scene)).await <= seconds(100));
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_member_that_an_operator_left_is_not_removed_first() {
    let scene = serving("provider-requires-serial-api-calls=true").await;
    scene.time_until(|| is_settled(&scene)).await;
    scene.run_for(seconds(5)).await;
    scene.cloud.with(|cloud| cloud.project.octavia.balancers[0].pools[0].members.truncate(1));
    scene.simulation.world().store(&format!("{NODES}/cluster-worker-1"), None);
    scene.time_until(|| !scene.cloud.calls("DELETE ").is_empty()).await;
    assert!(!scene.balancers()[0].pools[0].members.is_empty());
    scene.time_until(|| is_settled(&scene)).await;
}

#[tokio::test(start_paused = true)]
async fn changes_that_arrive_while_one_is_pending_are_merged() {
    let scene = serving("").await;
    scene.cloud.with(|cloud| cloud.project.octavia.change_time = seconds(120));
    for number in 4..=6 {
        scene.join(number);
        scene.run_for(seconds(10)).await;
    }
    // Each of the three writes starts within 2 s of the end of the last.
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(3 * 122 - 30));
    assert_eq!(scene.cloud.calls("PUT /load-balancer").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_is_stuck_is_reported_and_delays_no_other() {
    let scene = serving("").await;
    scene.cloud.with(|cloud| {
        cloud.project.octavia.balancers[0].fields["provisioning_status"] = "PENDING_UPDATE".into()
    });
    scene.join(4);
    scene.run_for(seconds(700)).await;
    assert!(scene.events("SyncLoadBalancerFailed") > 0);
    assert!(scene.replicas.lock().unwrap()[0].metrics().contains("ccm_load_balancers{state=\"failing\"} 1"));
    scene.cloud.take_count();
    scene.run_for(seconds(100)).await;
    // An inventory takes three, and one or two fall into this time.
    let inventories = scene.cloud.calls("fields=description").len();
    let health_polls = scene.cloud.calls("fields=operating_status").len();
    assert!(inventories <= 2 && health_polls <= 3 * 4);
    assert!(scene.cloud.take_count() - 3 * inventories - health_polls <= 11);

    scene.create("other", &[80], |_| {});
    assert!(scene.time_until(|| scene.address("other").is_some()).await < seconds(5));
    scene
        .cloud
        .with(|cloud| cloud.project.octavia.balancers[0].fields["provisioning_status"] = "ACTIVE".into());
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(20));
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_lands_late_is_not_repeated() {
    let scene = Scene::start(0, "").await;
    scene.cloud.inject("POST /load-balancer", 1, Fault::GatewayTimeout(seconds(12)));
    scene.create("web", &[80], |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    assert_eq!(scene.cloud.calls("POST /load-balancer").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_namesake_that_appears_after_our_finalizer_is_not_adopted() {
    let scene = Scene::start(0, "").await;
    scene.cloud.with(|cloud| cloud.project.octavia.quota = Some(0));
    scene.create("web", &[80], |_| {});
    scene.time_until(|| scene.events("SyncLoadBalancerFailed") > 0).await;
    scene.add_foreign_namesake("web");
    scene.time_until(|| scene.events("LoadBalancerRefused") > 0).await;
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn an_error_is_cured_by_making_it_again_only_before_it_is_published() {
    let scene = Scene::start(0, "").await;
    scene.cloud.with(|cloud| cloud.project.octavia.failing_changes = 1);
    scene.create("web", &[80], |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.cloud.with(|cloud| cloud.project.octavia.failing_changes = 1);
    scene.join(4);
    scene.run_for(seconds(200)).await;
    assert_eq!(scene.balancers().iter().map(Balancer::status).collect::<Vec<_>>(), ["ERROR"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_past_the_term_is_not_sent() {
    let scene = serving("").await;
    // The leader is told to wait, and meanwhile can no longer renew its Lease.
    let leader = scene.simulation.world().leader.unwrap();
    scene.simulation.world().faults.lease_blocked = (leader, for_ever());
    scene.run_for(seconds(5)).await;
    scene.cloud.inject("PUT /load-balancer", 1, Reply::new(429, "{}").with_header("retry-after", 9));
    scene.join(4);
    scene.run_for(seconds(30)).await;
    assert_eq!(scene.cloud.calls("PUT /load-balancer").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_waited_past_a_sigterm_is_not_sent() {
    let scene = serving("").await;
    scene.cloud.inject("PUT /load-balancer", 1, Reply::new(429, "{}").with_header("retry-after", 4));
    scene.join(4);
    scene.time_until(|| scene.cloud.calls("PUT /load-balancer").len() == 1).await;
    // The replica waits for this write to end, so only the fence can stop its second try.
    scene.replicas.lock().unwrap()[0].stop.cancel();
    scene.run_for(seconds(30)).await;
    assert_eq!(scene.cloud.calls("PUT /load-balancer").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_something_keeps_undoing_backs_off() {
    let scene = serving("").await;
    scene.edit("web", |service| annotate(service, "connection-limit", "5"));
    for _ in 0..600 {
        scene
            .cloud
            .with(|cloud| cloud.project.octavia.balancers[0].listeners[0]["connection_limit"] = (-1).into());
        scene.run_for(seconds(1)).await;
    }
    assert!(
        scene.events("SyncLoadBalancerFailed") > 0 && scene.cloud.calls("PUT /load-balancer").len() < 100
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_write_to_a_service_drops_no_other_finalizer() {
    let scene = Scene::start(0, "").await;
    scene.cloud.set_latency(seconds(1));
    scene.create("web", &[80], |_| {});
    scene.time_until(|| !scene.cloud.calls("loadbalancers").is_empty()).await;
    scene.edit("web", |service| service["metadata"]["finalizers"] = json!(["example.com/other"]));
    scene.time_until(|| scene.address("web").is_some()).await;
    assert_eq!(scene.service("web").unwrap()["metadata"]["finalizers"][0], "example.com/other");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_writes_nothing() {
    let scene = Scene::start(0, "").await;
    scene.replicas.lock().unwrap().clear();
    scene.start_replica_with("--dry-run").await;
    scene.create("web", &[80], |_| {});
    let created = scene.service("web");
    scene.run_for(seconds(30)).await;
    assert!(!scene.cloud.calls("loadbalancers").is_empty());
    assert_eq!((scene.service("web"), scene.cloud.with(|cloud| cloud.writes)), (created, 0));
}

#[tokio::test(start_paused = true)]
async fn two_guests_that_join_one_load_balancer_together_do_not_both_take_its_last_place() {
    let scene = serving("max-shared-lb=2").await;
    let id = scene.balancers()[0].id().to_owned();
    // Each change is over before the other guest's write arrives, so Octavia refuses neither.
    scene.cloud.with(|cloud| cloud.project.octavia.change_time = Duration::ZERO);
    for (name, port) in [("a", 81), ("b", 82)] {
        scene.create(name, &[port], |service| annotate(service, "load-balancer-id", &*id));
    }
    scene.run_for(seconds(30)).await;
    assert_eq!(
        (scene.cloud.calls("PUT /load-balancer/v2/lbaas/loadb").len(), scene.events("LoadBalancerRefused")),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn changes_that_take_as_long_as_the_last_are_polled_for_about_once() {
    let scene = serving("").await;
    scene.join(4);
    scene.time_until(|| scene.events("UpdatedLoadBalancer") == 1).await;
    scene.cloud.take_count();
    scene.edit("web", |service| service["spec"]["ports"][0]["port"] = 81.into());
    assert!(scene.time_until(|| scene.events("UpdatedLoadBalancer") == 2).await < seconds(13));
    let polls = scene.cloud.calls("provisioning_status=").len();
    assert!(polls <= 10, "{polls} polls for five writes");
}
