//! Asks the cloud whether the credentials may use Octavia, and whether it has what the config names.

use ccm_provider::CheckError;
use futures::future::join_all;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Octavia,
    objects::{Id, Network},
    requests::{Kind, find, subnets_of},
};
use crate::{
    api::{Api, Failure, Request, Service},
    config::{floating_subnets::FloatingSubnets, load_balancers::Networks},
};

/// A key of the config that names an object.
struct Reference<'a> {
    section: &'a str,
    key: &'static str,
    value: &'a str,
    kind: &'static str,
    request: Request,
}

#[derive(Deserialize)]
struct Providers {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
struct Provider {
    name: String,
}

const SECTION: &str = "[LoadBalancer]";

pub async fn check_settings(octavia: &Octavia) -> Vec<CheckError> {
    let Octavia { api, config, .. } = octavia;
    if let Err(failure) = list_one(api).await {
        return vec![failure.into_check_error()];
    }
    let mut sections = vec![(SECTION.to_owned(), &config.networks)];
    for (name, networks) in &config.classes {
        sections.push((format!("[LoadBalancerClass {name:?}]"), networks));
    }
    let mut references = Vec::new();
    for (section, networks) in &sections {
        references.extend(in_neutron(section, networks));
    }
    if let Some(id) = &config.flavor {
        let request = Request::new("loadbalancer_flavor_get", Service::Octavia, &["lbaas", "flavors", id]);
        references.push(Reference { section: SECTION, key: "flavor-id", value: id, kind: "flavor", request });
    }
    if let Some(name) = &config.zone {
        let path = ["lbaas", "availabilityzones", name];
        let request = Request::new("loadbalancer_zone_get", Service::Octavia, &path);
        references.push(Reference {
            section: SECTION,
            key: "availability-zone",
            value: name,
            kind: "zone",
            request,
        });
    }

    let mut outcomes = join_all(references.iter().map(|reference| reference.check(api))).await;
    for (section, networks) in &sections {
        outcomes.push(check_floating_subnet(api, section, networks, &config.networks).await);
    }
    if let Some(name) = &config.provider {
        outcomes.push(check_provider(api, name).await);
    }
    outcomes.into_iter().filter_map(Result::err).collect()
}

async fn list_one(api: &Api) -> Result<Vec<Id>, Failure> {
    let request = Kind::LoadBalancer.list().with("project_id", api.project_id().await?);
    api.list(&request.with("limit", 1), |_| true).await
}

fn in_neutron<'a>(section: &'a str, networks: &'a Networks) -> Vec<Reference<'a>> {
    let mut references = Vec::new();
    for (key, value, kind, collection) in [
        ("network-id", &networks.network, "network", Kind::Network),
        ("subnet-id", &networks.subnet, "subnet", Kind::Subnet),
        ("member-subnet-id", &networks.member_subnet, "subnet", Kind::Subnet),
        ("floating-network-id", &networks.floating_network, "network", Kind::Network),
    ] {
        if let Some(value) = value {
            references.push(Reference { section, key, value, kind, request: collection.get(value) });
        }
    }
    references
}

impl Reference<'_> {
    async fn check(&self, api: &Api) -> Result<(), CheckError> {
        let Self { section, key, value, kind, request } = self;
        match api.get::<IgnoredAny>(request).await {
            Ok(_) => Ok(()),
            Err(failure) if failure.is_item_not_found => Err(CheckError::Refused(format!(
                "{section} {key} is {value:?}, and this project sees no such {kind}"
            ))),
            Err(failure) => unless_hidden(&failure),
        }
    }
}

/// Checks the floating subnet's ID or patterns. An external network's subnets are often hidden, but the network
/// shows their IDs.
async fn check_floating_subnet(
    api: &Api,
    section: &str,
    networks: &Networks,
    defaults: &Networks,
) -> Result<(), CheckError> {
    let network = networks.floating_network.as_ref().or(defaults.floating_network.as_ref());
    let id = match (&networks.floating_subnets, network) {
        (Some(FloatingSubnets::Id(id)), _) => id,
        (Some(patterns), Some(network)) => return check_patterns(api, section, patterns, network).await,
        _ => return Ok(()),
    };
    let candidates = match network {
        Some(network) => find(api, Kind::Network, network).await.map(|found| found.into_iter().collect()),
        None => api.list::<Network>(&Kind::Network.list().with("router:external", true), |_| false).await,
    };
    let candidates = match candidates {
        Ok(candidates) => candidates,
        Err(failure) => return unless_hidden(&failure),
    };
    if candidates.is_empty() || candidates.iter().any(|network| network.subnets.contains(id)) {
        return Ok(());
    }
    Err(CheckError::Refused(format!(
        "{section} floating-subnet-id is {id:?}, and the external network has no such subnet"
    )))
}

async fn check_patterns(
    api: &Api,
    section: &str,
    patterns: &FloatingSubnets,
    network: &str,
) -> Result<(), CheckError> {
    match subnets_of(api, network, 4).await {
        Ok(subnets)
            if subnets.iter().any(|subnet| patterns.include(&subnet.id, &subnet.name, &subnet.tags)) =>
        {
            Ok(())
        }
        Ok(_) => Err(CheckError::Refused(format!(
            "{section} floating-subnet and floating-subnet-tags match no subnet of the network {network}"
        ))),
        Err(failure) => unless_hidden(&failure),
    }
}

async fn check_provider(api: &Api, name: &str) -> Result<(), CheckError> {
    let request = Request::new("loadbalancer_provider_list", Service::Octavia, &["lbaas", "providers"]);
    let offered: Vec<_> = match api.get::<Providers>(&request).await {
        Ok(reply) => reply.providers.into_iter().map(|provider| provider.name).collect(),
        Err(failure) => return unless_hidden(&failure),
    };
    if offered.iter().any(|other| other == name) {
        return Ok(());
    }
    let offered = offered.join(", ");
    Err(CheckError::Refused(format!("{SECTION} lb-provider is {name:?}, and this cloud has only: {offered}")))
}

/// The failure of a check, unless the cloud only hides the object. It may let a project use what it does not let it
/// read.
fn unless_hidden(failure: &Failure) -> Result<(), CheckError> {
    if failure.status.is_some_and(|status| matches!(status.as_u16(), 403..=405 | 501)) {
        return Ok(());
    }
    Err(CheckError::Failed(failure.to_string()))
}
