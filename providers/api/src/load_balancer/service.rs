//! What a provider is told about a Service and its nodes.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

/// The part of a Service that its load balancer depends on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Service {
    /// The Service's namespace.
    pub namespace: String,
    /// The Service's name.
    pub name: String,
    /// The UID, which no other Service has, in any cluster.
    pub uid: String,
    /// When the Service was made, in seconds since 1970.
    pub created: i64,
    /// Whether the Service wants a load balancer. Once it is being deleted or has another type, its load balancer
    /// must go.
    pub is_wanted: bool,
    /// Who put the cleanup finalizer on the Service.
    pub finalizer: Finalizer,
    /// The Service's annotations.
    pub annotations: BTreeMap<String, String>,
    /// The Service's ports, in order.
    pub ports: Vec<Port>,
    /// Whether the Service's first IP family is IPv6.
    pub is_ipv6: bool,
    /// Whether the Service has a second family.
    pub is_dual_stack: bool,
    /// `ipFamilyPolicy: RequireDualStack`. Otherwise it can do without its second family.
    pub requires_dual_stack: bool,
    /// `spec.loadBalancerIP`, which the API server does not check.
    pub requested_ip: Option<String>,
    /// The CIDRs that may connect, from the spec or else the annotation, unchecked. None means all.
    pub source_ranges: Vec<String>,
    /// The health check's port, under `externalTrafficPolicy: Local`. Only a node with a ready pod answers
    /// `/healthz` there.
    pub health_check_node_port: Option<u16>,
    /// `sessionAffinity: ClientIP`.
    pub has_client_ip_affinity: bool,
    /// What the Service's status says now.
    pub ingress: Vec<Ingress>,
    /// What was left out of the fields above for its size. Treat a setting that may be among it as a bad value.
    pub oversized: Vec<Oversized>,
}

/// A part of a Service that is past a limit. The limits bound what one Service's author can cost the others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Oversized {
    /// The annotation with this key, which is longer than [`Service::LONGEST_ANNOTATION`].
    Annotation(String),
    /// The annotations beyond [`Service::MOST_ANNOTATIONS`].
    Annotations,
    /// The source ranges beyond [`Service::MOST_SOURCE_RANGES`].
    SourceRanges,
}

impl Service {
    /// The most bytes of one annotation's value.
    pub const LONGEST_ANNOTATION: usize = 1024;
    /// The most annotations that are read.
    pub const MOST_ANNOTATIONS: usize = 256;
    /// The most source ranges that are read.
    pub const MOST_SOURCE_RANGES: usize = 1000;

    /// A Service that wants a load balancer, and has no port yet.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>, uid: impl Into<String>) -> Self {
        let namespace = namespace.into();
        let name = name.into();
        let uid = uid.into();
        Self { namespace, name, uid, is_wanted: true, ..Self::default() }
    }

    /// An annotation, unless it is missing or empty.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The finalizer that keeps a Service until its load balancer is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finalizer {
    /// Nothing has been made for the Service, or somebody has taken the finalizer off.
    #[default]
    Absent,
    /// This controller added it, before its first write to the cloud.
    Ours,
    /// Another controller added it, so a load balancer may exist that lacks our marks.
    Inherited,
}

/// One port of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The port's protocol.
    pub protocol: Protocol,
    /// What clients connect to.
    pub port: u16,
    /// Where each node takes the traffic. `None` under `allocateLoadBalancerNodePorts: false`.
    pub node_port: Option<u16>,
}

impl Port {
    /// A port with these fields.
    pub fn new(protocol: Protocol, port: u16, node_port: Option<u16>) -> Self {
        Self { protocol, port, node_port }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.protocol.as_str(), self.port)
    }
}

/// The protocols that a Service can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// SCTP.
    Sctp,
}

impl Protocol {
    /// In Kubernetes' spelling.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }
}

/// One entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ingress {
    /// The address that clients connect to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpAddr>,
    /// How kube-proxy treats the IP, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_mode: Option<IpMode>,
    /// A name in place of the IP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
}

impl Ingress {
    /// An entry with an IP.
    pub fn ip(ip: IpAddr, mode: IpMode) -> Self {
        Self { ip: Some(ip), ip_mode: Some(mode), hostname: None }
    }

    /// An entry with only a name.
    pub fn hostname(name: impl Into<String>) -> Self {
        Self { hostname: Some(name.into()), ..Self::default() }
    }
}

impl fmt::Display for Ingress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ip, self.ip_mode) {
            (Some(ip), Some(IpMode::Proxy)) => write!(f, "{ip} (Proxy)"),
            (Some(ip), _) => write!(f, "{ip}"),
            (None, _) => f.write_str(self.hostname.as_deref().unwrap_or_default()),
        }
    }
}

/// How kube-proxy treats traffic from inside the cluster to a load balancer's IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IpMode {
    /// kube-proxy sends the traffic straight to the pods.
    #[serde(rename = "VIP")]
    Vip,
    /// kube-proxy lets the traffic go through the load balancer.
    Proxy,
}

/// A node, as a load balancer sees it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Backend {
    /// The Node's name.
    pub name: String,
    /// The node's providerID, once it has one.
    pub provider_id: Option<String>,
    /// The node's internal IPs, and then its external ones.
    pub ips: Vec<IpAddr>,
    /// The node's labels.
    pub labels: BTreeMap<String, String>,
    /// Whether the node is Ready. A member should stay when this changes, so that a flapping node rewrites nothing.
    pub is_ready: bool,
    /// Whether the Node is being deleted, or an autoscaler has tainted it. Its pods are then about to be evicted.
    pub is_being_removed: bool,
    /// Whether the node has been [excluded](super::Cluster::excluded_nodes) for longer than its connections may
    /// last.
    pub has_drain_timed_out: bool,
}

impl Backend {
    /// A Ready node with these IPs.
    pub fn new(name: impl Into<String>, ips: impl IntoIterator<Item = IpAddr>) -> Self {
        Self { name: name.into(), ips: ips.into_iter().collect(), is_ready: true, ..Self::default() }
    }

    /// The node's first IP of the Service's first family.
    pub fn ip_for(&self, service: &Service) -> Option<IpAddr> {
        self.first_ip(service.is_ipv6)
    }

    /// The node's first IP of this family.
    pub fn first_ip(&self, is_ipv6: bool) -> Option<IpAddr> {
        self.ips.iter().copied().find(|ip| ip.is_ipv6() == is_ipv6)
    }
}
