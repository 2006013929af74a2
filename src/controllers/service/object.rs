//! A Service as it is cached. Most Services have no load balancer, and of those only the name is kept.

use std::{borrow::Cow, sync::Arc};

use ccm_provider::load_balancer::{Finalizer, Ingress, IpMode, Port, Protocol, Service};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{self, LoadBalancerIngress, ServicePort, ServiceSpec},
};
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;

use crate::kubernetes::events::Subject;

/// The Go controllers' finalizer, so that either can finish what the other began.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// Set together with the finalizer, to tell ours from one that the Go controller left.
pub const OWN_FINALIZER: &str = "ccm-rs/load-balancer-finalizer";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "v1::Service")]
pub struct ServiceObject {
    pub metadata: ObjectMeta,
    /// `None` unless it wants a load balancer of ours, or may still have one.
    pub service: Option<Arc<Service>>,
}

impl ServiceObject {
    pub fn as_subject(&self) -> Subject {
        let ObjectMeta { namespace, name, uid, .. } = self.metadata.clone();
        Subject::new::<v1::Service>(namespace, name.unwrap_or_default(), uid.unwrap_or_default())
    }

    pub fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

impl From<v1::Service> for ServiceObject {
    fn from(v1::Service { metadata, spec, status }: v1::Service) -> Self {
        let ObjectMeta { namespace, name, uid, resource_version, finalizers, .. } = metadata;
        let (spec, mut annotations) = (spec.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let has_finalizer = finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER);
        let finalizer = match (has_finalizer, annotations.contains_key(OWN_FINALIZER)) {
            (false, _) => Finalizer::Absent,
            (true, true) => Finalizer::Ours,
            (true, false) => Finalizer::Inherited,
        };
        let has_class = spec.load_balancer_class.is_some();
        let is_wanted = spec.type_.as_deref() == Some("LoadBalancer")
            && !has_class
            && metadata.deletion_timestamp.is_none();
        // A class's own controller may use the same finalizer.
        let may_have_one = finalizer == Finalizer::Ours || (has_finalizer && !has_class);

        let mut service = None;
        if is_wanted || may_have_one {
            let [namespace, name, uid] =
                [&namespace, &name, &uid].map(|text| text.clone().unwrap_or_default());
            let mut new = Service::new(namespace, name, uid);
            annotations.remove(LAST_APPLIED);
            new.annotations = annotations;
            new.created = metadata.creation_timestamp.map_or(0, |time| time.0.as_second());
            (new.is_wanted, new.finalizer) = (is_wanted, finalizer);
            // With a class, the status is another controller's.
            let entries = status.and_then(|status| status.load_balancer?.ingress).filter(|_| !has_class);
            new.ingress = entries.into_iter().flatten().map(ingress).collect();
            read_spec(spec, &mut new);
            service = Some(Arc::new(new));
        }
        let metadata =
            ObjectMeta { namespace, name, uid, resource_version, finalizers, ..ObjectMeta::default() };
        Self { metadata, service }
    }
}

fn read_spec(spec: ServiceSpec, service: &mut Service) {
    let families = spec.ip_families.unwrap_or_default();
    service.is_ipv6 = families.first().is_some_and(|family| family == "IPv6");
    service.is_dual_stack = families.len() > 1;
    service.ports = spec.ports.into_iter().flatten().filter_map(port).collect();
    service.requested_ip = spec.load_balancer_ip.filter(|ip| !ip.is_empty());
    service.health_check_node_port = spec.health_check_node_port.and_then(port_number);
    service.has_client_ip_affinity = spec.session_affinity.as_deref() == Some("ClientIP");

    let in_spec =
        spec.load_balancer_source_ranges.filter(|ranges| !ranges.is_empty()).map(|ranges| ranges.join(","));
    let ranges =
        in_spec.as_deref().or(service.annotation(SOURCE_RANGES)).filter(|text| !text.trim().is_empty());
    service.source_ranges =
        ranges.iter().flat_map(|text| text.split(',')).map(|range| range.trim().into()).collect();
}

fn port(port: ServicePort) -> Option<Port> {
    let protocol = match port.protocol.as_deref() {
        Some("UDP") => Protocol::Udp,
        Some("SCTP") => Protocol::Sctp,
        _ => Protocol::Tcp,
    };
    Some(Port::new(protocol, port_number(port.port)?, port.node_port.and_then(port_number)))
}

fn port_number(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|&number| number > 0)
}

fn ingress(entry: LoadBalancerIngress) -> Ingress {
    let mut ingress = Ingress::default();
    ingress.ip = entry.ip.and_then(|ip| ip.parse().ok());
    ingress.ip_mode = entry.ip_mode.map(|mode| if mode == "Proxy" { IpMode::Proxy } else { IpMode::Vip });
    ingress.hostname = entry.hostname;
    ingress
}

impl Resource for ServiceObject {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        v1::Service::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        v1::Service::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        v1::Service::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        v1::Service::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
