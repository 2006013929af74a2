//! Random histories of Services, nodes, operators' mistakes, faults and kills.

use std::time::Duration;

use mock_clouds::{Fault, Reply, openstack::Server};
use serde_json::{Value, json};

use super::{
    INTERNAL, MACHINES, Scene, annotate, annotation, is_wanted, mistakes, name_of, promises::FOREIGN, tag_of,
};
use crate::simulation::{random::run_seeds, seconds, world::NODES};

const STEPS: usize = 30;
/// Another cluster has a Service of this name, with a load balancer that the Go controller made.
const NAMESAKE: &str = "namesake";

struct History {
    scene: Scene,
    random: fastrand::Rng,
    by_hand: String,
    made: u16,
    /// A creation that lands late must not meet a new leader, which cannot know of it.
    has_late_creations: bool,
}

impl History {
    async fn start(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = [
            "manage-security-groups=true",
            "create-monitor=true",
            "cascade-delete=false",
            "provider-requires-serial-api-calls=true",
        ];
        let settings = Vec::from_iter(options.into_iter().filter(|_| random.u8(..3) == 0)).join("\n");
        let scene = Scene::start(seed, &format!("{settings}\nmax-shared-lb=50")).await;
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
        Self { scene, has_late_creations: random.u8(..4) == 0, random, by_hand, made: 0 }
    }

    fn some_service(&mut self) -> Value {
        let all = self.scene.services();
        self.random.choice(all).unwrap_or(json!({"metadata": {"name": "none"}}))
    }

    fn new_port(&mut self) -> u16 {
        self.made += 1;
        100 + self.made
    }

    async fn step(&mut self) {
        match self.random.u8(..13) {
            0..3 => self.create_service(),
            3..5 => self.edit_service(),
            5..7 => self.change_nodes(),
            7 => self.meddle(),
            8 | 9 => {
                let service = self.some_service();
                self.scene.edit(name_of(&service), |service| mistakes::make(service, &mut self.random));
            }
            10 => self.scene.reject_for_good(self.made + 100, &mut self.random),
            _ => self.break_something(),
        }
        let longest = if self.random.bool() { 1000 } else { 15_000 };
        self.scene.run_for(Duration::from_millis(self.random.u64(..longest))).await;
        while self.scene.replicas.lock().unwrap().len() < 2 {
            self.scene.start_replica().await;
        }
    }

    fn create_service(&mut self) {
        let ports = Vec::from_iter((0..self.random.usize(1..3)).map(|_| self.new_port()));
        let (kind, host) = (self.random.u8(..10), self.some_service());
        let users_ip =
            || self.scene.cloud.with(|cloud| cloud.project.neutron.add_floating_ip(&json!({FOREIGN: true})));
        let name = if kind == 0 && self.scene.service(NAMESAKE).is_none() {
            NAMESAKE.into()
        } else {
            format!("s{}", self.made)
        };
        self.scene.create(&name, &ports, |service| match kind {
            1 => annotate(service, "keep-floatingip", "true"),
            2 => service["spec"]["loadBalancerIP"] = users_ip()["floating_ip_address"].take(),
            3 => {
                annotate(service, "load-balancer-id", &*self.by_hand);
                service["metadata"]["labels"] = json!({"guest": "true"});
            }
            4 | 5 if annotation(&host, "load-balancer-id").is_string() => {
                annotate(service, "load-balancer-id", annotation(&host, "load-balancer-id").clone());
                service["metadata"]["labels"] = json!({"guest": "true"});
            }
            6 => service["spec"]["healthCheckNodePort"] = 32000.into(),
            7 => mistakes::make(service, &mut self.random),
            8 => service["metadata"]["annotations"][mistakes::MEANT_PRIVATE] = "true".into(),
            _ => {}
        });
    }

    fn edit_service(&mut self) {
        let (service, port) = (self.some_service(), self.new_port());
        let name = service["metadata"]["name"].as_str().unwrap();
        match self.random.u8(..7) {
            0 | 1 => self.scene.delete(name),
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
        let nodes = Vec::from_iter(self.scene.simulation.world().nodes().into_iter().map(|node| node.name));
        let remove =
            |name: &String| drop(self.scene.simulation.world().store(&format!("{NODES}/{name}"), None));
        match self.random.u8(..6) {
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
        let (service, kind) = (self.some_service(), self.random.u8(..3));
        self.scene.cloud.with(|cloud| {
            let floating_ips = &cloud.project.neutron.floating_ips;
            let is_its = |balancer: &&mut mock_clouds::octavia::Balancer| {
                annotation(&service, "load-balancer-id") == balancer.id()
            };
            let Some(balancer) = cloud.project.octavia.balancers.iter_mut().find(is_its) else { return };
            // Between the making of a floating IP and its publication, only the port shows whose it is.
            let is_published = floating_ips
                .iter()
                .filter(|ip| ip["port_id"] == balancer.fields["vip_port_id"])
                .any(|ip| ip["floating_ip_address"] == *annotation(&service, "load-balancer-address"));
            let is_unshared = balancer.fields["tags"].as_array().unwrap().len() == 2
                && service["metadata"]["labels"].is_null();
            match kind {
                _ if balancer.status() != "ACTIVE" => {}
                0 if is_published && is_unshared => balancer.fields["provisioning_status"] = "DELETED".into(),
                1 => balancer.listeners.retain(|listener| listener[FOREIGN] == true),
                _ => balancer.pools.iter_mut().for_each(|pool| pool.members.truncate(1)),
            }
        });
    }

    fn break_something(&mut self) {
        let (cloud, random) = (&self.scene.cloud, &mut self.random);
        let call = random
            .choice(["POST ", "PUT ", "DELETE ", "GET /load", "GET /net", "/members", "/floatingips"])
            .unwrap();
        match random.u8(..8) {
            0 => cloud.inject(call, random.usize(1..5), Reply::new(500, "{}")),
            1 => cloud.inject(call, random.usize(1..5), Reply::new(404, "<html></html>")),
            2 => cloud.inject(call, 1, Fault::GatewayTimeout(Duration::ZERO)),
            _ if self.has_late_creations => {
                cloud.inject("POST /load-balancer/v2/lbaas/loadb", 1, Fault::GatewayTimeout(seconds(12)))
            }
            _ => self.scene.break_a_replica(random),
        }
    }

    /// A guest whose host was deleted is refused, and so is the namesake.
    fn can_be_served(&self, service: &Value) -> bool {
        let has_host = self
            .scene
            .balancers()
            .iter()
            .any(|balancer| annotation(service, "load-balancer-id") == balancer.id());
        let is_refused = service["metadata"]["name"] == NAMESAKE
            || (service["metadata"]["labels"].is_object() && !has_host);
        !is_wanted(service) || !is_refused
    }
}

/// A guest cannot be made internal, since the floating IP is not its own.
fn restrict(service: &mut Value, range: &str, random: &mut fastrand::Rng) {
    let ranges = &mut service["spec"]["loadBalancerSourceRanges"];
    *ranges = json!([range]);
    let is_guest = service["metadata"]["labels"].is_object();
    if !is_guest && random.u8(..3) == 0 {
        service["metadata"]["annotations"][INTERNAL] = "true".into();
    }
}

/// With every mistake and every rejection still in place, nodes are replaced and Services are restricted.
async fn follow_whatever_is_wrong(scene: &Scene, random: &mut fastrand::Rng) {
    let promise = "members and restrictions converge, whatever else is wrong";
    let lag =
        || scene.services().iter().filter(|service| is_wanted(service)).flat_map(|s| scene.lag(s)).collect();
    scene.converge(lag, promise).await;

    (1..=3).for_each(|number| scene.leave(number));
    for service in scene.services() {
        scene.edit(name_of(&service), |service| restrict(service, "192.0.2.0/25", random));
    }
    // One backoff, and then a load balancer's writes one after another. A pool may need one for each node.
    let most_pools = scene.balancers().iter().map(|balancer| balancer.pools.len()).max().unwrap();
    scene.converge_within(seconds(70 + 20 * most_pools as u64), lag, promise).await;
}

impl Scene {
    pub fn add_foreign_namesake(&self, name: &str) {
        let description = format!("Kubernetes external service default/{name} from cluster kubernetes");
        let listener = json!({"protocol": "TCP", "protocol_port": 80, "tags": [tag_of(name)]});
        let body = json!({"name": tag_of(name), "description": description, "tags": [tag_of(name)], "listeners": [listener], FOREIGN: true});
        self.cloud.with(|cloud| {
            let port = cloud.project.octavia.add(body).unwrap().fields["vip_port_id"].clone();
            for port in [port, Value::Null] {
                let fields = json!({"port_id": port, "description": format!("Floating IP for {description}"), FOREIGN: true});
                cloud.project.neutron.add_floating_ip(&fields);
            }
        });
    }
}

/// Returns how many writes the cloud got.
async fn live_through(seed: u64) -> usize {
    let mut history = History::start(seed).await;
    for _ in 0..STEPS {
        history.step().await;
    }
    let scene = &history.scene;
    scene.cloud.heal();
    scene.cloud.with(|cloud| cloud.writes_until_kill = None);
    (1..=MACHINES).for_each(|number| scene.join(number));
    follow_whatever_is_wrong(scene, &mut history.random).await;

    scene.correct_mistakes();
    let shortfalls = || {
        let services = scene.services().into_iter().filter(|service| history.can_be_served(service));
        services.filter_map(|service| scene.shortfall(&service)).collect()
    };
    scene.converge(shortfalls, "every load balancer converges").await;

    scene.cloud.with(|cloud| cloud.writes_until_kill = Some(seed as usize % 8 + 1));
    for service in scene.services() {
        scene.delete(service["metadata"]["name"].as_str().unwrap());
    }
    scene
        .converge(|| scene.services().iter().map(Value::to_string).collect(), "every Service can be deleted")
        .await;
    let leaks = scene.leaks();
    assert!(leaks.is_empty(), "broken promise: nothing of ours leaks (seed {seed}): {leaks:#?}");
    scene.cloud.with(|cloud| cloud.writes)
}

#[test]
fn no_history_of_services_breaks_a_promise() {
    let (histories, writes) = run_seeds(5, live_through);
    println!("{histories} histories of Services, with {writes} writes to the cloud");
    assert!(writes >= histories * 20, "the histories are too tame to show anything");
}
