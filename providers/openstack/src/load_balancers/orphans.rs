//! Finds what was made for Services that are gone.

use std::{collections::HashSet, sync::Arc};

use ccm_provider::load_balancer::{Orphan, Service};

use super::{
    annotations::{self, published_addresses},
    names::{DESCRIPTION_PREFIX, FLOATING_IP_PREFIX, Names, PREFIX, SECURITY_GROUP_PREFIX},
    objects::{DELETED, FloatingIp, LoadBalancer, SecurityGroup},
    requests::{Kind, list},
};
use crate::api::{Api, Failure};

/// Only the cluster's name ties these to the cluster, so they may be those of another with the same name.
pub async fn find(api: &Api, cluster: &str, services: &[Arc<Service>]) -> Result<Vec<Orphan>, Failure> {
    let project = api.project_id().await?;
    let all = |kind: Kind| kind.list().with("project_id", &project);
    let names = Vec::from_iter(services.iter().map(|service| Names::of(service, cluster)));
    let is_of_this_cluster = |description: &str| description.ends_with(&format!(" cluster {cluster}"));
    let mut orphans = Vec::new();

    let ids =
        HashSet::<_>::from_iter(services.iter().filter_map(|service| service.annotation(annotations::ID)));
    for balancer in list::<LoadBalancer>(api, all(Kind::LoadBalancer)).await? {
        let is_for = |names: &Names| match balancer.owner_tag() {
            Some(tag) => tag == names.owner_tag,
            None => balancer.name == names.balancer,
        };
        let is_in_use = ids.contains(balancer.id.as_str()) || names.iter().any(is_for);
        let is_ours = balancer.name.starts_with(PREFIX) && is_of_this_cluster(&balancer.description);
        if is_ours && !is_in_use && balancer.provisioning_status != DELETED {
            orphans.push(Orphan::new(format!("load balancer {}", balancer.id), balancer.description));
        }
    }

    let addresses = HashSet::<_>::from_iter(services.iter().flat_map(|service| published_addresses(service)));
    for ip in list::<FloatingIp>(api, all(Kind::FloatingIp)).await? {
        let made_for = ip.description.strip_prefix(FLOATING_IP_PREFIX).unwrap_or_default();
        let is_ours = made_for.starts_with(DESCRIPTION_PREFIX) && is_of_this_cluster(made_for);
        if is_ours && ip.port_id.is_none() && !addresses.contains(&ip.floating_ip_address) {
            orphans.push(Orphan::new(format!("floating IP {}", ip.floating_ip_address), made_for));
        }
    }

    for group in list::<SecurityGroup>(api, all(Kind::SecurityGroup)).await? {
        let is_ours = group.name.starts_with(SECURITY_GROUP_PREFIX) && is_of_this_cluster(&group.description);
        if is_ours && names.iter().all(|names| names.security_group != group.name) {
            orphans.push(Orphan::new(format!("security group {}", group.id), group.description));
        }
    }
    Ok(orphans)
}
