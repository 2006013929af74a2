//! Finds whose each thing in the project is, and what was made for Services that are gone.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use ccm_provider::load_balancer::{Finalizer, Inventory, Orphan, Service};

use super::{
    annotations::{self, published_addresses},
    names::{
        DESCRIPTION_PREFIX, FLOATING_IP_PREFIX, GUEST_PREFIX, Names, OWNER_PREFIX, PREFIX,
        SECURITY_GROUP_PREFIX, split_uid,
    },
    objects::{DELETED, FloatingIp, LoadBalancer, SecurityGroup},
    requests::{Kind, list, or_no_groups},
};
use crate::api::{Api, Failure};

/// What the cluster's Services account for.
struct ServiceIndex<'a> {
    cluster: &'a str,
    uids: HashSet<&'a str>,
    /// The load balancers' names. This field and the next two are only of the Services that want a load balancer or
    /// have the finalizer.
    names: HashSet<String>,
    ids: HashSet<&'a str>,
    addresses: HashSet<IpAddr>,
    /// The names and descriptions of what the Services that have no load balancer yet could adopt.
    adoptable: HashSet<String>,
    inventory: Inventory,
}

/// Takes the inventory. Only the cluster's name ties an orphan to the cluster, so it may be another's of the same
/// name.
pub async fn take(api: &Api, cluster: &str, services: &[Arc<Service>]) -> Result<Inventory, Failure> {
    let project = api.project_id().await?;
    let all = |kind: Kind| kind.list().with("project_id", &project);
    let served =
        || services.iter().filter(|service| service.is_wanted || service.finalizer != Finalizer::Absent);
    let balancers: Vec<LoadBalancer> = list(api, all(Kind::LoadBalancer)).await?;
    let mut index = ServiceIndex {
        cluster,
        uids: services.iter().map(|service| service.uid.as_str()).collect(),
        names: served().map(|service| Names::of(service, cluster).balancer).collect(),
        ids: served().filter_map(|service| service.annotation(annotations::ID)).collect(),
        addresses: served().flat_map(|service| published_addresses(service)).collect(),
        adoptable: adoptable(cluster, services, &balancers),
        inventory: Inventory::default(),
    };
    for balancer in &balancers {
        index.add_balancer(balancer);
    }
    for ip in list::<FloatingIp>(api, all(Kind::FloatingIp)).await? {
        index.add_floating_ip(&ip);
    }
    let groups = all(Kind::SecurityGroup).with_each("fields", ["id", "name", "description"]);
    for group in or_no_groups(list(api, groups).await)? {
        index.add_group(&group);
    }
    Ok(index.inventory)
}

fn adoptable(cluster: &str, services: &[Arc<Service>], balancers: &[LoadBalancer]) -> HashSet<String> {
    let tags: HashSet<_> = balancers.iter().flat_map(|balancer| &balancer.tags).collect();
    let mut adoptable = HashSet::new();
    for service in services.iter().filter(|service| service.is_wanted) {
        let names = Names::of(service, cluster);
        if !tags.contains(&names.owner_tag) && !tags.contains(&names.guest_tag) {
            adoptable.extend([names.balancer, names.security_group_description]);
        }
    }
    adoptable
}

impl ServiceIndex<'_> {
    fn is_of_this_cluster(&self, description: &str) -> bool {
        description.ends_with(&format!(" cluster {}", self.cluster))
    }

    /// Notes a UID that the cloud has something for, and returns whether a Service has it.
    fn note_uid(&mut self, uid: &str) -> bool {
        let exists = self.uids.contains(uid);
        if exists {
            self.inventory.service_uids.insert(uid.to_owned());
        }
        exists
    }

    fn add_balancer(&mut self, balancer: &LoadBalancer) {
        if balancer.provisioning_status == DELETED || balancer.is_being_deleted() {
            return;
        }
        let mut is_in_use =
            self.ids.contains(balancer.id.as_str()) || self.adoptable.contains(&balancer.name);
        let mut departed = Vec::new();
        for tag in &balancer.tags {
            let Some(uid) = tag.strip_prefix(OWNER_PREFIX).or(tag.strip_prefix(GUEST_PREFIX)) else {
                continue;
            };
            if self.note_uid(uid) {
                is_in_use = true;
            } else {
                departed.push(uid);
            }
        }
        let owner = balancer.owner_tag().and_then(|tag| tag.strip_prefix(OWNER_PREFIX));
        if owner.is_some_and(|uid| self.uids.contains(uid))
            && let Some((_, cluster)) = balancer.description.rsplit_once(" from cluster ")
            && cluster != self.cluster
        {
            self.inventory.other_cluster_names.insert(cluster.to_owned());
        }
        is_in_use |= balancer.owner_tag().is_none() && self.names.contains(&balancer.name);

        let is_ours = balancer.name.starts_with(PREFIX) && self.is_of_this_cluster(&balancer.description);
        if is_ours && !is_in_use {
            let name = format!("load balancer {}", balancer.id);
            return self.inventory.orphans.push(Orphan::new(name, &balancer.description));
        }
        // A load balancer that lives on can still have the listeners of a Service that is gone.
        let ours = format!("{PREFIX}{}_", self.cluster);
        for tag in balancer.service_tags().filter(|tag| tag.starts_with(&ours) && !self.names.contains(*tag))
        {
            if !departed.is_empty() {
                let name = format!("listeners with the tag {tag}");
                self.inventory
                    .orphans
                    .push(Orphan::new(name, format!("on the load balancer {}", balancer.id)));
            }
        }
    }

    /// Notes a floating IP. One that is attached goes with its load balancer.
    fn add_floating_ip(&mut self, ip: &FloatingIp) {
        let (description, uid) = split_uid(&ip.description);
        let Some(made_for) = description.strip_prefix(FLOATING_IP_PREFIX) else { return };
        if ip.port_id.is_some() || uid.is_some_and(|uid| self.note_uid(uid)) {
            return;
        }
        let is_ours = made_for.starts_with(DESCRIPTION_PREFIX) && self.is_of_this_cluster(made_for);
        if is_ours && !self.addresses.contains(&ip.floating_ip_address) {
            self.inventory
                .orphans
                .push(Orphan::new(format!("floating IP {}", ip.floating_ip_address), made_for));
        }
    }

    /// Notes a security group. Its name has the UID first, and both that and the rest can hold dashes.
    fn add_group(&mut self, group: &SecurityGroup) {
        let Some(rest) = group.name.strip_prefix(SECURITY_GROUP_PREFIX) else { return };
        let mut possible_uids = rest.match_indices('-').filter_map(|(index, _)| rest.get(..index));
        let is_in_use =
            possible_uids.any(|uid| self.note_uid(uid)) || self.adoptable.contains(&group.description);
        if !is_in_use && self.is_of_this_cluster(&group.description) {
            self.inventory
                .orphans
                .push(Orphan::new(format!("security group {}", group.id), &group.description));
        }
    }
}
