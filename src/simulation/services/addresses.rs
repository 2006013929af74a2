//! No edit costs an address, or shows one to more than was asked.

use std::time::Duration;

use mock_clouds::{Fault, Reply};

use super::{promises::FOREIGN, scenarios::serving, *};

fn add_floating_ip(scene: &Scene, network: &str) -> Value {
    let fields = json!({"floating_network_id": network, FOREIGN: true});
    scene.cloud.with(|cloud| cloud.project.neutron.add_floating_ip(&fields))["floating_ip_address"].take()
}

fn describe_as_go_does(scene: &Scene) {
    let description = "Floating IP for Kubernetes external service default/web from cluster kubernetes";
    scene.cloud.with(|cloud| cloud.project.neutron.floating_ips[0]["description"] = description.into());
}

fn take_for_a_server(scene: &Scene) {
    scene.cloud.with(|cloud| {
        let ip = &mut cloud.project.neutron.floating_ips[0];
        ip["port_id"] = "a-server".into();
        ip["revision_number"] = 9.into();
    });
}

#[tokio::test(start_paused = true)]
async fn a_move_that_fails_interrupts_the_old_address_once() {
    let scene = serving("").await;
    let old = scene.address("web");
    let unreachable = add_floating_ip(&scene, "elsewhere");
    scene.edit("web", |service| service["spec"]["loadBalancerIP"] = unreachable);
    scene.run_for(seconds(1)).await;
    assert!(scene.floating_ips()[0]["port_id"].is_string());
    scene.run_for(seconds(400)).await;
    assert_eq!((scene.address("web"), scene.cloud.calls("PUT /network").len()), (old, 3));
    assert!(scene.events("LoadBalancerDiffers") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_move_that_keeps_failing_leaves_the_old_address_attached_between_its_tries() {
    let scene = serving("").await;
    let new = add_floating_ip(&scene, mock_clouds::neutron::PUBLIC);
    let path = format!("PUT /network/v2.0/floatingips/{}", scene.floating_ips()[1]["id"].as_str().unwrap());
    scene.cloud.inject(&path, usize::MAX, Reply::new(503, "{}"));
    scene.edit("web", |service| service["spec"]["loadBalancerIP"] = new);
    scene.time_until(|| scene.events("SyncLoadBalancerFailed") > 0).await;
    assert!(scene.floating_ips()[0]["port_id"].is_string());
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_taken_between_the_read_and_the_write_is_not_stolen() {
    let scene = Scene::start(0, "").await;
    let free = add_floating_ip(&scene, mock_clouds::neutron::PUBLIC);
    scene.cloud.inject("PUT /network/v2.0/floatingips", 1, Fault::Delay(seconds(2)));
    scene.create("web", &[80], |service| service["spec"]["loadBalancerIP"] = free);
    scene.time_until(|| !scene.cloud.calls("PUT /network").is_empty()).await;
    take_for_a_server(&scene);
    scene.time_until(|| scene.events("LoadBalancerRefused") == 1).await;
    assert_eq!((&scene.floating_ips()[0]["port_id"], scene.address("web")), (&json!("a-server"), None));
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_taken_between_the_read_and_the_deletion_is_not_deleted() {
    let scene = serving("").await;
    scene.cloud.inject("DELETE /network/v2.0/floatingips", 1, Fault::Delay(seconds(2)));
    scene.delete("web");
    scene.time_until(|| !scene.cloud.calls("DELETE /network").is_empty()).await;
    take_for_a_server(&scene);
    scene.time_until(|| scene.service("web").is_none()).await;
    assert_eq!(scene.floating_ips().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_was_named_or_is_older_than_its_service_outlives_it() {
    for reason in ["named", "named earlier", "named and then lost", "kept", "older"] {
        let scene = serving("").await;
        let own = scene.address("web");
        match reason {
            "named" => scene.edit("web", |service| service["spec"]["loadBalancerIP"] = json!(own)),
            "named earlier" | "named and then lost" => {
                if reason == "named earlier" {
                    describe_as_go_does(&scene);
                }
                scene.edit("web", |service| service["spec"]["loadBalancerIP"] = json!(own));
                scene.run_for(seconds(5)).await;
                scene.edit("web", |service| service["spec"]["loadBalancerIP"] = "".into());
                if reason == "named and then lost" {
                    scene.cloud.with(|cloud| {
                        cloud.project.octavia.balancers[0].fields["provisioning_status"] = "DELETED".into();
                    });
                }
            }
            "kept" => scene.edit("web", |service| annotate(service, "keep-floatingip", "true")),
            _ => {
                describe_as_go_does(&scene);
                scene.cloud.with(|cloud| {
                    cloud.project.neutron.floating_ips[0]["created_at"] = "2000-01-01T00:00:00Z".into();
                });
            }
        }
        scene.delete("web");
        scene.time_until(|| scene.service("web").is_none()).await;
        assert_eq!((scene.floating_ips().len(), scene.leaks()), (1, Vec::new()), "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_is_swapped_by_hand_is_kept() {
    let scene = serving("").await;
    let new = add_floating_ip(&scene, mock_clouds::neutron::PUBLIC);
    scene.cloud.with(|cloud| {
        let ips = &mut cloud.project.neutron.floating_ips;
        ips[1]["port_id"] = ips[0]["port_id"].take();
    });
    scene.time_until(|| json!(scene.address("web")) == new).await;
    scene.run_for(seconds(10)).await;
    assert_eq!(scene.floating_ips().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn another_namespace_cannot_release_a_reserved_address() {
    let scene = serving("").await;
    let address = scene.address("web");
    scene.edit("web", |service| annotate(service, "keep-floatingip", "true"));
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    scene.create("other-web", &[80], |service| {
        service["spec"]["loadBalancerIP"] = json!(address);
        annotate(service, "keep-floatingip", "false");
    });
    scene.time_until(|| scene.address("other-web") == address).await;
    scene.delete("other-web");
    scene.time_until(|| scene.service("other-web").is_none()).await;
    assert_eq!(scene.floating_ips().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_waits_for_a_port_does_not_get_it_when_its_listener_is_lost() {
    let scene = serving("").await;
    let before = scene.balancers().remove(0);
    scene.create("guest", &[80, 81], |service| annotate(service, "load-balancer-id", before.id()));
    scene.time_until(|| scene.address("guest").is_some()).await;
    // The owner reads what its guest has written, and has no reason to look again.
    scene.edit("web", |service| annotate(service, "connection-limit", "-1"));
    scene.run_for(seconds(5)).await;
    scene.cloud.with(|cloud| cloud.project.octavia.balancers[0].listeners.remove(0));
    scene.edit("guest", |service| annotate(service, "connection-limit", "100"));
    scene.run_for(seconds(150)).await;
    let listeners = scene.balancers().remove(0).listeners;
    let on_the_port = listeners.iter().find(|listener| listener["protocol_port"] == 80).unwrap();
    assert!(has_tag(on_the_port, &tag_of("web")));
}

#[tokio::test(start_paused = true)]
async fn a_users_own_address_cannot_be_released() {
    let scene = Scene::start(0, "").await;
    let own = add_floating_ip(&scene, mock_clouds::neutron::PUBLIC);
    scene.create("web", &[80], |service| {
        service["spec"]["loadBalancerIP"] = own;
        annotate(service, "keep-floatingip", "false");
    });
    scene.time_until(|| scene.address("web").is_some()).await;
    scene.delete("web");
    scene.time_until(|| scene.service("web").is_none()).await;
    assert_eq!(scene.floating_ips().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_another_service_waits_for_is_handed_over() {
    let scene = serving("").await;
    let address = scene.address("web");
    scene.create("next", &[81], |service| service["spec"]["loadBalancerIP"] = json!(address));
    scene.time_until(|| scene.events("LoadBalancerRefused") == 1).await;
    scene.delete("web");
    scene.time_until(|| scene.address("next") == address).await;
    assert_eq!(scene.cloud.calls("DELETE /network").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_that_octavia_rejects_costs_no_port() {
    let scene = serving("container-store=external").await;
    let before = scene.balancers()[0].listeners.clone();
    scene.cloud.with(|cloud| cloud.project.octavia.rejected.push("a-pem-secret".into()));
    scene.edit("web", |service| annotate(service, "default-tls-container-ref", "a-pem-secret"));
    scene.run_for(seconds(100)).await;
    assert_eq!(scene.balancers()[0].listeners, before);
    assert!(scene.events("SyncLoadBalancerFailed") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_new_pool_whose_members_are_rejected_gets_no_traffic() {
    let scene = serving("").await;
    let before = scene.balancers()[0].listeners.clone();
    scene.cloud.with(|cloud| cloud.project.octavia.rejected.push("10.0.0.".into()));
    scene.edit("web", |service| annotate(service, "proxy-protocol", "true"));
    scene.run_for(seconds(100)).await;
    let after = scene.balancers().remove(0);
    assert_eq!((after.listeners, after.pools.len()), (before, 4));
}

#[tokio::test(start_paused = true)]
async fn services_that_share_hear_of_each_others_changes_at_once() {
    let scene = Scene::start(0, "").await;
    scene.cloud.with(|cloud| cloud.project.octavia.change_time = Duration::ZERO);
    let set_internal = |name: &str, value: &str| {
        scene.edit(name, |service| service["metadata"]["annotations"][INTERNAL] = value.into());
    };
    scene.create("web", &[80], |service| service["metadata"]["annotations"][INTERNAL] = "true".into());
    scene.time_until(|| scene.address("web").is_some()).await;
    let vip = scene.address("web");
    let id = scene.balancers()[0].id().to_owned();
    scene.create("other-database", &[5432], |service| {
        service["metadata"]["annotations"][INTERNAL] = "true".into();
        annotate(service, "load-balancer-id", id);
    });
    scene.time_until(|| scene.events("LoadBalancerRefused") == 1).await;
    scene.edit("web", |service| service["metadata"]["annotations"][SHARE_WITH] = "other".into());
    assert!(scene.time_until(|| scene.address("other-database") == vip).await < seconds(5));

    set_internal("web", "false");
    let both_are_told =
        || scene.events("LoadBalancerRefused") == 2 && scene.events("LoadBalancerDiffers") == 1;
    assert!(scene.time_until(both_are_told).await < seconds(2));
    scene.run_for(seconds(200)).await;
    assert_eq!(scene.floating_ips().len(), 0);

    set_internal("other-database", "false");
    assert!(scene.time_until(|| scene.address("other-database") != vip).await < seconds(2));
    assert_eq!(scene.address("other-database"), scene.address("web"));
}

#[tokio::test(start_paused = true)]
async fn a_config_that_is_cut_short_makes_no_service_public() {
    let scene = serving("internal-lb=true").await;
    scene.offer_config(1).await;
    scene.run_for(seconds(30)).await;
    assert_eq!(scene.floating_ips().len(), 0);
}
