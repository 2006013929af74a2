//! The binary against real Octavia and Neutron. Servers are slow to boot, so one test tells several stories.

mod edits;
mod features;
#[cfg(target_os = "linux")]
mod packets;
mod parts;
mod promises;

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::Lab;
use crate::support::*;

const PREFIX: &str = "loadbalancer.openstack.org/";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NODES: [&str; 2] = ["node-0", "node-1"];

struct Site {
    lab: Lab,
    cluster: Cluster,
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn a_real_openstack_serves_load_balancers_and_is_left_empty() {
    let site = Site::start("features").await;
    let controller = site
        .run("manage-security-groups=true\ncontainer-store=external", &["--load-balancer-drain-timeout=0"]);
    for name in NODES {
        site.cluster.initialized(name).await;
    }
    features::one_service_through_every_setting(&site).await;
    features::internal_ipv6_and_shared(&site).await;
    promises::a_namesake_is_left_alone(&site).await;
    promises::a_deletion_by_hand_leaks_nothing(&site).await;
    parts::mistakes_stop_neither_members_nor_restrictions(&site).await;
    parts::tags_and_what_was_set_by_hand_outlast_a_change_of_nodes(&site).await;
    controller.assert_never_logged("LoadBalancerFailed");
    parts::a_value_that_octavia_rejects_costs_only_itself(&site).await;
    parts::a_port_with_a_stateless_group_is_skipped(&site).await;
    controller.assert_never_logged("DeleteLoadBalancerFailed");
    assert_eq!(controller.count("DeletingLoadBalancer"), controller.count("DeletedLoadBalancer"));
    drop(controller);

    promises::a_takeover_changes_nothing_and_drift_is_repaired(&site).await;
    features::one_call_at_a_time(&site).await;
    promises::a_node_joins_ten_services(&site).await;
    site.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs a control plane and OpenStack"]
async fn on_a_real_openstack_no_edit_costs_an_address_or_leaves_anything() {
    let site = Site::start("edits").await;
    edits::a_service_that_is_replaced_whole_is_cleaned_up(&site).await;
    let controller = site.run("", &[]);
    edits::a_move_that_fails_keeps_the_address(&site).await;
    edits::a_named_address_stays_until_it_is_released(&site).await;
    edits::one_of_two_services_gets_the_address_that_both_name(&site).await;
    edits::a_listener_that_was_added_by_hand_stays(&site).await;
    edits::sharing_takes_consent_and_exposes_no_guest(&site).await;
    controller.assert_never_logged("LoadBalancerFailed");
    edits::another_projects_credentials_prove_nothing_gone(&site, &controller).await;
    site.assert_empty().await;
}

/// A merge patch that sets these annotations, which are named without their prefix.
fn annotated(annotations: &[(&str, &str)]) -> Value {
    let entry = |&(name, value): &(&str, &str)| {
        (format!("{PREFIX}{name}"), json!((!value.is_empty()).then_some(value)))
    };
    json!({"metadata": {"annotations": annotations.iter().map(entry).collect::<Value>()}})
}

impl Site {
    /// With two nodes that wait for a controller.
    async fn start(project: &'static str) -> Self {
        let site = Self::without_nodes(Lab::with_project(project).await).await;
        for name in NODES {
            site.lab.boot(name).await;
        }
        site.cluster.register(NODES.map(joining)).await;
        site
    }

    async fn without_nodes(lab: Lab) -> Self {
        let cluster = Cluster::start().await;
        cluster.grant_service_rights().await;
        Self { lab, cluster }
    }

    fn flags(&self) -> [String; 4] {
        [
            "--cloud-provider=openstack".into(),
            self.cluster.flag("cloud-config", "cloud.conf"),
            "--manage-load-balancers".into(),
            self.lab.user_agent(),
        ]
    }

    /// `settings` are the lines of `[LoadBalancer]`.
    fn run(&self, settings: &str, flags: &[&str]) -> Controller {
        replace_file(
            &self.cluster.file("cloud.conf"),
            &self.lab.config(&format!("[LoadBalancer]\n{settings}")),
        );
        Controller::spawn(
            self.cluster.command("openstack").args(self.flags()).arg("--leader-elect=false").args(flags),
        )
    }

    fn diagnose(&self, words: &[&str]) -> (i32, String) {
        let flags = self.flags();
        self.cluster.diagnose(&[words, &flags.each_ref().map(String::as_str)].concat())
    }

    /// A path that starts with `lbaas` is Octavia's, and any other Neutron's. The reply is unwrapped.
    async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let service = if path.starts_with("lbaas") { "load-balancer" } else { "network" };
        let reply = self.lab.call(method, service, &format!("/v2.0/{path}"), body).await;
        let mut fields = reply.as_object().into_iter().flatten();
        fields.find(|(key, _)| !key.ends_with("_links")).map(|(_, value)| value.clone()).unwrap_or_default()
    }

    async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, Value::Null).await
    }

    async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await.as_array().unwrap().clone()
    }

    /// Waits until no load balancer is pending.
    async fn rest(&self) {
        until("Octavia is at rest", async || {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            self.list("lbaas/loadbalancers")
                .await
                .iter()
                .all(|balancer| balancer["provisioning_status"] == "ACTIVE")
        })
        .await;
    }

    /// Waits until the controller's own plan for the Service is empty. One that is made during a change can be
    /// empty too.
    async fn settled(&self, name: &str) {
        until(&format!("{name} is settled"), async || {
            let writes = || {
                let requests = self.lab.requests();
                requests
                    .iter()
                    .filter(|line| !line.starts_with("GET") && !line.contains("/auth/tokens"))
                    .count()
            };
            let before = writes();
            self.rest().await;
            let explained = self.diagnose(&["explain", "service", name, "-o=json"]).1;
            let is_empty = serde_json::from_str::<Value>(&explained).unwrap()["changes"] == json!([]);
            is_empty && !explained.contains("PENDING") && writes() == before
        })
        .await;
    }

    async fn edit(&self, name: &str, patch: Value) -> Value {
        self.cluster.merge(&service_path(name), patch).await;
        self.settled(name).await;
        self.cluster.get(&service_path(name)).await.unwrap()
    }

    async fn address(&self, name: &str) -> String {
        self.cluster.ingress(name).await["ip"].as_str().unwrap().into()
    }

    async fn balancer_id(&self, name: &str) -> String {
        self.cluster.ingress(name).await;
        let service = self.cluster.get(&service_path(name)).await.unwrap();
        service["metadata"]["annotations"][format!("{PREFIX}load-balancer-id")].as_str().unwrap().into()
    }

    /// The listeners by protocol and port, each with its `pool`, which has its `members` and `monitor`.
    async fn listeners(&self, balancer: &str) -> Vec<Value> {
        let mut listeners = self
            .list(&format!("lbaas/listeners?loadbalancer_id={balancer}&sort=protocol,protocol_port"))
            .await;
        for listener in &mut listeners {
            let path = format!("lbaas/pools/{}", listener["default_pool_id"].as_str().unwrap());
            listener["pool"] = self.get(&path).await;
            listener["pool"]["members"] = self.get(&format!("{path}/members?sort=name")).await;
            if let Some(id) = listener["pool"]["healthmonitor_id"].as_str() {
                listener["pool"]["monitor"] = self.get(&format!("lbaas/healthmonitors/{id}")).await;
            }
        }
        listeners
    }

    async fn managed_groups(&self) -> Vec<Value> {
        let mut groups = self.list("security-groups").await;
        groups.retain(|group| group["name"] != "default");
        groups
    }

    async fn assert_empty(&self) {
        for path in ["lbaas/loadbalancers", "floatingips", "ports?device_owner=Octavia"] {
            assert_eq!(self.get(path).await, json!([]), "{path}");
        }
        assert_eq!(self.managed_groups().await, [Value::Null; 0]);
    }
}

fn texts<'a>(objects: &'a Value, field: &str) -> BTreeSet<&'a str> {
    objects.as_array().unwrap().iter().map(|object| object[field].as_str().unwrap()).collect()
}
