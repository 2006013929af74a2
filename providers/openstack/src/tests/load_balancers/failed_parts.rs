//! Octavia stores a change before it makes it, and calls the load balancer `ACTIVE` even if that fails.

use super::*;

impl Rig {
    fn has_a_part_in_error(&self) -> bool {
        format!("{:?}", self.balancers()).contains("ERROR")
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_fails_inside_octavia_is_sent_again() {
    for settings in ["", "provider-requires-serial-api-calls=true"] {
        for part in ["listener", "pool", "monitor", "member"] {
            let mut rig = Rig::start(&format!("create-monitor=true\n{settings}")).await;
            let mut web = rig.serve(service("web", &[])).await;
            match part {
                "listener" => web.source_ranges = vec!["192.0.2.0/24".into()],
                "pool" => web.has_client_ip_affinity = true,
                "monitor" => annotate(&mut web, &[("health-monitor-delay", "9")]),
                _ => rig.cluster.backends.push(node(3)),
            }
            rig.octavia_with(|it| it.failing_pushes = 1);
            let made = rig.changes(&mut web).await;
            assert!(made.len() == 2 && made[1].contains(part) && !rig.has_a_part_in_error(), "{made:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_keeps_failing_holds_up_no_member_and_is_not_forgotten_for_one() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    web.source_ranges = vec!["192.0.2.0/24".into()];
    rig.cluster.backends.push(node(3));
    rig.octavia_with(|it| it.failing_pushes = 3);
    let octavia = rig.octavia().await;
    let outcome = settle(&mut octavia.clone().open(), &mut web, &rig.cluster).await.unwrap();
    assert_eq!((outcome.errors.len(), rig.members().len(), rig.has_a_part_in_error()), (1, 3, false));
    assert!(outcome.plan.failures.concat().contains("the listener for TCP port 80"), "{outcome:?}");

    let outcome = settle(&mut octavia.open(), &mut web, &rig.cluster).await.unwrap();
    assert_eq!(
        (outcome.made, outcome.plan.is_settled()),
        (vec!["repair the listener for TCP port 80".into()], true)
    );
}

#[tokio::test(start_paused = true)]
async fn a_repair_leaves_off_what_was_switched_off_and_ends_ovns_error() {
    let rig = Rig::start("lb-provider=ovn").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.octavia_with(|it| {
        let balancer = &mut it.balancers[0];
        for part in [&mut balancer.listeners[0], &mut balancer.pools[0].fields] {
            part["provisioning_status"] = "ERROR".into();
            part["admin_state_up"] = false.into();
        }
    });
    rig.changes(&mut web).await;
    assert_eq!([&rig.listener()["admin_state_up"], &rig.pool().fields["admin_state_up"]], [false, false]);
    assert!(!rig.has_a_part_in_error());
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_in_error_that_turns_internal_no_longer_publishes_the_address_that_it_gave_up() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let mut other = rig.serve(guest("guest", 81, &web.annotations[ID])).await;
    rig.octavia_with(|it| it.balancers[0].fields["provisioning_status"] = "ERROR".into());
    annotate(&mut web, &[(INTERNAL, "true")]);
    for service in [&mut web, &mut other] {
        rig.failure(service).await;
        assert_eq!(json!(service.ingress[0].ip), rig.balancers()[0].fields["vip_address"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_not_taken_for_made_while_octavia_is_still_marking_its_members_as_failed() {
    let mut rig = Rig::start("").await;
    let mut web = service("web", &[]);
    let mut session = rig.octavia().await.open();
    settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    rig.cluster.backends.pop();
    let removal = session.plan(&web, &rig.cluster).await.unwrap().changes.remove(0);
    session.apply(removal.write, &ccm_conformance::Leads(true)).await.unwrap();

    let set_status = |status: &str| {
        rig.octavia_with(|it| it.balancers[0].pools[0].members[0]["provisioning_status"] = status.into());
    };
    set_status("PENDING_UPDATE");
    session.wait().await.unwrap();
    assert!(session.plan(&web, &rig.cluster).await.unwrap().pending.is_some());
    set_status("ERROR");
    let made = settle(&mut session, &mut web, &rig.cluster).await.unwrap().made;
    assert_eq!(made, ["set the members for TCP port 80: send them again"]);
}
