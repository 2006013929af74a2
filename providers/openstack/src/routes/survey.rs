//! Reads the router, and finds out what each next hop is.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use ccm_provider::route::{Cluster, Found, Hop, IpNet, Node, Permit, Route, Survey, Target};

use super::objects::{Port, RouterReply, Subnet};
use crate::{
    api::{Api, Failure, Request, Service},
    ports::list_by,
};

pub const NO_EXTRA_ROUTES: &str = "this Neutron has no extra routes: it lacks the extension extraroute";

/// The ports of the router and of the nodes' servers.
struct Network<'a> {
    api: &'a Api,
    ports_by_device: HashMap<String, Vec<Port>>,
    /// The subnets that the router has an interface on. Another subnet may have the very same addresses.
    subnets: BTreeSet<String>,
    router_ip: Option<IpAddr>,
}

/// What is at an address that the list of the nodes' ports lacks.
struct AddressOwner {
    target: Target,
    /// The node's port, if it is one. That list may have left it out, and its pairs must still go with their
    /// routes.
    port_of_node: Option<Port>,
}

pub async fn survey(api: &Api, router: &str, cluster: &Cluster) -> Result<Survey, Failure> {
    let reply: RouterReply = api.get(&router_get(router)).await?;
    let Some(routes) = reply.router.routes else {
        return Err(NO_EXTRA_ROUTES.to_owned().into());
    };
    let routes = routes.iter().filter_map(|route| route.parsed());
    let routes: Vec<_> = routes.filter(|(destination, _)| cluster.is_concerned_with(destination)).collect();
    let network = Network::read(api, router, &cluster.nodes).await?;

    let mut survey = Survey::default();
    survey.tables.push(router.into());
    let mut needed_pairs = BTreeSet::new();
    for node in &cluster.nodes {
        for &range in &node.pod_cidrs {
            let found = network.next_hop(node, range);
            let mut hop = Hop::new(node, range, found.clone().map(|(ip, _)| ip.to_string()));
            if let Ok((_, port)) = found {
                needed_pairs.insert((&port.id, range));
                if port.needs_pair(range) {
                    let change = format!("add {range} to the allowed address pairs of the port {}", port.id);
                    hop.missing_permit = Some(Permit::new(&port.id, range, change));
                }
            }
            survey.hops.push(hop);
        }
    }

    let holder = |ip| cluster.nodes.iter().find_map(|node| Some((node, network.port_on_router(node, ip)?)));
    let unknown: BTreeSet<_> = routes.iter().map(|&(_, ip)| ip).filter(|&ip| holder(ip).is_none()).collect();
    let others = network.identify(unknown, &cluster.nodes).await?;
    for (destination, ip) in routes {
        let (target, port) = match (holder(ip), others.get(&ip)) {
            (Some((node, port)), _) => (Target::Node(node.uid.clone()), Some(port)),
            (None, Some(other)) => (other.target.clone(), other.port_of_node.as_ref()),
            (None, None) => continue,
        };
        let mut found = Found::new(Route::new(router, destination, ip.to_string()), target);
        if let Some(port) = port
            && port.has_pair(destination)
            && !needed_pairs.contains(&(&port.id, destination))
        {
            let change =
                format!("remove {destination} from the allowed address pairs of the port {}", port.id);
            found.permit = Some(Permit::new(&port.id, destination, change));
        }
        survey.routes.push(found);
    }
    Ok(survey)
}

pub fn router_get(id: &str) -> Request {
    Request::new("router_get", Service::Neutron, &["routers", id])
}

fn port_list() -> Request {
    Request::new("port_list", Service::Neutron, &["ports"])
}

impl<'a> Network<'a> {
    async fn read(api: &'a Api, router: &str, nodes: &[Node]) -> Result<Self, Failure> {
        let devices = nodes.iter().map(|node| node.instance_id.as_str()).chain([router]).collect();
        let mut ports_by_device = HashMap::<_, Vec<_>>::new();
        for port in list_by::<Port>(api, &port_list(), "device_id", devices).await? {
            ports_by_device.entry(port.device_id.clone().unwrap_or_default()).or_default().push(port);
        }
        let interfaces = ports_by_device.remove(router).unwrap_or_default();
        let router_ips = || interfaces.iter().flat_map(|port| &port.fixed_ips);
        let subnets = router_ips().map(|fixed| fixed.subnet_id.clone()).collect();
        Ok(Self { api, ports_by_device, subnets, router_ip: router_ips().find_map(|fixed| fixed.ip_address) })
    }

    /// Whether the port has this address on one of the router's subnets. A router whose interfaces are hidden from
    /// us may be on any.
    fn is_on_router(&self, port: &Port, ip: IpAddr) -> bool {
        port.subnet_of(ip).is_some_and(|subnet| self.subnets.is_empty() || self.subnets.contains(subnet))
    }

    fn port_on_router(&self, node: &Node, ip: IpAddr) -> Option<&Port> {
        self.ports_by_device.get(&node.instance_id)?.iter().find(|port| self.is_on_router(port, ip))
    }

    /// The node's first InternalIP of the range's family that the router can reach.
    fn next_hop(&self, node: &Node, range: IpNet) -> Result<(IpAddr, &Port), String> {
        let family = if range.addr().is_ipv4() { "IPv4" } else { "IPv6" };
        let mut ips = node.ips.iter().copied().filter(|ip| ip.is_ipv4() == range.addr().is_ipv4()).peekable();
        let first = *ips.peek().ok_or(format!("the node has no {family} InternalIP"))?;
        ips.find_map(|ip| Some((ip, self.port_on_router(node, ip)?)))
            .ok_or(format!("its server has no port with the address {first} on a subnet of the router"))
    }

    /// What is at each of these addresses, which no port of a node has.
    async fn identify(
        &self,
        ips: BTreeSet<IpAddr>,
        nodes: &[Node],
    ) -> Result<HashMap<IpAddr, AddressOwner>, Failure> {
        if ips.is_empty() {
            return Ok(HashMap::new());
        }
        // The router's own address is asked for too, since a filter that is not understood finds nothing.
        let filters: Vec<_> =
            ips.iter().chain(&self.router_ip).map(|ip| format!("ip_address={ip}")).collect();
        let ports: Vec<Port> =
            list_by(self.api, &port_list(), "fixed_ips", filters.iter().map(String::as_str).collect())
                .await?;
        let port_at = |ip| ports.iter().find(|port| self.is_on_router(port, ip));
        if self.router_ip.is_some_and(|ip| port_at(ip).is_none()) {
            return Err("Neutron's list of ports by address lacks the router's own".to_owned().into());
        }
        // With no port in either list, nothing shows that a node's port is gone, and its pairs with it.
        let sees_no_port = self.router_ip.is_none() && self.ports_by_device.is_empty() && ports.is_empty();
        if sees_no_port && nodes.iter().flat_map(|node| &node.ips).any(|ip| ips.contains(ip)) {
            return Err("Neutron lists no port of the router or of any node".to_owned().into());
        }
        let has_unused = ips.iter().any(|&ip| port_at(ip).is_none());
        let (own_ranges, all_ports) = if has_unused { self.own_subnets().await? } else { Default::default() };
        // An address is unused only if the list of the whole network agrees.
        let port_at = |ip| ports.iter().chain(&all_ports).find(|port| self.is_on_router(port, ip));

        let target = |ip: IpAddr| {
            if let Some(port) = port_at(ip) {
                return match nodes.iter().find(|node| port.is_of(&node.instance_id)) {
                    Some(node) => Target::Node(node.uid.clone()),
                    None => Target::Foreign(format!("the port {}", port.id)),
                };
            }
            if let Some(node) = nodes.iter().find(|node| node.ips.contains(&ip)) {
                return Target::Node(node.uid.clone());
            }
            let Some(&subnet) = own_ranges.iter().find(|range| range.contains(&ip)) else {
                return Target::Foreign(
                    "an address on a subnet whose ports this project cannot all see".into(),
                );
            };
            match all_ports.iter().find(|port| port.holds_as_a_pair(ip, subnet)) {
                Some(port) => Target::Foreign(format!("an allowed address pair of the port {}", port.id)),
                None => Target::Dead,
            }
        };
        let owner = |ip| {
            let target = target(ip);
            let port_of_node = match target {
                Target::Node(_) => port_at(ip).cloned(),
                _ => None,
            };
            AddressOwner { target, port_of_node }
        };
        Ok(ips.into_iter().map(|ip| (ip, owner(ip))).collect())
    }

    /// The ranges of the router's subnets that are the project's, and the ports of their networks. Only the owner
    /// of a subnet sees every port on it.
    async fn own_subnets(&self) -> Result<(Vec<IpNet>, Vec<Port>), Failure> {
        let request = Request::new("subnet_list", Service::Neutron, &["subnets"]);
        let mut subnets: Vec<Subnet> =
            list_by(self.api, &request, "id", self.subnets.iter().map(String::as_str).collect()).await?;
        let project = self.api.project_id().await?;
        subnets.retain(|subnet| subnet.project_id.as_ref() == Some(&project));
        let ranges = subnets.iter().filter_map(|subnet| subnet.cidr.parse().ok()).collect();

        // No filter finds a port by its pairs, so a pair that one list leaves out is looked for in a second.
        let networks: BTreeSet<_> = subnets.iter().map(|subnet| subnet.network_id.as_str()).collect();
        let request =
            port_list().with_each("fields", ["id", "device_id", "fixed_ips", "allowed_address_pairs"]);
        let mut ports: Vec<Port> = list_by(self.api, &request, "network_id", networks.clone()).await?;
        ports.extend(list_by(self.api, &request, "network_id", networks).await?);
        Ok((ranges, ports))
    }
}
