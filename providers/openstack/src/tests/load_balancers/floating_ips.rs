//! Which floating IP a Service gets, and which one goes with it.

use super::*;

fn users_own(rig: &Rig) -> String {
    rig.mock.with(|project| project.neutron.add_floating_ip(&json!({})))["floating_ip_address"]
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test(start_paused = true)]
async fn a_users_own_is_attached_moved_and_never_deleted() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let [first, second] = [users_own(&rig), users_own(&rig)];
    web.requested_ip = Some(first.clone());

    let mut inherited = web.clone();
    inherited.finalizer = Finalizer::Inherited;
    let Outcome { made, plan, .. } = rig.settle(&mut inherited).await.unwrap();
    assert!(made.is_empty() && plan.warnings[0].contains("To move it"), "{plan:?}");

    rig.changes(&mut web).await;
    assert_eq!((address(&web), rig.floating_ips().len()), (first.clone(), 2));
    let mut other = service("other", &[]);
    other.requested_ip = Some(first);
    rig.refuses(&other, "is in use").await;

    web.requested_ip = Some(second.clone());
    rig.changes(&mut web).await;
    assert_eq!(address(&web), second);
    rig.delete(&mut web).await;
    assert_eq!((rig.balancers().len(), rig.floating_ips().len()), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn one_that_was_kept_is_not_deleted_with_a_later_service_of_the_same_name() {
    let rig = Rig::start("").await;
    let mut first = rig.serve(service("web", &[("keep-floatingip", "true")])).await;
    let kept = address(&first);
    // A typing error that came too late to be refused must not cost the address.
    annotate(&mut first, &[("keep-floatingip", "yes")]);
    rig.delete(&mut first).await;
    let description = "Floating IP for Kubernetes external service default/web from cluster kubernetes";
    let kept_by_go = json!({"description": description, "created_at": "2001-01-01T00:00:00Z"});
    let kept_by_go =
        rig.mock.with(|project| project.neutron.add_floating_ip(&kept_by_go))["floating_ip_address"].take();

    for address in [&kept, kept_by_go.as_str().unwrap()] {
        let mut later = service("web", &[]);
        (later.requested_ip, later.created) = (Some(address.into()), 1_700_000_000);
        rig.delete(&mut rig.serve(later).await).await;
    }
    assert_eq!(rig.floating_ips().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_service_can_turn_internal_and_back_and_be_deleted_either_way() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    for (is_internal, prefix, floating_ips) in
        [("true", "10.0.", 0), ("false", "198.18.", 1), ("true", "10.0.", 0)]
    {
        annotate(&mut web, &[(INTERNAL, is_internal)]);
        rig.changes(&mut web).await;
        assert_eq!((address(&web).starts_with(prefix), rig.floating_ips().len()), (true, floating_ips));
    }
    rig.delete(&mut web).await;
    rig.assert_empty();
}

#[tokio::test(start_paused = true)]
async fn matching_subnets_are_tried_in_turn_and_a_class_beats_an_annotation() {
    let rig =
        Rig::start("floating-subnet-id=public-a\n[LoadBalancerClass \"any\"]\nfloating-subnet=public-*")
            .await;
    rig.mock.with(|project| project.neutron.subnets[2]["is_full"] = true.into());
    let web = rig.serve(service("web", &[("class", "any"), ("floating-subnet-id", "public-a")])).await;
    assert!(address(&web).starts_with("198.19."));
    rig.refuses(&service("other", &[("floating-subnet-tags", "none")]), "no subnet of the network").await;
}

#[tokio::test(start_paused = true)]
async fn without_an_external_network_the_vip_is_published_with_a_warning() {
    let rig = Rig::start("").await;
    rig.mock.with(|project| project.neutron.networks.clear());
    let plan = rig.settle(&mut service("web", &[])).await.unwrap().plan;
    assert!(
        plan.ingress.unwrap()[0].to_string().starts_with("10.0.")
            && plan.warnings[0].contains("no external network")
    );
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_was_deleted_by_hand_comes_back_at_its_address_or_leaks_nothing() {
    let rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    let before = web.clone();
    rig.delete_balancers_by_hand();
    rig.changes(&mut web).await;
    assert!(web.ingress == before.ingress && web.annotations[ID] != before.annotations[ID]);

    rig.delete_balancers_by_hand();
    rig.delete(&mut web).await;
    rig.assert_empty();
    assert_eq!(web.annotations, [].into());
}
