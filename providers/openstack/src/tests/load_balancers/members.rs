//! Which address and subnet a member has, what stays of it, and how many go into one request.

use mock_clouds::neutron::{SUBNET, SUBNET_V6};

use super::*;

const SECOND_SUBNET: &str = "22222222-0000-4000-8000-000000000002";

impl Rig {
    fn add_second_subnet(&self) {
        let subnet = json!({"id": SECOND_SUBNET, "network_id": "net-second", "cidr": "10.1.0.0/16"});
        self.mock.with(|project| project.neutron.subnets.push(subnet));
    }
}

#[tokio::test(start_paused = true)]
async fn members_are_in_the_nodes_subnet_wherever_the_vip_is() {
    let rig = Rig::start("").await;
    rig.add_second_subnet();
    let id = rig.octavia_with(|it| it.add(json!({"vip_subnet_id": SECOND_SUBNET})).unwrap().id().to_owned());
    rig.serve(guest("guest", 81, &id)).await;
    rig.serve(service("a", &[("network-id", "net-second")])).await;
    rig.serve(service("b", &[("port-id", "a-port")])).await;
    for balancer in rig.balancers() {
        assert!(balancer.pools[0].members.iter().all(|member| member["subnet_id"] == SUBNET), "{balancer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_subnet_picks_among_a_nodes_addresses_and_a_failed_read_of_it_changes_none() {
    let mut rig = Rig::start(&format!("member-subnet-id={SECOND_SUBNET}")).await;
    rig.add_second_subnet();
    rig.cluster.backends[0].ips.push([10, 1, 0, 1].into());
    let mut web = rig.serve(service("web", &[])).await;
    assert_eq!(rig.members(), ["10.1.0.1:30080", "10.0.0.2:30080"]);

    rig.mock.inject(SECOND_SUBNET, usize::MAX, Reply::new(500, "{}"));
    assert_eq!(rig.settle(&mut web).await.unwrap().made, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_internal_ipv4_service_can_have_an_ipv6_vip() {
    let annotations = [(INTERNAL, "true"), ("subnet-id", SUBNET_V6), ("member-subnet-id", SUBNET)];
    for ranges in [vec!["::/0"], vec!["fd00:1::/64", "10.0.0.0/8"], vec![]] {
        let rig = Rig::start("").await;
        let mut web = service("web", &annotations);
        web.source_ranges = ranges.iter().map(ToString::to_string).collect();
        rig.changes(&mut web).await;
        assert!(address(&web).starts_with("fd00:10::"));
        assert_eq!(rig.listener()["allowed_cidrs"], json!([ranges.first().unwrap_or(&"::/0")]));
        assert_eq!(rig.members(), ["10.0.0.1:30080", "10.0.0.2:30080"]);

        annotate(&mut web, &[(INTERNAL, "false")]);
        let Outcome { made, plan, .. } = rig.settle(&mut web).await.unwrap();
        assert_eq!((made, plan.refusals), (Vec::new(), Vec::new()));
    }
    Rig::start("lb-provider=ovn").await.refuses(&service("web", &annotations), "first IP family").await;
    Rig::start("").await.refuses(&service("web", &annotations[1..]), "first IP family").await;
}

#[tokio::test(start_paused = true)]
async fn what_an_administrator_set_on_a_member_stays() {
    let mut rig = Rig::start("").await;
    rig.add_second_subnet();
    let mut web = service("web", &[]);
    let mut session = rig.octavia().await.open();
    settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    // The session has read the members before this.
    let by_hand = json!({"weight": 0, "backup": true, "admin_state_up": false, "subnet_id": SECOND_SUBNET,
        "monitor_address": "10.0.9.9"});
    for (field, value) in by_hand.as_object().unwrap() {
        rig.octavia_with(|it| it.balancers[0].pools[0].members[0][field] = value.clone());
    }
    for step in ["join", "leave", "monitor port", "node port"] {
        match step {
            "join" => rig.cluster.backends.push(node(3)),
            "leave" => drop(rig.cluster.backends.remove(1)),
            "monitor port" => {
                (web.health_check_node_port, session) = (Some(32000), rig.octavia().await.open())
            }
            _ => (web.ports[0].node_port, session) = (Some(30081), rig.octavia().await.open()),
        }
        assert!(!settle(&mut session, &mut web, &rig.cluster).await.unwrap().made.is_empty());
        for (field, value) in by_hand.as_object().unwrap() {
            let values = rig.of_members(field);
            assert!(values[0] == *value && values[1] != *value, "{step}: {field} {values:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_monitor_port_goes_with_the_policy() {
    let rig = Rig::start("").await;
    let mut web = service("web", &[]);
    web.health_check_node_port = Some(32000);
    rig.changes(&mut web).await;
    web.health_check_node_port = None;
    rig.changes(&mut web).await;
    assert_eq!(rig.of_members("monitor_port"), [Value::Null, Value::Null]);
}

#[tokio::test(start_paused = true)]
async fn no_request_is_larger_than_octavia_takes() {
    let mut rig = Rig::start("").await;
    rig.cluster.backends = (1..=1000).map(node).collect();
    let mut web = rig.serve(service("web", &[])).await;
    assert_eq!((rig.members().len(), rig.mock.calls("POST /load").len()), (1000, 1));

    for (step, writes) in [("join", 1), ("leave", 3), ("node port", 2), ("shrink", 1)] {
        match step {
            "join" => rig.cluster.backends.push(node(1001)),
            "leave" => drop(rig.cluster.backends.drain(..3)),
            "node port" => web.ports[0].node_port = Some(30081),
            _ => rig.cluster.backends.truncate(500),
        }
        rig.mock.take_count();
        assert_eq!(rig.changes(&mut web).await.len(), writes, "{step}");
        assert_eq!(
            rig.mock.calls("PUT /load").len() + rig.mock.calls("DELETE /load").len(),
            writes,
            "{step}"
        );
        let mut members = rig.members();
        let member = |node: &Backend| format!("{}:{}", node.ips[0], web.ports[0].node_port.unwrap());
        let mut wanted: Vec<_> = rig.cluster.backends.iter().map(member).collect();
        members.sort();
        wanted.sort();
        assert_eq!(members, wanted, "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_ports_on_a_hundred_nodes_are_made_without_members_and_then_filled() {
    let mut rig = Rig::start("").await;
    rig.cluster.backends = (1..=100).map(node).collect();
    let mut web = service("web", &[]);
    web.ports = (0..10).map(|number| Port::new(Protocol::Tcp, 80 + number, Some(30080 + number))).collect();
    rig.changes(&mut web).await;
    let sizes: Vec<_> = rig.balancers()[0].pools.iter().map(|pool| pool.members.len()).collect();
    assert_eq!((sizes, rig.mock.calls("POST /load").len()), (vec![100; 10], 1));
}
