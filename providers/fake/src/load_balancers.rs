//! A Service gets the address of a node on which its ports are free. kube-proxy then sends that address
//! and port to the pods, so this needs no proxy and no privilege.

use std::{collections::HashMap, convert::Infallible, net::IpAddr, sync::Arc};

use ccm_provider::{
    Leadership, async_trait,
    load_balancer::{
        Applied, Backend, BoxedSession, Cluster, Error, Ingress, IpMode, LoadBalancers, Plan, Port, Protocol,
        Service, Session, boxed,
    },
};

pub struct NodeAddresses;

impl LoadBalancers for NodeAddresses {
    fn open(self: Arc<Self>) -> BoxedSession {
        boxed(Self)
    }
}

#[async_trait]
impl Session for NodeAddresses {
    type Write = Infallible;

    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan<Infallible>, Error> {
        let mut plan = Plan::default();
        if !service.is_wanted {
            return Ok(plan);
        }
        // A cluster of one node has only its control plane.
        let nodes = if cluster.backends().is_empty() { cluster.excluded_nodes() } else { cluster.backends() };
        let all = cluster.services();
        let others =
            all.iter().map(AsRef::as_ref).filter(|other| other.is_wanted && other.uid != service.uid);
        match choose(service, others, nodes) {
            Ok(ips) => {
                if service.requires_dual_stack && ips.len() < 2 {
                    let warning =
                        "the Service requires dual-stack, and its node has an address of one family only";
                    plan.warnings.push(warning.into());
                }
                plan.ingress = Some(ips.into_iter().map(|ip| Ingress::ip(ip, IpMode::Vip)).collect());
            }
            Err(why) => {
                // An address that stayed would take another Service's traffic, or the node's own.
                plan.ingress = Some(Vec::new());
                plan.unavailable = Some(why);
            }
        }
        if service.health_check_node_port.is_some() {
            plan.warnings.push(
                "with externalTrafficPolicy Local, the address works only while a pod runs on the node that has it"
                    .into(),
            );
        }
        Ok(plan)
    }

    async fn apply(&mut self, write: Infallible, _: &dyn Leadership) -> Result<Applied, Error> {
        match write {}
    }
}

/// Chooses a Service's addresses. Every Service's plan shares out all the ports in the same order, so two that are
/// planned at once agree.
fn choose<'a>(
    service: &'a Service,
    others: impl Iterator<Item = &'a Service>,
    nodes: &[Backend],
) -> Result<Vec<IpAddr>, String> {
    let mut waiting: Vec<_> = others.chain([service]).collect();
    waiting.sort_by_key(|service| (service.created, &service.uid));
    let mut taken = PortsInUse::default();
    let mut unplaced = Vec::new();
    for next in waiting {
        let is_published =
            |ips: &Vec<IpAddr>| next.ingress.iter().any(|ingress| ingress.ip.as_ref() == ips.first());
        match taken.take_first(next, candidates(next, nodes).filter(is_published)) {
            Ok(ips) if next.uid == service.uid => return Ok(ips),
            Ok(_) => {}
            Err(_) => unplaced.push(next),
        }
    }
    for earlier in unplaced.into_iter().take_while(|next| next.uid != service.uid) {
        let _ = taken.take_first(earlier, candidates(earlier, nodes));
    }
    taken.take_first(service, candidates(service, nodes))
}

/// The addresses that each node would give the Service.
fn candidates(service: &Service, nodes: &[Backend]) -> impl Iterator<Item = Vec<IpAddr>> {
    let is_any_ready = nodes.iter().any(|node| node.is_ready);
    let usable = nodes.iter().filter(move |node| node.is_ready || !is_any_ready);
    let is_allowed = |ip: &IpAddr| service.requested_ip.as_ref().is_none_or(|text| text.parse() == Ok(*ip));
    usable.filter_map(|node| addresses(service, node)).filter(move |ips| ips.iter().any(is_allowed))
}

fn addresses(service: &Service, node: &Backend) -> Option<Vec<IpAddr>> {
    let mut ips = vec![node.ip_for(service)?];
    if service.is_dual_stack {
        ips.extend(node.first_ip(!service.is_ipv6));
    }
    Some(ips)
}

#[derive(Default)]
struct PortsInUse<'a>(HashMap<(IpAddr, Protocol, u16), &'a Service>);

impl<'a> PortsInUse<'a> {
    /// Takes the Service's ports on the addresses of the first node that has them all free.
    fn take_first(
        &mut self,
        service: &'a Service,
        candidates: impl Iterator<Item = Vec<IpAddr>>,
    ) -> Result<Vec<IpAddr>, String> {
        if let Some(port) = service.ports.iter().find(|port| belongs_to_the_node(port)) {
            return Err(format!(
                "the Service would get a node's address, where Kubernetes itself uses {port}"
            ));
        }
        let mut why_not = match &service.requested_ip {
            Some(ip) => {
                format!("loadBalancerIP {ip:?} is not the address of a Ready node that takes traffic")
            }
            None => "no node has an address of the Service's IP family".into(),
        };
        for ips in candidates {
            let Some(clash) = self.clash(service, &ips) else {
                for &ip in &ips {
                    self.0.extend(service.ports.iter().map(|port| ((ip, port.protocol, port.port), service)));
                }
                return Ok(ips);
            };
            why_not =
                format!("no node has the Service's ports free: {clash}. Choose another port, or add a node");
        }
        Err(why_not)
    }

    /// Who has one of the Service's ports on one of these addresses.
    fn clash(&self, service: &Service, ips: &[IpAddr]) -> Option<String> {
        for &ip in ips {
            for port in &service.ports {
                if let Some(holder) = self.0.get(&(ip, port.protocol, port.port)) {
                    return Some(format!("{holder} has {port} on {ip}"));
                }
            }
        }
        None
    }
}

/// Whether Kubernetes itself uses a port: etcd, the API server, the kubelet, kube-proxy, the controller managers,
/// the scheduler, or a node port.
fn belongs_to_the_node(port: &Port) -> bool {
    let is_component = matches!(port.port, 2379..=2381 | 6443 | 10248..=10259);
    (is_component && port.protocol == Protocol::Tcp) || matches!(port.port, 30000..=32767)
}

#[cfg(test)]
mod tests {
    use ccm_conformance::load_balancers::{self, FixedCluster};

    use super::*;

    #[tokio::test]
    async fn conforms() {
        load_balancers::run_without_cloud(Arc::new(NodeAddresses)).await;
    }

    fn node(number: u8) -> Backend {
        Backend::new(number.to_string(), [[10, 0, 0, number].into()])
    }

    fn service(name: &str, port: u16, published: Option<u8>) -> Service {
        let mut service = Service::new("default", name, name);
        service.ports.push(Port::new(Protocol::Tcp, port, None));
        service.ingress.extend(published.map(|number| Ingress::ip([10, 0, 0, number].into(), IpMode::Vip)));
        service
    }

    /// Each Service's address, or why it has none.
    async fn addresses(cluster: &FixedCluster) -> Vec<String> {
        let mut all = Vec::new();
        for service in &cluster.services {
            let plan = NodeAddresses.plan(service, cluster).await.unwrap();
            assert_eq!(plan.ingress.as_ref().unwrap().is_empty(), plan.unavailable.is_some());
            all.push(plan.unavailable.unwrap_or_else(|| plan.ingress.unwrap()[0].to_string()));
        }
        all
    }

    #[tokio::test]
    async fn an_address_stays_while_its_node_works_and_a_clash_names_the_other_service() {
        let services = vec![
            service("a", 80, None),
            service("b", 80, Some(1)),
            service("c", 80, None),
            service("d", 81, None),
        ];
        let mut cluster =
            FixedCluster { backends: vec![node(1), node(2)], excluded: vec![node(3)], services };
        let found = addresses(&cluster).await;
        assert_eq!([&found[0], &found[1], &found[3]], ["10.0.0.2", "10.0.0.1", "10.0.0.1"]);
        assert!(found[2].contains("default/a has TCP port 80 on 10.0.0.2"), "{found:?}");

        cluster.services = vec![service("b", 80, Some(1))];
        cluster.backends[0].is_ready = false;
        assert_eq!(addresses(&cluster).await, ["10.0.0.2"]);
        cluster.backends.clear();
        assert_eq!(addresses(&cluster).await, ["10.0.0.3"]);
    }

    #[tokio::test]
    async fn a_dual_stack_service_gets_both_addresses_of_a_node_where_both_are_free() {
        let mut backends = vec![node(1), node(2)];
        for node in &mut backends {
            node.ips.push(format!("fd00::{}", node.name).parse().unwrap());
        }
        let mut services = vec![service("a", 80, None), service("b", 80, None)];
        services[0].is_ipv6 = true;
        services[1].is_dual_stack = true;
        services[1].requires_dual_stack = true;
        let mut cluster = FixedCluster { backends, excluded: Vec::new(), services };
        let plan = NodeAddresses.plan(&cluster.services[1], &cluster).await.unwrap();
        let shown: Vec<_> = plan.ingress.unwrap().iter().map(ToString::to_string).collect();
        assert_eq!((shown, plan.warnings), (vec!["10.0.0.2".into(), "fd00::2".into()], Vec::new()));

        cluster.backends[1].ips.pop();
        let plan = NodeAddresses.plan(&cluster.services[1], &cluster).await.unwrap();
        assert_eq!((plan.ingress.unwrap().len(), plan.warnings.len()), (1, 1));
    }

    #[tokio::test]
    async fn the_nodes_own_ports_are_never_taken_and_a_requested_ip_must_be_a_nodes() {
        let mut services = vec![service("a", 6443, Some(1)), service("b", 80, None), service("c", 81, None)];
        services[1].requested_ip = Some("10.0.0.2".into());
        services[2].requested_ip = Some("10.0.0.9".into());
        let found =
            addresses(&FixedCluster { backends: vec![node(1), node(2)], excluded: Vec::new(), services })
                .await;
        assert!(
            found[0].contains("Kubernetes itself uses TCP port 6443") && found[2].contains("loadBalancerIP"),
            "{found:?}"
        );
        assert_eq!(found[1], "10.0.0.2");
    }
}
