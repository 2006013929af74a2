//! A port works until what replaces it does.

use mock_clouds::neutron::SUBNET;

use super::*;

impl Rig {
    /// Each listener that is switched on, as its port and protocol, its pool's protocol, and how many members that has.
    fn ports(&self) -> Vec<String> {
        let balancer = self.balancers().remove(0);
        let show = |listener: &Value| {
            let pool = balancer.pool_of(listener)?;
            let protocols = format!("{} {}", listener["protocol"], pool.fields["protocol"]).replace('"', "");
            Some(format!("{} {protocols} {}", listener["protocol_port"], pool.members.len()))
        };
        balancer.listeners.iter().filter_map(show).collect()
    }

    fn allow_everything(&self) {
        self.mock.with(|project| project.octavia.rejected.clear());
    }
}

#[tokio::test(start_paused = true)]
async fn a_protocol_that_octavia_rejects_leaves_the_port_working() {
    for (annotation, rejected, after) in [
        (("default-tls-container-ref", "a-pem-secret"), "a-pem-secret", "80 TERMINATED_HTTPS HTTP 2"),
        (("proxy-protocol", "v2"), "PROXYV2", "80 TCP PROXYV2 2"),
        (("x-forwarded-for", "true"), r#""pool":"#, "80 HTTP HTTP 2"),
    ] {
        let rig = Rig::start("container-store=external\ncreate-monitor=true").await;
        let mut web = rig.serve(service("web", &[])).await;
        annotate(&mut web, &[annotation]);
        rig.reject(rejected);
        assert!(rig.failure(&mut web).await.contains("does not take"));
        assert_eq!(rig.ports(), ["80 TCP TCP 2"]);

        rig.allow_everything();
        rig.changes(&mut web).await;
        let balancer = rig.balancers().remove(0);
        assert_eq!(rig.ports(), [after]);
        assert_eq!((balancer.listeners.len(), balancer.pools.len()), (1, 1));
        assert!(balancer.pools[0].monitor.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn the_new_pool_is_full_before_the_old_listener_goes() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    annotate(&mut web, &[("x-forwarded-for", "true")]);
    let expected = [
        "try out a listener for HTTP",
        "create the HTTP pool for TCP port 80",
        "set the members for TCP port 80: add cluster-worker-1 (10.0.0.1), cluster-worker-2 (10.0.0.2)",
        "delete the listener for TCP port 80",
        "create the listener for TCP port 80",
        "delete the listener for HTTP port 65535",
        &format!("delete the TCP pool pool_0_{WEB}"),
    ];
    assert_eq!(rig.changes(&mut web).await, expected);
    assert!(
        rig.mock.calls("POST /load-balancer/v2/lbaas/listeners")[0]
            .body
            .contains(r#""admin_state_up":false"#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_is_given_up_leaves_nothing() {
    for is_deleted in [false, true] {
        let rig = Rig::start("").await;
        let owner = rig.serve(service("owner", &[])).await;
        let mut web = rig.serve(guest("web", 81, &owner.annotations[ID])).await;
        annotate(&mut web, &[("x-forwarded-for", "true")]);
        rig.reject("10.0.0.");
        rig.failure(&mut web).await;
        let count = || (rig.balancers()[0].listeners.len(), rig.balancers()[0].pools.len());
        assert_eq!(count(), (3, 3));

        annotate(&mut web, &[("x-forwarded-for", "false")]);
        web.is_wanted = !is_deleted;
        rig.changes(&mut web).await;
        assert_eq!(count(), if is_deleted { (1, 1) } else { (2, 2) });
    }
}

#[tokio::test(start_paused = true)]
async fn a_ports_old_number_works_until_its_new_one_does() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    web.ports[0].port = 81;
    rig.reject(r#""protocol_port":81"#);
    rig.failure(&mut web).await;
    assert_eq!(rig.ports(), ["80 TCP TCP 2"]);
    rig.allow_everything();
    rig.changes(&mut web).await;
    assert_eq!(rig.ports(), ["81 TCP TCP 2"]);
}

#[tokio::test(start_paused = true)]
async fn the_security_group_admits_the_subnets_that_the_load_balancer_really_has() {
    const OTHER: &str = "00000000-0000-4000-8000-0000000000f5";
    let mut rig = Rig::start(&format!("manage-security-groups=true\nsubnet-id={SUBNET}")).await;
    let other = json!({"id": OTHER, "network_id": "net-private", "cidr": "10.1.0.0/16", "ip_version": 4});
    rig.mock.with(|project| project.neutron.subnets.push(other));
    let sources = |rig: &Rig| -> Vec<Value> {
        let mut group = rig.mock.with(|project| project.neutron.security_groups[0].clone());
        let rules = group["security_group_rules"].as_array_mut().unwrap();
        rules.iter_mut().map(|rule| rule["remote_ip_prefix"].take()).collect()
    };
    let mut web = rig.serve(service("web", &[])).await;

    rig.settings = format!("manage-security-groups=true\nsubnet-id={OTHER}");
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    rig.cluster.backends.push(node(3));
    rig.changes(&mut web).await;
    assert_eq!(sources(&rig), ["10.0.0.0/16"]);
    assert_eq!(rig.balancers()[0].pools[0].members[2]["subnet_id"], SUBNET);

    // The members move only when they are next written.
    annotate(&mut web, &[("member-subnet-id", OTHER)]);
    rig.changes(&mut web).await;
    assert_eq!(sources(&rig), ["10.0.0.0/16", "10.1.0.0/16"]);
    rig.cluster.backends.pop();
    rig.changes(&mut web).await;
    assert_eq!(sources(&rig), ["10.1.0.0/16"]);
}
