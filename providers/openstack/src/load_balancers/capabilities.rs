//! What each of Octavia's providers can do, and since which version of the API. docs/octavia.md has the same table.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use tokio::{sync::OnceCell, time::timeout};

use super::objects::LoadBalancer;
use crate::api::{Api, Failure, Request, Service};

const NEWEST: ApiVersion = ApiVersion(u32::MAX);
const TIME_FOR_THE_VERSION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// A listener's `allowed_cidrs`.
    SourceRanges,
    /// A listener's timeouts and connection limit.
    ListenerLimits,
    Http,
    Tls,
    Proxy,
    ProxyV2,
    Sctp,
    Flavor,
    Zone,
    /// The methods `ROUND_ROBIN` and `LEAST_CONNECTIONS`.
    RoundRobin,
    SourceIpPort,
    /// An update of a pool's method has an effect.
    MethodChange,
    /// A pool's `session_persistence` has an effect.
    Persistence,
    /// A member's weight has an effect.
    Weights,
    HttpMonitor,
    HttpMonitorOnUdp,
    SctpMonitor,
    /// A member is still probed after another of the same address has been deleted.
    ProbesByPort,
    /// A pool's members go on getting traffic once its monitor is deleted. If its protocol has another pool, OVN may mark
    /// them `OFFLINE` a moment later, and drops them at the load balancer's next change unless they are sent again.
    MonitorDeletion,
    /// A pool that carries traffic can get the first monitor of its protocol. OVN may probe it from an address that
    /// is gone.
    FirstMonitor,
    /// A member can answer a new monitor's first probes. On OVN it may be unable to for up to a minute.
    AnsweredFirstProbes,
    /// Several load balancers can begin to probe a subnet at once. OVN may then make its port for probes twice.
    ParallelFirstProbes,
    /// A listener is `ACTIVE` again once its monitor has been updated. OVN leaves it `PENDING_UPDATE`.
    MonitorUpdateStatus,
    /// Whether a member gets traffic depends on whether it is switched on. OVN goes by its operating status, at each
    /// change of the load balancer, and monitors overwrite that until the member is sent again.
    LastingMemberState,
    /// A batch can give a member another subnet. OVN deletes such a member.
    SubnetChange,
    /// A floating IP works on a VIP port that a user made.
    PublicOwnPort,
    /// An IPv6 VIP can have IPv4 members.
    MixedFamilies,
    /// A new load balancer can have a VIP of each family.
    AdditionalVips,
    /// Members see the load balancer's address, and not the client's.
    OwnSourceAddress,
    /// The load balancer is called `ACTIVE` only once a change has ended, and not after each of its steps.
    FinalStatus,
    Failover,
}

impl Feature {
    /// The minor version of the API that brought the feature, whether amphora has it, and whether OVN has.
    fn support(self) -> (u32, bool, bool) {
        match self {
            Self::SourceRanges => (0, true, false),
            Self::ListenerLimits => (0, true, false),
            Self::Http => (0, true, false),
            Self::Tls => (0, true, false),
            Self::Proxy => (0, true, false),
            Self::ProxyV2 => (22, true, false),
            Self::Sctp => (23, true, true),
            Self::Flavor => (0, true, false),
            Self::Zone => (14, true, false),
            Self::RoundRobin => (0, true, false),
            Self::SourceIpPort => (13, false, true),
            Self::MethodChange => (0, true, false),
            Self::Persistence => (0, true, false),
            Self::Weights => (0, true, false),
            Self::HttpMonitor => (0, true, false),
            Self::HttpMonitorOnUdp => (16, true, false),
            Self::SctpMonitor => (23, true, false),
            Self::ProbesByPort => (0, true, false),
            Self::MonitorDeletion => (0, true, false),
            Self::FirstMonitor => (0, true, false),
            Self::AnsweredFirstProbes => (0, true, false),
            Self::ParallelFirstProbes => (0, true, false),
            Self::MonitorUpdateStatus => (0, true, false),
            Self::LastingMemberState => (0, true, false),
            Self::SubnetChange => (0, true, false),
            Self::PublicOwnPort => (0, true, false),
            Self::MixedFamilies => (0, true, false),
            Self::AdditionalVips => (26, true, true),
            Self::OwnSourceAddress => (0, true, false),
            Self::FinalStatus => (0, true, false),
            Self::Failover => (0, true, false),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Provider {
    Amphora,
    Ovn,
    /// Any other provider. It is taken to have all that the API has, and rejects what it lacks.
    Other,
}

/// What one load balancer can do.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    provider: Provider,
    version: ApiVersion,
    has_vip_groups: bool,
}

impl Capabilities {
    /// What a load balancer can do, or a new one could. It keeps the provider that it was made with.
    pub fn of(
        balancer: Option<&LoadBalancer>,
        configured_provider: Option<&str>,
        version: ApiVersion,
    ) -> Self {
        let provider = match balancer.and_then(|found| found.provider.as_deref()).or(configured_provider) {
            Some("amphora" | "amphorav2" | "octavia") => Provider::Amphora,
            Some("ovn") => Provider::Ovn,
            _ => Provider::Other,
        };
        Self { provider, version, has_vip_groups: balancer.is_some_and(|found| !found.vip_sg_ids.is_empty()) }
    }

    pub fn has(self, feature: Feature) -> bool {
        self.lack(feature, "").is_none()
    }

    /// Why the feature cannot be had, under the name that a user knows it by.
    pub fn lack(self, feature: Feature, name: &str) -> Option<String> {
        let (since, on_amphora, on_ovn) = feature.support();
        let ApiVersion(minor) = self.version;
        match self.provider {
            Provider::Amphora if !on_amphora => Some(format!("amphora does not support {name}")),
            Provider::Ovn if !on_ovn => Some(format!("OVN does not support {name}")),
            _ if minor < since => {
                Some(format!("{name} needs Octavia's API 2.{since}, and this cloud has 2.{minor}"))
            }
            _ if feature == Feature::SourceRanges && self.has_vip_groups => {
                Some(format!("a load balancer with vip_sg_ids does not support {name}"))
            }
            _ => None,
        }
    }
}

/// The highest minor version of Octavia's API 2.
#[derive(Clone, Copy, Debug)]
pub struct ApiVersion(u32);

#[derive(Deserialize)]
struct Versions {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    id: String,
}

impl ApiVersion {
    /// The cloud's version, which is kept in `known` once it has answered. A gateway may pass on nothing but the
    /// versioned paths, and that must stop no Service. The cloud then counts as new.
    pub async fn find(api: &Api, known: &OnceCell<Self>) -> Self {
        match timeout(TIME_FOR_THE_VERSION, known.get_or_try_init(|| Self::read(api))).await {
            Ok(Ok(version)) => *version,
            _ => NEWEST,
        }
    }

    async fn read(api: &Api) -> Result<Self, Failure> {
        let request = Request::new("loadbalancer_version_list", Service::Octavia, &[]).at_root();
        let versions = match api.get::<Versions>(&request).await {
            Ok(reply) => reply.versions,
            Err(Failure { status: Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND), .. }) => Vec::new(),
            Err(failure) => return Err(failure),
        };
        let minors = versions.iter().filter_map(|version| version.id.strip_prefix("v2.")?.parse().ok());
        Ok(minors.max().map_or(NEWEST, Self))
    }
}
