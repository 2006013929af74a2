//! Which floating IP a Service gets, and which one goes with it.

use std::time::Duration;

use ccm_conformance::Leads;
use ccm_provider::load_balancer::{Applied, BoxedSession, BoxedWrite, Change};
use mock_clouds::Fault;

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

fn unreachable(rig: &Rig) -> String {
    let fields = json!({"floating_network_id": "elsewhere"});
    rig.mock.with(|project| project.neutron.add_floating_ip(&fields))["floating_ip_address"]
        .as_str()
        .unwrap()
        .into()
}

impl Rig {
    fn attached_addresses(&self) -> Vec<Value> {
        let attached = self.floating_ips().into_iter().filter(|ip| ip["port_id"].is_string());
        attached.map(|ip| ip["floating_ip_address"].clone()).collect()
    }

    fn has_floating_ip(&self, address: &str) -> bool {
        self.floating_ips().iter().any(|ip| ip["floating_ip_address"] == address)
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_that_fails_keeps_the_address_and_is_tried_once() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let old = address(&web);
    web.requested_ip = Some(unreachable(&rig));
    rig.warns(&mut web, "is not reachable from subnet").await;
    assert_eq!((address(&web), rig.attached_addresses()), (old.clone(), vec![json!(old)]));

    rig.mock.take_count();
    rig.warns(&mut web, "remove the annotation ccm-rs/refused-address").await;
    assert_eq!(rig.mock.calls("PUT ").len(), 0);

    let reachable = users_own(&rig);
    web.requested_ip = Some(reachable.clone());
    rig.changes(&mut web).await;
    assert_eq!((address(&web), rig.has_floating_ip(&old)), (reachable.clone(), false));
    assert_eq!(web.annotation("loadbalancer.openstack.org/load-balancer-address"), Some(&*reachable));
    assert_eq!(web.annotation("ccm-rs/refused-address"), None);
}

#[tokio::test(start_paused = true)]
async fn a_move_that_ended_halfway_goes_on_or_back() {
    for is_reachable in [true, false] {
        let rig = Rig::start("").await;
        let mut web = rig.serve(service("web", &[])).await;
        let old = address(&web);
        let new = if is_reachable { users_own(&rig) } else { unreachable(&rig) };
        web.requested_ip = Some(new.clone());
        rig.mock.with(|project| project.neutron.floating_ips[0]["port_id"] = Value::Null);
        rig.changes(&mut web).await;
        let expected = if is_reachable { new } else { old };
        assert_eq!((address(&web), rig.attached_addresses()), (expected.clone(), vec![json!(expected)]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_address_comes_back_after_a_passing_failure_and_a_stuck_one_holds_up_no_status() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let old = address(&web);
    let new = users_own(&rig);
    web.requested_ip = Some(new.clone());
    let id = rig.floating_ips()[1]["id"].take();
    rig.mock.inject(
        &format!("PUT /network/v2.0/floatingips/{}", id.as_str().unwrap()),
        1,
        Reply::new(503, "{}"),
    );
    assert!(rig.failure(&mut web).await.contains("503"));
    assert_eq!(rig.attached_addresses(), [json!(old)]);

    rig.mock.inject("DELETE ", 1, Reply::new(503, "{}"));
    rig.failure(&mut web).await;
    assert_eq!((address(&web), rig.has_floating_ip(&old)), (new, true));
    rig.changes(&mut web).await;
    assert!(!rig.has_floating_ip(&old));
}

#[tokio::test(start_paused = true)]
async fn one_that_is_older_than_its_service_outlives_every_edit_and_a_younger_one_none() {
    for (created, is_kept) in [(i64::MAX, true), (0, false)] {
        for edit in ["move", "internal", "type"] {
            let rig = Rig::start("").await;
            let (id, old) = rig.make_as_go_does(WEB);
            let mut web = service("web", &[(ID, &id)]);
            web.created = created;
            rig.changes(&mut web).await;
            match edit {
                "move" => web.requested_ip = Some(users_own(&rig)),
                "internal" => annotate(&mut web, &[(INTERNAL, "true")]),
                _ => web.is_wanted = false,
            }
            rig.changes(&mut web).await;
            assert_eq!(rig.has_floating_ip(&old), is_kept, "{edit}");
            assert!(!rig.attached_addresses().contains(&json!(old)), "{edit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserved_address_outlives_the_edit_that_drops_the_reservation_unless_it_is_released() {
    for (is_named, is_released) in [(true, false), (false, false), (true, true), (false, true)] {
        let rig = Rig::start("").await;
        let mut web = rig.serve(service("web", &[])).await;
        let own = address(&web);
        if is_named {
            web.requested_ip = Some(own.clone());
        } else {
            annotate(&mut web, &[("keep-floatingip", "true")]);
        }
        rig.changes(&mut web).await;
        assert_eq!(rig.floating_ips()[0]["description"], "Reserved for the Kubernetes Service default/web");

        let mut replaced = Service::new("default", "web", &web.uid);
        if is_released {
            annotate(&mut replaced, &[("keep-floatingip", "false")]);
        }
        rig.delete(&mut replaced).await;
        assert_eq!((rig.balancers().len(), rig.has_floating_ip(&own)), (0, !is_released));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_another_service_waits_for_is_handed_over() {
    let mut rig = Rig::start("").await;
    let mut old = rig.serve(service("old", &[])).await;
    let mut new = service("new", &[]);
    new.requested_ip = Some(address(&old));
    rig.cluster.services.push(new.clone());
    rig.delete(&mut old).await;
    assert_eq!(Some(address(&rig.serve(new.clone()).await)), new.requested_ip);
}

#[tokio::test(start_paused = true)]
async fn a_kept_one_that_is_used_again_is_released_by_an_explicit_false_and_a_users_own_never() {
    let rig = Rig::start("").await;
    let mut first = rig.serve(service("first", &[("keep-floatingip", "true")])).await;
    rig.delete(&mut first).await;
    let earlier = json!({"description": "Kept after its Kubernetes Service was deleted"});
    rig.mock.with(|project| project.neutron.add_floating_ip(&earlier));
    let own = users_own(&rig);

    for ip in rig.floating_ips() {
        let mut web = service("web", &[("keep-floatingip", "false")]);
        web.requested_ip = ip["floating_ip_address"].as_str().map(Into::into);
        rig.changes(&mut web).await;
        let in_use = rig.floating_ips().into_iter().find(|other| other["id"] == ip["id"]).unwrap();
        let expected =
            if address(&web) == own { "" } else { "Reserved for the Kubernetes Service default/web" };
        assert_eq!(in_use["description"], expected);
        rig.delete(&mut web).await;
    }
    assert!(rig.floating_ips().len() == 1 && rig.has_floating_ip(&own));
}

#[tokio::test(start_paused = true)]
async fn an_annotation_cannot_release_or_take_another_services_address() {
    let rig = Rig::start("").await;
    let mut first = rig.serve(service("first", &[("keep-floatingip", "true")])).await;
    let kept = address(&first);
    rig.delete(&mut first).await;
    let before = rig.floating_ips();
    let mut forged = service("web", &[("keep-floatingip", "false"), ("load-balancer-address", &kept)]);
    rig.delete(&mut forged.clone()).await;
    rig.changes(&mut forged).await;
    rig.delete(&mut forged).await;
    assert_eq!(rig.floating_ips(), before);
}

#[tokio::test(start_paused = true)]
async fn of_two_services_that_name_one_free_address_one_gets_it() {
    let rig = Rig::start("").await;
    let free = users_own(&rig);
    let mut attachments = Vec::new();
    for name in ["a", "b"] {
        let mut service = rig.serve(service(name, &[(INTERNAL, "true")])).await;
        annotate(&mut service, &[(INTERNAL, "false")]);
        service.requested_ip = Some(free.clone());
        // Each has a provider of its own, as two clusters would.
        let mut session = rig.octavia().await.open();
        let change = session.plan(&service, &rig.cluster).await.unwrap().changes.remove(0);
        attachments.push((service, session, change));
    }
    // Both read the floating IP as free before either writes.
    rig.mock.inject("PUT /network/v2.0/floatingips", 2, Fault::Delay(Duration::from_secs(1)));
    let attach = async |(mut service, mut session, change): (Service, BoxedSession, Change<BoxedWrite>)| {
        session.apply(change.write, &Leads(true)).await.unwrap();
        let refusals = settle(&mut session, &mut service, &rig.cluster).await.unwrap().plan.refusals;
        (address(&service) == free, refusals.concat().contains("is in use"))
    };
    let mut outcomes = futures::future::join_all(attachments.into_iter().map(attach)).await;
    outcomes.sort();
    assert_eq!((outcomes, rig.mock.calls("PUT /network").len()), (vec![(false, true), (true, false)], 2));
}

#[tokio::test(start_paused = true)]
async fn one_that_was_taken_for_something_else_since_it_was_read_is_not_deleted() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    web.is_wanted = false;
    let mut session = rig.octavia().await.open();
    let deletion = session.plan(&web, &rig.cluster).await.unwrap().changes.remove(0);
    rig.mock.with(|project| {
        let ip = &mut project.neutron.floating_ips[0];
        ip["port_id"] = "a-server".into();
        ip["revision_number"] = 7.into();
    });
    assert_eq!(session.apply(deletion.write, &Leads(true)).await, Ok(Applied::PlanOutdated));
    rig.delete(&mut web).await;
    assert_eq!((rig.balancers().len(), rig.floating_ips().len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn one_that_is_swapped_for_another_by_hand_is_kept_unless_it_is_released() {
    for (annotations, is_kept) in [(vec![], true), (vec![("keep-floatingip", "false")], false)] {
        let rig = Rig::start("").await;
        let mut web = rig.serve(service("web", &annotations)).await;
        let old = address(&web);
        let new = users_own(&rig);
        rig.mock.with(|project| {
            let ips = &mut project.neutron.floating_ips;
            ips[1]["port_id"] = ips[0]["port_id"].take();
        });
        rig.changes(&mut web).await;
        assert_eq!(address(&web), new);
        rig.delete(&mut web).await;
        assert_eq!(rig.has_floating_ip(&old), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_namespace_that_reserved_an_address_can_release_it() {
    let rig = Rig::start("").await;
    let mut first = rig.serve(service("first", &[("keep-floatingip", "true")])).await;
    let reserved = address(&first);
    rig.delete(&mut first).await;
    for (namespace, is_kept) in [("other", true), ("other", true), ("default", false)] {
        let mut web = service("web", &[("keep-floatingip", "false")]);
        web.namespace = namespace.into();
        web.requested_ip = Some(reserved.clone());
        rig.changes(&mut web).await;
        assert_eq!(address(&web), reserved);
        rig.delete(&mut web).await;
        assert_eq!(rig.has_floating_ip(&reserved), is_kept, "{namespace}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserved_address_that_was_left_comes_back_or_can_be_released() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[("keep-floatingip", "true")])).await;
    let reserved = address(&web);
    for is_internal in ["true", "false"] {
        annotate(&mut web, &[(INTERNAL, is_internal)]);
        rig.changes(&mut web).await;
    }
    assert_eq!((address(&web), rig.floating_ips().len()), (reserved.clone(), 1));

    web.requested_ip = Some(users_own(&rig));
    rig.changes(&mut web).await;
    assert!(address(&web) != reserved && rig.has_floating_ip(&reserved));
    annotate(&mut web, &[("keep-floatingip", "false")]);
    rig.changes(&mut web).await;
    assert!(!rig.has_floating_ip(&reserved));
}

#[tokio::test(start_paused = true)]
async fn a_copied_address_annotation_publishes_nothing_before_a_port_works() {
    let rig = Rig::start("").await;
    rig.reject("10.0.0.");
    let mut web = service("web", &[("load-balancer-address", "192.0.2.9")]);
    rig.failure(&mut web).await;
    assert_eq!((rig.balancers().len(), web.ingress), (1, Vec::new()));
}
