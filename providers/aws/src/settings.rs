//! The cloud config.

use ccm_cloud_config::{CloudConfig, Section};
use ccm_provider::{Setup, SetupError};
use regex_lite::Regex;

use crate::{addresses::Family, identity::region_of};

const GLOBAL: &str = "Global";
const OVERRIDE: &str = "ServiceOverride";

/// The instance families that are of little use without their place in the network.
const TOPOLOGY_REQUIRED: &str = "^(hpc|trn|p)[0-9]";

const NOT_FOR_NODES: &[&str] = &[
    "SubnetID",
    "RouteTableID",
    "DisableSecurityGroupIngress",
    "ElbSecurityGroup",
    "NLBSecurityGroupMode",
    "ClusterServiceLoadBalancerHealthProbeMode",
    "ClusterServiceSharedLoadBalancerHealthProbePort",
    "ClusterServiceSharedLoadBalancerHealthProbePath",
];

pub struct Settings {
    pub region: Option<String>,
    pub vpc: Option<String>,
    pub cluster_id: Option<String>,
    /// `RouteTableID`, which is read only under `--manage-routes`.
    pub route_table: Option<String>,
    pub role: Option<Role>,
    pub families: Vec<Family>,
    pub topology_required: Option<Regex>,
    pub overrides: Vec<Override>,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub arn: String,
    pub account: String,
    pub source_arn: Option<String>,
}

pub struct Override {
    /// The service's name, in lower case.
    pub service: String,
    pub region: String,
    pub url: String,
    pub signing_region: Option<String>,
}

impl Settings {
    pub fn read(setup: &mut Setup) -> Result<Self, SetupError> {
        let mut config = CloudConfig::load(setup)?;
        config.ignore(GLOBAL, NOT_FOR_NODES);
        config.ignore(OVERRIDE, &["SigningMethod"]);
        let settings = Self {
            region: region(&mut config),
            vpc: config.text(GLOBAL, "VPC"),
            cluster_id: cluster_id(&mut config),
            route_table: if setup.manages_routes() { route_table(&mut config) } else { None },
            role: role(&mut config),
            families: families(&mut config),
            topology_required: topology_required(&mut config),
            overrides: overrides(&mut config, setup),
        };
        config.finish(setup).map(|()| settings)
    }
}

fn region(config: &mut CloudConfig) -> Option<String> {
    let region = config.text(GLOBAL, "Region");
    if region.as_ref().is_some_and(|region| !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')) {
        config.reject(GLOBAL, "Region", "must be a name such as us-east-1");
    }
    let Some(zone) = config.text(GLOBAL, "Zone") else { return region };
    let region = region_of(&zone).map(str::to_owned);
    if region.is_none() {
        config.reject(GLOBAL, "Zone", "must be a name such as us-east-1a");
    }
    region
}

fn cluster_id(config: &mut CloudConfig) -> Option<String> {
    let id = config.text(GLOBAL, "KubernetesClusterID");
    let tag = config.text(GLOBAL, "KubernetesClusterTag");
    if id.is_some() && tag.is_some() && id != tag {
        config.reject(GLOBAL, "KubernetesClusterTag", "differs from KubernetesClusterID; give only one");
    }
    id.or(tag)
}

fn route_table(config: &mut CloudConfig) -> Option<String> {
    let id = config.text(GLOBAL, "RouteTableID")?;
    if !id.strip_prefix("rtb-").is_some_and(|rest| rest.chars().all(|c| c.is_ascii_alphanumeric())) {
        config.reject(GLOBAL, "RouteTableID", "must be one ID, such as rtb-0123456789abcdef0");
    }
    Some(id)
}

fn role(config: &mut CloudConfig) -> Option<Role> {
    let source_arn = config.text(GLOBAL, "SourceARN");
    if source_arn.as_ref().is_some_and(|arn| account_in(arn).is_none()) {
        config.reject(GLOBAL, "SourceARN", "is not an ARN");
    }
    let arn = config.text(GLOBAL, "RoleARN")?;
    let Some(account) = account_in(&arn).map(str::to_owned) else {
        config.reject(GLOBAL, "RoleARN", "must look like arn:aws:iam::123456789012:role/name");
        return None;
    };
    Some(Role { arn, account, source_arn })
}

fn account_in(arn: &str) -> Option<&str> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        // An ARN is sent in a header.
        ["arn", _, _, _, account, _] if arn.chars().all(|c| c.is_ascii_graphic()) => Some(account),
        _ => None,
    }
}

fn families(config: &mut CloudConfig) -> Vec<Family> {
    let mut families = Vec::new();
    for name in config.list(GLOBAL, "NodeIPFamilies").join(",").split_terminator(',') {
        match name.trim().to_ascii_lowercase().as_str() {
            "ipv4" => families.push(Family::V4),
            "ipv6" => families.push(Family::V6),
            _ => config.reject(
                GLOBAL,
                "NodeIPFamilies",
                format!("has {name:?}, which is neither ipv4 nor ipv6"),
            ),
        }
    }
    if families.is_empty() { vec![Family::V4] } else { families }
}

fn topology_required(config: &mut CloudConfig) -> Option<Regex> {
    let key = "SupportedTopologyInstanceTypePattern";
    let pattern = config.text(GLOBAL, key).unwrap_or(TOPOLOGY_REQUIRED.into());
    Regex::new(&pattern)
        .map_err(|error| config.reject(GLOBAL, key, format!("is not a regular expression: {error}")))
        .ok()
}

fn overrides(config: &mut CloudConfig, setup: &mut Setup) -> Vec<Override> {
    const MOST: usize = 100;
    let names = config.subsections(OVERRIDE);
    if names.len() > MOST {
        config.reject(OVERRIDE, "Service", format!("is given in more than {MOST} sections"));
    }
    let mut overrides: Vec<Override> = Vec::new();
    for name in names.iter().take(MOST) {
        let section = Section(OVERRIDE, Some(name));
        let [service, region, url] = ["Service", "Region", "URL"].map(|key| {
            let value = config.text(section, key);
            if value.is_none() {
                config.reject(section, key, "is required");
            }
            value
        });
        let signing_region = config.text(section, "SigningRegion");
        let signing_name = config.text(section, "SigningName");
        let (Some(service), Some(region), Some(url)) = (service.map(|s| s.to_ascii_lowercase()), region, url)
        else {
            continue;
        };
        if !url::Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            config.reject(section, "URL", "must begin with https:// or http://");
        }
        if overrides.iter().any(|other| other.service == service && other.region == region) {
            config.reject(section, "Service", format!("{service} is overridden twice in {region}"));
        }
        if service == "ec2" && signing_name.is_some_and(|name| name != service) {
            setup.warn(format!("[{OVERRIDE} {name:?}] SigningName is ignored: requests are signed for ec2"));
        }
        overrides.push(Override { service, region, url, signing_region });
    }
    overrides
}
