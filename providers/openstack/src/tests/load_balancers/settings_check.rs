//! What is tried before a config is used, and what a refusal says to do.

use ccm_provider::CheckError;
use mock_clouds::neutron::SUBNET;

use super::*;

impl Rig {
    async fn check_settings(&self) -> Vec<CheckError> {
        self.provider(Some("kubernetes")).await.unwrap().check_settings().await
    }

    async fn refusal_of_settings(&self) -> String {
        match &self.check_settings().await[..] {
            [CheckError::Refused(cause)] => cause.clone(),
            other => panic!("{}: {other:?}", self.settings),
        }
    }
}

fn policy_refusal() -> Reply {
    Reply::new(403, json!({"faultstring": "Policy does not allow this request to be performed."}))
}

#[tokio::test(start_paused = true)]
async fn each_id_that_the_cloud_lacks_is_named() {
    let mut rig = Rig::start(&format!("subnet-id={SUBNET}")).await;
    assert!(rig.check_settings().await.is_empty());
    let keys = ["network-id", "subnet-id", "member-subnet-id", "floating-network-id", "floating-subnet-id"];
    for key in keys.into_iter().chain(["flavor-id", "availability-zone", "lb-provider"]) {
        rig.settings = format!("{key}=typo");
        assert!(rig.refusal_of_settings().await.starts_with(&format!("[LoadBalancer] {key} is \"typo\"")));
    }
    rig.settings = "[LoadBalancerClass \"dmz\"]\nsubnet-id=typo".into();
    assert!(rig.refusal_of_settings().await.starts_with("[LoadBalancerClass \"dmz\"] subnet-id"));

    let external = rig.mock.with(|project| project.neutron.networks[0]["id"].as_str().unwrap().to_owned());
    rig.settings = format!("floating-network-id={external}\nfloating-subnet=typo");
    assert!(rig.refusal_of_settings().await.contains("match no subnet"));

    rig.mock.take_count();
    assert!(rig.provider(None).await.unwrap().check_settings().await.is_empty());
    assert_eq!(rig.mock.take_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_role_or_service_is_a_refusal_and_an_outage_or_a_hidden_list_is_none() {
    let rig = Rig::start("lb-provider=vendor").await;
    rig.mock.inject("/providers", usize::MAX, policy_refusal());
    assert!(rig.check_settings().await.is_empty());

    rig.mock.inject("/loadbalancers", usize::MAX, policy_refusal());
    assert!(rig.refusal_of_settings().await.contains("the role load-balancer_member"));

    rig.mock.heal();
    rig.mock.inject("/load-balancer", usize::MAX, Reply::new(503, ""));
    assert!(matches!(rig.check_settings().await[..], [CheckError::Failed(_)]));

    rig.mock.with(|project| project.services.retain(|&kind| kind != "load-balancer"));
    assert!(rig.refusal_of_settings().await.contains("the catalog has no public load-balancer endpoint"));
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_says_whom_to_ask() {
    let rig = Rig::start("").await;
    rig.octavia_with(|octavia| octavia.quota = Some(0));
    let failure = rig.failure(&mut service("web", &[])).await;
    assert!(
        failure.contains("Load Balancer. Ask the cloud's administrator to raise that quota"),
        "{failure}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_taken_says_by_whom() {
    let mut rig = Rig::start("").await;
    let (id, _) = rig.make_as_go_does(WEB);
    let web = service("web", &[(ID, &id)]);
    rig.cluster_name = "prod";
    rig.refuses(&web, "pass --cluster-name=kubernetes").await;

    rig.cluster_name = "kubernetes";
    rig.cluster.services = vec![rig.serve(web).await];
    rig.refuses(&guest("guest", 80, &id), "belongs to the Service default/web").await;
}

#[tokio::test(start_paused = true)]
async fn the_inventory_names_another_cluster_name_that_a_load_balancer_was_made_under() {
    let mut rig = Rig::start("").await;
    let services = [Arc::new(rig.serve(service("web", &[])).await)];
    assert!(rig.octavia().await.inventory(&services).await.unwrap().other_cluster_names.is_empty());
    rig.cluster_name = "prod";
    let inventory = rig.octavia().await.inventory(&services).await.unwrap();
    assert_eq!(inventory.other_cluster_names, ["kubernetes".to_owned()].into());
}
