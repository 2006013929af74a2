//! Which nodes join, which drain, and which go on serving.

use super::*;

const SERIAL: &str = "provider-requires-serial-api-calls=true";

impl Rig {
    pub fn exclude(&mut self, number: u32) -> &mut Backend {
        self.cluster.backends.retain(|other| other.name != node(number).name);
        self.cluster.excluded.push_mut(node(number))
    }

    fn include(&mut self, number: u32) {
        self.cluster.excluded.retain(|other| other.name != node(number).name);
        self.cluster.backends.push(node(number));
    }

    /// Of the first pool: each node's number, with `w` and any weight but 1, and `off` if it is switched off.
    fn shares(&self) -> String {
        let show = |member: &Value| {
            let mut text = member["address"].as_str().unwrap().replace("10.0.0.", "");
            if member["weight"].as_u64().is_some_and(|weight| weight != 1) {
                text += &format!("w{}", member["weight"]);
            }
            if member["admin_state_up"] == false {
                text += "off";
            }
            text
        };
        let mut shares: Vec<_> = self.pool().members.iter().map(show).collect();
        shares.sort();
        shares.join(" ")
    }

    fn set_by_hand(&self, field: &str, value: Value) {
        self.octavia_with(|it| it.balancers[0].pools[0].members[0][field] = value);
    }

    fn ports_with_the_group(&self) -> usize {
        self.mock.with(|project| {
            project.neutron.ports.values().filter(|port| port["security_groups"][1].is_string()).count()
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_names_the_members_that_are_to_serve_first() {
    let mut rig = Rig::start("lb-provider=ovn\ncreate-monitor=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.exclude(2);
    rig.changes(&mut web).await;

    rig.include(2);
    rig.exclude(1);
    rig.changes(&mut web).await;
    let batch: Value = serde_json::from_str(&rig.mock.calls("PUT /load").pop().unwrap().body).unwrap();
    let members = batch["members"].as_array().unwrap();
    let addresses: Vec<_> = members.iter().map(|member| &member["address"]).collect();
    assert_eq!(addresses, ["10.0.0.2", "10.0.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_keeps_its_member_and_its_group_until_its_time_is_over() {
    for (settings, draining) in [("", "1w0 2"), (SERIAL, "1w0 2"), ("lb-provider=ovn", "1off 2")] {
        let mut rig = Rig::start(&format!("manage-security-groups=true\n{settings}")).await;
        let mut web = rig.serve(service("web", &[])).await;
        rig.exclude(1);
        let changes = rig.changes(&mut web).await;
        assert!(changes.len() == 1 && changes[0].contains("drain"), "{changes:?}");
        assert_eq!((rig.shares().as_str(), rig.ports_with_the_group()), (draining, 2));
        assert_eq!(rig.changes(&mut web).await, [""; 0]);

        rig.include(1);
        rig.changes(&mut web).await;
        assert_eq!((rig.shares().as_str(), &rig.of_members("tags")[0]), ("1 2", &json!([])));

        rig.exclude(1).has_drain_timed_out = true;
        rig.changes(&mut web).await;
        assert_eq!((rig.shares().as_str(), rig.ports_with_the_group()), ("2", 1));
    }
}

#[tokio::test(start_paused = true)]
async fn draining_changes_nothing_that_an_administrator_set() {
    let cases = [
        (json!({"weight": 5}), "1w5off 2", "1w5 2"),
        (json!({"weight": 0}), "1w0off 2", "1w0 2"),
        (json!({"admin_state_up": false}), "1w0off 2", "1off 2"),
        (json!({"weight": 5, "admin_state_up": false}), "1w5off 2", "1w5off 2"),
    ];
    for settings in ["", SERIAL] {
        for (by_hand, draining, back) in &cases {
            let mut rig = Rig::start(settings).await;
            let mut web = rig.serve(service("web", &[])).await;
            rig.set_by_hand("tags", json!(["mine"]));
            for (field, value) in by_hand.as_object().unwrap() {
                rig.set_by_hand(field, value.clone());
            }
            rig.exclude(1);
            rig.changes(&mut web).await;
            assert_eq!(rig.shares(), *draining);
            rig.include(1);
            rig.changes(&mut web).await;
            assert_eq!((rig.shares().as_str(), &rig.of_members("tags")[0]), (*back, &json!(["mine"])));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_weight_that_is_set_during_the_draining_stays() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.exclude(1);
    rig.changes(&mut web).await;
    rig.set_by_hand("weight", json!(3));
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    rig.include(1);
    rig.changes(&mut web).await;
    assert_eq!(rig.shares(), "1w3 2");
}

#[tokio::test(start_paused = true)]
async fn the_last_nodes_serve_until_another_is_ready() {
    for settings in ["", SERIAL] {
        let mut rig = Rig::start(settings).await;
        let mut web = rig.serve(service("web", &[])).await;
        rig.exclude(1);
        rig.changes(&mut web).await;

        // The other machine goes off.
        rig.cluster.backends.clear();
        rig.cluster.excluded[0].has_drain_timed_out = true;
        rig.warns(&mut web, "go on serving").await;
        assert_eq!(rig.shares(), "1");

        rig.include(3);
        rig.cluster.backends[0].is_ready = false;
        assert_eq!(rig.changes(&mut web).await, [""; 0]);
        rig.cluster.backends[0].is_ready = true;
        rig.changes(&mut web).await;
        assert_eq!(rig.shares(), "3");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_joins_once_it_is_ready_and_then_stays_and_an_excluded_one_never_joins() {
    let mut rig = Rig::start("").await;
    rig.exclude(3);
    rig.cluster.backends[1].is_ready = false;
    let mut web = rig.serve(service("web", &[])).await;
    assert_eq!(rig.shares(), "1");
    for is_ready in [true, false] {
        rig.cluster.backends[1].is_ready = is_ready;
        rig.changes(&mut web).await;
        assert_eq!(rig.shares(), "1 2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_drained_member_serves_again_only_once_its_node_is_ready() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.exclude(1);
    rig.changes(&mut web).await;

    let mut replacement = rig.cluster.excluded.remove(0);
    replacement.is_ready = false;
    rig.cluster.backends.insert(0, replacement);
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    rig.cluster.backends[0].is_ready = true;
    rig.changes(&mut web).await;
    assert_eq!(rig.shares(), "1 2");
}

#[tokio::test(start_paused = true)]
async fn under_policy_local_a_node_serves_while_it_may_hold_the_only_pod() {
    let cases = [(true, false, "1 2"), (true, true, "1 2"), (false, false, "1 2"), (false, true, "2")];
    for (is_being_removed, has_drain_timed_out, shares) in cases {
        let mut rig = Rig::start("").await;
        let mut web = service("web", &[]);
        web.health_check_node_port = Some(32000);
        rig.changes(&mut web).await;
        let node = rig.exclude(1);
        node.is_being_removed = is_being_removed;
        node.has_drain_timed_out = has_drain_timed_out;
        rig.changes(&mut web).await;
        assert_eq!(rig.shares(), shares);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_goes_on_draining_when_the_node_port_changes() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.exclude(1);
    rig.changes(&mut web).await;
    web.ports[0].node_port = Some(30081);
    rig.changes(&mut web).await;
    assert_eq!(rig.shares(), "1w0 2");
    rig.include(1);
    rig.changes(&mut web).await;
    assert_eq!(rig.shares(), "1 2");
}
