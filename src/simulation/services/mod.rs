//! The Service controller, against the scripted Octavia and Neutron.

mod addresses;
mod bounds;
mod cleanup;
mod departures;
mod edits;
mod health;
mod history;
mod mistakes;
mod parts;
mod promises;
mod providers;
mod random;
mod released;
mod restoring;
mod scenarios;

use mock_clouds::{octavia::Balancer, openstack::Server};
use serde_json::{Value, json};

use super::{
    scene::{MACHINES, Scene, node_of},
    seconds,
    world::{NODES, SERVICES},
};

const PREFIX: &str = "loadbalancer.openstack.org/";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const SHARE_WITH: &str = "ccm-rs/share-with-namespaces";
const FLAGS: &str = "--manage-load-balancers --controllers=-cloud-node --node-status-update-frequency=100s";

impl Scene {
    /// Three nodes and a leader. `settings` are the lines of `[LoadBalancer]`.
    async fn start(seed: u64, settings: &str) -> Self {
        let scene = Self::new(seed, &format!("[LoadBalancer]\n{settings}"), FLAGS, promises::judge).await;
        scene.cloud.with(|cloud| {
            for (number, server) in (1..).zip(&mut cloud.project.servers) {
                server.ports[0].fixed_ips.push(ipv6_of(number));
            }
        });
        (1..=3).for_each(|number| scene.join(number));
        scene.start_replica().await;
        scene
    }

    fn join(&self, number: u32) {
        let server = Server::numbered(number);
        let mut node = node_of(&server);
        let ipv6 = json!({"type": "InternalIP", "address": ipv6_of(number)});
        node["status"]["addresses"].as_array_mut().unwrap().push(ipv6);
        self.simulation.world().store(&format!("{NODES}/{}", server.name), Some(node));
    }

    fn leave(&self, number: u32) {
        let path = format!("{NODES}/{}", Server::numbered(number).name);
        let mut world = self.simulation.world();
        if world.storage.objects.contains_key(&path) {
            world.store(&path, None);
        }
    }

    fn services(&self) -> Vec<Value> {
        self.simulation.world().storage.all(SERVICES).cloned().collect()
    }

    fn create(&self, name: &str, ports: &[u16], edit: impl FnOnce(&mut Value)) {
        let mut world = self.simulation.world();
        let number = world.next_number();
        let port = |port| json!({"protocol": "TCP", "port": port, "nodePort": 30000 + port});
        let metadata = json!({"namespace": namespace_of(name), "name": name, "uid": format!("uid-{number}"),
            "creationTimestamp": "2001-01-01T00:00:00Z"});
        let mut service = json!({"metadata": metadata, "spec": {"type": "LoadBalancer", "ports": ports.iter().map(port).collect::<Vec<_>>()}});
        edit(&mut service);
        world.store(&format!("{SERVICES}/{name}"), Some(service));
    }

    fn service(&self, name: &str) -> Option<Value> {
        self.simulation.world().storage.objects.get(&format!("{SERVICES}/{name}")).cloned()
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        if let Some(mut service) = self.service(name) {
            edit(&mut service);
            self.simulation.world().store_service(&format!("{SERVICES}/{name}"), service);
        }
    }

    fn delete(&self, name: &str) {
        self.edit(name, |service| service["metadata"]["deletionTimestamp"] = "2002-01-01T00:00:00Z".into());
    }

    fn address(&self, name: &str) -> Option<String> {
        Some(self.service(name)?["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.to_owned())
    }

    /// The one that the Service has a place on.
    fn balancer_of(&self, service: &Value) -> Option<Balancer> {
        let is_its = |balancer: &Balancer| {
            has_tag(&balancer.fields, &tag_of(name_of(service))) && balancer.fields[promises::FOREIGN] != true
        };
        self.balancers().into_iter().find(is_its)
    }

    fn floating_ips(&self) -> Vec<Value> {
        self.cloud.with(|cloud| cloud.project.neutron.floating_ips.clone())
    }

    fn balancers(&self) -> Vec<Balancer> {
        self.cloud.with(|cloud| {
            cloud.project.settle();
            cloud.project.octavia.balancers.clone()
        })
    }
}

fn ipv6_of(number: u32) -> String {
    format!("fd00:10::{number}")
}

fn make_dual_stack(service: &mut Value) {
    service["spec"]["ipFamilies"] = json!(["IPv4", "IPv6"]);
    service["spec"]["ipFamilyPolicy"] = "PreferDualStack".into();
}

/// Whether a member takes new connections.
fn serves(member: &Value) -> bool {
    member["weight"] != 0 && member["admin_state_up"] != false
}

fn annotate(service: &mut Value, name: &str, value: impl Into<Value>) {
    service["metadata"]["annotations"][format!("{PREFIX}{name}")] = value.into();
}

fn annotation<'a>(service: &'a Value, name: &str) -> &'a Value {
    &service["metadata"]["annotations"][format!("{PREFIX}{name}")]
}

fn is_wanted(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["metadata"]["deletionTimestamp"].is_null()
}

fn has_tag(object: &Value, tag: &str) -> bool {
    object["tags"].as_array().unwrap().iter().any(|other| other == tag)
}

fn namespace_of(name: &str) -> &'static str {
    if name.starts_with("other-") { "other" } else { "default" }
}

fn tag_of(name: &str) -> String {
    format!("kube_service_kubernetes_{}_{name}", namespace_of(name))
}

/// What the simulation notes about a Service, where no user of its strips it.
fn label<'a>(service: &'a Value, name: &str) -> &'a Value {
    &service["metadata"]["labels"][name]
}

fn is_guest(service: &Value) -> bool {
    label(service, "guest") == "true"
}

fn name_of(service: &Value) -> &str {
    service["metadata"]["name"].as_str().unwrap()
}

fn is_internal(service: &Value) -> bool {
    service["metadata"]["annotations"][INTERNAL] == "true" || label(service, "internal-lb") == "true"
}
