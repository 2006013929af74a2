//! The Service controller with the real OpenStack provider, against the scripted Octavia and Neutron.
//!
//! Those are reached over loopback, on the paused clock. tokio moves that clock to the next timer whenever
//! it waits for a socket, so a ticker keeps each such move small.

mod promises;
mod random;
mod scenarios;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use ccm_provider::{Factory, Setup};
use mock_clouds::{
    Mock,
    octavia::Balancer,
    openstack::{OpenStack, PASSWORD, Server},
};
use promises::WatchedCloud;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Replica, Simulation, seconds,
    world::{NODES, SERVICES},
};

const TICK: Duration = Duration::from_millis(10);
const MACHINES: u32 = 6;
const PREFIX: &str = "loadbalancer.openstack.org/";
const FLAGS: &str = "--manage-load-balancers --controllers=-cloud-node --node-status-update-frequency=100s";

struct Scene {
    simulation: Simulation,
    cloud: Mock<WatchedCloud>,
    config: tempfile::NamedTempFile,
    replicas: Arc<Mutex<Vec<Replica>>>,
    _ticker: AbortOnDropHandle<()>,
}

impl Scene {
    /// Three nodes and a leader. `settings` are the lines of `[LoadBalancer]`.
    async fn start(seed: u64, settings: &str) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (simulation, replicas) = (Simulation::new(seed), Arc::default());
        let mut project =
            OpenStack { servers: (1..=MACHINES).map(Server::numbered).collect(), ..OpenStack::default() };
        (project.keeps_old_tokens, project.octavia.change_time) = (true, seconds(2));
        let cloud = Mock::start(WatchedCloud::new(project, simulation.clone(), Arc::clone(&replicas))).await;
        let config = tempfile::NamedTempFile::new().unwrap();
        // With no certificates to load, a replica starts in no time.
        let account = format!(
            "auth-url={}/v3\nuser-id=u\npassword={PASSWORD}\ntenant-id=p\ntls-insecure=true",
            cloud.url
        );
        std::fs::write(&config, format!("[Global]\n{account}\nregion=RegionOne\n[LoadBalancer]\n{settings}"))
            .unwrap();
        let ticker = tokio::spawn(async {
            loop {
                sleep(TICK).await;
            }
        });
        let scene = Self { simulation, cloud, config, replicas, _ticker: AbortOnDropHandle::new(ticker) };
        (1..=3).for_each(|number| scene.join(number));
        scene.start_replica().await;
        scene
    }

    async fn start_replica(&self) {
        self.start_replica_with("").await;
    }

    async fn start_replica_with(&self, more_flags: &str) {
        let number = self.simulation.world().next_number();
        let mut setup = Setup::new(Some(self.config.path().into()))
            .with_user_agents(vec![number.to_string()])
            .with_load_balancers(Some("kubernetes".into()));
        let provider = ccm_openstack::OpenStack::default().build(&mut setup).await.unwrap();
        let replica =
            self.simulation.start_replica_on(provider, number, format!("{FLAGS} {more_flags}").trim());
        self.replicas.lock().unwrap().push(replica);
    }

    fn join(&self, number: u32) {
        let server = Server::numbered(number);
        let address = json!({"type": "InternalIP", "address": server.ports[0].fixed_ips[0]});
        let node = json!({"metadata": {"name": server.name, "uid": server.name},
            "spec": {"providerID": server.provider_id()}, "status": {"addresses": [address]}});
        self.simulation.world().store(&format!("{NODES}/{}", server.name), Some(node));
    }

    fn create(&self, name: &str, ports: &[u16], edit: impl FnOnce(&mut Value)) {
        let mut world = self.simulation.world();
        let number = world.next_number();
        let port = |port| json!({"protocol": "TCP", "port": port, "nodePort": 30000 + port});
        let metadata = json!({"namespace": "default", "name": name, "uid": format!("uid-{number}"),
            "creationTimestamp": "2001-01-01T00:00:00Z"});
        let mut service = json!({"metadata": metadata, "spec": {"type": "LoadBalancer", "ports": Vec::from_iter(ports.iter().map(port))}});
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

    fn balancers(&self) -> Vec<Balancer> {
        self.cloud.with(|cloud| {
            cloud.project.settle();
            cloud.project.octavia.balancers.clone()
        })
    }

    fn events(&self, reason: &str) -> usize {
        self.simulation.world().count_events(reason)
    }

    async fn run_for(&self, duration: Duration) {
        self.simulation.run_for(duration).await;
    }

    /// How long it takes, to a tenth of a second.
    async fn time_until(&self, holds: impl Fn() -> bool) -> Duration {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < seconds(1000), "it never happened");
            self.run_for(Duration::from_millis(100)).await;
        }
        start.elapsed()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.replicas.lock().unwrap().clear();
    }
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

fn tag_of(name: &str) -> String {
    format!("kube_service_kubernetes_default_{name}")
}
