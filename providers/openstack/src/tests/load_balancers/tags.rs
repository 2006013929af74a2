//! The tags that a user asks for.

use super::*;

#[tokio::test(start_paused = true)]
async fn tags_are_added_to_new_and_old_objects_beside_those_that_are_there() {
    let rig = Rig::start("").await;
    let tagged = |text| ["load-balancer-tags", "listener-tags", "pool-tags"].map(|name| (name, text));
    let mut web = rig.serve(service("web", &tagged("team=a, b,,b"))).await;
    assert_eq!(rig.mock.calls("PUT /load").len(), 0);
    annotate(&mut web, &tagged("B c"));
    rig.changes(&mut web).await;
    let with_ours = json!([WEB, "ccm_rs_owner_uid-of-web", "team=a", "b", "c"]);
    assert_eq!([&rig.balancers()[0].fields["tags"], &rig.listener()["tags"]], [&with_ours, &with_ours]);
    assert_eq!(rig.pool().fields["tags"], json!(["team=a", "b", "c"]));
}

#[tokio::test(start_paused = true)]
async fn no_tag_of_a_controllers_can_be_forged_and_a_guest_tags_only_its_own_parts() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    let before = rig.contents();
    for name in ["load-balancer-tags", "listener-tags", "pool-tags"] {
        for tag in ["a,kube_service_kubernetes_default_other", "CCM_RS_owner_another", &"a".repeat(256)] {
            let mut forging = web.clone();
            annotate(&mut forging, &[(name, tag)]);
            rig.warns(&mut forging, "none of which starts with").await;
        }
    }
    assert_eq!((rig.changes(&mut web).await, rig.contents()), (Vec::new(), before));

    let mut guest = guest("guest", 81, &web.annotations[ID]);
    annotate(&mut guest, &[("load-balancer-tags", "mine"), ("listener-tags", "mine")]);
    rig.warns(&mut guest, "load-balancer-tags is for a load balancer's owner").await;
    let Balancer { fields, listeners, .. } = rig.balancers().remove(0);
    assert_eq!([&fields, &listeners[1]].map(|it| it["tags"].to_string().contains("mine")), [false, true]);
}
