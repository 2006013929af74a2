//! The steps of a random history: Services, nodes, operators' mistakes, faults and kills.

use std::time::Duration;

use mock_clouds::{Fault, Reply, openstack::Server};
use serde_json::{Value, json};

use super::{
    INTERNAL, MACHINES, SHARE_WITH, Scene, annotate, annotation, departures, is_guest, is_internal,
    is_wanted, label, make_dual_stack, mistakes, name_of, promises::FOREIGN,
};
use crate::{
    kubernetes::nodes::keys,
    simulation::{seconds, world::NODES},
};

/// Another cluster has a Service of this name, with a load balancer that the Go controller made.
const NAMESAKE: &str = "namesake";

/// A text that each kind of list mentions.
pub const LISTS: [&str; 7] =
    ["loadbalancers", "listeners", "lbaas/pools", "/members", "floatingips", "security-groups", "/ports"];

pub struct History {
    pub scene: Scene,
    pub random: fastrand::Rng,
    /// Whether the config makes every Service internal.
    pub is_all_internal: bool,
    by_hand: String,
    made: u16,
    /// A creation that lands late must not meet a new leader, which cannot know of it.
    has_late_creations: bool,
}

impl History {
    pub async fn start(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = [
            "manage-security-groups=true",
            "create-monitor=true",
            "cascade-delete=false",
            "provider-requires-serial-api-calls=true",
        ];
        let settings = options.into_iter().filter(|_| random.u8(..3) == 0).collect::<Vec<_>>().join("\n");
        let is_all_internal = random.u8(..8) == 0;
        let settings = format!("max-shared-lb=50\n{settings}\ninternal-lb={is_all_internal}");
        let scene = Scene::start(seed, &settings).await;
        let by_hand = scene.cloud.with(|cloud| {
            let listener = json!({"protocol": "TCP", "protocol_port": 22, FOREIGN: true});
            cloud
                .project
                .octavia
                .add(json!({"name": "by-hand", "listeners": [listener]}))
                .unwrap()
                .id()
                .to_owned()
        });
        scene.add_foreign_namesake(NAMESAKE);
        Self { scene, has_late_creations: random.u8(..4) == 0, random, is_all_internal, by_hand, made: 0 }
    }

    pub fn some_service(&mut self) -> Value {
        let all = self.scene.services();
        self.random.choice(all).unwrap_or(json!({"metadata": {"name": "none"}}))
    }

    pub fn new_port(&mut self) -> u16 {
        self.made += 1;
        100 + self.made
    }

    pub async fn step(&mut self) {
        match self.random.u8(..18) {
            0..3 => self.create_service(),
            3..5 => self.edit_service(),
            5..7 => self.change_nodes(),
            7 => self.meddle(),
            8 | 9 => {
                let service = self.some_service();
                self.scene.edit(name_of(&service), |service| mistakes::make(service, &mut self.random));
            }
            10 => self.scene.reject_for_good(self.made + 100, &mut self.random),
            11..15 => self.edit_as_users_do().await,
            15 => self.mislead().await,
            _ => self.break_something(),
        }
        let longest = if self.random.bool() { 1000 } else { 15_000 };
        self.scene.run_for(Duration::from_millis(self.random.u64(..longest))).await;
        while self.scene.replicas.lock().unwrap().len() < 2 {
            self.scene.start_replica().await;
        }
    }

    fn create_service(&mut self) {
        let ports: Vec<_> = (0..self.random.usize(1..3)).map(|_| self.new_port()).collect();
        let kind = self.random.u8(..13);
        let host = self.some_service();
        let host_id = annotation(&host, "load-balancer-id");
        let is_all_internal = self.is_all_internal;
        let users_ip =
            || self.scene.cloud.with(|cloud| cloud.project.neutron.add_floating_ip(&json!({FOREIGN: true})));
        let is_from_afar = matches!(kind, 9 | 10) && host_id.is_string() && !is_guest(&host);
        let name = if kind == 0 && self.scene.service(NAMESAKE).is_none() {
            NAMESAKE.into()
        } else if is_from_afar {
            format!("other-s{}", self.made)
        } else {
            format!("s{}", self.made)
        };
        let join = |service: &mut Value, id: &Value| {
            annotate(service, "load-balancer-id", id.clone());
            service["metadata"]["labels"]["guest"] = "true".into();
        };
        let make_private = |service: &mut Value| {
            service["metadata"]["annotations"][INTERNAL] = "true".into();
            service["metadata"]["labels"]["private"] = "true".into();
        };
        let is_dual_stack = self.random.u8(..3) == 0;
        self.scene.create(&name, &ports, |service| {
            if is_dual_stack {
                make_dual_stack(service);
            }
            if is_all_internal {
                service["metadata"]["labels"] = json!({"internal-lb": "true", "private": "true"});
            }
            match kind {
                1 => annotate(service, "keep-floatingip", "true"),
                2 if !is_all_internal => {
                    service["spec"]["loadBalancerIP"] = users_ip()["floating_ip_address"].take()
                }
                3 => join(service, &json!(self.by_hand)),
                4 | 5 if host_id.is_string() => {
                    join(service, host_id);
                    if is_internal(&host) {
                        make_private(service);
                    }
                }
                6 => service["spec"]["healthCheckNodePort"] = 32000.into(),
                7 => mistakes::make(service, &mut self.random),
                8 => service["metadata"]["annotations"][mistakes::MEANT_PRIVATE] = "true".into(),
                9 | 10 if is_from_afar => {
                    join(service, host_id);
                    service["metadata"]["labels"]["stranger"] =
                        label(&host, "shares").is_null().to_string().into();
                }
                11 => make_private(service),
                12 => {
                    service["metadata"]["annotations"][SHARE_WITH] = "a, other".into();
                    service["metadata"]["labels"]["shares"] = "true".into();
                }
                _ => {}
            }
        });
    }

    fn edit_service(&mut self) {
        let service = self.some_service();
        let port = self.new_port();
        let name = service["metadata"]["name"].as_str().unwrap();
        match self.random.u8(..10) {
            8 => self.scene.edit(name, make_dual_stack),
            9 => self.scene.edit(name, |service| service["spec"]["ipFamilies"] = json!(["IPv4"])),
            0 | 1 if self.scene.could_be_orphaned(&service) => {}
            0 | 1 => self.scene.delete(name),
            7 => self.scene.edit(name, |service| annotate(service, "x-forwarded-for", "true")),
            6 => self.scene.edit(name, |service| restrict(service, "192.0.2.0/24", &mut self.random)),
            2 => self.scene.edit(name, |service| service["spec"]["type"] = "NodePort".into()),
            3 => self.scene.edit(name, |service| service["spec"]["ports"][0]["port"] = port.into()),
            4 => self
                .scene
                .edit(name, |service| service["spec"]["ports"][0]["nodePort"] = (31000 + port).into()),
            _ => self.scene.edit(name, |service| annotate(service, "proxy-protocol", "true")),
        }
    }

    fn change_nodes(&mut self) {
        let number = self.random.u32(1..=MACHINES);
        let name = Server::numbered(number).name;
        let nodes: Vec<_> = self.scene.simulation.world().nodes().into_iter().map(|node| node.name).collect();
        let remove =
            |name: &String| drop(self.scene.simulation.world().store(&format!("{NODES}/{name}"), None));
        match self.random.u8(..10) {
            6..9 => self.scene.mark_node(number, self.random.choice(departures::MARKS).unwrap()),
            9 => self.scene.mark_node(number, keys::SHUTDOWN_TAINT),
            0 => nodes.iter().for_each(remove),
            1 => nodes.iter().filter(|&other| *other == name).for_each(remove),
            2 => {
                self.scene.simulation.world().edit_node(&name, |node| node["status"]["addresses"] = json!([]))
            }
            _ => self.scene.join(number),
        }
    }

    /// An operator deletes something by hand.
    fn meddle(&mut self) {
        let service = self.some_service();
        let kind = self.random.u8(..3);
        self.scene.cloud.with(|cloud| {
            let is_its = |balancer: &&mut mock_clouds::octavia::Balancer| {
                annotation(&service, "load-balancer-id") == balancer.id()
            };
            let Some(balancer) = cloud.project.octavia.balancers.iter_mut().find(is_its) else { return };
            let tags = balancer.fields["tags"].to_string();
            let is_ours_alone = tags.matches("kube_service_").count() == 1
                && !is_guest(&service)
                && balancer.listeners.iter().all(|listener| listener[FOREIGN] != true);
            match kind {
                _ if balancer.status() != "ACTIVE" => {}
                0 if is_ours_alone => balancer.fields["provisioning_status"] = "DELETED".into(),
                1 => balancer.listeners.retain(|listener| listener[FOREIGN] == true),
                _ => balancer.pools.iter_mut().for_each(|pool| pool.members.truncate(1)),
            }
        });
    }

    /// The config is cut short, or one list leaves a row out. Two lists in a row never do.
    async fn mislead(&mut self) {
        if self.random.u8(..3) == 0 {
            return self.scene.offer_config(self.random.usize(..6)).await;
        }
        self.scene.cloud.with(|cloud| cloud.project.omits_from = None);
        self.scene.run_for(seconds(10)).await;
        let list = self.random.choice(LISTS).unwrap();
        self.scene.cloud.with(|cloud| cloud.project.omits_from = Some(list.into()));
    }

    fn break_something(&mut self) {
        let cloud = &self.scene.cloud;
        let random = &mut self.random;
        let call = random
            .choice(["POST ", "PUT ", "DELETE ", "GET /load", "GET /net", "/members", "/floatingips"])
            .unwrap();
        match random.u8(..10) {
            8 | 9 => cloud.with(|cloud| cloud.project.octavia.failing_pushes = random.usize(1..6)),
            0 => cloud.inject(call, random.usize(1..5), Reply::new(500, "{}")),
            1 => cloud.inject(call, random.usize(1..5), Reply::new(404, "<html></html>")),
            2 => cloud.inject(call, 1, Fault::GatewayTimeout(Duration::ZERO)),
            _ if self.has_late_creations => {
                cloud.inject("POST /load-balancer/v2/lbaas/loadb", 1, Fault::GatewayTimeout(seconds(12)))
            }
            _ => self.scene.break_a_replica(random),
        }
    }

    /// A guest that got no place is refused, if its host is gone, public, or does not consent. So is the namesake.
    pub fn can_be_served(&self, service: &Value) -> bool {
        let balancers = self.scene.balancers();
        let host = balancers.iter().find(|balancer| annotation(service, "load-balancer-id") == balancer.id());
        let may_be_refused =
            host.is_none() || label(service, "private") == "true" || name_of(service).starts_with("other-");
        let is_refused_as_a_guest =
            is_guest(service) && may_be_refused && self.scene.balancer_of(service).is_none();
        !is_wanted(service) || !(is_refused_as_a_guest || name_of(service) == NAMESAKE)
    }
}

/// A guest cannot be made internal, since the floating IP is not its own.
pub fn restrict(service: &mut Value, range: &str, random: &mut fastrand::Rng) {
    let ranges = &mut service["spec"]["loadBalancerSourceRanges"];
    *ranges = json!([range]);
    if !is_guest(service) && random.u8(..3) == 0 {
        service["metadata"]["labels"]["address"] = Value::Null;
        service["metadata"]["annotations"][INTERNAL] = "true".into();
    }
}
