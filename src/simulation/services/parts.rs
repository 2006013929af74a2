//! A part that is refused or fails holds up no other, and backs off by itself.

use std::time::Duration;

use mock_clouds::{Fault, Reply};

use super::{
    scenarios::{is_settled, serving},
    *,
};

/// Replaces every node and narrows the source ranges. Returns how long `web` takes to follow.
async fn time_to_follow(scene: &Scene) -> Duration {
    (1..=3).for_each(|number| scene.leave(number));
    (4..=6).for_each(|number| scene.join(number));
    scene.edit("web", |service| service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]));
    scene.time_until(|| scene.lag(&scene.service("web").unwrap()).is_empty()).await
}

fn has_state(scene: &Scene, state: &str) -> bool {
    scene.metrics().contains(&format!("ccm_load_balancers{{state=\"{state}\"}} 1"))
}

#[tokio::test(start_paused = true)]
async fn a_typing_error_is_reported_and_stops_nothing() {
    let scene = serving("").await;
    scene.edit("web", |service| annotate(service, "health-monitor-max-retry", "3"));
    scene.time_until(|| scene.events("LoadBalancerDiffers") == 1).await;
    assert!(time_to_follow(&scene).await < seconds(10));
    scene.run_for(seconds(5)).await;
    assert!(has_state(&scene, "ready"));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_the_cloud_rejects_for_good_backs_off_alone() {
    let scene = serving("").await;
    scene.cloud.with(|cloud| cloud.project.octavia.rejected.push(":777".into()));
    scene.edit("web", |service| annotate(service, "timeout-member-data", "777"));
    scene.run_for(seconds(300)).await;
    assert!(has_state(&scene, "failing"));
    assert!(scene.cloud.calls("PUT /load-balancer").len() <= 2 * 15);

    // A change of nodes waits for no backoff but its own.
    scene.join(4);
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(7));
    assert!(time_to_follow(&scene).await < seconds(10));

    scene.cloud.with(|cloud| cloud.project.octavia.rejected.clear());
    assert!(scene.time_until(|| has_state(&scene, "ready")).await < seconds(70));
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_status_or_metadata_is_refused_still_follows() {
    for refused in ["web/status", "PATCH /api/v1/namespaces/default/services"] {
        let scene = serving("").await;
        scene.simulation.world().faults.refused = Some((refused, 422));
        scene.edit("web", |service| {
            service["metadata"]["finalizers"] = json!([]);
            service["metadata"]["annotations"][INTERNAL] = "true".into();
        });
        assert!(time_to_follow(&scene).await < seconds(12), "{refused}");
        scene.run_for(seconds(100)).await;
        assert!(has_state(&scene, "failing") && scene.simulation.world().counts.forbidden_requests < 12);

        scene.simulation.world().faults.refused = None;
        assert!(scene.time_until(|| is_settled(&scene)).await <= seconds(60), "{refused}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_until_the_finalizer_is_written() {
    let scene = Scene::start(0, "manage-security-groups=true").await;
    scene.simulation.world().faults.refused = Some(("PATCH /api/v1/namespaces/default/services", 422));
    scene.create("web", &[80], |_| {});
    scene.run_for(seconds(100)).await;
    assert!(has_state(&scene, "failing"));
    assert_eq!(scene.cloud.with(|cloud| cloud.writes), 0);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_takes_no_security_group_stalls_no_service() {
    let scene = serving("manage-security-groups=true").await;
    scene.give_a_stateless_group("port-10.0.0.4");
    scene.join(4);
    assert!(scene.time_until(|| is_settled(&scene)).await < seconds(7));
    scene.create("new", &[80], |_| {});
    assert!(scene.time_until(|| scene.address("new").is_some()).await < seconds(7));
    scene.time_until(|| scene.events("SyncLoadBalancerFailed") == 2).await;
}

#[tokio::test(start_paused = true)]
async fn services_whose_calls_hang_do_not_keep_another_from_the_cloud() {
    let scene = serving("").await;
    scene.cloud.inject("_default_stuck", usize::MAX, Fault::Hang);
    (0..16).for_each(|number| scene.create(&format!("stuck{number}"), &[80], |_| {}));
    scene.run_for(seconds(1)).await;
    assert!(time_to_follow(&scene).await < seconds(20));
}

#[tokio::test(start_paused = true)]
async fn members_follow_while_a_creation_is_unconfirmed_and_the_cleanup_waits_for_it() {
    let scene = Scene::start(0, "").await;
    scene.cloud.inject("POST /network/v2.0/floatingips", 1, Fault::GatewayTimeout(seconds(30)));
    scene.create("web", &[80], |_| {});
    scene.time_until(|| !scene.cloud.calls("POST /network/v2.0/floatingips").is_empty()).await;
    assert!(time_to_follow(&scene).await < seconds(7));
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    scene.run_for(seconds(60)).await;
    assert_eq!(scene.leaks(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_was_throttled_is_sent_as_soon_as_the_cloud_allows() {
    let scene = Scene::start(0, "").await;
    scene.cloud.inject("POST /load-balancer", 1, Reply::new(429, "{}").with_header("retry-after", 15));
    scene.create("web", &[80], |_| {});
    assert!(scene.time_until(|| scene.address("web").is_some()).await < seconds(25));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_keep_joining_are_no_change_that_does_not_last() {
    let scene = Scene::start(0, "").await;
    scene.create("web", &[80], |_| {});
    scene.time_until(|| scene.address("web").is_some()).await;
    for number in 4..40 {
        scene.join(number);
        scene.run_for(seconds(1)).await;
    }
    scene.time_until(|| is_settled(&scene)).await;
    assert_eq!(scene.events("SyncLoadBalancerFailed"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_with_mistakes_keeps_what_it_had() {
    let scene = serving("").await;
    scene.edit("web", |service| {
        service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
        annotate(service, "connection-limit", "9");
    });
    scene.run_for(seconds(20)).await;
    let before = scene.balancers();
    scene.edit("web", |service| {
        service["spec"].as_object_mut().unwrap().remove("loadBalancerSourceRanges");
        annotate(service, "source-ranges", "192.0.2.0/24");
        annotate(service, "connection-limit", "-5");
    });
    scene.run_for(seconds(20)).await;
    assert!(scene.balancers() == before && has_state(&scene, "refused"));
}

#[tokio::test(start_paused = true)]
async fn a_service_gets_no_address_until_its_ranges_are_enforced_and_its_ports_tried() {
    let scene = Scene::start(0, "provider-requires-serial-api-calls=true").await;
    scene.create("web", &[80, 443], |service| service["metadata"]["annotations"][INTERNAL] = "true".into());
    scene.time_until(|| scene.address("web").is_some()).await;
    assert!(is_settled(&scene));

    scene.cloud.with(|cloud| cloud.project.octavia.rejected.push("192.0.2.0".into()));
    scene.edit("web", |service| {
        service["metadata"]["annotations"][INTERNAL] = "false".into();
        service["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    });
    scene.run_for(seconds(100)).await;
    assert!(scene.address("web").unwrap().starts_with("10.0."));
}

#[tokio::test(start_paused = true)]
async fn members_that_octavia_fails_to_push_are_sent_again_and_count_as_failing() {
    let scene = serving("").await;
    let has_an_error = || format!("{:?}", scene.balancers()).contains("ERROR");
    scene.cloud.with(|cloud| cloud.project.octavia.failing_pushes = usize::MAX);
    scene.join(4);
    scene.run_for(seconds(100)).await;
    assert!(has_an_error() && scene.metrics().contains("ccm_load_balancers{state=\"failing\"} 1"));

    scene.cloud.with(|cloud| cloud.project.octavia.failing_pushes = 0);
    scene.time_until(|| !has_an_error()).await;
}
