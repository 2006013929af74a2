//! What cannot be honoured is refused before anything is written.

use super::*;

#[tokio::test]
async fn each_bad_annotation_is_named() {
    let rig = Rig::start("").await;
    let unknown = "22222222-0000-4000-8000-000000000000";
    for (annotation, text) in [
        (("x-forwarded-for", "yes"), "x-forwarded-for must be true or false"),
        (("timeout-client-data", "5s"), "timeout-client-data must be a whole number"),
        (("proxy-protocol", "v3"), "must be one of true, false, v1, v2"),
        (("lb-method", "RANDOM"), "must be one of ROUND_ROBIN"),
        (("class", "none"), "no [LoadBalancerClass]"),
        (("floating-subnet", "~("), "is no regular expression"),
        (("proxy-protcol", "true"), "proxy-protcol is not supported"),
        (("subnet-id", "../ports"), "there is no subnet"),
        (("member-subnet-id", mock_clouds::neutron::SUBNET_V6), "not of the Service's first IP family"),
        (("load-balancer-id", ".."), "there is no load balancer"),
        (("default-tls-container-ref", "http://127.0.0.1:1/x"), "does not end in containers/ID"),
        (("default-tls-container-ref", &format!("containers/{unknown}")), "cannot be read"),
    ] {
        rig.refuses(&service("web", &[annotation]), text).await;
    }
    rig.refuses(
        &service("web", &[("proxy-protocol", "v1"), ("x-forwarded-for", "true")]),
        "cannot both be on",
    )
    .await;
}

#[tokio::test]
async fn a_bad_spec_leaves_a_working_load_balancer_as_it_is_and_does_not_block_its_deletion() {
    let rig = Rig::start("").await;
    let web = rig.serve(service("web", &[("proxy-protocol", "true")])).await;
    let edits: [(fn(&mut Service), _); 5] = [
        (|web| web.source_ranges = vec!["10.0.0.0/8".into(), "10.0.0.1".into()], "is not a CIDR"),
        (|web| web.source_ranges = vec!["fd00::/8".into()], "no source range is of"),
        (|web| web.requested_ip = Some("soon".into()), "loadBalancerIP"),
        (|web| web.ports[0].node_port = None, "has no nodePort"),
        (|web| web.ports[0].protocol = Protocol::Udp, "UDP port 80 cannot have proxy-protocol"),
    ];
    let mut broken = web.clone();
    for (edit, text) in edits {
        broken = web.clone();
        edit(&mut broken);
        rig.refuses(&broken, text).await;
    }
    rig.delete(&mut broken).await;
    rig.assert_empty();
}

#[tokio::test]
async fn ovn_refuses_what_it_lacks_and_source_ranges_never_give_an_open_load_balancer() {
    let mut rig = Rig::start("lb-provider=ovn").await;
    for annotation in [
        ("proxy-protocol", "true"),
        ("x-forwarded-for", "true"),
        ("timeout-member-data", "1"),
        ("connection-limit", "1"),
        ("flavor-id", "big"),
        ("availability-zone", "az-a"),
        ("lb-method", "ROUND_ROBIN"),
    ] {
        rig.refuses(&service("web", &[annotation]), "OVN does not support").await;
    }
    let mut web = service("web", &[]);
    web.source_ranges.push("192.0.2.0/24".into());
    rig.refuses(&web, "only with manage-security-groups=true").await;

    rig.settings.push_str("\nmanage-security-groups=true");
    let unguarded = json!({"port_security_enabled": false});
    rig.mock.with(|project| project.neutron.ports.insert("port-10.0.0.2".into(), unguarded));
    rig.refuses(&web, "port security is off for 10.0.0.2").await;

    // OVN takes no monitor port, and a second pass must not keep asking for one.
    (web.source_ranges, web.health_check_node_port) = (Vec::new(), Some(32000));
    rig.changes(&mut web).await;
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    assert_eq!(rig.balancers()[0].pools[0].monitor.as_ref().unwrap()["type"], "TCP");
}

#[tokio::test]
async fn mistakes_in_the_section_count_only_under_the_flag() {
    let mut rig =
        Rig::start("lb-method=RANDOM\nmonitor-delay=5\nlb-version=v1\nmax-shared-lb=-1\nfloating-subnet=~(")
            .await;
    assert!(rig.build(None).await.unwrap().is_none());
    let problems = rig.build(Some("kubernetes")).await.err().unwrap().to_string();
    assert_eq!(problems.lines().count(), 5, "{problems}");
    rig.settings = "enabled=false".into();
    assert!(rig.build(Some("kubernetes")).await.unwrap().is_none());
}
