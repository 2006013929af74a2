//! Reads what the cloud has for one Service.

use ccm_provider::load_balancer::{Error, Service};

use super::{
    Octavia, annotations,
    members::Present,
    names::{Names, PREFIX},
    objects::{DELETED, FloatingIp, Id, Listener, LoadBalancer, Monitor, Pool, SecurityGroup},
    ownership::{Ownership, Role, identify},
    requests::{self, Kind, find, list},
};
use crate::{
    api::{Api, Failure},
    identity::is_uuid,
};

#[derive(Debug)]
pub struct Observation {
    pub names: Names,
    pub ownership: Ownership,
    /// All of the load balancer's. They are not read while it is pending.
    pub listeners: Vec<Listener>,
    pub pools: Vec<ObservedPool>,
    /// The one on the load balancer's VIP.
    pub floating_ip: Option<FloatingIp>,
    /// Those that the Service has published, and that are now on no port.
    pub detached_ips: Vec<FloatingIp>,
    /// There is more than one only if a creation was repeated.
    pub security_groups: Vec<SecurityGroup>,
}

/// The members and the monitor are read only for this Service's pools, and not for a deletion.
#[derive(Debug)]
pub struct ObservedPool {
    pub pool: Pool,
    pub members: Present,
    pub monitor: Option<Monitor>,
}

impl Observation {
    pub fn balancer(&self) -> Option<&LoadBalancer> {
        self.ownership.found.as_ref().map(|(balancer, _)| balancer)
    }

    pub fn role(&self) -> Option<Role> {
        self.ownership.found.as_ref().map(|&(_, role)| role)
    }

    /// Early Go controllers tagged no listener.
    pub fn owns(&self, listener: &Listener) -> bool {
        listener.tags.contains(&self.names.balancer)
            || (listener.tags.is_empty() && self.role() == Some(Role::Owner))
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&ObservedPool> {
        self.pools.iter().find(|observed| Some(&observed.pool.id) == listener.default_pool_id.as_ref())
    }

    /// Pools of this Service's whose listener was deleted by hand.
    pub fn stray_pools(&self) -> impl Iterator<Item = &Pool> {
        let pools = self.pools.iter().map(|observed| &observed.pool);
        pools.filter(|pool| pool.listeners.is_empty() && self.names.is_child("pool", &pool.name))
    }
}

pub async fn observe(octavia: &Octavia, service: &Service) -> Result<Observation, Error> {
    let api = &*octavia.api;
    let project = api.project_id().await?;
    let mut names = Names::of(service, &octavia.config.cluster);
    let candidates = candidates(api, &project, service, &names).await?;
    let floating_ips = || Kind::FloatingIp.list().with("project_id", &project);

    let mut published = Vec::<FloatingIp>::new();
    let addresses = annotations::published_addresses(service);
    if !addresses.is_empty() && !service.is_ipv6 {
        published = list(api, floating_ips().with_each("floating_ip_address", &addresses)).await?;
        published.retain(|ip| addresses.contains(&ip.floating_ip_address));
    }
    let ownership = identify(service, &names, &project, candidates, &published)?;

    let mut floating_ip = None;
    if let Some((balancer, role)) = &ownership.found {
        // What was made under another --cluster-name keeps its names.
        if *role == Role::Owner && balancer.name.starts_with(PREFIX) {
            names.balancer.clone_from(&balancer.name);
        }
        if let Some(port) = &balancer.vip_port_id {
            let is_on_vip = |ip: &FloatingIp| ip.port_id.as_ref() == Some(port);
            floating_ip = published.iter().find(|ip| is_on_vip(ip)).cloned();
            if floating_ip.is_none() {
                let listed: Vec<FloatingIp> =
                    list(api, Kind::FloatingIp.list().with("port_id", port)).await?;
                floating_ip = listed.into_iter().find(is_on_vip);
            }
        }
    }
    published.retain(|ip| ip.port_id.is_none());

    let groups = Kind::SecurityGroup.list().with("project_id", &project).with("name", &names.security_group);
    let mut security_groups: Vec<SecurityGroup> = list(api, groups).await?;
    security_groups.retain(|group| group.name == names.security_group);
    security_groups.sort_by(|one, other| one.id.cmp(&other.id));

    let mut observation = Observation {
        names,
        ownership,
        listeners: Vec::new(),
        pools: Vec::new(),
        floating_ip,
        detached_ips: published,
        security_groups,
    };
    if let Some(id) = observation.balancer().filter(|found| !found.is_pending()).map(|found| found.id.clone())
    {
        read_children(octavia, &id, service, &mut observation).await?;
    }
    Ok(observation)
}

/// Every load balancer that could be this Service's. The usual case takes one list.
async fn candidates(
    api: &Api,
    project: &str,
    service: &Service,
    names: &Names,
) -> Result<Vec<LoadBalancer>, Failure> {
    let listed = async |filter, value: &str| {
        list::<LoadBalancer>(api, Kind::LoadBalancer.list().with("project_id", project).with(filter, value))
            .await
    };
    let mut all = listed("name", &names.balancer).await?;
    let annotated = service.annotation(annotations::ID);
    if let Some(id) = annotated.filter(|&id| is_uuid(id) && all.iter().all(|known| known.id != id)) {
        all.extend(find(api, Kind::LoadBalancer, id).await?);
    }
    if !all.iter().any(|known| known.has_tag(&names.owner_tag)) {
        all.extend(listed("tags", &names.owner_tag).await?);
        if annotated.is_none() {
            all.extend(listed("name", &names.legacy).await?);
        }
    }
    all.retain(|known| known.provisioning_status != DELETED);
    all.sort_by(|one, other| (&one.created_at, &one.id).cmp(&(&other.created_at, &other.id)));
    all.dedup_by(|one, other| one.id == other.id);
    Ok(all)
}

async fn read_children(
    octavia: &Octavia,
    id: &str,
    service: &Service,
    observation: &mut Observation,
) -> Result<(), Failure> {
    let api = &*octavia.api;
    // A filter that a server passes over must not bring in another load balancer's children.
    let is_child = |parents: &[Id]| parents.iter().any(|parent| parent.id == id);
    observation.listeners = list(api, Kind::Listener.list().with("loadbalancer_id", id)).await?;
    observation.listeners.retain(|listener| is_child(&listener.loadbalancers));
    let pools: Vec<Pool> = list(api, Kind::Pool.list().with("loadbalancer_id", id)).await?;

    for pool in pools.into_iter().filter(|pool| is_child(&pool.loadbalancers)) {
        let mut ours = observation.listeners.iter().filter(|listener| observation.owns(listener));
        let (mut members, mut monitor) = (Present::default(), None);
        if service.is_wanted && ours.any(|listener| listener.default_pool_id.as_ref() == Some(&pool.id)) {
            let rows = list(api, requests::members("loadbalancer_member_list", &pool.id, None)).await?;
            members = Present::new(rows, &octavia.host_lists, octavia.config.is_serial);
            if let Some(id) = pool.healthmonitor_id.as_deref().filter(|id| !id.is_empty()) {
                monitor = find(api, Kind::Monitor, id).await?;
            }
        }
        observation.pools.push(ObservedPool { pool, members, monitor });
    }
    Ok(())
}
