//! Services of a rebuilt cluster, under `--adopt-load-balancers`.

use super::*;

const GROUPS: &str = "manage-security-groups=true";

/// The same Service as it is applied again from a file.
fn applied_again(old: &Service) -> Service {
    let mut new = Service::new(&old.namespace, &old.name, format!("new-{}", old.uid));
    new.ports.clone_from(&old.ports);
    new
}

/// The same Service as it comes from a backup, with all that the controller had written to it.
fn restored(old: &Service) -> Service {
    let mut new = old.clone();
    new.uid = format!("new-{}", old.uid);
    new.ingress.clear();
    new
}

#[tokio::test(start_paused = true)]
async fn a_service_gets_its_load_balancer_address_and_group_back_only_under_the_flag() {
    for settings in [GROUPS, &format!("{GROUPS}\nlb-provider=ovn")] {
        for come_back in [applied_again, restored] {
            let mut rig = Rig::start(settings).await;
            let old = rig.serve(service("web", &[])).await;
            let group = rig.groups().remove(0);
            let mut new = come_back(&old);
            rig.refuses(&new, "--adopt-load-balancers").await;
            let orphans = rig.octavia().await.inventory(&[Arc::new(new.clone())]).await.unwrap().orphans;
            assert_eq!(orphans, []);

            rig.adopts = true;
            let id = rig.balancers()[0].id().to_owned();
            let changes = rig.changes(&mut new).await;
            assert_eq!(
                changes,
                [
                    format!("adopt the load balancer {id} with the address {}", address(&old)),
                    format!("adopt the security group {}", group["id"].as_str().unwrap()),
                ]
            );
            assert_eq!(new.ingress, old.ingress);
            assert_eq!(rig.balancers()[0].fields["tags"], json!([WEB, "ccm_rs_owner_new-uid-of-web"]));

            rig.adopts = false;
            assert_eq!(rig.changes(&mut new).await, [""; 0]);
            let orphans = rig.octavia().await.inventory(&[Arc::new(new.clone())]).await.unwrap().orphans;
            assert_eq!(orphans, []);
            // The address is older than the Service, and so is kept.
            rig.delete(&mut new).await;
            assert_eq!((rig.balancers().len(), rig.groups().len(), rig.floating_ips().len()), (0, 0, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_go_controller_made_is_adopted_and_the_plan_names_members_that_are_strangers() {
    let mut rig = Rig::start("").await;
    rig.adopts = true;
    let (_, floating_ip) = rig.make_as_go_does(WEB);
    rig.cluster.backends = vec![node(2), node(3)];
    let mut web = service("web", &[]);
    let changes = rig.changes(&mut web).await;
    assert!(
        changes[0].ends_with("1 of its 2 member addresses are no node's here, such as 10.0.0.1"),
        "{changes:?}"
    );
    assert_eq!(address(&web), floating_ip);
    assert_eq!(rig.members(), ["10.0.0.2:30080", "10.0.0.3:30080"]);
}

#[tokio::test(start_paused = true)]
async fn a_guest_gets_its_place_and_its_group_back() {
    let mut rig = Rig::start(GROUPS).await;
    let owner = rig.serve(service("web", &[])).await;
    let guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
    rig.refuses(&restored(&guest), "--adopt-load-balancers").await;
    assert_eq!(rig.delete(&mut restored(&guest)).await, [""; 0]);

    rig.adopts = true;
    let new_guest = rig.serve(restored(&guest)).await;
    let new_owner = rig.serve(applied_again(&owner)).await;
    assert_eq!([address(&new_guest), address(&new_owner)], [address(&owner), address(&owner)]);
    let names: Vec<_> = rig.groups().iter().map(|group| group["name"].clone()).collect();
    assert_eq!(names, ["lb-sg-new-uid-of-web-default-web", "lb-sg-new-uid-of-guest-default-guest"]);
    assert!(!rig.balancers()[0].fields["tags"].to_string().contains("_uid-of-"));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_adopted_that_has_an_owner_here_or_a_twin_or_for_a_service_that_is_being_deleted() {
    let mut rig = Rig::start(GROUPS).await;
    let old = rig.serve(service("web", &[])).await;
    rig.adopts = true;
    let before = rig.contents();
    rig.delete(&mut restored(&old)).await;
    assert_eq!(rig.contents(), before);

    rig.cluster.services.push(old.clone());
    rig.refuses(&applied_again(&old), "belongs to the Service default/web").await;
    rig.cluster.services.clear();

    rig.make_as_go_does(WEB);
    let outcome = rig.settle(&mut applied_again(&old)).await;
    assert!(matches!(&outcome, Err(Error::Refused(why)) if why.contains("both")), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_in_error_is_neither_adopted_nor_replaced() {
    let mut rig = Rig::start("").await;
    let old = rig.serve(service("web", &[(INTERNAL, "true")])).await;
    rig.adopts = true;
    rig.octavia_with(|it| it.balancers[0].fields["provisioning_status"] = "ERROR".into());
    let before = rig.contents();
    assert!(rig.failure(&mut applied_again(&old)).await.contains("cannot be adopted"));
    assert_eq!(rig.contents(), before);
}
