//! Where a new floating IP comes from.

use ccm_provider::load_balancer::Error;
use serde::Deserialize;

use super::{
    objects::{Network, Subnet},
    requests::{Kind, find, list, list_surely, subnets_of},
};
use crate::{
    api::{Api, Row},
    config::{floating_subnets::FloatingSubnets, load_balancers::Networks},
};

/// The owners that Neutron gives the port of a plain, a distributed and a highly available router.
const ROUTER_INTERFACES: [&str; 3] = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
];

#[derive(Debug)]
pub struct FloatingPlace {
    pub network: String,
    /// The subnets to try. With none, Neutron chooses.
    pub subnets: Vec<String>,
}

#[derive(Deserialize)]
struct Interface {
    id: String,
    device_id: String,
}

impl Row for Interface {
    fn id(&self) -> &str {
        &self.id
    }
}

#[derive(Deserialize)]
struct Router {
    external_gateway_info: Option<Gateway>,
}

#[derive(Deserialize)]
struct Gateway {
    network_id: String,
}

/// Where the floating IP is to come from, or `None` if the cloud has no external network.
pub async fn choose(
    api: &Api,
    wanted: &Networks,
    vip_subnet: Option<&str>,
) -> Result<Option<FloatingPlace>, Error> {
    let network = match &wanted.floating_network {
        Some(network) => Some(network.clone()),
        None => external_network(api, vip_subnet).await?,
    };
    let Some(network) = network else { return Ok(None) };
    let mut subnets = Vec::new();
    match &wanted.floating_subnets {
        // An external network's subnets are often hidden, so an ID is left for Neutron to check.
        Some(FloatingSubnets::Id(id)) => subnets.push(id.clone()),
        Some(patterns) => {
            let mut all: Vec<Subnet> = subnets_of(api, &network, 4).await?;
            all.retain(|subnet| patterns.include(&subnet.id, &subnet.name, &subnet.tags));
            subnets.extend(all.into_iter().map(|subnet| subnet.id));
            if subnets.is_empty() {
                return Err(Error::Refused(format!(
                    "no subnet of the network {network} matches floating-subnet and floating-subnet-tags"
                )));
            }
        }
        None => {}
    }
    Ok(Some(FloatingPlace { network, subnets }))
}

/// The external network that the VIP's router leads to, since no other reaches the VIP. If that router is hidden,
/// the first that has a subnet which is not known to be IPv6.
async fn external_network(api: &Api, vip_subnet: Option<&str>) -> Result<Option<String>, Error> {
    let networks: Vec<Network> = list_surely(api, Kind::Network.list().with("router:external", true)).await?;
    if networks.len() > 1
        && let Some(subnet) = vip_subnet
        && let Some(network) = gateway_network(api, subnet).await?
    {
        return Ok(Some(network));
    }
    for network in networks {
        if network.subnets.len() > subnets_of(api, &network.id, 6).await?.len() {
            return Ok(Some(network.id));
        }
    }
    Ok(None)
}

async fn gateway_network(api: &Api, subnet: &str) -> Result<Option<String>, Error> {
    let request = Kind::Port.list().with("fixed_ips", format!("subnet_id={subnet}"));
    let interfaces: Vec<Interface> = list(api, request.with_each("device_owner", ROUTER_INTERFACES)).await?;
    for interface in interfaces {
        let router: Option<Router> = find(api, Kind::Router, &interface.device_id).await?;
        if let Some(gateway) = router.and_then(|router| router.external_gateway_info) {
            return Ok(Some(gateway.network_id));
        }
    }
    Ok(None)
}
