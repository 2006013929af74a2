//! What is said of a load balancer that is made, and does not work.

use std::collections::HashSet;

use ccm_provider::load_balancer::Health;

use super::*;

const MONITORS: &str = "create-monitor=true";

type Fault = fn(&mut Balancer);

fn fail_probes(balancer: &mut Balancer, members: usize) {
    for member in &mut balancer.pools[0].members[..members] {
        member["operating_status"] = "ERROR".into();
    }
}

impl Rig {
    /// Expects the controller to leave everything as it is.
    async fn health(&self, service: &Service) -> Health {
        let outcome = self.settle(&mut service.clone()).await.unwrap();
        assert_eq!(outcome.made, [""; 0]);
        outcome.plan.health
    }
}

#[tokio::test(start_paused = true)]
async fn each_part_that_is_off_or_down_is_named_and_left_as_it_is() {
    let rig = Rig::start(MONITORS).await;
    let web = rig.serve(service("web", &[])).await;
    let healthy = rig.balancers();
    let faults: [(Fault, &str); 13] = [
        (|_| {}, "Healthy"),
        (|b| b.fields["operating_status"] = "OFFLINE".into(), "Healthy"),
        (|b| b.pools[0].members[0]["weight"] = 0.into(), "Healthy"),
        (|b| b.fields["admin_state_up"] = false.into(), "Down(\"the load balancer has been switched off"),
        (
            |b| b.fields["operating_status"] = "ERROR".into(),
            "Down(\"the operating status of the load balancer",
        ),
        (|b| b.listeners[0]["admin_state_up"] = false.into(), "Down(\"TCP port 80: its listener has been"),
        (|b| b.listeners[0]["operating_status"] = "ERROR".into(), "Down(\"TCP port 80: the operating status"),
        (|b| b.pools[0].fields["admin_state_up"] = false.into(), "Down(\"TCP port 80: its pool has been"),
        (|b| fail_probes(b, 2), "Down(\"TCP port 80: no member answers"),
        (
            |b| fail_probes(b, 1),
            "Degraded(\"TCP port 80: its monitor gets no answer from 1 of 2 members: cluster-worker-1",
        ),
        (
            |b| b.pools[0].members[1]["admin_state_up"] = false.into(),
            "Degraded(\"TCP port 80: the member cluster-worker-2 at 10.0.0.2 has been",
        ),
        (
            |b| b.listeners[0]["operating_status"] = "DEGRADED".into(),
            "Degraded(\"TCP port 80: its listener has reached",
        ),
        (
            |b| b.pools[0].monitor.as_mut().unwrap()["admin_state_up"] = false.into(),
            "Degraded(\"TCP port 80: its monitor has been switched off",
        ),
    ];
    for (fault, expected) in faults {
        rig.octavia_with(|octavia| {
            octavia.balancers.clone_from(&healthy);
            fault(&mut octavia.balancers[0]);
        });
        let health = format!("{:?}", rig.health(&web).await);
        assert!(health.starts_with(expected), "{expected}: {health}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_policy_local_one_member_that_answers_is_enough() {
    let rig = Rig::start("").await;
    let mut web = service("web", &[]);
    web.health_check_node_port = Some(32000);
    let web = rig.serve(web).await;
    rig.octavia_with(|octavia| {
        fail_probes(&mut octavia.balancers[0], 1);
        octavia.balancers[0].fields["operating_status"] = "DEGRADED".into();
    });
    assert_eq!(rig.health(&web).await, Health::Healthy);
    rig.octavia_with(|octavia| fail_probes(&mut octavia.balancers[0], 2));
    assert!(matches!(rig.health(&web).await, Health::Down(why) if why.contains("ready pod")));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_drains_and_a_guest_that_is_down_leave_a_service_healthy() {
    let mut rig = Rig::start("create-monitor=true\nlb-provider=ovn").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.cluster.excluded.push(rig.cluster.backends.remove(0));
    rig.changes(&mut web).await;
    assert_eq!(rig.of_members("admin_state_up")[0], false);
    let guest = rig.serve(guest("guest", 81, &web.annotations[ID])).await;
    rig.octavia_with(|octavia| {
        octavia.balancers[0].fields["operating_status"] = "ERROR".into();
        octavia.balancers[0].pools[1].members[0]["operating_status"] = "ERROR".into();
    });
    assert_eq!(rig.health(&web).await, Health::Healthy);
    assert!(matches!(rig.health(&guest).await, Health::Down(_)));
}

#[tokio::test(start_paused = true)]
async fn the_poll_names_a_service_once_as_a_fault_begins_and_once_as_it_ends() {
    let rig = Rig::start("").await;
    let web = rig.serve(service("web", &[])).await;
    rig.serve(service("other", &[])).await;
    let healthy = rig.balancers();
    let octavia = rig.octavia().await;
    let named = HashSet::from([web.uid]);
    let faults: [Fault; 4] = [
        |balancer| balancer.pools[0].fields["admin_state_up"] = false.into(),
        |balancer| balancer.fields["operating_status"] = "DEGRADED".into(),
        |balancer| balancer.fields["admin_state_up"] = false.into(),
        |balancer| balancer.listeners[0]["admin_state_up"] = false.into(),
    ];
    for ignores_filters in [false, true] {
        rig.octavia_with(|octavia| octavia.ignores_filters = ignores_filters);
        for fault in faults {
            rig.octavia_with(|octavia| fault(&mut octavia.balancers[0]));
            assert_eq!(octavia.changed_services().await.unwrap(), named);
            rig.mock.take_count();
            assert_eq!(octavia.changed_services().await.unwrap(), HashSet::new());
            assert_eq!(rig.mock.take_count(), 3);
            rig.octavia_with(|octavia| octavia.balancers.clone_from(&healthy));
            assert_eq!(octavia.changed_services().await.unwrap(), named);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_description_has_the_members_that_are_down_first() {
    let rig = Rig::start(MONITORS).await;
    let web = rig.serve(service("web", &[])).await;
    rig.octavia_with(|octavia| octavia.balancers[0].pools[0].members[1]["operating_status"] = "ERROR".into());
    let mut session = rig.octavia().await.open();
    session.plan(&web, &rig.cluster).await.unwrap();
    let description = session.describe().await.unwrap().unwrap();
    assert_eq!(description.id, web.annotations[ID]);
    assert_eq!(description.addresses[0].to_string(), address(&web));
    let first = &description.listeners[0].members[0];
    assert_eq!([&first.name, &first.status], ["cluster-worker-2", "ERROR"]);
}

#[tokio::test(start_paused = true)]
async fn members_that_ovn_leaves_offline_are_sent_again_once_their_listener_is_back_on() {
    let rig = Rig::start("create-monitor=true\nlb-provider=ovn").await;
    let mut web = rig.serve(service("web", &[])).await;
    let take_offline = |member: usize| {
        rig.octavia_with(|it| {
            it.balancers[0].pools[0].members[member]["operating_status"] = "OFFLINE".into()
        });
    };
    let switch =
        |is_on: bool| rig.octavia_with(|it| it.balancers[0].listeners[0]["admin_state_up"] = is_on.into());
    take_offline(0);
    take_offline(1);
    switch(false);
    assert_eq!(rig.changes(&mut web).await, [""; 0]);

    switch(true);
    let plan = rig.octavia().await.open().plan(&web, &rig.cluster).await.unwrap();
    assert!(matches!(plan.health, Health::Down(_)));
    assert_eq!(rig.changes(&mut web).await.len(), 1);
    assert_eq!(rig.health(&web).await, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_switched_off_is_named_beside_one_that_is_dead() {
    let rig = Rig::start(MONITORS).await;
    let web = rig.serve(service("web", &[])).await;
    rig.octavia_with(|octavia| {
        fail_probes(&mut octavia.balancers[0], 1);
        octavia.balancers[0].pools[0].members[1]["admin_state_up"] = false.into();
    });
    let pool = rig.pool();
    let [pool, member] = [&pool.fields["id"], &pool.members[1]["id"]].map(|id| id.as_str().unwrap());
    let Health::Down(why) = rig.health(&web).await else { panic!() };
    assert!(
        why.contains("no member answers") && why.contains(&format!("member set --enable {pool} {member}`")),
        "{why}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_is_pending_is_named_and_its_load_balancer_shown_as_active() {
    let rig = Rig::start("lb-provider=ovn").await;
    let web = rig.serve(service("web", &[])).await;
    rig.octavia_with(|it| it.balancers[0].listeners[0]["provisioning_status"] = "PENDING_UPDATE".into());
    let mut session = rig.octavia().await.open();
    let pending = session.plan(&web, &rig.cluster).await.unwrap().pending.unwrap();
    assert!(pending.starts_with("the listener"), "{pending}");
    assert_eq!(session.describe().await.unwrap().unwrap().status, "ACTIVE, ONLINE");
}
