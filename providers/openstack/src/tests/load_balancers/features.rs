//! What each setting and each change of a Service does.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_new_load_balancer_takes_one_post_and_has_the_go_controllers_names() {
    let rig = Rig::start("create-monitor=true\nmonitor-delay=1m\nflavor-id=big").await;
    let web = rig.serve(service("web", &[("availability-zone", "az-a"), ("timeout-client-data", "7")])).await;
    assert_eq!(rig.mock.calls("POST /load-balancer").len(), 1);
    let Balancer { fields, listeners, pools, .. } = &rig.balancers()[0];
    assert_eq!(fields["tags"], json!([WEB, "ccm_rs_owner_uid-of-web"]));
    assert_eq!([&fields["name"], &fields["flavor_id"], &fields["availability_zone"]], [WEB, "big", "az-a"]);
    assert_eq!(fields["description"], "Kubernetes external service default/web from cluster kubernetes");
    assert_eq!(
        (&listeners[0]["name"], &listeners[0]["timeout_client_data"]),
        (&json!(format!("listener_0_{WEB}")), &json!(7))
    );
    assert_eq!(pools[0].monitor.as_ref().unwrap()["delay"], 60);
    assert_eq!(rig.members(), ["10.0.0.1:30080", "10.0.0.2:30080"]);
    assert_eq!(rig.floating_ips()[0]["floating_ip_address"], address(&web));
    assert_eq!(web.annotations[ID], fields["id"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_nodes_costs_one_write_for_each_pool_and_only_a_removal_reads_the_members() {
    let mut rig = Rig::start("").await;
    let mut session = rig.octavia().await.open();
    let mut web = service("web", &[]);
    settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    rig.mock.take_count();
    settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    assert_eq!(rig.mock.take_count(), 0);

    // The write, a poll, a look for members in ERROR, and one at the load balancer.
    rig.cluster.backends.push(node(4));
    let made = settle(&mut session, &mut web, &rig.cluster).await.unwrap().made;
    assert_eq!((made.len(), rig.mock.take_count()), (1, 4));

    rig.cluster.backends = vec![node(2), node(3), node(4)];
    let made = settle(&mut session, &mut web, &rig.cluster).await.unwrap().made;
    let change = "set the members for TCP port 80: add cluster-worker-3 (10.0.0.3); remove cluster-worker-1 (10.0.0.1)";
    assert_eq!((made, rig.mock.take_count()), (vec![change.into()], 5));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_loses_its_address_stays_a_member_and_a_shared_address_is_sent_once() {
    let mut rig = Rig::start("node-selector=pool=a, edge").await;
    rig.cluster.backends = (1..=4).map(node).collect();
    for node in &mut rig.cluster.backends[..3] {
        node.labels = [("pool", "a"), ("edge", "")].map(|(key, value)| (key.into(), value.into())).into();
    }
    rig.cluster.backends[2].ips = node(2).ips;
    let mut web = rig.serve(service("web", &[])).await;
    assert_eq!(rig.members(), ["10.0.0.1:30080", "10.0.0.2:30080"]);
    rig.cluster.backends[0].ips.clear();
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn ports_are_matched_by_number_and_a_new_node_port_is_opened_before_the_old_one_closes() {
    let rig = Rig::start("manage-security-groups=true").await;
    let mut web = service("web", &[]);
    web.ports.push(Port::new(Protocol::Sctp, 80, Some(30081)));
    rig.changes(&mut web).await;
    web.ports.reverse();
    assert_eq!(rig.changes(&mut web).await, [""; 0]);

    web.ports = vec![Port::new(Protocol::Tcp, 80, Some(30090))];
    let expected = [
        "open the security group to tcp port 30090 from 10.0.0.0/16",
        "set the members for TCP port 80: use node port 30090",
        "delete the security group's rule for tcp port 30080 from 10.0.0.0/16",
        &format!("delete the SCTP pool pool_1_{WEB}"),
        "delete the security group's rule for sctp port 30081 from 10.0.0.0/16",
        "delete the listener for SCTP port 80",
    ];
    assert_eq!(rig.changes(&mut web).await, expected);
}

#[tokio::test(start_paused = true)]
async fn the_security_group_follows_the_members_and_leaves_other_groups_alone() {
    let mut rig = Rig::start("manage-security-groups=true\nlb-provider=ovn").await;
    let mut web = service("web", &[]);
    web.source_ranges = vec!["192.0.2.7/24".into(), "fd00::/8".into()];
    rig.changes(&mut web).await;
    let rules = |rig: &Rig| {
        rig.mock.with(|project| project.neutron.security_groups[0]["security_group_rules"].clone())
    };
    let counts = |rig: &Rig| {
        let ports = rig.mock.with(|project| project.neutron.ports.clone()).into_values();
        ports.map(|port| port["security_groups"].as_array().unwrap().len()).collect::<Vec<_>>()
    };
    let before = rules(&rig);
    assert_eq!((&before[0]["remote_ip_prefix"], &before[1]), (&json!("192.0.2.0/24"), &Value::Null));

    rig.cluster.backends = vec![node(2), node(3)];
    rig.mock.inject("PUT /network/v2.0/ports", 1, Reply::new(412, "{}"));
    rig.changes(&mut web).await;
    assert_eq!((rules(&rig), counts(&rig)), (before, vec![1, 2, 2]));

    (rig.settings, web.source_ranges) = ("lb-provider=ovn".into(), Vec::new());
    rig.changes(&mut web).await;
    assert_eq!(
        (counts(&rig), rig.mock.with(|project| project.neutron.security_groups.len())),
        (vec![1; 3], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn policy_local_gets_a_monitor_unless_that_was_decided_or_the_go_controller_made_it() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    web.health_check_node_port = Some(32000);
    let mut inherited = web.clone();
    let mut declined = web.clone();
    inherited.finalizer = Finalizer::Inherited;
    annotate(&mut declined, &[("enable-health-monitor", "false")]);
    for mut service in [inherited, declined] {
        let Outcome { made, plan, .. } = rig.settle(&mut service).await.unwrap();
        assert!(made.is_empty() && plan.warnings[0].contains("there is no monitor"), "{plan:?}");
    }

    rig.changes(&mut web).await;
    let pool = &rig.balancers()[0].pools[0];
    assert_eq!(
        (&pool.monitor.as_ref().unwrap()["url_path"], &pool.members[0]["monitor_port"]),
        (&json!("/healthz"), &json!(32000))
    );
    assert_eq!(web.annotation("loadbalancer.openstack.org/enable-health-monitor"), None);
    let mut stripped = web.clone();
    stripped.finalizer = Finalizer::Inherited;
    assert_eq!(rig.changes(&mut stripped).await, [""; 0]);

    let mut cluster_wide = web.clone();
    cluster_wide.health_check_node_port = None;
    rig.changes(&mut cluster_wide).await;
    assert_eq!(rig.balancers()[0].pools[0].monitor, None);

    // An earlier version wrote this annotation itself.
    annotate(&mut web, &[("enable-health-monitor", "true")]);
    rig.changes(&mut web).await;
    web.health_check_node_port = None;
    let expected = [
        "delete the HTTP monitor for TCP port 80",
        "set the members for TCP port 80: use node port 30080",
        "create the TCP monitor for TCP port 80",
    ];
    assert_eq!(rig.changes(&mut web).await, expected);
}

#[tokio::test(start_paused = true)]
async fn proxy_protocol_tls_and_forwarding_choose_the_protocols_and_the_status() {
    const CERTIFICATE: &str = "22222222-0000-4000-8000-000000000000";
    let mut rig = Rig::start("").await;
    rig.mock.with(|project| project.certificates.push(CERTIFICATE.into()));
    let mut web = rig.serve(service("web", &[])).await;
    let ip = address(&web);
    let reference = format!("https://elsewhere.invalid/v1/containers/{CERTIFICATE}");
    for (annotation, listener, pool, status) in [
        (("proxy-protocol", "v2"), "TCP", "PROXYV2", format!("{ip} (Proxy)")),
        (("x-forwarded-for", "true"), "HTTP", "HTTP", ip.clone()),
        (("default-tls-container-ref", &reference), "TERMINATED_HTTPS", "HTTP", ip.clone()),
        (("hostname", "web.example"), "TCP", "TCP", "web.example".into()),
    ] {
        let mut changed = web.clone();
        annotate(&mut changed, &[annotation]);
        rig.changes(&mut changed).await;
        let balancer = &rig.balancers()[0];
        assert_eq!(
            [&balancer.listeners[0]["protocol"], &balancer.pools[0].fields["protocol"]],
            [listener, pool]
        );
        assert_eq!((address(&changed), balancer.pools.len(), rig.members().len()), (status, 1, 2));
    }
    rig.settings = "enable-ingress-hostname=true".into();
    annotate(&mut web, &[("proxy-protocol", "true")]);
    assert_eq!(address(&rig.serve(web).await), format!("{ip}.nip.io"));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_changed_later_is_a_warning_and_the_members_still_follow() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    annotate(&mut web, &[("flavor-id", "big")]);
    rig.cluster.backends.push(node(3));
    rig.mock.with(|project| {
        project.octavia.balancers[0].pools[0].fields["provisioning_status"] = "PENDING_CREATE".into()
    });
    let plan = rig.settle(&mut web).await.unwrap().plan;
    assert_eq!(rig.members().len(), 3);
    assert!(
        plan.warnings[0].starts_with("flavor-id differs") && plan.warnings[1].contains("serial"),
        "{plan:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn members_can_be_changed_one_at_a_time() {
    let mut rig = Rig::start("provider-requires-serial-api-calls=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.cluster.backends = vec![node(3)];
    assert!(rig.changes(&mut web).await[0].starts_with("add cluster-worker-3"));
    assert_eq!(rig.balancers()[0].pools[0].members[0]["name"], "member_cluster-worker-3_10.0.0.3_30080");
    assert_eq!((rig.members().len(), rig.mock.calls("PUT /load-balancer").len()), (1, 0));
}
