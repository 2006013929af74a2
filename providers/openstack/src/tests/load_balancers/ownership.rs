//! Whose a load balancer is: taking over, namesakes, sharing, and orphans.

use ccm_conformance::Leads;
use ccm_provider::load_balancer::{Applied, Ingress, IpMode};

use super::*;

#[tokio::test(start_paused = true)]
async fn each_proof_adopts_the_go_controllers_load_balancer_and_changes_only_its_tags() {
    for proof in ["annotation", "status", "finalizer", "legacy name"] {
        let rig = Rig::start("").await;
        let mut web = service("web", &[]);
        let (id, ip) = rig.make_as_go_does(if proof == "legacy name" { "auidofweb" } else { WEB });
        match proof {
            "annotation" => annotate(&mut web, &[(ID, &id)]),
            "status" => web.ingress.push(Ingress::ip(ip.parse().unwrap(), IpMode::Vip)),
            "finalizer" => web.finalizer = Finalizer::Inherited,
            _ => {}
        }
        assert_eq!(
            rig.changes(&mut web).await,
            [format!("tag the load balancer {id} as this Service's")],
            "{proof}"
        );
        assert_eq!(address(&web), ip);
        rig.delete(&mut web).await;
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_namesake_without_proof_is_neither_changed_nor_deleted() {
    let rig = Rig::start("").await;
    rig.make_as_go_does(WEB);
    let before = rig.contents();
    for (finalizer, created) in
        [(Finalizer::Absent, 0), (Finalizer::Ours, 0), (Finalizer::Inherited, i64::MAX)]
    {
        let mut web = service("web", &[]);
        (web.finalizer, web.created) = (finalizer, created);
        rig.refuses(&web, "--cluster-name").await;
        assert_eq!((rig.delete(&mut web).await, rig.contents()), (Vec::new(), before.clone()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_a_service_does_not_take_the_originals_load_balancer() {
    let rig = Rig::start("").await;
    let mut copy = rig.serve(service("web", &[])).await;
    copy.uid = "another".into();
    rig.refuses(&copy, "--adopt-load-balancers").await;
    assert_eq!(rig.delete(&mut copy).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_projects_is_not_seen_by_name_and_refused_by_id() {
    for is_administrator in [false, true] {
        let rig = Rig::start("").await;
        let (id, _) = rig.make_as_go_does(WEB);
        rig.mock.with(|project| {
            project.octavia.balancers[0].fields["project_id"] = "other".into();
            project.octavia.serves_an_administrator = is_administrator;
        });
        rig.refuses(&service("web", &[(ID, &id)]), "another project").await;
        assert_ne!(rig.serve(service("web", &[])).await.annotations[ID], id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_name_renames_nothing_and_loses_nothing() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.cluster_name = "renamed";
    assert_eq!(rig.changes(&mut web).await, [""; 0]);
    rig.delete(&mut web).await;
    rig.assert_empty();
}

#[tokio::test(start_paused = true)]
async fn a_shared_load_balancer_lasts_until_its_last_service_goes() {
    for (owner_leaves_first, keeps) in [(true, "false"), (true, "true"), (false, "false")] {
        let mut rig = Rig::start("").await;
        let mut owner = rig.serve(service("web", &[("keep-floatingip", keeps)])).await;
        let id = owner.annotations[ID].clone();
        rig.refuses(&guest("a", 80, &id), "TCP port 80 of the load balancer").await;
        rig.cluster_name = "another";
        let mut first = rig.serve(guest("a", 81, &id)).await;
        rig.refuses(&guest("b", 82, &id), "max-shared-lb").await;
        assert_eq!((&first.ingress, &rig.balancers()[0].fields["name"]), (&owner.ingress, &json!(WEB)));
        assert_eq!(rig.changes(&mut owner).await, [""; 0]);

        let (leaves, stays) =
            if owner_leaves_first { (&mut owner, &mut first) } else { (&mut first, &mut owner) };
        rig.delete(leaves).await;
        assert_eq!((rig.balancers()[0].listeners.len(), rig.changes(stays).await.len()), (1, 0));
        rig.delete(stays).await;
        assert_eq!((rig.balancers().len(), rig.floating_ips().len()), (0, usize::from(keeps == "true")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_of_one_made_by_hand_gets_its_vip_and_leaves_it_as_it_was() {
    let rig = Rig::start("").await;
    let by_hand = json!({"name": "mine", "listeners": [{"protocol": "HTTP", "protocol_port": 8080}]});
    let id = rig.mock.with(|project| project.octavia.add(by_hand).unwrap().id().to_owned());
    let before = rig.contents();
    let mut web = rig.serve(guest("web", 80, &id)).await;
    assert!(address(&web).starts_with("10.0."));
    rig.delete(&mut web).await;
    assert_eq!((rig.contents(), &web.annotations[ID]), (before, &id));

    rig.delete_balancers_by_hand();
    rig.balancers();
    rig.refuses(&guest("web", 80, &id), "there is no load balancer").await;
}

#[tokio::test(start_paused = true)]
async fn of_two_services_on_one_load_balancer_the_second_to_write_reads_again() {
    let rig = Rig::start("max-shared-lb=3").await;
    let id = rig.serve(service("web", &[])).await.annotations[ID].clone();
    let octavia = rig.octavia().await;
    let mut first = octavia.clone().open();
    let mut second = octavia.open();
    let one = first.plan(&guest("a", 81, &id), &rig.cluster).await.unwrap().changes.remove(0);
    let other = second.plan(&guest("b", 82, &id), &rig.cluster).await.unwrap().changes.remove(0);
    assert_eq!(first.apply(one.write, &Leads(true)).await, Ok(Applied::Made));
    assert_eq!(second.apply(other.write, &Leads(true)).await, Ok(Applied::PlanOutdated));
}

#[tokio::test(start_paused = true)]
async fn a_namesake_that_is_being_deleted_is_in_nobodys_way() {
    for keeps_its_annotations in [false, true] {
        let rig = Rig::start("").await;
        let old = rig.serve(service("web", &[])).await;
        rig.mock.with(|project| {
            project.octavia.balancers[0].fields["provisioning_status"] = "PENDING_DELETE".into()
        });
        let mut new = service("web", &[]);
        new.uid = "another".into();
        if keeps_its_annotations {
            new.annotations = old.annotations.clone();
        }
        assert_ne!(rig.serve(new).await.annotations[ID], old.annotations[ID]);
    }
}

#[tokio::test(start_paused = true)]
async fn orphans_are_those_of_this_cluster_that_no_service_accounts_for() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let gone = rig.serve(service("gone", &[])).await;
    rig.delete_balancers_by_hand();
    let lives = rig.serve(service("lives", &[])).await;
    let lost = rig.serve(service("lost", &[])).await;
    rig.cluster_name = "another";
    rig.serve(service("elsewhere", &[])).await;
    rig.cluster_name = "kubernetes";

    let orphans = rig.octavia().await.inventory(&[Arc::new(lives)]).await.unwrap().orphans;
    let names: Vec<_> = orphans.iter().map(|orphan| orphan.name.clone()).collect();
    assert_eq!(
        names[..2],
        [format!("load balancer {}", lost.annotations[ID]), format!("floating IP {}", address(&gone))]
    );
    assert!(
        names.len() == 4 && names[2..].iter().all(|name| name.starts_with("security group")),
        "{names:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_inventory_names_each_service_that_has_something_whatever_it_shows() {
    let mut rig = Rig::start("").await;
    let owner = rig.serve(service("owner", &[])).await;
    let guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
    let only_an_address = rig.serve(service("address", &[])).await;
    rig.mock.with(|project| project.octavia.balancers[1].fields["provisioning_status"] = "DELETED".into());
    let bare = |service: &Service| {
        let mut bare = Service::new("default", &service.name, &service.uid);
        bare.is_wanted = false;
        Arc::new(bare)
    };
    let mut services: Vec<_> = [&owner, &guest, &only_an_address, &service("none", &[])].map(bare).into();
    for cluster_name in ["renamed", "kubernetes"] {
        rig.cluster_name = cluster_name;
        let inventory = rig.octavia().await.inventory(&services).await.unwrap();
        assert_eq!(
            inventory.service_uids,
            [&owner, &guest, &only_an_address].map(|one| one.uid.clone()).into()
        );
        assert_eq!(inventory.orphans, []);
    }

    services[0] = Arc::new(owner);
    services.remove(1);
    let orphans = rig.octavia().await.inventory(&services).await.unwrap().orphans;
    let names: Vec<_> = orphans.into_iter().map(|orphan| orphan.name).collect();
    assert_eq!(names, ["listeners with the tag kube_service_kubernetes_default_guest"]);
}
