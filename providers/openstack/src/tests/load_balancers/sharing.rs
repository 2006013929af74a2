//! What the Services on one load balancer can do to each other.

use super::*;

const SHARE_WITH: &str = "ccm-rs/share-with-namespaces";

fn from_afar(port: u16, id: &str) -> Service {
    let mut guest = guest("far", port, id);
    guest.namespace = "other".into();
    guest
}

#[tokio::test(start_paused = true)]
async fn a_guest_from_another_namespace_needs_consent_and_then_stays() {
    for consent in ["other", "a, other ,b", "*"] {
        let mut rig = Rig::start("").await;
        let mut owner = rig.serve(service("web", &[(SHARE_WITH, "others, othe")])).await;
        let mut far = from_afar(443, &owner.annotations[ID]);
        annotate(&mut far, &[(SHARE_WITH, "*")]);
        rig.refuses(&far, "has no owner in this cluster").await;
        rig.cluster.services = vec![owner.clone(), far.clone()];
        rig.refuses(&far, "does not name other").await;

        annotate(&mut rig.cluster.services[0], &[(SHARE_WITH, consent)]);
        rig.changes(&mut far).await;
        assert_eq!(far.ingress, owner.ingress);
        rig.cluster.services[0] = owner.clone();
        assert_eq!(rig.settle(&mut far).await.unwrap().plan.refusals, [""; 0]);

        // A clash costs the owner only that port.
        owner.ports.push(Port::new(Protocol::Tcp, 443, Some(30443)));
        rig.cluster.backends = vec![node(3)];
        let refusals = rig.settle(&mut owner).await.unwrap().plan.refusals;
        assert!(refusals.len() == 1 && refusals[0].starts_with("TCP port 443"), "{refusals:?}");
        assert_eq!(rig.members(), ["10.0.0.3:30080"]);

        rig.delete(&mut owner).await;
        let mut anew = service("web", &[]);
        anew.uid = "another".into();
        assert_ne!(rig.serve(anew).await.ingress, far.ingress);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_stays_internal_while_a_guest_is_and_both_are_told() {
    for way_out in ["the guest goes public", "the guest leaves"] {
        let mut rig = Rig::start("").await;
        let mut owner = rig.serve(service("web", &[(INTERNAL, "true")])).await;
        let mut database = guest("database", 5432, &owner.annotations[ID]);
        annotate(&mut database, &[(INTERNAL, "true")]);
        rig.changes(&mut database).await;
        annotate(&mut owner, &[(INTERNAL, "false")]);
        rig.refuses(&owner, "a guest that is no Service of this cluster").await;
        rig.cluster.services = vec![owner.clone(), database.clone()];
        rig.refuses(&owner, "would also expose the Service default/database").await;
        rig.warns(&mut database, "the Service default/web, asks for a floating IP").await;

        annotate(&mut rig.cluster.services[1], &[(INTERNAL, "ture")]);
        rig.refuses(&owner, "would also expose").await;
        if way_out == "the guest leaves" {
            rig.delete(&mut database).await;
            rig.cluster.services.pop();
        } else {
            annotate(&mut rig.cluster.services[1], &[(INTERNAL, "false")]);
        }
        rig.changes(&mut owner).await;
        assert!(address(&owner).starts_with("198.18."), "{way_out}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_drops_its_annotation_keeps_its_place_and_leaves_nothing() {
    for cluster_name in ["kubernetes", "renamed"] {
        let mut rig = Rig::start("").await;
        let mut owner = rig.serve(service("web", &[])).await;
        let mut guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
        guest.annotations.clear();
        rig.cluster_name = cluster_name;
        let before = rig.contents();
        rig.warns(&mut guest, "is still its guest").await;
        assert_eq!((rig.contents(), &guest.ingress), (before, &owner.ingress));
        rig.delete(&mut owner).await;
        rig.delete(&mut guest).await;
        rig.assert_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_whose_listener_is_deleted_by_hand_goes_back_to_the_service_that_had_it() {
    for (port, is_pool_deleted) in [(80, false), (80, true), (81, false)] {
        let mut rig = Rig::start("").await;
        let mut owner = rig.serve(service("web", &[])).await;
        let mut guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
        owner.ports.push(Port::new(Protocol::Tcp, 81, Some(30081)));
        guest.ports.push(Port::new(Protocol::Tcp, 80, Some(31080)));
        rig.cluster.services = vec![owner.clone(), guest.clone()];
        rig.mock.with(|project| {
            let balancer = &mut project.octavia.balancers[0];
            balancer.listeners.retain(|listener| listener["protocol_port"] != port);
            if is_pool_deleted {
                balancer.pools.remove(0);
            }
        });
        let (holder, rival) = if port == 80 { (&mut owner, &guest) } else { (&mut guest, &owner) };
        rig.refuses(rival, &format!("TCP port {port} of the load balancer is for the Service {holder}"))
            .await;
        rig.changes(holder).await;
        assert_eq!(rig.balancers()[0].listeners.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_whose_load_balancer_was_made_anew_is_told_its_id() {
    let mut rig = Rig::start("").await;
    let mut owner = rig.serve(service("web", &[])).await;
    let guest = rig.serve(guest("guest", 81, &owner.annotations[ID])).await;
    rig.delete_balancers_by_hand();
    rig.changes(&mut owner).await;
    rig.cluster.services = vec![owner.clone(), guest.clone()];
    rig.refuses(&guest, &format!("default/web now has this address on {}", owner.annotations[ID])).await;
}
