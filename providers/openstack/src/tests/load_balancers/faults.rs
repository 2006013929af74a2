//! ERROR, quotas, lost replies and failing lists.

use std::time::Duration;

use mock_clouds::Fault;

use super::*;

#[tokio::test(start_paused = true)]
async fn one_in_error_is_made_again_only_if_it_was_never_published() {
    let mut rig = Rig::start("").await;
    let mut web = service("web", &[]);
    rig.mock.with(|project| project.octavia.failing_changes = 1);
    assert!(rig.failure(&mut web).await.contains("will be made again"));
    rig.changes(&mut web).await;
    assert_eq!(rig.balancers().len(), 1);

    rig.mock.with(|project| project.octavia.failing_changes = 1);
    rig.cluster.backends.push(node(3));
    assert!(rig.failure(&mut web).await.contains("failover"));
    assert_eq!(rig.balancers().iter().map(Balancer::status).collect::<Vec<_>>(), ["ERROR"]);

    rig.settings = "cascade-delete=false".into();
    rig.delete(&mut web).await;
    rig.assert_empty();
}

#[tokio::test(start_paused = true)]
async fn one_that_is_pending_takes_no_write_not_even_a_deletion() {
    let rig = Rig::start("").await;
    let mut web = rig.serve(service("web", &[])).await;
    rig.mock
        .with(|project| project.octavia.balancers[0].fields["provisioning_status"] = "PENDING_UPDATE".into());
    web.is_wanted = false;
    let plan = rig.octavia().await.open().plan(&web, &rig.cluster).await.unwrap();
    assert!(plan.changes.is_empty() && plan.pending.unwrap().ends_with("is PENDING_UPDATE"));
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_reported_in_octavias_words() {
    let rig = Rig::start("").await;
    rig.mock.with(|project| project.octavia.quota = Some(0));
    assert!(rig.failure(&mut service("web", &[])).await.contains("Quota has been met"));
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_lost_is_not_repeated() {
    let mut rig = Rig::start("manage-security-groups=true").await;
    let mut web = service("web", &[]);
    let creations = ["security-groups", "security-group-rules", "floatingips"]
        .map(|path| format!("POST /network/v2.0/{path}"));
    let creations = [&creations[..], &["POST /load-balancer".into()]].concat();
    for creation in &creations {
        rig.mock.inject(creation, 1, Fault::GatewayTimeout(Duration::ZERO));
    }
    let errors = rig.settle(&mut web).await.unwrap().errors;
    assert!(
        errors.len() == 4 && errors.iter().all(|error| matches!(error, Error::Unconfirmed(_))),
        "{errors:?}"
    );
    rig.changes(&mut web).await;
    assert!(creations.iter().all(|creation| rig.mock.calls(creation).len() == 1));

    rig.cluster.backends.push(node(3));
    rig.mock.inject("PUT /load-balancer", 1, Reply::new(500, "{}"));
    rig.failure(&mut web).await;
    assert_eq!(rig.mock.calls("PUT /load-balancer").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_creation_that_was_sent_is_unconfirmed() {
    let rig = Rig::start("").await;
    let long_pause = Reply::new(429, "{}").with_header("retry-after", 30);
    for (fault, is_unconfirmed) in [(long_pause.into(), false), (Fault::GatewayTimeout(Duration::ZERO), true)]
    {
        let mut session = rig.octavia().await.open();
        let mut plan = session.plan(&service("web", &[]), &rig.cluster).await.unwrap();
        rig.mock.inject("POST /load-balancer", 1, fault);
        let error =
            session.apply(plan.changes.remove(0).write, &ccm_conformance::Leads(true)).await.unwrap_err();
        assert_eq!(matches!(error, Error::Unconfirmed(_)), is_unconfirmed, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_made_twice_all_the_same_is_deleted() {
    let rig = Rig::start("manage-security-groups=true").await;
    let mut web = rig.serve(service("web", &[])).await;
    let before = rig.contents();
    rig.mock.with(|project| {
        let tags = project.octavia.balancers[0].fields["tags"].clone();
        project.octavia.add(json!({"name": WEB, "tags": tags, "created_at": "2001-01-01T00:00:00"})).unwrap();
        let mut group = project.neutron.security_groups[0].clone();
        group["id"] = "ffffffff".into();
        project.neutron.security_groups.push(group);
    });
    rig.changes(&mut web).await;
    assert_eq!(rig.contents(), before);
}

#[tokio::test(start_paused = true)]
async fn no_failing_read_passes_for_an_absence() {
    let rig = Rig::start("manage-security-groups=true\ncreate-monitor=true").await;
    let web = rig.serve(service("web", &[])).await;
    let before = rig.contents();
    for path in [
        "loadbalancers",
        "listeners",
        "pools",
        "members",
        "healthmonitors",
        "floatingips",
        "security-groups",
        "ports",
    ] {
        for reply in [
            Reply::new(500, "{}"),
            Reply::new(404, "<html></html>"),
            Reply::new(200, "{}"),
            Reply::new(200, ""),
        ] {
            rig.mock.inject(&format!("/{path}"), usize::MAX, reply);
            rig.failure(&mut web.clone()).await;
            rig.mock.heal();
        }
    }
    assert_eq!(rig.contents(), before);
}
