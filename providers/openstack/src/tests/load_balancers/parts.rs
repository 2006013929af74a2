//! A part that the cloud rejects, or that cannot be read, holds up no other.

use super::*;

fn with_two_ports(annotations: &[(&str, &str)]) -> Service {
    let mut web = service("web", annotations);
    web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
    web
}

fn member_counts(rig: &Rig) -> Vec<usize> {
    rig.balancers()[0].pools.iter().map(|pool| pool.members.len()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_value_that_only_the_cloud_rejects_costs_only_its_own_setting() {
    let settings = [("timeout-member-data", "777"), ("connection-limit", "9")];
    for is_new in [true, false] {
        let mut rig = Rig::start("").await;
        rig.reject(":777");
        let mut web = service("web", &[]);
        if !is_new {
            rig.changes(&mut web).await;
        }
        annotate(&mut web, &settings);
        annotate(&mut web, &[(INTERNAL, "true")]);
        web.source_ranges = vec!["192.0.2.0/24".into()];
        rig.cluster.backends = vec![node(3)];
        assert!(rig.failure(&mut web).await.contains("does not take :777"));

        let listener = rig.listener();
        assert_eq!([&listener["timeout_member_data"], &listener["connection_limit"]], [50_000, 9]);
        assert_eq!(listener["allowed_cidrs"], json!(["192.0.2.0/24"]));
        assert_eq!(rig.members(), ["10.0.0.3:30080"]);
        assert!(rig.floating_ips().is_empty() && address(&web).starts_with("10.0."));
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_a_monitor_or_a_node_that_the_cloud_rejects_costs_no_other() {
    for (text, members) in [(":443,", vec![2]), ("healthmonitor", vec![2, 2]), ("10.0.0.2", vec![1, 1])] {
        let rig = Rig::start("create-monitor=true").await;
        rig.reject(text);
        let mut web = with_two_ports(&[]);
        assert!(rig.failure(&mut web).await.contains(text));
        assert_eq!(member_counts(&rig), members, "{text}");
        assert!(address(&web).starts_with("198.18."), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_of_which_no_port_works_gets_no_address() {
    let rig = Rig::start("").await;
    rig.reject(":80,");
    let mut web = service("web", &[]);
    rig.failure(&mut web).await;
    assert_eq!(web.ingress, []);
}

#[tokio::test(start_paused = true)]
async fn no_floating_ip_is_attached_before_the_source_ranges_are_enforced() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[(INTERNAL, "true")])).await;
    rig.reject("192.0.2.0");
    annotate(&mut web, &[(INTERNAL, "false")]);
    web.source_ranges = vec!["192.0.2.0/24".into()];
    rig.failure(&mut web).await;
    assert_eq!(rig.floating_ips().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_takes_no_security_group_is_skipped() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    rig.mock.with(|project| {
        project.neutron.ports.insert("port-10.0.0.1".into(), json!({"has_stateless_group": true}))
    });
    let mut web = service("web", &[]);
    assert!(rig.failure(&mut web).await.contains("stateless"));
    assert!(address(&web).starts_with("198.18."));

    rig.cluster.backends = vec![node(1), node(3)];
    rig.failure(&mut web).await;
    assert_eq!(rig.members(), ["10.0.0.1:30080", "10.0.0.3:30080"]);
    let ports = rig.mock.with(|project| project.neutron.ports.clone());
    let counts =
        ["port-10.0.0.2", "port-10.0.0.3"].map(|id| ports[id]["security_groups"].as_array().unwrap().len());
    assert_eq!(counts, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_port_that_does_not_answer_is_tried_by_one_service_and_not_by_each() {
    let rig = Rig::start("manage-security-groups=true").await;
    rig.mock.inject("/ports/port-10.0.0.1", usize::MAX, Reply::new(504, ""));
    let octavia = rig.octavia().await;
    for name in ["a", "b", "c"] {
        let outcome =
            settle(&mut octavia.clone().open(), &mut service(name, &[]), &rig.cluster).await.unwrap();
        assert!(outcome.errors.len() == 1 && outcome.plan.ingress.is_some(), "{outcome:?}");
    }
    // A read is sent once more after a server's error.
    assert_eq!(rig.mock.calls("/ports/port-10.0.0.1").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_keeps_the_security_group_for_as_long_as_it_is_a_member() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    let before = rig.mock.with(|project| project.neutron.clone());
    rig.mock.inject("PUT /load-balancer", usize::MAX, Reply::new(500, "{}"));
    rig.cluster.backends.pop();
    rig.failure(&mut web).await;
    assert_eq!(rig.mock.with(|project| project.neutron.clone()), before);
}

#[tokio::test(start_paused = true)]
async fn members_follow_while_neutron_or_another_pool_cannot_be_read() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(with_two_ports(&[])).await;
    let published = web.ingress.clone();
    let unreadable = format!("{}/members", rig.balancers()[0].pools[0].fields["id"].as_str().unwrap());
    for (path, members) in [("/network/", [3, 3]), (&unreadable, [3, 4])] {
        rig.mock.heal();
        rig.mock.inject(path, usize::MAX, Reply::new(403, "{}"));
        rig.cluster.backends.push(node(rig.cluster.backends.len() as u32 + 1));
        assert!(rig.failure(&mut web).await.contains("cannot read"));
        assert_eq!(member_counts(&rig), members);
        assert_eq!(web.ingress, published);
    }
}

#[tokio::test(start_paused = true)]
async fn an_internal_service_loses_its_floating_ip_while_octavia_takes_no_change() {
    for status in ["ERROR", "PENDING_UPDATE"] {
        let rig = Rig::start("").await;
        let mut web = rig.serve(service("web", &[])).await;
        rig.mock.with(|project| project.octavia.balancers[0].fields["provisioning_status"] = status.into());
        annotate(&mut web, &[(INTERNAL, "true")]);
        let mut session = rig.octavia().await.open();
        let change = session.plan(&web, &rig.cluster).await.unwrap().changes.remove(0);
        session.apply(change.write, &ccm_conformance::Leads(true)).await.unwrap();
        assert_eq!(rig.floating_ips().len(), 0, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_taken_or_has_no_node_port_costs_only_itself() {
    let rig = Rig::start("").await;
    let id = rig.serve(service("owner", &[])).await.annotations[ID].clone();
    let mut guest = with_two_ports(&[(ID, &id)]);
    guest.ports.push(Port::new(Protocol::Tcp, 8080, None));
    let refusals = rig.settle(&mut guest).await.unwrap().plan.refusals;
    assert!(
        refusals[0].contains("TCP port 80 of") && refusals[1].contains("8080 has no nodePort"),
        "{refusals:?}"
    );
    let ports: Vec<_> =
        rig.balancers()[0].listeners.iter().map(|listener| listener["protocol_port"].clone()).collect();
    assert_eq!((ports, guest.ingress.len()), (vec![json!(80), json!(443)], 1));
}
