//! EC2 in us-east-1, with STS and the metadata service on the same port.

use std::{collections::HashSet, net::Ipv4Addr};

use crate::{Call, Cloud, Reply, route_tables::RouteTable};

const MOST_FILTER_VALUES: usize = 200;
pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/test";

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub state: String,
    pub state_reason: String,
    pub can_hibernate: bool,
    /// A service manages it, and the account hides such instances from lists.
    pub is_hidden: bool,
    pub instance_type: String,
    pub zone: String,
    pub vpc: String,
    pub tag: String,
    pub other_tags: Vec<(String, String)>,
    pub is_spot: bool,
    pub ip: String,
    pub dns_name: String,
    pub public_ip: String,
    pub interfaces: Vec<Interface>,
    pub network_nodes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub device: u32,
    pub status: &'static str,
    /// The last one is primary, to show that the order of a reply is not relied on.
    pub ipv4: Vec<String>,
    pub ipv6: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Ec2 {
    /// The first is the one that the metadata service speaks for.
    pub instances: Vec<Instance>,
    /// EC2 may end a page early, whatever was asked for.
    pub page_size: Option<usize>,
    /// By the API reference, only calls that name instances, and none in this zone, then work.
    pub disrupted_zone: Option<String>,
    pub route_tables: Vec<RouteTable>,
    /// The IDs of the interfaces that exist and are on no instance.
    pub detached_interfaces: Vec<String>,
    pub allowances: std::collections::HashMap<String, crate::route_tables::WriteAllowance>,
    /// How many instances have been sent, which is what a list costs.
    pub instances_sent: usize,
    /// The IDs of those whose source/destination check is off.
    pub unchecked_interfaces: HashSet<String>,
}

impl Instance {
    /// A running instance of the cluster `test`, at the `number`th address from 10.0.0.0.
    pub fn numbered(number: u32) -> Self {
        let ip = Ipv4Addr::from(0x0a00_0000 + number).to_string();
        Self {
            id: format!("i-{number:017x}"),
            state: "running".into(),
            state_reason: String::new(),
            can_hibernate: false,
            is_hidden: false,
            instance_type: "m5.large".into(),
            zone: "us-east-1a".into(),
            vpc: "vpc-1".into(),
            tag: CLUSTER_TAG.into(),
            other_tags: Vec::new(),
            is_spot: false,
            dns_name: format!("ip-{}.ec2.internal", ip.replace('.', "-")),
            public_ip: String::new(),
            interfaces: vec![Interface {
                device: 0,
                status: "in-use",
                ipv4: vec![ip.clone()],
                ipv6: Vec::new(),
            }],
            ip,
            network_nodes: Vec::new(),
        }
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    fn field(&self, filter: &str) -> Option<&str> {
        Some(match filter {
            "instance-id" => &self.id,
            "instance-state-name" => &self.state,
            "private-dns-name" => &self.dns_name,
            "private-ip-address" => &self.ip,
            "tag-key" => &self.tag,
            "vpc-id" if self.state == "terminated" => "",
            "vpc-id" => &self.vpc,
            _ => return None,
        })
    }

    fn xml(&self, unchecked: &HashSet<String>) -> String {
        let Self { id, state, state_reason, instance_type, zone, vpc, tag, ip, dns_name, public_ip, .. } =
            self;
        let public_name = if public_ip.is_empty() { String::new() } else { "public.example".into() };
        let can_hibernate = self.can_hibernate;
        let interfaces = items(&self.interfaces, |interface| interface.xml(unchecked));
        let lifecycle = if self.is_spot { "<instanceLifecycle>spot</instanceLifecycle>" } else { "" };
        let other_tags =
            items(&self.other_tags, |(key, value)| format!("<key>{key}</key><value>{value}</value>"));
        // Brings the reply to the size of a real one, about 4 KiB an instance.
        let padding =
            items(0..24, |n| format!("<key>example.com/unrelated-{n}</key><value>{:064}</value>", 0));
        format!(
            "<instancesSet><item><instanceId>{id}</instanceId><instanceState><name>{state}</name></instanceState>\
             <stateReason><code>{state_reason}</code></stateReason><instanceType>{instance_type}</instanceType>\
             <hibernationOptions><configured>{can_hibernate}</configured></hibernationOptions>\
             <placement><availabilityZone>{zone}</availabilityZone></placement><vpcId>{vpc}</vpcId>\
             <subnetId>subnet-1</subnetId><privateIpAddress>{ip}</privateIpAddress><privateDnsName>{dns_name}</privateDnsName>\
             <ipAddress>{public_ip}</ipAddress><dnsName>{public_name}</dnsName>\
             <tagSet><item><key>{tag}</key><value>owned</value></item>{other_tags}{padding}</tagSet>{lifecycle}\
             <networkInterfaceSet>{interfaces}</networkInterfaceSet></item></instancesSet>"
        )
    }
}

impl Interface {
    pub fn id(&self) -> String {
        format!("eni-{}", self.ipv4.iter().chain(&self.ipv6).next().map_or("", String::as_str))
    }

    fn xml(&self, unchecked: &HashSet<String>) -> String {
        let Self { device, status, ipv4, ipv6 } = self;
        let (id, is_checked) = (self.id(), !unchecked.contains(&self.id()));
        let v4 = items(ipv4, |ip| {
            format!("<privateIpAddress>{ip}</privateIpAddress><primary>{}</primary>", ipv4.last() == Some(ip))
        });
        let v6 = items(ipv6, |ip| format!("<ipv6Address>{ip}</ipv6Address>"));
        format!(
            "<networkInterfaceId>{id}</networkInterfaceId><sourceDestCheck>{is_checked}</sourceDestCheck>\
             <status>{status}</status><attachment><deviceIndex>{device}</deviceIndex></attachment>\
             <privateIpAddressesSet>{v4}</privateIpAddressesSet><ipv6AddressesSet>{v6}</ipv6AddressesSet>"
        )
    }
}

impl Cloud for Ec2 {
    fn answer(&mut self, call: &Call) -> Reply {
        let ids: HashSet<_> = numbered(call, "InstanceId").collect();
        match call.get("Action") {
            Some(_) if !ids.is_empty() && call.get("MaxResults").is_some() => {
                error(400, "InvalidParameterCombination")
            }
            Some(action @ "DescribeInstances") => self.describe(action, call, &ids),
            Some("DescribeInstanceTopology") if ids.len() > 100 => error(400, "InvalidParameterValue"),
            Some(action @ "DescribeInstanceTopology") => {
                let placed =
                    self.instances.iter().filter(|i| !i.network_nodes.is_empty() && ids.contains(&*i.id));
                let (page, token) = page(call, placed, 20);
                let layers = |i: &Instance| items(&i.network_nodes, String::clone);
                let set = items(page, |i| {
                    format!("<instanceId>{}</instanceId><networkNodeSet>{}</networkNodeSet>", i.id, layers(i))
                });
                success(action, &format!("<instanceSet>{set}</instanceSet>{token}"))
            }
            Some(action @ "DescribeAvailabilityZones") => {
                let zone = "<item><zoneName>us-east-1a</zoneName><zoneId>use1-az4</zoneId></item>";
                success(action, &format!("<availabilityZoneInfo>{zone}</availabilityZoneInfo>"))
            }
            Some(action @ ("AssumeRole" | "AssumeRoleWithWebIdentity")) => {
                let credentials = format!(
                    "<AccessKeyId>KEY{action}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
                     <SessionToken>token</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>"
                );
                success(
                    action,
                    &format!("<{action}Result><Credentials>{credentials}</Credentials></{action}Result>"),
                )
            }
            Some("DescribeNetworkInterfaces") => self.describe_interfaces(call),
            Some("DescribeRouteTables") => self.describe_route_tables(call),
            Some(
                action @ ("CreateRoute"
                | "DeleteRoute"
                | "ModifyInstanceAttribute"
                | "ModifyNetworkInterfaceAttribute"),
            ) => self.change_routing(action, call).unwrap_or_else(|refusal| refusal),
            Some(_) => error(400, "InvalidAction"),
            None => self.metadata(call),
        }
    }
}

impl Ec2 {
    pub fn instance(&mut self, provider_id: &str) -> &mut Instance {
        self.instances.iter_mut().find(|instance| provider_id.ends_with(&instance.id)).unwrap()
    }

    fn describe(&mut self, action: &str, call: &Call, ids: &HashSet<&str>) -> Reply {
        let filter = |n| {
            Some((
                call.get(&format!("Filter.{n}.Name"))?,
                numbered(call, &format!("Filter.{n}.Value")).collect(),
            ))
        };
        let filters: Vec<(&str, HashSet<&str>)> = (1..).map_while(filter).collect();
        if filters.iter().map(|(_, values)| values.len()).sum::<usize>() > MOST_FILTER_VALUES {
            return error(400, "FilterLimitExceeded");
        }
        if filters.iter().any(|(name, _)| Instance::numbered(0).field(name).is_none()) {
            return error(400, "InvalidParameterValue");
        }
        let named = self.instances.iter().filter(|instance| ids.is_empty() || ids.contains(&*instance.id));
        let is_disrupted =
            |zone: &String| ids.is_empty() || named.clone().any(|instance| instance.zone == *zone);
        if self.disrupted_zone.as_ref().is_some_and(is_disrupted) {
            return error(503, "Unavailable");
        }
        let unknown: Vec<_> =
            ids.iter().copied().filter(|id| named.clone().all(|instance| instance.id != *id)).collect();
        if !unknown.is_empty() {
            let message = format!("The instance IDs '{}' do not exist", unknown.join(", "));
            return error_with_message(400, "InvalidInstanceID.NotFound", &message);
        }
        let shows_hidden = !ids.is_empty() || call.get("IncludeManagedResources") == Some("true");
        let passes = |instance: &&Instance| {
            (shows_hidden || !instance.is_hidden)
                && filters.iter().all(|(name, values)| {
                    values.contains(instance.field(name).unwrap()) || values.contains("*")
                })
        };
        let asked = call.get("MaxResults").map_or(1000, |size| size.parse().unwrap());
        let (page, token) = page(call, named.filter(passes), self.page_size.unwrap_or(1000).min(asked));
        self.instances_sent += page.len();
        success(
            action,
            &format!(
                "<reservationSet>{}</reservationSet>{token}",
                items(page, |instance| instance.xml(&self.unchecked_interfaces))
            ),
        )
    }

    fn metadata(&self, call: &Call) -> Reply {
        let credentials = |key| {
            let fields = r#""Code": "Success", "SecretAccessKey": "secret", "Token": "token", "Expiration": "2099-01-01T00:00:00Z""#;
            Reply::new(200, format!(r#"{{"AccessKeyId": "{key}", {fields}}}"#))
        };
        match call.path.trim_start_matches("/latest/") {
            "/pod-identity" if call.header("authorization") == "pod-token" => credentials("KEYPodIdentity"),
            "api/token" => {
                Reply::new(200, "session").with_header("x-aws-ec2-metadata-token-ttl-seconds", 21600)
            }
            _ if call.header("x-aws-ec2-metadata-token") != "session" => Reply::new(401, ""),
            "meta-data/placement/region" => Reply::new(200, "us-east-1"),
            "meta-data/instance-id" => Reply::new(200, &self.instances[0].id),
            "meta-data/iam/security-credentials/" => Reply::new(200, "role"),
            "meta-data/iam/security-credentials/role" => credentials("KEYInstance"),
            _ => Reply::new(404, ""),
        }
    }
}

pub fn error(status: u16, code: &str) -> Reply {
    error_with_message(status, code, "scripted")
}

pub(crate) fn error_with_message(status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    Reply::new(status, format!("<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>"))
}

pub(crate) fn success(action: &str, content: &str) -> Reply {
    Reply::new(200, format!("<{action}Response>{content}<requestId>1</requestId></{action}Response>"))
}

/// The values of `Prefix.1`, `Prefix.2` and so on.
pub(crate) fn numbered<'a>(call: &'a Call, prefix: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let prefix = format!("{prefix}.");
    call.parameters.iter().filter(move |(key, _)| key.starts_with(&prefix)).map(|(_, value)| value.as_str())
}

fn page<T>(call: &Call, all: impl Iterator<Item = T>, size: usize) -> (Vec<T>, String) {
    let start = call.get("NextToken").map_or(0, |token| token.parse().unwrap());
    let mut rest = all.skip(start);
    let page = rest.by_ref().take(size).collect();
    (page, rest.next().map_or(String::new(), |_| format!("<nextToken>{}</nextToken>", start + size)))
}

pub(crate) fn items<T>(all: impl IntoIterator<Item = T>, xml: impl Fn(T) -> String) -> String {
    all.into_iter().map(|item| format!("<item>{}</item>", xml(item))).collect()
}
