use super::*;
use crate::identity::label_value;

fn many_networks() -> Server {
    let trunk =
        Port { subports: vec![Port::new("vlan", &["10.4.0.1"])], ..Port::new("storage", &["10.2.0.1"]) };
    let floating =
        Port { floating_ip: Some("203.0.113.1".into()), ..Port::new("cluster", &["10.1.0.1", "fd00::1"]) };
    let fields = json!({"accessIPv4": "203.0.113.9", "metadata": {"hostname": "web"}});
    Server {
        ports: vec![trunk, floating, Port::new("provider", &["198.51.100.1"])],
        fields,
        ..Server::numbered(1)
    }
}

/// An external IP is marked with `^`.
fn listed(instance: &Instance) -> String {
    let text = instance.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    text.replace("InternalIP ", "").replace("ExternalIP ", "^").replace("Hostname ", "")
}

#[tokio::test]
async fn addresses_follow_the_networking_section() {
    let mock = start([many_networks()]).await;
    for (settings, expected) in [
        ("", "10.2.0.1 10.1.0.1 fd00::1 198.51.100.1 ^203.0.113.9 web ^203.0.113.1 10.4.0.1"),
        ("ipv6-support-disabled", "10.2.0.1 10.1.0.1 198.51.100.1 ^203.0.113.9 web ^203.0.113.1 10.4.0.1"),
        ("internal-network-name=cluster", "10.1.0.1 fd00::1 ^203.0.113.9 web ^203.0.113.1"),
        (
            "internal-network-name=cluster\ninternal-network-name=vlan\npublic-network-name=provider",
            "10.1.0.1 fd00::1 ^203.0.113.9 web ^203.0.113.1 ^198.51.100.1 10.4.0.1",
        ),
        (
            "address-sort-order=fd00::/8, nonsense 10.0.0.0/8",
            "fd00::1 10.1.0.1 10.2.0.1 10.4.0.1 198.51.100.1 ^203.0.113.9 web ^203.0.113.1",
        ),
    ] {
        let provider = provider_with(&mock, &format!("{USER}\n[Networking]\n{settings}")).await;
        assert_eq!(listed(&found(&*provider, by_id(1)).await), expected, "{settings}");
    }

    let plain = start([Server::numbered(1)]).await;
    let mistyped =
        provider_with(&plain, &format!("{USER}\n[Networking]\ninternal-network-name=privat")).await;
    assert!(failure(&*mistyped, by_id(1)).await.contains(r#"is ["privat"], but the networks of server"#));
    let mut initialized = by_id(1);
    initialized.initialized = true;
    assert!(found(&*mistyped, initialized).await.address_problem.unwrap().contains("privat"));
}

#[tokio::test]
async fn only_a_setting_changes_the_order() {
    let mock = start([many_networks()]).await;
    let provider = provider(&mock).await;
    let mut query = by_id(1);
    (query.initialized, query.addresses) = (true, found(&*provider, by_id(1)).await.addresses);
    mock.with(|project| {
        let ports = &mut project.servers[0].ports;
        ports[0].is_down = true;
        ports[1].fixed_ips.reverse();
        ports.reverse();
    });
    assert_ne!(found(&*provider, by_id(1)).await.addresses, query.addresses);
    assert_eq!(found(&*provider, query.clone()).await.addresses, query.addresses);

    let sorted = provider_with(&mock, &format!("{USER}\n[Networking]\naddress-sort-order=10.1.0.0/16")).await;
    assert!(listed(&found(&*sorted, query).await).starts_with("10.1.0.1 10.2.0.1 fd00::1"));
}

#[test]
fn zone_names_become_the_label_values_that_cinder_csi_writes() {
    let long = format!("{}.tail", "a".repeat(62));
    for (name, value) in [
        ("az-a", "az-a"),
        ("Zürich Süd", "Z-rich-S-d"),
        (" _a & b:- ", "a-b"),
        ("a- b", "a--b"),
        (&long, &long[..62]),
    ] {
        assert_eq!(label_value(name).unwrap(), value);
    }
    assert_eq!((label_value(""), label_value("東京")), (None, None));
}

#[tokio::test]
async fn no_flavor_blocks_a_node_and_an_empty_zone_erases_nothing() {
    for (flavor, has_2_47, joining, initialized) in [
        ("small", false, "m1.small", Some("m1.small")),
        ("spaced", true, "spaced", Some("spaced")),
        ("retired", true, "m1.retired", Some("m1.retired")),
        ("retired", false, "retired", None),
    ] {
        let fields = json!({"flavor": {"id": flavor}, "OS-EXT-AZ:availability_zone": ""});
        let mock = start([Server { fields, ..Server::numbered(1) }]).await;
        mock.with(|project| project.has_microversion_2_47 = has_2_47);
        let provider = provider(&mock).await;
        let mut query = by_id(1);
        let instance = found(&*provider, query.clone()).await;
        assert_eq!((instance.instance_type.as_deref(), instance.zone), (Some(joining), None));
        query.initialized = true;
        assert_eq!(found(&*provider, query).await.instance_type.as_deref(), initialized);
        assert_eq!(mock.calls("/flavors/").len(), 1);
    }
}

#[tokio::test]
async fn a_server_from_a_cell_that_is_down_fails_no_list() {
    let mock = start((1..=6).map(Server::numbered)).await;
    mock.with(|project| {
        project.servers[0].fields = json!({"status": "UNKNOWN", "addresses": null, "flavor": "", "metadata": null, "accessIPv4": null});
    });
    let answers = outlines(&*provider(&mock).await, &[1, 2, 3, 4, 5, 6].map(by_id)).await;
    assert_eq!(answers, ["UNKNOWN", "running", "running", "running", "running", "running"]);
}
