//! What cannot be honoured is refused before it is sent, and costs only its own setting.

use ccm_provider::load_balancer::Oversized;

use super::*;

const UNKNOWN: &str = "22222222-0000-4000-8000-000000000000";

/// Each gives the Service the default of one setting.
const HARMLESS: [(&str, &str, &str); 21] = [
    ("x0", "1", "x0 is unknown, so"),
    ("node-selector", "n!=n1", "must be a list of key=value or key"),
    ("health-monitor-max-retry", "3", "did you mean loadbalancer.openstack.org/health-monitor-max-retries?"),
    ("proxy-protcol", "true", "did you mean loadbalancer.openstack.org/proxy-protocol?"),
    ("loadbalancer.openstack.com/hostname", "a", "did you mean loadbalancer.openstack.org/hostname?"),
    ("floating-ip", "203.0.113.9", "did you mean the field spec.loadBalancerIP?"),
    ("loadBalancerIP", "203.0.113.9", "did you mean the field spec.loadBalancerIP?"),
    ("internal", "false", "did you mean service.beta.kubernetes.io/openstack-internal-load-balancer?"),
    (INTERNAL, "False", "must be true or false"),
    ("health-monitor-delay", "5s", "health-monitor-delay must be a whole number"),
    ("health-monitor-max-retries", "11", "from 1 to 10"),
    ("health-monitor-max-retries-down", "0", "from 1 to 10"),
    ("enable-health-monitor", "yes", "must be true or false"),
    ("connection-limit", "-5", "from -1 to"),
    ("timeout-client-data", "2073600001", "from 0 to 2073600000"),
    ("hostname", "Web.Example.com", "a DNS name in lower case"),
    ("x-forwarded-for", "yes", "x-forwarded-for must be true or false"),
    ("proxy-protocol", "v3", "must be one of true, false, v1, v2"),
    ("lb-method", "RANDOM", "must be one of ROUND_ROBIN"),
    ("lb-method", "SOURCE_IP_PORT", "amphora does not support"),
    ("member-subnet-id", mock_clouds::neutron::SUBNET_V6, "not of the Service's first IP family"),
];

/// Each plainly asks for less exposure.
const PROTECTIVE: [(&str, &str, &str); 11] = [
    ("loadBalancer.OpenStack.org/internal-lb", "true", "openstack-internal-load-balancer?"),
    ("example.com/openstack-internal-load-balancer", "true", "openstack-internal-load-balancer?"),
    ("internal", "true", "did you mean service.beta.kubernetes.io/openstack-internal-load-balancer?"),
    ("interal", "true", "openstack-internal-load-balancer?"),
    ("service.kubernetes.io/openstack-internal-load-balancer", "true", "openstack-internal-load-balancer?"),
    (INTERNAL, "True", "must be true or false"),
    ("allowed-cidrs", "10.0.0.0/8", "load-balancer-source-ranges?"),
    ("service.beta.kubernetes.io/loadbalancer-source-range", "10.0.0.0/8", "load-balancer-source-ranges?"),
    ("tls-container-ref", "a", "default-tls-container-ref?"),
    ("default-tls-container-ref", "http://127.0.0.1:1/x", "does not end in containers/ID"),
    ("default-tls-container-ref", "containers/22222222-0000-4000-8000-000000000000", "cannot be read"),
];

/// Each leaves it open where the Service is to be reached.
const OF_PLACE: [(&str, &str, &str); 2] = [
    ("class", "none", "the name of a [LoadBalancerClass]"),
    ("floating-subnet", "~(", "is no regular expression"),
];

#[tokio::test(start_paused = true)]
async fn a_new_service_with_a_harmless_mistake_is_served_with_the_default() {
    let rig = Rig::start("create-monitor=true").await;
    let shape = |rig: &Rig| {
        let Balancer { listeners, pools, .. } = &rig.balancers()[0];
        let monitor = pools[0].monitor.as_ref().unwrap();
        let fields = [
            (&listeners[0], &["protocol", "connection_limit", "timeout_client_data"][..]),
            (&pools[0].fields, &["protocol", "lb_algorithm"]),
            (&pools[0].members[0], &["subnet_id"]),
            (monitor, &["delay", "max_retries", "max_retries_down"]),
        ];
        fields.map(|(object, names)| names.iter().map(|name| object[name].clone()).collect::<Vec<_>>())
    };
    let mut plain = rig.serve(service("web", &[])).await;
    let default = shape(&rig);
    rig.delete(&mut plain).await;
    for (key, value, text) in HARMLESS {
        rig.mock.take_count();
        let mut web = service("web", &[(key, value)]);
        rig.warns(&mut web, text).await;
        assert_eq!(shape(&rig), default, "{key}");
        assert_eq!(rig.mock.calls("POST /load-balancer").len(), 1, "{key}");
        assert!(address(&web).starts_with("198.18."), "{key}");
        rig.delete(&mut web).await;
    }
    rig.warns(
        &mut service("web", &[("proxy-protocol", "v1"), ("x-forwarded-for", "true")]),
        "cannot both be on",
    )
    .await;
    assert_eq!(shape(&rig), default);
}

#[tokio::test(start_paused = true)]
async fn a_new_service_waits_if_it_asks_for_less_exposure_or_for_a_place_that_is_unknown() {
    let rig = Rig::start("manage-security-groups=true").await;
    let others = [
        ("subnet-id", "../ports", "there is no subnet"),
        ("load-balancer-id", "..", "there is no load balancer"),
    ];
    for (key, value, text) in [&PROTECTIVE[..], &OF_PLACE, &others].concat() {
        rig.refuses(&service("web", &[(key, value)]), text).await;
    }
    rig.warns(&mut service("web", &[("internal", "true"), (INTERNAL, "true")]), "is unknown").await;
}

#[tokio::test(start_paused = true)]
async fn the_annotations_of_other_controllers_are_none_of_ours() {
    let others = [
        ("service.beta.kubernetes.io/aws-load-balancer-internal", "true"),
        ("service.beta.kubernetes.io/azure-load-balancer-internal", "true"),
        ("dnsmasq.network.openstack.org/hostname", "a"),
        ("external-dns.alpha.kubernetes.io/hostname", "a"),
    ];
    let plan = Rig::start("").await.settle(&mut service("web", &others)).await.unwrap().plan;
    assert!(plan.ingress.is_some() && plan.warnings.is_empty() && plan.refusals.is_empty(), "{plan:?}");
}

#[tokio::test(start_paused = true)]
async fn members_and_restrictions_follow_whatever_the_mistake() {
    for (key, value, text) in [&HARMLESS[..], &PROTECTIVE, &OF_PLACE].concat() {
        let mut rig = Rig::start("manage-security-groups=true").await;
        let mut web = rig.serve(service("web", &[])).await;
        annotate(&mut web, &[(key, value)]);
        rig.cluster.backends = vec![node(3)];
        web.source_ranges = vec!["192.0.2.0/24".into()];
        let plan = rig.settle(&mut web).await.unwrap().plan;
        assert!(
            plan.is_settled() && [plan.refusals, plan.warnings].concat().concat().contains(text),
            "{key}"
        );
        assert_eq!(rig.members(), ["10.0.0.3:30080"], "{key}");
        assert_eq!(rig.listener()["allowed_cidrs"], json!(["192.0.2.0/24"]), "{key}");
        assert_eq!(rig.floating_ips().len(), 1, "{key}");

        annotate(&mut web, &[(INTERNAL, "true")]);
        rig.changes(&mut web).await;
        assert!(rig.floating_ips().is_empty() && address(&web).starts_with("10.0."), "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_keeps_the_last_that_worked_and_a_new_port_gets_that_too() {
    let rig = Rig::start("").await;
    let good = [
        ("connection-limit", "9"),
        ("lb-method", "SOURCE_IP"),
        ("proxy-protocol", "v2"),
        ("enable-health-monitor", "true"),
        ("health-monitor-delay", "8"),
        ("hostname", "web.example"),
        (INTERNAL, "true"),
    ];
    let mut web = rig.serve(service("web", &good)).await;
    let before = rig.contents();
    annotate(&mut web, &good.map(|(key, _)| (key, "No")));
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    assert_eq!((rig.contents(), address(&web)), (before, "web.example".into()));

    web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
    rig.changes(&mut web).await;
    let Balancer { listeners, pools, .. } = &rig.balancers()[0];
    assert_eq!(listeners[1]["connection_limit"], 9);
    assert_eq!([&pools[1].fields["protocol"], &pools[1].fields["lb_algorithm"]], ["PROXYV2", "SOURCE_IP"]);
    assert_eq!(pools[1].monitor.as_ref().unwrap()["delay"], 8);
}

#[tokio::test(start_paused = true)]
async fn a_mistake_that_asks_for_less_exposure_lets_nothing_more_be_exposed() {
    let rig = Rig::start("").await;
    rig.mock.with(|project| project.certificates.push(UNKNOWN.into()));
    let reference = format!("containers/{UNKNOWN}");
    let mut web = service("web", &[(INTERNAL, "true"), ("default-tls-container-ref", &reference)]);
    web.source_ranges = vec!["192.0.2.0/24".into()];
    rig.changes(&mut web).await;

    annotate(&mut web, &[(INTERNAL, ""), ("default-tls-container-ref", ""), ("internal", "true")]);
    web.source_ranges.clear();
    web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
    rig.refuses(&web, "no new port, source range or floating IP").await;

    for (asked, allowed) in
        [(&["192.0.2.0/25", "198.51.100.0/24"][..], "192.0.2.0/25"), (&["10.0.0.0/8"], "0.0.0.0/32")]
    {
        web.source_ranges = asked.iter().map(|&range| range.into()).collect();
        let refusals = rig.settle(&mut web).await.unwrap().plan.refusals.concat();
        assert_eq!(rig.listener()["allowed_cidrs"], json!([allowed]));
        let admitted = if allowed == "0.0.0.0/32" { "nobody".into() } else { format!("only {allowed}") };
        assert!(refusals.contains(&format!("TCP port 80 admits {admitted}")), "{refusals}");
    }

    annotate(&mut web, &[("internal", "")]);
    rig.changes(&mut web).await;
    assert_eq!((rig.floating_ips().len(), rig.balancers()[0].listeners.len()), (1, 2));
    assert_eq!([&rig.listener()["protocol"], &rig.listener()["allowed_cidrs"][0]], ["TCP", "10.0.0.0/8"]);
}

#[tokio::test(start_paused = true)]
async fn an_old_port_goes_on_working_while_the_one_that_replaces_it_is_withheld() {
    for annotation in [("default-tls-container-ref", "wrong"), ("node-selector", "no-node")] {
        let mut rig = Rig::start("manage-security-groups=true").await;
        let mut web = rig.serve(service("web", &[])).await;
        let before = rig.contents();
        annotate(&mut web, &[annotation]);
        web.ports[0].port = 443;
        rig.changes(&mut web).await;
        assert_eq!(rig.contents(), before, "{annotation:?}");

        annotate(&mut web, &[("node-selector", "")]);
        rig.cluster.backends = vec![node(3)];
        rig.changes(&mut web).await;
        assert_eq!(rig.members(), ["10.0.0.3:30080"]);
        annotate(&mut web, &[(annotation.0, "")]);
        rig.changes(&mut web).await;
        assert_eq!((rig.balancers()[0].listeners.len(), &rig.listener()["protocol_port"]), (1, &json!(443)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_cannot_be_made_again_keeps_its_protocols_and_a_withheld_one_opens_no_node_port() {
    let rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[("proxy-protocol", "true")])).await;
    annotate(
        &mut web,
        &[("proxy-protocol", ""), ("x-forwarded-for", "true"), ("source-range", "10.0.0.0/8")],
    );
    web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
    rig.refuses(&web, "TCP port 80 keeps its protocol, TCP").await;
}

#[tokio::test(start_paused = true)]
async fn a_source_range_is_read_as_kubernetes_reads_it_and_a_bad_wish_to_keep_keeps() {
    let rig = Rig::start("").await;
    let mut web = service("web", &[("keep-floatingip", "yes")]);
    web.source_ranges = vec!["192.168.010.0/24".into()];
    rig.warns(&mut web, "so the floating IP will be kept").await;
    assert_eq!(rig.listener()["allowed_cidrs"], json!(["192.168.10.0/24"]));
}

#[tokio::test(start_paused = true)]
async fn a_bad_spec_leaves_a_working_load_balancer_as_it_is_and_its_members_following() {
    let edits: [(fn(&mut Service), _); 7] = [
        (|web| web.source_ranges = vec!["10.0.0.0/8".into(), "10.0.0.1".into()], "is not a CIDR"),
        (|web| web.source_ranges = vec!["fd00::/8".into()], "no source range is of"),
        (|web| web.requested_ip = Some("soon".into()), "loadBalancerIP"),
        (|web| web.ports[0].node_port = None, "has no nodePort"),
        (|web| web.oversized.push(Oversized::SourceRanges), "limit of 1000 source ranges"),
        (|web| web.oversized.push(Oversized::Annotations), "limit of 256 annotations"),
        (|web| web.oversized.push(Oversized::Annotation(INTERNAL.into())), "limit of 1024 bytes"),
    ];
    for (edit, text) in edits {
        let mut rig = Rig::start("").await;
        let mut web = service("web", &[]);
        web.source_ranges = vec!["192.0.2.0/24".into()];
        let mut new = web.clone();
        edit(&mut new);
        rig.refuses(&new, text).await;

        rig.changes(&mut web).await;
        edit(&mut web);
        rig.cluster.backends = vec![node(3)];
        let Outcome { made, plan, .. } = rig.settle(&mut web).await.unwrap();
        assert!([plan.refusals, plan.warnings].concat().concat().contains(text), "{text}");
        assert_eq!((made.len(), rig.members()), (1, vec!["10.0.0.3:30080".into()]), "{text}");
        rig.delete(&mut web).await;
        assert_eq!(rig.balancers(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_udp_port_is_served_without_what_only_tcp_can_have() {
    for (annotation, protocols) in
        [("proxy-protocol", ["TCP", "PROXY"]), ("x-forwarded-for", ["HTTP", "HTTP"])]
    {
        let rig = Rig::start("").await;
        let mut web = service("web", &[(annotation, "true")]);
        web.ports =
            vec![Port::new(Protocol::Tcp, 443, Some(30443)), Port::new(Protocol::Udp, 443, Some(30444))];
        let plan = rig.settle(&mut web).await.unwrap().plan;
        assert!(plan.is_settled() && plan.warnings.is_empty() && plan.refusals.is_empty(), "{plan:?}");
        let Balancer { listeners, pools, .. } = &rig.balancers()[0];
        assert_eq!([&listeners[0]["protocol"], &pools[0].fields["protocol"]], protocols);
        assert_eq!([&listeners[1]["protocol"], &pools[1].fields["protocol"]], ["UDP", "UDP"]);
        assert_eq!(listeners[1]["insert_headers"], json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn ovn_serves_without_what_it_lacks_and_source_ranges_never_give_an_open_load_balancer() {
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
        let mut web = service("web", &[annotation]);
        rig.warns(&mut web, "OVN does not support").await;
        assert!(!address(&web).contains("Proxy"));
        rig.delete(&mut web).await;
    }
    rig.refuses(&service("web", &[("default-tls-container-ref", "a")]), "OVN does not support").await;
    let mut web = service("web", &[]);
    web.source_ranges.push("192.0.2.0/24".into());
    rig.refuses(&web, "only with manage-security-groups=true").await;

    rig.settings.push_str("\nmanage-security-groups=true");
    let unguarded = json!({"port_security_enabled": false});
    rig.mock.with(|project| project.neutron.ports.insert("port-10.0.0.2".into(), unguarded));
    rig.refuses(&web, "port security is off for 10.0.0.2").await;

    // A node that cannot be guarded does not join later either, and the others do.
    rig.cluster.backends = vec![node(1)];
    rig.changes(&mut web).await;
    rig.cluster.backends = vec![node(2), node(3)];
    rig.changes(&mut web).await;
    assert_eq!(rig.members(), ["10.0.0.3:30080"]);

    // OVN takes no monitor port, and a second pass must not keep asking for one.
    (web.source_ranges, web.health_check_node_port) = (Vec::new(), Some(32000));
    rig.changes(&mut web).await;
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    assert_eq!(rig.balancers()[0].pools[0].monitor.as_ref().unwrap()["type"], "TCP");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_octavia_would_reject_gives_the_default() {
    let rig = Rig::start("create-monitor=true\nmonitor-max-retries=11").await;
    rig.serve(service("web", &[])).await;
    assert_eq!(rig.balancers()[0].pools[0].monitor.as_ref().unwrap()["max_retries"], 1);
}

#[tokio::test(start_paused = true)]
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
