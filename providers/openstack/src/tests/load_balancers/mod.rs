//! Load balancers against the scripted Octavia and Neutron.

mod adoption;
mod cleanup;
mod clouds;
mod draining;
mod dual_stack;
mod failed_parts;
mod faults;
mod features;
mod floating_ips;
mod health;
mod members;
mod ovn;
mod ovn_monitors;
mod ovn_statuses;
mod ownership;
mod parts;
mod reads;
mod refusals;
mod replacements;
mod settings_check;
mod sharing;
mod tags;

use std::{net::IpAddr, sync::Arc};

use ccm_conformance::load_balancers::{self, Cloud, FixedCluster, Outcome, settle};
use ccm_provider::{
    Factory, Provider, Setup, SetupError, async_trait,
    load_balancer::{Backend, Error, Finalizer, LoadBalancers, Port, Protocol, Service},
};
use mock_clouds::{
    Mock, Reply,
    octavia::Balancer,
    openstack::{OpenStack as Project, Server},
};
use serde_json::{Value, json};

use super::USER;

const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
const WEB: &str = "kube_service_kubernetes_default_web";

struct Rig {
    mock: Mock<Project>,
    /// The lines of `[LoadBalancer]`.
    settings: String,
    cluster_name: &'static str,
    adopts: bool,
    cluster: FixedCluster,
    _ticker: tokio::task::JoinHandle<()>,
}

fn node(number: u32) -> Backend {
    let server = Server::numbered(number);
    let mut node = Backend::new(&server.name, [server.ports[0].fixed_ips[0].parse().unwrap()]);
    node.provider_id = Some(server.provider_id());
    node
}

/// One with TCP port 80, and these annotations, which are named without the usual prefix.
fn service(name: &str, annotations: &[(&str, &str)]) -> Service {
    let mut service = Service::new("default", name, format!("uid-of-{name}"));
    service.ports.push(Port::new(Protocol::Tcp, 80, Some(30080)));
    annotate(&mut service, annotations);
    service
}

fn guest(name: &str, port: u16, id: &str) -> Service {
    let mut guest = service(name, &[(ID, id)]);
    guest.ports = vec![Port::new(Protocol::Tcp, port, Some(31000))];
    guest
}

fn annotate(service: &mut Service, annotations: &[(&str, &str)]) {
    for (key, value) in annotations {
        let prefix = if key.contains('/') { "" } else { "loadbalancer.openstack.org/" };
        service.annotations.insert(format!("{prefix}{key}"), (*value).into());
    }
}

fn address(service: &Service) -> String {
    service.ingress[0].to_string()
}

impl Rig {
    /// With two nodes. On the paused clock, tokio moves to the next timer whenever it waits for a socket, so a
    /// ticker keeps each such move small.
    async fn start(settings: &str) -> Self {
        let _ticker = tokio::spawn(async {
            loop {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        });
        let mock = super::start((1..=4).map(Server::numbered)).await;
        mock.with(|project| project.keeps_old_tokens = true);
        let cluster = FixedCluster { backends: vec![node(1), node(2)], ..FixedCluster::default() };
        Self { mock, settings: settings.into(), cluster_name: "kubernetes", adopts: false, cluster, _ticker }
    }

    async fn build(&self, cluster_name: Option<&str>) -> Result<Option<Arc<dyn LoadBalancers>>, SetupError> {
        Ok(self.provider(cluster_name).await?.load_balancers())
    }

    async fn provider(&self, cluster_name: Option<&str>) -> Result<Arc<dyn Provider>, SetupError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            format!("[Global]\nauth-url={}/v3\n{USER}\n[LoadBalancer]\n{}", self.mock.url, self.settings);
        std::fs::write(&file, text).unwrap();
        let mut setup = Setup::new(Some(file.path().into()))
            .with_load_balancers(cluster_name.map(Into::into))
            .with_adoption(self.adopts);
        crate::OpenStack::default().build(&mut setup).await
    }

    async fn octavia(&self) -> Arc<dyn LoadBalancers> {
        self.build(Some(self.cluster_name)).await.unwrap().unwrap()
    }

    /// As a new leader would.
    async fn settle(&self, service: &mut Service) -> Result<Outcome, Error> {
        settle(&mut self.octavia().await.open(), service, &self.cluster).await
    }

    /// Expects nothing to fail.
    async fn changes(&self, service: &mut Service) -> Vec<String> {
        let outcome = self.settle(service).await.unwrap();
        assert!(outcome.plan.is_settled() && outcome.errors.is_empty(), "{outcome:?}");
        outcome.made
    }

    /// Expects something to fail, and returns every cause.
    async fn failure(&self, service: &mut Service) -> String {
        let causes = match self.settle(service).await {
            Ok(Outcome { errors, plan, .. }) => {
                [errors, plan.failures.into_iter().map(Error::Failed).collect()].concat()
            }
            Err(error) => vec![error],
        };
        assert!(
            !causes.is_empty() && causes.iter().all(|cause| matches!(cause, Error::Failed(_))),
            "{causes:?}"
        );
        format!("{causes:?}")
    }

    async fn serve(&self, mut service: Service) -> Service {
        self.changes(&mut service).await;
        service
    }

    async fn delete(&self, service: &mut Service) -> Vec<String> {
        service.is_wanted = false;
        self.changes(service).await
    }

    /// Expects a refusal that holds this text, and that changes nothing.
    async fn refuses(&self, service: &Service, text: &str) {
        let before = self.contents();
        let refusals = self.settle(&mut service.clone()).await.unwrap().plan.refusals;
        assert!(refusals.concat().contains(text), "{text}: {refusals:?}");
        assert_eq!(self.contents(), before, "{text}");
    }

    /// Expects the Service to be served, with a warning that holds this text.
    async fn warns(&self, service: &mut Service, text: &str) {
        let plan = self.settle(service).await.unwrap().plan;
        assert!(
            plan.is_settled() && plan.refusals.is_empty() && !service.ingress.is_empty(),
            "{text}: {plan:?}"
        );
        assert!(plan.warnings.concat().contains(text), "{text}: {plan:?}");
    }

    fn octavia_with<T>(&self, edit: impl FnOnce(&mut mock_clouds::octavia::Octavia) -> T) -> T {
        self.mock.with(|project| edit(&mut project.octavia))
    }

    fn pool(&self) -> mock_clouds::octavia::Pool {
        self.balancers().remove(0).pools.remove(0)
    }

    fn listener(&self) -> Value {
        self.balancers()[0].listeners[0].clone()
    }

    /// Has Octavia reject every write that holds this text.
    fn reject(&self, text: &str) {
        self.mock.with(|project| project.octavia.rejected.push(text.into()));
    }

    fn balancers(&self) -> Vec<Balancer> {
        self.mock.with(|project| {
            project.settle();
            project.octavia.balancers.clone()
        })
    }

    fn floating_ips(&self) -> Vec<Value> {
        self.mock.with(|project| project.neutron.floating_ips.clone())
    }

    fn groups(&self) -> Vec<Value> {
        self.mock.with(|project| project.neutron.security_groups.clone())
    }

    fn contents(&self) -> String {
        format!("{:?}", (self.balancers(), self.floating_ips(), self.groups()))
    }

    fn assert_empty(&self) {
        assert_eq!(self.contents(), "([], [], [])");
    }

    /// Of the first pool, as `address:port`.
    fn members(&self) -> Vec<String> {
        let show =
            |member: &Value| format!("{}:{}", member["address"].as_str().unwrap(), member["protocol_port"]);
        self.balancers()[0].pools[0].members.iter().map(show).collect()
    }

    /// This field of each member of the first pool.
    fn of_members(&self, field: &str) -> Vec<Value> {
        self.pool().members.iter().map(|member| member[field].clone()).collect()
    }

    /// What the Go controller makes for `web`. Returns the load balancer's ID and the floating IP.
    fn make_as_go_does(&self, name: &str) -> (String, String) {
        let description = "Kubernetes external service default/web from cluster kubernetes";
        let member = |number| json!({"name": node(number).name, "address": node(number).ips[0], "protocol_port": 30080});
        let pool = json!({"name": format!("pool_0_{name}"), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN",
            "members": [member(1), member(2)]});
        let listener = json!({"name": format!("listener_0_{name}"), "protocol": "TCP", "protocol_port": 80,
            "tags": if name == WEB { vec![name] } else { vec![] }, "allowed_cidrs": ["0.0.0.0/0"], "default_pool": pool});
        let body = json!({"name": name, "description": description, "tags": listener["tags"], "listeners": [listener]});
        self.mock.with(|project| {
            let made = project.octavia.add(body).unwrap().clone();
            let fields = json!({"port_id": made.fields["vip_port_id"], "description": format!("Floating IP for {description}")});
            (made.id().to_owned(), project.neutron.add_floating_ip(&fields)["floating_ip_address"].as_str().unwrap().into())
        })
    }

    fn delete_balancers_by_hand(&self) {
        self.mock.with(|project| {
            for balancer in &mut project.octavia.balancers {
                balancer.fields["provisioning_status"] = "DELETED".into();
            }
        });
    }
}

#[async_trait]
impl Cloud for Rig {
    async fn load_balancers(&mut self) -> Arc<dyn LoadBalancers> {
        self.octavia().await
    }
    async fn launch(&mut self, ip: IpAddr) -> Backend {
        (1..=4).map(node).find(|node| node.ips == [ip]).unwrap()
    }
    async fn contents(&mut self) -> String {
        Rig::contents(self)
    }
    async fn break_down(&mut self) {
        self.mock.inject("/load-balancer", usize::MAX, Reply::new(404, "<html>no route</html>"));
    }
}

#[tokio::test(start_paused = true)]
async fn conforms() {
    let everything = "manage-security-groups=true\ncreate-monitor=true";
    let singly = "provider-requires-serial-api-calls=true\ncascade-delete=false\ncreate-monitor=true";
    for settings in ["", everything, singly, &format!("{everything}\nlb-provider=ovn")] {
        load_balancers::run(&mut Rig::start(settings).await).await;
    }
}
