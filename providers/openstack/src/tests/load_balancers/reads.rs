//! How many reads the work takes, and how large they are.

use super::*;

fn reads(rig: &Rig) -> usize {
    // The version is read once by each provider, and these tests make a new provider for each step.
    let is_read = |call: &&mock_clouds::Call| {
        !call.all("fields").contains(&"provisioning_status") && call.path != "/load-balancer/"
    };
    rig.mock.calls("GET ").iter().filter(is_read).count()
}

#[tokio::test(start_paused = true)]
async fn after_a_write_only_what_it_touched_is_read() {
    let rig = Rig::start("manage-security-groups=true").await;
    let mut web = service("web", &[]);
    web.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
    rig.changes(&mut web).await;
    assert_eq!(reads(&rig), 22);

    rig.mock.take_count();
    web.ports[0].port = 81;
    let writes = rig.changes(&mut web).await.len();
    // One look at everything takes nine.
    assert_eq!((writes, reads(&rig)), (5, 9 + 5));

    rig.mock.take_count();
    rig.delete(&mut web).await;
    assert_eq!(reads(&rig), 9);
}

#[tokio::test(start_paused = true)]
async fn the_ports_of_a_large_cluster_with_many_groups_are_listed_in_small_replies() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.cluster.backends = (1..=1000).map(node).collect();
    rig.mock.with(|project| {
        let mut groups: Vec<_> = (0..500).map(|number| json!(format!("{number:036}"))).collect();
        groups.push(project.neutron.security_groups[0]["id"].clone());
        project.servers = (1..=1001).map(Server::numbered).collect();
        for server in &project.servers[..1000] {
            project.neutron.ports.insert(server.ports[0].id(), json!({"security_groups": groups}));
        }
    });
    let mut session = rig.octavia().await.open();
    let outcome = settle(&mut session, &mut web, &rig.cluster).await.unwrap();
    assert!(outcome.plan.is_settled() && outcome.made.len() == 2, "{outcome:?}");
    assert_eq!(rig.members().len(), 1000);

    // Of a node that joins, only its own ports are read.
    rig.mock.take_count();
    rig.cluster.backends.push(node(1001));
    assert_eq!(settle(&mut session, &mut web, &rig.cluster).await.unwrap().made.len(), 2);
    assert_eq!(rig.mock.calls("security_groups=").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_neutron_that_passes_over_the_filter_is_read_in_pages_and_not_believed() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.mock.with(|project| {
        project.servers = (1..=250).map(Server::numbered).collect();
        project.neutron.filters_by_group = false;
    });
    rig.cluster.backends = (1..=101).map(node).collect();
    rig.mock.take_count();
    let plan = rig.octavia().await.open().plan(&web, &rig.cluster).await.unwrap();
    let count = |verb| plan.summaries().iter().filter(|change| change.starts_with(verb)).count();
    assert_eq!([count("put the security group"), count("take the security group")], [99, 0]);
    assert_eq!(rig.mock.calls("fields=security_groups").len(), 3);
    rig.delete(&mut web).await;
}
