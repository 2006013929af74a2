//! A Service as the API server sends it. Only what is named here is read, and no time is parsed but the
//! server's own, so that any Service that the server stores can be read.

use std::{collections::BTreeMap, sync::Arc};

use ccm_provider::load_balancer::{Finalizer, Ingress, IpMode, Oversized, Port, Protocol, Service};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::object::{FINALIZER, OWN_FINALIZER, ServiceObject};

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireService {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    load_balancer_class: Option<String>,
    ip_families: Vec<String>,
    ip_family_policy: String,
    ports: Vec<WirePort>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    load_balancer_source_ranges: Vec<String>,
    health_check_node_port: i64,
    session_affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePort {
    protocol: String,
    port: i64,
    node_port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancerStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancerStatus {
    ingress: Option<Vec<WireIngress>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireIngress {
    ip: String,
    ip_mode: Option<String>,
    hostname: Option<String>,
}

impl<'de> Deserialize<'de> for ServiceObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        WireService::deserialize(deserializer).map(Self::from)
    }
}

impl From<WireService> for ServiceObject {
    fn from(WireService { metadata, spec, status }: WireService) -> Self {
        let has_class = spec.load_balancer_class.is_some();
        let is_being_deleted = metadata.deletion_timestamp.is_some();
        let key = format!("{}/{}", metadata.namespace, metadata.name);
        let finalizer = finalizer(&metadata, has_class);

        let mut service = Service::new(metadata.namespace, metadata.name, metadata.uid.clone());
        let created = metadata.creation_timestamp.and_then(|time| time.parse().ok());
        service.created = created.map_or(0, Timestamp::as_second);
        service.is_wanted = spec.r#type == "LoadBalancer" && !has_class && !is_being_deleted;
        service.finalizer = finalizer;
        service.requested_ip = Some(spec.load_balancer_ip.clone()).filter(|ip| !ip.is_empty());
        // With a class, the status is another controller's.
        if !has_class {
            service.ingress = status.load_balancer.ingress.into_iter().flatten().map(ingress).collect();
        }
        let shows_a_load_balancer = service.is_wanted || finalizer != Finalizer::Absent;
        if shows_a_load_balancer {
            read_spec(&spec, &mut service);
            read_source_ranges(&spec, &metadata.annotations, &mut service);
        }
        read_annotations(metadata.annotations, &mut service);
        let keeps_finalizers = shows_a_load_balancer || (metadata.finalizers.is_empty() && !is_being_deleted);
        Self {
            key,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            service: Arc::new(service),
            finalizers: if keeps_finalizers { Some(metadata.finalizers) } else { None },
        }
    }
}

fn finalizer(metadata: &Metadata, has_class: bool) -> Finalizer {
    if !metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        Finalizer::Absent
    } else if metadata.annotations.contains_key(OWN_FINALIZER) {
        Finalizer::Ours
    } else if has_class {
        // A class's own controller may use the same finalizer.
        Finalizer::Absent
    } else {
        Finalizer::Inherited
    }
}

fn read_spec(spec: &Spec, service: &mut Service) {
    service.is_ipv6 = spec.ip_families.first().is_some_and(|family| family == "IPv6");
    service.is_dual_stack = spec.ip_families.len() > 1;
    service.requires_dual_stack = spec.ip_family_policy == "RequireDualStack";
    service.ports = spec.ports.iter().filter_map(port).collect();
    service.health_check_node_port = port_number(spec.health_check_node_port);
    service.has_client_ip_affinity = spec.session_affinity == "ClientIP";
}

fn read_source_ranges(spec: &Spec, annotations: &BTreeMap<String, String>, service: &mut Service) {
    let annotated = annotations.get(SOURCE_RANGES).map_or("", |text| text.trim());
    let mut ranges: Vec<&str> = spec.load_balancer_source_ranges.iter().map(String::as_str).collect();
    if ranges.is_empty() && !annotated.is_empty() {
        ranges = annotated.split(',').collect();
    }
    if ranges.len() > Service::MOST_SOURCE_RANGES {
        ranges.truncate(Service::MOST_SOURCE_RANGES);
        service.oversized.push(Oversized::SourceRanges);
    }
    service.source_ranges = ranges.into_iter().map(|range| range.trim().to_owned()).collect();
}

/// Keeps the annotations, within their limits. Where there are too many, those that speak of a load balancer are
/// kept first.
fn read_annotations(mut annotations: BTreeMap<String, String>, service: &mut Service) {
    annotations.remove(LAST_APPLIED);
    let mut annotations: Vec<_> = annotations.into_iter().collect();
    if annotations.len() > Service::MOST_ANNOTATIONS {
        annotations.sort_by_cached_key(|(key, _)| !key.contains("balancer"));
        annotations.truncate(Service::MOST_ANNOTATIONS);
        service.oversized.push(Oversized::Annotations);
    }
    for (key, value) in annotations {
        if value.len() > Service::LONGEST_ANNOTATION {
            service.oversized.push(Oversized::Annotation(key));
        } else {
            service.annotations.insert(key, value);
        }
    }
}

fn port(port: &WirePort) -> Option<Port> {
    let protocol = match port.protocol.as_str() {
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => Protocol::Tcp,
    };
    Some(Port::new(protocol, port_number(port.port)?, port_number(port.node_port)))
}

fn port_number(number: i64) -> Option<u16> {
    u16::try_from(number).ok().filter(|&number| number > 0)
}

fn ingress(entry: WireIngress) -> Ingress {
    let mut ingress = Ingress::default();
    ingress.ip = entry.ip.parse().ok();
    ingress.ip_mode = entry.ip_mode.map(|mode| if mode == "Proxy" { IpMode::Proxy } else { IpMode::Vip });
    ingress.hostname = entry.hostname;
    ingress
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(metadata: Value, spec: Value) -> Arc<Service> {
        let mut object = json!({"metadata": metadata, "spec": spec});
        object["spec"]["type"] = "LoadBalancer".into();
        serde_json::from_value::<ServiceObject>(object).unwrap().service
    }

    #[test]
    fn times_and_nesting_that_only_the_api_server_takes_are_passed_over() {
        let nested = format!("{}1{}", r#"{"f:a":"#.repeat(1000), "}".repeat(1000));
        let text = format!(
            r#"{{"metadata": {{"name": "a", "managedFields": [{{"time": "9999-12-31T23:59:59Z", "fieldsV1": {nested}}}]}},
            "spec": {{"type": "LoadBalancer"}}, "status": {{"conditions": [{{"lastTransitionTime": null}}]}}}}"#
        );
        assert_eq!(serde_json::from_str::<ServiceObject>(&text).unwrap().service.name, "a");
    }

    #[test]
    fn what_is_past_a_limit_is_named_and_not_kept() {
        let service = read(json!({"annotations": {"a": "x".repeat(1024), "b": "x".repeat(1025)}}), json!({}));
        assert_eq!(service.annotations.keys().collect::<Vec<_>>(), ["a"]);
        assert_eq!(service.oversized, [Oversized::Annotation("b".into())]);

        let mut many: Value = (0..256).map(|number| (format!("a{number}"), json!(""))).collect();
        assert_eq!(read(json!({"annotations": many}), json!({})).oversized, []);
        many["z/load-balancer-id"] = "7".into();
        let service = read(json!({"annotations": many}), json!({}));
        assert_eq!(service.annotations.len(), 256);
        assert_eq!(service.annotation("z/load-balancer-id"), Some("7"));
        assert_eq!(service.oversized, [Oversized::Annotations]);

        let service = read(json!({}), json!({"loadBalancerSourceRanges": vec!["10.0.0.0/8"; 1001]}));
        assert_eq!(service.source_ranges.len(), 1000);
        assert_eq!(service.oversized, [Oversized::SourceRanges]);
    }

    #[test]
    fn a_long_annotation_of_source_ranges_is_read_whole() {
        let ranges = vec!["10.0.0.0/8"; 500];
        let service = read(json!({"annotations": {SOURCE_RANGES: ranges.join(", ")}}), json!({}));
        assert_eq!(service.source_ranges, ranges);
    }
}
