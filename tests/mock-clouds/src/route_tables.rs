//! EC2's route tables and source/destination checks, after the API reference.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Call, Reply,
    ec2::{CLUSTER_TAG, Ec2, Instance, error, error_with_message, items, numbered, success},
};

#[derive(Clone, Debug, PartialEq)]
pub struct RouteTable {
    pub id: String,
    pub tag: (&'static str, &'static str),
    /// Each destination, with the ID of an interface or of a gateway.
    pub routes: Vec<(String, String)>,
    pub quota: usize,
}

/// EC2's allowance for calls that write: a burst of 50, and then 5 a second.
#[derive(Clone, Debug, Default)]
pub struct WriteAllowance {
    full_at: Option<Instant>,
}

impl WriteAllowance {
    const BURST: u32 = 50;
    const REFILL: Duration = Duration::from_millis(200);

    fn take(&mut self) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.unwrap_or(now).max(now) + Self::REFILL;
        let is_allowed = full_at <= now + Self::REFILL * Self::BURST;
        if is_allowed {
            self.full_at = Some(full_at);
        }
        is_allowed
    }
}

impl RouteTable {
    pub fn numbered(number: u32) -> Self {
        Self { id: format!("rtb-{number}"), tag: (CLUSTER_TAG, "owned"), routes: Vec::new(), quota: 500 }
    }
}

impl Ec2 {
    pub(crate) fn describe_route_tables(&self, call: &Call) -> Reply {
        let values = Vec::from_iter(numbered(call, "Filter.1.Value"));
        let passes = |table: &&RouteTable| match call.get("Filter.1.Name") {
            Some("route-table-id") => values.contains(&&*table.id),
            Some("tag-key") => values.contains(&table.tag.0),
            other => other.is_none(),
        };
        let tables = items(
            self.route_tables.iter().filter(passes),
            |RouteTable { id, tag: (key, value), routes, .. }| {
                let routes = items(routes, |(destination, target)| self.route_xml(destination, target));
                let local = "<destinationCidrBlock>10.0.0.0/16</destinationCidrBlock><gatewayId>local</gatewayId>\
                         <state>active</state><origin>CreateRouteTable</origin>";
                format!(
                    "<routeTableId>{id}</routeTableId><ownerId>1</ownerId><routeSet><item>{local}</item>{routes}</routeSet>\
                 <tagSet><item><key>{key}</key><value>{value}</value></item></tagSet>"
                )
            },
        );
        success("DescribeRouteTables", &format!("<routeTableSet>{tables}</routeTableSet>"))
    }

    pub(crate) fn describe_interfaces(&self, call: &Call) -> Reply {
        assert_eq!(call.get("Filter.1.Name"), Some("network-interface-id"));
        let exists = |id: &&str| {
            self.holder_of(id).is_some() || self.detached_interfaces.iter().any(|other| other == id)
        };
        let interfaces = items(numbered(call, "Filter.1.Value").filter(exists), |id| {
            format!("<networkInterfaceId>{id}</networkInterfaceId>")
        });
        success(
            "DescribeNetworkInterfaces",
            &format!("<networkInterfaceSet>{interfaces}</networkInterfaceSet>"),
        )
    }

    /// A route names an instance for as long as its interface is attached, and works while that instance runs.
    fn route_xml(&self, destination: &str, target: &str) -> String {
        let field =
            if destination.contains(':') { "destinationIpv6CidrBlock" } else { "destinationCidrBlock" };
        let (target, is_active) = match self.holder_of(target) {
            _ if !target.starts_with("eni-") => (format!("<gatewayId>{target}</gatewayId>"), true),
            None => (format!("<networkInterfaceId>{target}</networkInterfaceId>"), false),
            Some(Instance { id, state, .. }) => (
                format!(
                    "<instanceId>{id}</instanceId><instanceOwnerId>1</instanceOwnerId><networkInterfaceId>{target}</networkInterfaceId>"
                ),
                state == "running",
            ),
        };
        let state = if is_active { "active" } else { "blackhole" };
        format!("<{field}>{destination}</{field}>{target}<state>{state}</state><origin>CreateRoute</origin>")
    }

    fn holder_of(&self, interface: &str) -> Option<&Instance> {
        let mut live = self.instances.iter().filter(|instance| instance.state != "terminated");
        live.find(|instance| instance.interfaces.iter().any(|other| other.id() == interface))
    }

    /// The interface that a call names, itself or by its instance.
    fn interface_in(&self, call: &Call) -> Result<String, Reply> {
        let Some(id) = call.get("InstanceId") else {
            return Ok(call.get("NetworkInterfaceId").unwrap().into());
        };
        let instance = self.instances.iter().find(|instance| instance.id == id);
        match &instance.ok_or(error(400, "InvalidInstanceID.NotFound"))?.interfaces[..] {
            [only] => Ok(only.id()),
            _ => Err(error_with_message(
                400,
                "InvalidInstanceID",
                "There are multiple interfaces attached to the instance",
            )),
        }
    }

    pub(crate) fn change_routing(&mut self, action: &str, call: &Call) -> Result<Reply, Reply> {
        // Each action has an allowance of its own.
        if !self.allowances.entry(action.into()).or_default().take() {
            return Err(error(503, "RequestLimitExceeded"));
        }
        let done = success(action, "<return>true</return>");
        let interface = if action == "DeleteRoute" { String::new() } else { self.interface_in(call)? };
        if action.starts_with("Modify") {
            assert_eq!(call.get("SourceDestCheck.Value"), Some("false"));
            self.unchecked_interfaces.insert(interface);
            return Ok(done);
        }
        let is_stopped = self.holder_of(&interface).is_some_and(|instance| instance.state != "running");
        let table =
            self.route_tables.iter_mut().find(|table| Some(&*table.id) == call.get("RouteTableId")).unwrap();
        let destination = call.get("DestinationCidrBlock").or(call.get("DestinationIpv6CidrBlock")).unwrap();
        assert_eq!(destination.contains(':'), call.get("DestinationCidrBlock").is_none());
        match (action, table.routes.iter().position(|(other, _)| other == destination)) {
            ("DeleteRoute", Some(index)) => drop(table.routes.remove(index)),
            ("DeleteRoute", None) => return Err(error(400, "InvalidRoute.NotFound")),
            (_, Some(_)) => return Err(error(400, "RouteAlreadyExists")),
            _ if is_stopped => return Err(error(400, "IncorrectInstanceState")),
            _ if table.routes.len() >= table.quota => {
                return Err(error_with_message(
                    400,
                    "RouteLimitExceeded",
                    "The maximum number of routes has been reached.",
                ));
            }
            _ => table.routes.push((destination.into(), interface)),
        }
        Ok(done)
    }
}
