//! The EC2 calls about routes.

use aws_sdk_ec2::types::{AttributeBooleanValue, Filter, RouteTable};
use ccm_provider::route::{IpNet, Route};

use crate::{
    ec2::{Ec2, Paging},
    failure::Failure,
    metrics::Operation,
};

const TABLES: Operation = Operation("DescribeRouteTables", "describe_route_tables");
const INTERFACES: Operation = Operation("DescribeNetworkInterfaces", "describe_network_interfaces");
const CREATE: Operation = Operation("CreateRoute", "create_route");
const DELETE: Operation = Operation("DeleteRoute", "delete_route");
const MODIFY_INSTANCE: Operation = Operation("ModifyInstanceAttribute", "modify_instance_attribute");
const MODIFY_INTERFACE: Operation =
    Operation("ModifyNetworkInterfaceAttribute", "modify_network_interface_attribute");

pub async fn route_tables(ec2: &Ec2, filter: Filter) -> Result<Vec<RouteTable>, Failure> {
    let request = ec2.client.describe_route_tables().filters(filter);
    let mut tables = Vec::new();
    let mut paging = Paging::default();
    loop {
        let page = ec2.call(TABLES, request.clone().set_next_token(paging.token.clone()).send()).await?;
        tables.extend(page.route_tables.unwrap_or_default());
        if !paging.advance(TABLES, page.next_token, tables.len())? {
            return Ok(tables);
        }
    }
}

/// Those of these interfaces that exist. As a filter, an unknown ID does not fail the call.
pub async fn existing_interfaces(ec2: &Ec2, ids: &[&str]) -> Result<Vec<String>, Failure> {
    let values = ids.iter().map(|&id| id.to_owned()).collect();
    let filter = Filter::builder().name("network-interface-id").set_values(Some(values)).build();
    let request = ec2.client.describe_network_interfaces().filters(filter);
    let mut found = Vec::new();
    let mut paging = Paging::default();
    loop {
        let page = ec2.call(INTERFACES, request.clone().set_next_token(paging.token.clone()).send()).await?;
        let interfaces = page.network_interfaces.unwrap_or_default();
        found.extend(interfaces.into_iter().filter_map(|interface| interface.network_interface_id));
        if !paging.advance(INTERFACES, page.next_token, found.len())? {
            return Ok(found);
        }
    }
}

pub async fn create_route(ec2: &Ec2, route: &Route) -> Result<(), Failure> {
    let request = ec2.client.create_route().route_table_id(&route.table);
    let request = match route.destination {
        IpNet::V4(range) => request.destination_cidr_block(range.to_string()),
        IpNet::V6(range) => request.destination_ipv6_cidr_block(range.to_string()),
    };
    let request = if is_interface(&route.next_hop) {
        request.network_interface_id(&route.next_hop)
    } else {
        request.instance_id(&route.next_hop)
    };
    ec2.call(CREATE, request.send()).await.map(drop)
}

pub async fn delete_route(ec2: &Ec2, route: &Route) -> Result<(), Failure> {
    let request = ec2.client.delete_route().route_table_id(&route.table);
    let request = match route.destination {
        IpNet::V4(range) => request.destination_cidr_block(range.to_string()),
        IpNet::V6(range) => request.destination_ipv6_cidr_block(range.to_string()),
    };
    match ec2.call(DELETE, request.send()).await {
        Err(failure) if failure.code.as_deref() == Some("InvalidRoute.NotFound") => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Turns off the source/destination check of an instance or of one interface.
pub async fn turn_check_off(ec2: &Ec2, id: &str) -> Result<(), Failure> {
    let off = AttributeBooleanValue::builder().value(false).build();
    if is_interface(id) {
        let request = ec2.client.modify_network_interface_attribute().network_interface_id(id);
        ec2.call(MODIFY_INTERFACE, request.source_dest_check(off).send()).await.map(drop)
    } else {
        let request = ec2.client.modify_instance_attribute().instance_id(id);
        ec2.call(MODIFY_INSTANCE, request.source_dest_check(off).send()).await.map(drop)
    }
}

fn is_interface(id: &str) -> bool {
    id.starts_with("eni-")
}
