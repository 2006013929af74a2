//! From route tables and instances to what each route leads to.

use std::collections::{BTreeSet, HashMap};

use aws_sdk_ec2::types::{self, RouteOrigin, RouteState, RouteTable};
use ccm_provider::route::{Cluster, Found, Hop, IpNet, Node, Permit, Route, Survey, Target};

use super::calls;
use crate::{
    ec2::{Ec2, MOST_FILTER_VALUES},
    failure::Failure,
    machine::{Interface, Machine},
};

type Machines = HashMap<String, Machine>;

pub async fn survey(ec2: &Ec2, tables: &[RouteTable], cluster: &Cluster) -> Result<Survey, Failure> {
    let mut survey = Survey::default();
    let mut routes = Vec::new();
    for table in tables {
        survey.tables.push(table.route_table_id().unwrap_or_default().into());
        let ranged = table.routes().iter().filter_map(|route| Some((table, destination_of(route)?, route)));
        routes.extend(ranged.filter(|(_, destination, _)| cluster.is_concerned_with(destination)));
    }

    let targets = routes.iter().filter_map(|(_, _, route)| route.instance_id());
    let ids: BTreeSet<_> =
        cluster.nodes.iter().map(|node| node.instance_id.as_str()).chain(targets).collect();
    let mut machines = Machines::new();
    let ids: Vec<_> = ids.into_iter().collect();
    for chunk in ids.chunks(MOST_FILTER_VALUES) {
        let found = ec2.instances("instance-id", chunk).await?;
        machines.extend(found.into_iter().map(|machine| (machine.id.clone(), machine)));
    }

    let unattached = routes.iter().filter_map(|(_, _, route)| unattached_interface(route)).collect();
    let existing = existing_interfaces(ec2, unattached).await;

    for node in &cluster.nodes {
        survey.hops.extend(node.pod_cidrs.iter().map(|&range| hop(node, range, &machines)));
    }
    for (table, destination, route) in routes {
        let target = match unattached_interface(route) {
            Some(id) => target_of_interface(id, destination, &cluster.nodes, &existing),
            None => target_of(route, table, &cluster.nodes, &machines),
        };
        let table = table.route_table_id().unwrap_or_default();
        survey.routes.push(Found::new(Route::new(table, destination, next_hop_of(route, &machines)), target));
    }
    Ok(survey)
}

fn destination_of(route: &types::Route) -> Option<IpNet> {
    route.destination_cidr_block().or(route.destination_ipv6_cidr_block())?.parse().ok()
}

/// The interface of a blackhole that names no instance. EC2 shows the same whether it is deleted or only detached.
fn unattached_interface(route: &types::Route) -> Option<&str> {
    if route.state() != Some(&RouteState::Blackhole) || route.instance_id().is_some() {
        return None;
    }
    route.network_interface_id()
}

async fn existing_interfaces(ec2: &Ec2, ids: BTreeSet<&str>) -> Result<Vec<String>, Failure> {
    let ids: Vec<_> = ids.into_iter().collect();
    let mut existing = Vec::new();
    for chunk in ids.chunks(MOST_FILTER_VALUES) {
        existing.extend(calls::existing_interfaces(ec2, chunk).await?);
    }
    Ok(existing)
}

fn target_of_interface(
    id: &str,
    destination: IpNet,
    nodes: &[Node],
    existing: &Result<Vec<String>, Failure>,
) -> Target {
    let is_a_nodes_range = nodes.iter().any(|node| node.pod_cidrs.contains(&destination));
    match existing {
        Ok(ids) if ids.iter().any(|other| other == id) => {
            Target::Foreign(format!("the detached interface {id}"))
        }
        Ok(_) => Target::Dead,
        // The upstream IAM policy lacks this call, and a new node must still get the range of one that has gone.
        Err(failure) if failure.code.as_deref() == Some("UnauthorizedOperation") && is_a_nodes_range => {
            Target::Dead
        }
        Err(failure) => {
            Target::Foreign(format!("the interface {id}, which is deleted or only detached ({failure})"))
        }
    }
}

fn hop(node: &Node, range: IpNet, machines: &Machines) -> Hop {
    let machine = machines.get(&node.instance_id).filter(|machine| machine.state.is_some());
    let Some((machine, interface)) =
        machine.and_then(|machine| Some((machine, interface_of(node, machine)?)))
    else {
        return Hop::new(
            node,
            range,
            Err(format!("the instance {} is not found, or is terminated", node.instance_id)),
        );
    };
    // The upstream IAM policy lets the check be turned off only by instance ID, which needs a single interface.
    let id = if machine.interfaces.len() == 1 { &machine.id } else { &interface.id };
    let mut hop = Hop::new(node, range, Ok(id.clone()));
    if interface.checks_addresses {
        hop.missing_permit =
            Some(Permit::new(id, range, format!("turn off the source/destination check of {id}")));
    }
    hop
}

/// The interface that has the node's first InternalIP, or else the primary one.
fn interface_of<'a>(node: &Node, machine: &'a Machine) -> Option<&'a Interface> {
    let has_node_ip = |interface: &&Interface| {
        interface.ipv4.iter().chain(&interface.ipv6).any(|ip| ip.parse().ok().as_ref() == node.ips.first())
    };
    machine.interfaces.iter().find(has_node_ip).or(machine.interfaces.first())
}

/// A route's next hop. EC2 shows both an instance and its interface, and the one is chosen that a [`hop`] would
/// name.
fn next_hop_of<'a>(route: &'a types::Route, machines: &Machines) -> &'a str {
    let machine = route.instance_id().and_then(|id| machines.get(id));
    let has_one_interface = machine.is_some_and(|machine| machine.interfaces.len() <= 1);
    let interface = if has_one_interface { None } else { route.network_interface_id() };
    let targets = [
        interface,
        route.instance_id(),
        route.gateway_id(),
        route.nat_gateway_id(),
        route.transit_gateway_id(),
        route.vpc_peering_connection_id(),
    ];
    targets.into_iter().flatten().next().unwrap_or("another kind of target")
}

fn target_of(route: &types::Route, table: &RouteTable, nodes: &[Node], machines: &Machines) -> Target {
    let is_blackhole = route.state() == Some(&RouteState::Blackhole);
    if route.origin().is_some_and(|origin| *origin != RouteOrigin::CreateRoute) {
        return Target::Foreign("a target that the VPC itself has set".into());
    }
    let Some(id) = route.instance_id() else {
        return if is_blackhole {
            Target::Dead
        } else {
            Target::Foreign("something other than an instance".into())
        };
    };
    if let Some(node) = nodes.iter().find(|node| node.instance_id == id) {
        return Target::Node(node.uid.clone());
    }
    // A stopped instance makes a blackhole too, and one of another account is never listed.
    let is_of_this_account = route.instance_owner_id() == table.owner_id();
    match machines.get(id) {
        Some(machine) if machine.state.is_none() => Target::Dead,
        None if is_blackhole && is_of_this_account => Target::Dead,
        _ => Target::Foreign(format!("the instance {id}")),
    }
}
