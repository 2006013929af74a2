//! A Node as the API server sends it. Fields that are not named here, images and managed fields
//! above all, are skipped without being built.

use ccm_provider::{Address, route::IpNet};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, IntoDeserializer},
};

use super::{Labels, Network, Node, Ready, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNode {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    provided_ip: Option<String>,
    #[serde(rename = "ccm-rs/keep")]
    keep: Option<String>,
    #[serde(rename = "ccm-rs/alive-while-absent")]
    alive_while_absent: Option<String>,
    #[serde(rename = "ccm-rs/kubelet-addresses")]
    kubelet_addresses: Option<String>,
    #[serde(rename = "ccm-rs/last-heartbeat")]
    last_heartbeat: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<WireAddress>,
    node_info: NodeInfo,
    volumes_attached: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: ConditionType,
    status: ConditionStatus,
    reason: ConditionReason,
}

impl Condition {
    fn as_network(&self) -> Network {
        let (is_unavailable, is_about_routes) = match self.status {
            ConditionStatus::True => (Some(true), self.reason == ConditionReason::NoRouteCreated),
            ConditionStatus::False => (Some(false), self.reason == ConditionReason::RouteCreated),
            _ => (None, false),
        };
        Network { is_unavailable, is_about_routes }
    }
}

#[derive(Default, PartialEq, Deserialize)]
enum ConditionType {
    Ready,
    NetworkUnavailable,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
enum ConditionStatus {
    True,
    False,
    Unknown,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, PartialEq, Deserialize)]
enum ConditionReason {
    RouteCreated,
    NoRouteCreated,
    #[default]
    #[serde(other)]
    Other,
}

/// An address of any type. The API server accepts them all, and one odd node must not fail the whole list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAddress {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WireNode::deserialize(deserializer).map(Self::from)
    }
}

impl From<WireNode> for Node {
    fn from(WireNode { metadata, mut spec, status }: WireNode) -> Self {
        let condition = |kind| status.conditions.iter().find(|condition| condition.r#type == kind);
        let ready = condition(ConditionType::Ready);
        let network = condition(ConditionType::NetworkUnavailable);
        let is_on =
            |annotation: Option<String>| annotation.is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        let mut addresses: Vec<_> = status.addresses.into_iter().filter_map(WireAddress::known).collect();
        addresses.shrink_to_fit();
        spec.taints.shrink_to_fit();
        Self {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.and_then(|time| time.parse().ok()),
            deleting: metadata.deletion_timestamp.is_some(),
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()),
            taints: spec.taints,
            labels: metadata.labels,
            provided_ip: metadata.annotations.provided_ip,
            keep: is_on(metadata.annotations.keep),
            alive_while_absent: is_on(metadata.annotations.alive_while_absent),
            kubelet_addresses: is_on(metadata.annotations.kubelet_addresses),
            last_heartbeat: metadata.annotations.last_heartbeat,
            has_volumes: !status.volumes_attached.is_empty(),
            ready: match ready.map(|condition| &condition.status) {
                Some(ConditionStatus::True) => Ready::True,
                Some(ConditionStatus::Unknown) => Ready::Unknown,
                _ => Ready::False,
            },
            addresses,
            system_uuid: Some(status.node_info.system_uuid).filter(|uuid| !uuid.is_empty()),
            pod_cidrs: spec
                .pod_cidrs
                .iter()
                .filter_map(|text| Some(text.parse::<IpNet>().ok()?.trunc()))
                .collect(),
            network: network.map(Condition::as_network).unwrap_or_default(),
        }
    }
}

impl WireAddress {
    fn known(self) -> Option<Address> {
        let kind: Result<_, serde::de::value::Error> =
            Deserialize::deserialize(self.r#type.into_deserializer());
        Some(Address::new(kind.ok()?, self.address))
    }
}
