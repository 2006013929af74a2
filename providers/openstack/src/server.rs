//! The part of a Nova server that we use. Anything but its ID may be missing or null, and one odd
//! record must not fail a list.

use std::{collections::BTreeMap, net::IpAddr};

use ccm_provider::{State, matching::Candidate};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::api::{Request, Row, Service};

#[derive(Debug, Deserialize)]
pub struct Server {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    /// The addresses, by network name.
    #[serde(default, deserialize_with = "or_default")]
    pub addresses: BTreeMap<String, Vec<NovaAddress>>,
    #[serde(default, deserialize_with = "or_default", rename = "accessIPv4")]
    pub access_ipv4: String,
    #[serde(default, deserialize_with = "or_default", rename = "accessIPv6")]
    pub access_ipv6: String,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Option<BTreeMap<String, String>>,
    /// A hash of the hypervisor's name and the project.
    #[serde(default, deserialize_with = "or_default", rename = "hostId")]
    pub host_id: Option<String>,
    /// What Nova is doing to the server.
    #[serde(default, deserialize_with = "or_default", rename = "OS-EXT-STS:task_state")]
    task: String,
    #[serde(default, deserialize_with = "or_default")]
    pub flavor: FlavorReference,
    #[serde(default, deserialize_with = "or_default", rename = "OS-EXT-AZ:availability_zone")]
    pub zone: String,
}

#[derive(Deserialize)]
pub struct OneServer {
    pub server: Server,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NovaAddress {
    pub addr: String,
    #[serde(rename = "OS-EXT-IPS:type")]
    pub kind: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
pub struct FlavorReference {
    /// The flavor's ID, before microversion 2.47.
    pub id: Option<String>,
    /// The flavor's name, from 2.47 on.
    pub original_name: Option<String>,
}

/// The request for a list of servers.
pub fn servers() -> Request {
    Request::new("server_list", Service::Nova, &["servers", "detail"])
}

pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(deserializer)?).unwrap_or_default())
}

impl Server {
    /// The power state, or `None` when the server is deleted for good.
    pub fn state(&self) -> Option<State> {
        Some(match self.status.as_str() {
            "DELETED" => return None,
            "ACTIVE" if self.task == "deleting" => State::Terminating,
            "ACTIVE" if self.task == "powering-off" => State::Stopping,
            "ACTIVE" => State::Running,
            "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" => State::Stopped,
            "SUSPENDED" | "PAUSED" => State::Suspended,
            "" => State::Other("in no stated state".into()),
            other => State::Other(other.into()),
        })
    }

    /// The name that the server's metadata gives it.
    pub fn hostname(&self) -> Option<&String> {
        self.metadata.as_ref()?.get("hostname")
    }

    /// The server's status, if it counts as stopped or suspended and takes another command to undo.
    pub fn unusual_status(&self) -> Option<String> {
        match self.status.as_str() {
            "SHELVED" | "SHELVED_OFFLOADED" | "PAUSED" => Some(self.status.clone()),
            _ => None,
        }
    }

    /// Whether a kubelet could be running on the server, now or after a start.
    pub fn is_live(&self) -> bool {
        !matches!(self.status.as_str(), "DELETED" | "SOFT_DELETED")
    }
}

impl Row for Server {
    fn id(&self) -> &str {
        &self.id
    }
}

impl Candidate for Server {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn ips(&self) -> Vec<IpAddr> {
        let listed = self.addresses.values().flatten().map(|address| &address.addr);
        listed.chain([&self.access_ipv4, &self.access_ipv6]).filter_map(|ip| ip.parse().ok()).collect()
    }

    fn is_off(&self) -> bool {
        self.state().is_some_and(|state| state.is_off())
    }
}
