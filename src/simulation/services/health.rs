//! How soon a load balancer that stops working is told, and for how long.

use super::{scenarios::is_settled, *};

const DOWN: &str =
    r#"ccm_load_balancer_problems{service_namespace="default",service_name="web",state="down"} 1"#;

/// A Service `web`, under a leader whose refresh comes too late to show anything.
async fn serving() -> Scene {
    let scene = Scene::start(0, "create-monitor=true").await;
    scene.replicas.lock().unwrap().clear();
    scene.start_replica_with("--node-status-update-frequency=1h").await;
    scene.create("web", &[80], |_| {});
    scene.time_until(|| is_settled(&scene)).await;
    scene.run_for(seconds(40)).await;
    scene
}

fn change(scene: &Scene, change: impl FnOnce(&mut Balancer)) {
    scene.cloud.with(|cloud| change(&mut cloud.project.octavia.balancers[0]));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_is_switched_off_is_told_within_a_poll_and_stays_told_while_nodes_change() {
    let scene = serving().await;
    change(&scene, |balancer| balancer.listeners[0]["admin_state_up"] = false.into());
    assert!(scene.time_until(|| scene.events("LoadBalancerDown") == 1).await <= seconds(32));
    assert!(scene.metrics().contains(r#"ccm_load_balancers{state="ready"} 0"#));

    scene.join(4);
    for _ in 0..100 {
        assert!(scene.metrics().contains(DOWN));
        scene.run_for(seconds(1)).await;
    }
    assert_eq!(scene.balancers()[0].pools[0].members.len(), 4);
    assert_eq!(scene.balancers()[0].listeners[0]["admin_state_up"], false);

    change(&scene, |balancer| balancer.listeners[0]["admin_state_up"] = true.into());
    assert!(scene.time_until(|| !scene.metrics().contains("service_name")).await <= seconds(32));
    assert!(scene.metrics().contains(r#"ccm_load_balancers{state="ready"} 1"#));
}

#[tokio::test(start_paused = true)]
async fn a_warning_ends_soon_after_its_dead_member_has_left_and_with_its_service() {
    let scene = serving().await;
    let fail_a_member = |balancer: &mut Balancer| {
        balancer.pools[0].members[0]["operating_status"] = "ERROR".into();
        balancer.fields["operating_status"] = "DEGRADED".into();
    };
    change(&scene, fail_a_member);
    scene.time_until(|| scene.events("LoadBalancerDegraded") == 1).await;
    scene.leave(1);
    assert!(scene.time_until(|| !scene.metrics().contains("service_name")).await <= seconds(62));

    change(&scene, |balancer| balancer.fields["admin_state_up"] = false.into());
    scene.time_until(|| scene.metrics().contains(DOWN)).await;
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    scene.run_for(seconds(1)).await;
    assert!(!scene.metrics().contains("service_name"));
}
