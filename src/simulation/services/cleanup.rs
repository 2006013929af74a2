//! A Service that wants nothing has nothing, whatever its user has edited away.

use mock_clouds::Reply;

use super::{edits::replace_whole, scenarios::serving, *};

fn replace_with_a_node_port(scene: &Scene) {
    scene.edit("web", |service| {
        replace_whole(service);
        service["spec"]["type"] = "NodePort".into();
        service["status"] = json!({});
    });
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_replaced_whole_is_cleaned_up_at_once() {
    let scene = serving("manage-security-groups=true").await;
    replace_with_a_node_port(&scene);
    assert!(scene.time_until(|| scene.events("DeletedLoadBalancer") == 1).await < seconds(10));
    assert_eq!(scene.leaks(), [""; 0]);
    let metadata = scene.service("web").unwrap()["metadata"].take();
    assert_eq!([&metadata["finalizers"], &metadata["annotations"]], [&json!([]), &json!({})]);

    scene.cloud.take_count();
    scene.join(4);
    scene.run_for(seconds(30)).await;
    assert_eq!(scene.cloud.take_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_replaced_while_no_replica_leads_is_cleaned_up_by_the_next() {
    for refused in [None, Some(("PATCH /api/v1/namespaces/default/services", 422))] {
        let scene = serving("manage-security-groups=true").await;
        scene.replicas.lock().unwrap().clear();
        scene.simulation.world().faults.refused = refused;
        replace_with_a_node_port(&scene);
        scene.start_replica().await;
        assert!(scene.time_until(|| scene.leaks().is_empty()).await < seconds(30), "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_cannot_vanish_halfway_through_its_cleanup() {
    let scene = serving("manage-security-groups=true").await;
    scene.cloud.inject("DELETE /load-balancer", 3, Reply::new(503, "{}"));
    replace_with_a_node_port(&scene);
    scene.run_for(seconds(3)).await;
    scene.delete("web");
    assert_eq!(scene.events("DeletedLoadBalancer"), 0);
    scene.time_until(|| scene.service("web").is_none()).await;
    assert_eq!(scene.leaks(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_a_service_leaves_that_is_deleted_without_its_finalizer_is_counted_and_stays() {
    let scene = serving("manage-security-groups=true").await;
    let before = scene.balancers();
    scene.simulation.world().store(&format!("{SERVICES}/web"), None);
    scene.time_until(|| scene.metrics().contains("ccm_load_balancer_orphans 2")).await;
    scene.run_for(seconds(300)).await;
    assert_eq!(scene.balancers(), before);
}

#[tokio::test(start_paused = true)]
async fn under_another_projects_credentials_the_finalizer_stays() {
    let scene = serving("").await;
    let use_project = async |project| {
        scene.cloud.with(|cloud| cloud.project.token_project = project);
        scene.offer_config(0).await;
    };
    use_project("another").await;
    scene.delete("web");
    scene.run_for(seconds(100)).await;
    assert!(scene.service("web").is_some() && scene.events("DeleteLoadBalancerFailed") > 0);
    assert_eq!(scene.events("DeletedLoadBalancer"), 0);

    use_project(mock_clouds::openstack::PROJECT).await;
    scene.time_until(|| scene.service("web").is_none()).await;
    assert_eq!(scene.leaks(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_was_added_by_hand_outlives_the_service() {
    let scene = serving("").await;
    let listener = json!({"protocol": "TCP", "protocol_port": 22, promises::FOREIGN: true});
    scene.cloud.with(|cloud| cloud.project.octavia.balancers[0].add_listener(listener).unwrap());
    scene.time_until(|| scene.events("LoadBalancerDiffers") == 1).await;
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    assert_eq!((scene.balancers()[0].listeners.len(), scene.leaks()), (1, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_leaves_out_a_row_has_nothing_made_twice_or_left_behind() {
    for list in history::LISTS {
        let scene = serving("manage-security-groups=true").await;
        let omit = || scene.cloud.with(|cloud| cloud.project.omits_from = Some(list.into()));
        let creations = scene.cloud.calls("POST /load").len();
        omit();
        scene.run_for(seconds(150)).await;
        assert_eq!(scene.cloud.calls("POST /load").len(), creations, "{list}");

        omit();
        scene.delete("web");
        scene.time_until(|| scene.service("web").is_none()).await;
        assert_eq!(scene.leaks(), [""; 0], "{list}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_outlives_its_owner_though_its_guest_has_lost_its_listener() {
    let scene = serving("").await;
    let id = scene.balancers()[0].id().to_owned();
    scene.create("guest", &[81], |service| annotate(service, "load-balancer-id", id.as_str()));
    scene.time_until(|| scene.address("guest").is_some()).await;
    scene.run_for(seconds(5)).await;
    scene.cloud.with(|cloud| cloud.project.octavia.balancers[0].listeners.truncate(1));
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    let ids: Vec<_> = scene.balancers().iter().map(|balancer| balancer.id().to_owned()).collect();
    assert_eq!(ids, [id]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_made_while_the_list_of_load_balancers_fails() {
    let scene = Scene::start(0, "").await;
    scene.cloud.inject("loadbalancers", usize::MAX, mock_clouds::Reply::new(500, "{}"));
    scene.create("web", &[80], |_| {});
    scene.run_for(seconds(60)).await;
    assert_eq!(scene.cloud.calls("POST /load").len(), 0);
    scene.cloud.heal();
    scene.time_until(|| scene.address("web").is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_was_made_by_hand_outlives_its_last_guest() {
    let scene = Scene::start(0, "").await;
    let id =
        scene.cloud.with(|cloud| cloud.project.octavia.add(json!({"name": "mine"})).unwrap().id().to_owned());
    scene.create("web", &[80], |service| annotate(service, "load-balancer-id", id));
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    let listeners: Vec<_> = scene.balancers().iter().map(|balancer| balancer.listeners.len()).collect();
    assert_eq!(listeners, [0]);
}
