//! What goes with a Service, what stays, and when that is known.

use super::*;

/// All that is left of a Service that was replaced whole by one of another type.
fn replaced(service: &Service) -> Service {
    let mut bare = Service::new(&service.namespace, &service.name, &service.uid);
    bare.is_wanted = false;
    bare
}

impl Rig {
    fn add_listener(&self, name: &str, port: u16) {
        let listener = json!({"name": name, "protocol": "TCP", "protocol_port": port});
        self.mock.with(|project| project.octavia.balancers[0].add_listener(listener).unwrap());
    }

    fn use_project(&self, project: &'static str) {
        self.mock.with(|cloud| cloud.token_project = project);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_on_the_service_is_needed_to_clean_up() {
    for is_deleted_by_hand in [false, true] {
        let rig = Rig::start("manage-security-groups=true").await;
        let web = rig.serve(service("web", &[])).await;
        if is_deleted_by_hand {
            rig.delete_balancers_by_hand();
        }
        rig.changes(&mut replaced(&web)).await;
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_one_list_leaves_out_is_not_left_behind_or_made_twice() {
    for list in ["loadbalancers", "listeners", "pools", "floatingips", "security-groups"] {
        let rig = Rig::start("manage-security-groups=true").await;
        let omit = || rig.mock.with(|project| project.omits_from = Some(list.into()));
        let mut owner = rig.serve(service("web", &[])).await;
        let mut guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
        for service in [&mut owner, &mut guest] {
            let before = service.clone();
            omit();
            assert_eq!((rig.changes(service).await, &*service), (Vec::new(), &before), "{list}");
        }
        omit();
        rig.changes(&mut replaced(&owner)).await;
        assert_eq!((rig.balancers()[0].listeners.len(), rig.balancers()[0].pools.len()), (1, 1), "{list}");
        omit();
        rig.changes(&mut replaced(&guest)).await;
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_was_added_by_hand_stays_and_one_with_gos_name_goes() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.add_listener("ssh", 22);
    rig.add_listener(&format!("listener_3_{WEB}"), 23);
    rig.add_listener("listener_auidofweb_4", 24);
    rig.warns(&mut web, "on port 22 is no Service's").await;
    let ports = || -> Vec<_> {
        rig.balancers()[0].listeners.iter().map(|one| one["protocol_port"].clone()).collect()
    };
    assert_eq!(ports(), [80, 22]);

    web.is_wanted = false;
    let plan = rig.settle(&mut web).await.unwrap().plan;
    assert!(plan.is_settled() && plan.kept.concat().contains("a listener that is no Service's"), "{plan:?}");
    assert_eq!((ports(), &rig.balancers()[0].fields["tags"]), (vec![json!(22)], &json!([])));
    assert!(rig.floating_ips()[0]["port_id"].is_string());
    let orphans = rig.octavia().await.inventory(&[]).await.unwrap().orphans;
    assert!(orphans.len() == 1 && orphans[0].name.starts_with("load balancer"), "{orphans:?}");
}

#[tokio::test(start_paused = true)]
async fn under_another_projects_credentials_nothing_counts_as_gone_or_is_made_again() {
    for was_served_by_an_earlier_version in [false, true] {
        let rig = Rig::start("").await;
        let mut web = rig.serve(service("web", &[])).await;
        if was_served_by_an_earlier_version {
            web.annotations.remove("ccm-rs/project-id");
        }
        rig.use_project("another");
        rig.refuses(&web, "Restore the old credentials").await;
        web.is_wanted = false;
        assert!(rig.failure(&mut web).await.contains(&format!("{ID} from the Service's annotations")));

        let mut given_up = web.clone();
        given_up.annotations.remove("ccm-rs/project-id");
        given_up.annotations.remove(ID);
        assert_eq!(rig.changes(&mut given_up).await, [""; 0]);

        rig.use_project(mock_clouds::openstack::PROJECT);
        rig.changes(&mut web).await;
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn naming_another_projects_load_balancer_holds_up_neither_members_nor_a_deletion() {
    let mut rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let theirs = json!({"name": "theirs", "project_id": "another"});
    let id = rig.mock.with(|project| project.octavia.add(theirs).unwrap().id().to_owned());
    annotate(&mut web, &[(ID, &id)]);
    rig.cluster.backends = vec![node(3)];
    rig.changes(&mut web).await;
    assert_eq!(rig.members(), ["10.0.0.3:30080"]);

    rig.delete(&mut web.clone()).await;
    // A new leader, which finds only the annotation.
    rig.delete(&mut web).await;
    let mut never_served = service("other", &[(ID, &id)]);
    never_served.finalizer = Finalizer::Inherited;
    rig.delete(&mut never_served).await;
    assert_eq!((rig.balancers().len(), rig.floating_ips().len()), (1, 0));
}
