//! The fixed IPs that Neutron knows, for many servers at once.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use crate::{
    api::{Api, Failure, Request, Row, Service},
    limits::CALLS_AT_ONCE,
};

/// The most IDs in one call, which keeps its URL under 7 KiB.
const IDS_PER_CALL: usize = 140;

/// What is attached to one server.
#[derive(Debug, Default)]
pub struct Attachments {
    /// The IPs of the server's active ports.
    pub fixed_ips: Vec<String>,
    /// The IPs of its trunks' subports, each with its network's name.
    pub subport_ips: Vec<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    id: String,
    device_id: Option<String>,
    network_id: String,
    status: Option<String>,
    fixed_ips: Vec<FixedIp>,
    trunk_details: Option<Trunk>,
}

#[derive(Deserialize)]
struct FixedIp {
    ip_address: Option<String>,
}

#[derive(Deserialize)]
struct Trunk {
    #[serde(default)]
    sub_ports: Vec<Subport>,
}

#[derive(Deserialize)]
struct Subport {
    port_id: String,
}

#[derive(Deserialize)]
struct Network {
    id: String,
    name: Option<String>,
}

impl Row for Port {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Row for Network {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Port {
    fn ips(&self) -> impl Iterator<Item = String> {
        self.fixed_ips.iter().filter_map(|ip| ip.ip_address.clone())
    }

    fn subport_ids(&self) -> impl Iterator<Item = &str> {
        self.trunk_details.iter().flat_map(|trunk| &trunk.sub_ports).map(|subport| subport.port_id.as_str())
    }
}

/// What is attached to each server, by its ID. A failure is not passed over, since addresses would come and go with
/// it.
pub async fn attachments(
    api: &Api,
    server_ids: BTreeSet<&str>,
) -> Result<HashMap<String, Attachments>, Failure> {
    let port_list = Request::new("port_list", Service::Neutron, &["ports"]);
    let ports: Vec<Port> = list_by(api, &port_list, "device_id", server_ids).await?;
    let subports: Vec<Port> =
        list_by(api, &port_list, "id", ports.iter().flat_map(Port::subport_ids).collect()).await?;
    let network_list = Request::new("network_list", Service::Neutron, &["networks"]);
    let networks: Vec<Network> =
        list_by(api, &network_list, "id", subports.iter().map(|port| &*port.network_id).collect()).await?;
    let names: HashMap<_, _> =
        networks.into_iter().filter_map(|network| Some((network.id, network.name?))).collect();
    let subports: HashMap<_, _> = subports.iter().map(|port| (port.id.as_str(), port)).collect();

    let mut attached = HashMap::<_, Attachments>::new();
    for port in &ports {
        let server = attached.entry(port.device_id.clone().unwrap_or_default()).or_default();
        if port.status.as_deref() == Some("ACTIVE") {
            server.fixed_ips.extend(port.ips());
        }
        for subport in port.subport_ids().filter_map(|id| subports.get(id)) {
            let network = names.get(&subport.network_id);
            server.subport_ips.extend(subport.ips().filter_map(|ip| Some((network?.clone(), ip))));
        }
    }
    Ok(attached)
}

/// Lists the rows that have any of these values. The filter is repeated for each: given a list with commas, Neutron
/// silently finds nothing.
pub async fn list_by<T: Row>(
    api: &Api,
    request: &Request,
    filter: &'static str,
    values: BTreeSet<&str>,
) -> Result<Vec<T>, Failure> {
    let values: Vec<_> = values.into_iter().collect();
    let requests: Vec<_> =
        values.chunks(IDS_PER_CALL).map(|chunk| request.clone().with_each(filter, chunk)).collect();
    let list = |request: Request| async move { api.list(&request, |_| false).await };
    stream::iter(requests).map(list).buffered(CALLS_AT_ONCE).try_concat().await
}
