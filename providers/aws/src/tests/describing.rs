use mock_clouds::{Reply, ec2::Interface};

use super::*;

const NAMES: &str =
    "InternalDNS ip-10-0-0-1.ec2.internal, Hostname ip-10-0-0-1.ec2.internal, ExternalDNS public.example";

fn many_interfaces() -> Instance {
    let strings = |ips: &[&str]| ips.iter().map(|&ip| ip.to_owned()).collect();
    let interface = |device, status, v4: &[&str], v6: &[&str]| Interface {
        device,
        status,
        ipv4: strings(v4),
        ipv6: strings(v6),
    };
    let interfaces = vec![
        interface(1, "in-use", &["10.0.1.1"], &["fd00::11"]),
        interface(2, "detaching", &["10.0.2.1"], &["fd00::21"]),
        interface(0, "in-use", &["10.0.0.3", "10.0.0.2", "10.0.0.1"], &["fd00::1", "fd00::2"]),
    ];
    Instance { interfaces, public_ip: "192.0.2.1".into(), ..Instance::numbered(1) }
}

fn listed(instance: &ccm_provider::Instance) -> String {
    instance
        .addresses
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ")
        .replace("InternalIP ", "")
}

#[tokio::test]
async fn addresses_follow_the_families_in_device_order() {
    let mock = start([many_interfaces()]).await;
    let v4 = format!("10.0.0.1, 10.0.0.3, 10.0.0.2, 10.0.1.1, ExternalIP 192.0.2.1, {NAMES}");
    for (families, expected) in [
        ("", v4.clone()),
        ("NodeIPFamilies=ipv4\nNodeIPFamilies=ipv6", format!("{v4}, fd00::1, fd00::11")),
        ("NodeIPFamilies=IPv6, ipv4", format!("fd00::1, fd00::11, {v4}")),
        ("NodeIPFamilies=ipv6", format!("fd00::1, fd00::11, {NAMES}")),
    ] {
        let provider = provider(&mock, &format!("{IN_CLUSTER}\n{families}")).await;
        assert_eq!(listed(&found(&*provider, by_id(1)).await), expected, "{families}");
    }

    let mut dual_stack = by_id(1);
    dual_stack.requested_ips = ["fd00:0::2", "10.0.0.1", "10.9.9.9"].map(|ip| ip.parse().unwrap()).into();
    assert_eq!(
        listed(&found(&*provider(&mock, IN_CLUSTER).await, dual_stack).await),
        format!("{v4}, fd00::2")
    );
}

#[tokio::test]
async fn the_order_of_a_reply_moves_no_address() {
    let mock = start([many_interfaces()]).await;
    let provider = provider(&mock, &format!("{IN_CLUSTER}\nNodeIPFamilies=ipv6,ipv4")).await;
    let mut query = by_id(1);
    (query.initialized, query.addresses) = (true, found(&*provider, by_id(1)).await.addresses);
    // As the Go controller may have left them.
    query.addresses.swap(0, 1);
    mock.with(|ec2| {
        let interfaces = &mut ec2.instances[0].interfaces;
        interfaces.reverse();
        interfaces[0].ipv4.swap(0, 1);
        interfaces[0].ipv6.reverse();
    });
    assert_eq!(found(&*provider, query.clone()).await.addresses, query.addresses);
}

#[tokio::test]
async fn only_terminated_means_gone() {
    let mock = start([Instance::numbered(1)]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for (state, reason, expected) in [
        ("pending", "", "pending"),
        ("running", "", "running"),
        ("stopping", "", "stopping"),
        ("stopped", "Client.UserInitiatedShutdown", "stopped"),
        ("stopped", "Client.UserInitiatedHibernate", "suspended"),
        ("shutting-down", "", "terminating"),
        ("newly-invented", "", "newly-invented"),
        ("terminated", "", "terminated"),
    ] {
        mock.with(|ec2| {
            (ec2.instances[0].state, ec2.instances[0].state_reason) = (state.into(), reason.into())
        });
        assert_eq!(outlines(&*provider, &[by_id(1)]).await, [expected]);
    }

    let stateless = "<instancesSet><item><instanceId>i-00000000000000001</instanceId></item></instancesSet>";
    let reply = format!(
        "<DescribeInstancesResponse><reservationSet><item>{stateless}</item></reservationSet></DescribeInstancesResponse>"
    );
    mock.inject("DescribeInstances", 1, Reply::new(200, reply));
    assert_eq!(outlines(&*provider, &[by_id(1)]).await, ["in no stated state"]);
}

fn accelerated(number: u32) -> Instance {
    let network_nodes = vec!["nn-top".into(), format!("nn-{number}")];
    Instance { instance_type: "p5.48xlarge".into(), network_nodes, ..Instance::numbered(number) }
}

#[tokio::test]
async fn topology_labels_are_batched_and_paged() {
    let mock = start((1..=150).map(accelerated)).await;
    let answers = provider(&mock, IN_CLUSTER).await.lookup(&(1..=150).map(by_id).collect::<Vec<_>>()).await;
    for (number, answer) in (1..).zip(answers) {
        let Answer::Found(instance) = answer else { panic!("{answer:?}") };
        let labels: Vec<_> = instance.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let expected =
            ["zone-id=use1-az4", "network-node-layer-1=nn-top", &format!("network-node-layer-2=nn-{number}")];
        assert_eq!(labels, expected.map(|label| format!("topology.k8s.aws/{label}")));
        assert_eq!(
            [instance.instance_type, instance.zone, instance.region].map(Option::unwrap),
            ["p5.48xlarge", "us-east-1a", "us-east-1"]
        );
    }
    assert_eq!(mock.calls("Topology").len(), 5 + 3);
}

#[tokio::test]
async fn a_missing_permission_costs_labels_and_a_fault_holds_only_types_that_need_them() {
    let mock = start([Instance::numbered(1), accelerated(2)]).await;
    mock.inject("Topology", usize::MAX, ec2::error(500, "InternalError"));
    assert_eq!(
        outlines(&*provider(&mock, IN_CLUSTER).await, &[by_id(1), by_id(2)]).await,
        ["running", "failed"]
    );
    let held = provider(&mock, IN_CLUSTER).await.lookup(&[by_id(2)]).await;
    assert!(held[0].to_string().contains("SupportedTopologyInstanceTypePattern"), "{held:?}");

    mock.heal();
    mock.take_count();
    for action in ["Topology", "AvailabilityZones"] {
        mock.inject(action, usize::MAX, ec2::error(403, "UnauthorizedOperation"));
    }
    let provider = provider(&mock, IN_CLUSTER).await;
    for number in [2, 1, 2] {
        assert_eq!(found(&*provider, by_id(number)).await.labels, []);
    }
    assert_eq!(mock.take_count(), 3 + 2, "each denied call is made once");
}

#[tokio::test]
async fn an_instance_that_can_hibernate_is_suspended_unless_ec2_says_that_it_shut_down() {
    let mock = start([Instance { state: "stopped".into(), ..Instance::numbered(1) }]).await;
    let provider = provider(&mock, IN_CLUSTER).await;
    for (can_hibernate, reason, expected) in [
        (true, "Server.SpotInstanceShutdown", "suspended"),
        (true, "", "suspended"),
        (true, "Client.UserInitiatedShutdown", "stopped"),
        (true, "Client.InstanceInitiatedShutdown", "stopped"),
        (false, "Server.SpotInstanceShutdown", "stopped"),
    ] {
        mock.with(|ec2| {
            (ec2.instances[0].can_hibernate, ec2.instances[0].state_reason) = (can_hibernate, reason.into())
        });
        assert_eq!(outlines(&*provider, &[by_id(1)]).await, [expected], "{reason}");
    }
}
