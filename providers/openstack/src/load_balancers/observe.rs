//! Reads what is due of an observation.

use std::time::Duration;

use ccm_provider::load_balancer::{Error, Service};
use futures::{StreamExt, future::join3, stream};
use tokio::time::Instant;

use super::{
    Octavia, annotations,
    change::Touched,
    members::Present,
    names::{Names, PREFIX},
    objects::{ACTIVE, DELETED, FloatingIp, Id, Listener, LoadBalancer, Monitor, Pool, SecurityGroup},
    observation::{FloatingIps, Observation},
    ownership::{Ownership, Role, identify},
    reading::Reading,
    requests::{self, Kind, find, list},
};
use crate::{
    api::{Api, Failure},
    identity::is_uuid,
};

/// Pools are read side by side only where there are many, since a list of members can be large.
const POOLS_FOR_EACH_READER: usize = 4;
const MOST_READERS: usize = 8;
/// With less time left than this, no further pool is begun. The rest are read for the next plan.
const TIME_FOR_A_POOL: Duration = Duration::from_secs(30);

pub struct Observer<'a> {
    pub octavia: &'a Octavia,
    pub service: &'a Service,
    /// A read that has not ended by then has failed.
    pub deadline: Instant,
    /// Whether members may have to be changed one at a time, which takes their IDs.
    pub keeps_member_rows: bool,
}

impl Observer<'_> {
    fn api(&self) -> &Api {
        &self.octavia.api
    }

    /// Finds the Service's load balancer afresh. Its listeners, pools and floating IP are then due.
    pub async fn find_balancer(&self, observation: &mut Observation) -> Result<(), Error> {
        let project = self.api().project_id().await?;
        let mut names = Names::of(self.service, &self.octavia.config.cluster);
        let candidates = self.candidates(&project, &names).await?;
        let is_tagged = candidates.iter().any(|balancer| balancer.has_tag(&names.owner_tag));
        let may_need_proof =
            !is_tagged && !candidates.is_empty() && self.service.annotation(annotations::ID).is_none();
        let published = if may_need_proof { self.published_ips().await? } else { Vec::new() };
        let ownership = identify(self.service, &names, &project, candidates, &published)?;

        // What was made under another --cluster-name keeps its names.
        if let Some((balancer, Role::Owner)) = &ownership.found
            && balancer.name.starts_with(PREFIX)
        {
            names.balancer.clone_from(&balancer.name);
        }
        observation.names = names;
        observation.ownership = ownership;
        observation.forget_children();
        observation.floating_ips = Reading::Due;
        Ok(())
    }

    /// Every load balancer that could be this Service's. The usual case takes one list.
    async fn candidates(&self, project: &str, names: &Names) -> Result<Vec<LoadBalancer>, Failure> {
        let listed = async |filter, value: &str| {
            let request = Kind::LoadBalancer.list().with("project_id", project).with(filter, value);
            list::<LoadBalancer>(self.api(), request).await
        };
        let mut all = listed("name", &names.balancer).await?;
        let annotated = self.service.annotation(annotations::ID);
        if let Some(id) = annotated.filter(|&id| is_uuid(id) && all.iter().all(|known| known.id != id)) {
            all.extend(find(self.api(), Kind::LoadBalancer, id).await?);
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

    /// Reads what a change has touched, once Octavia has ended it. Returns whether it ended well. If not, the
    /// load balancer must be found afresh.
    pub async fn read_touched(&self, observation: &mut Observation, touched: Touched) -> Result<bool, Error> {
        match touched {
            Touched::Anything => return Ok(false),
            Touched::Balancer => return self.read_balancer(observation).await,
            Touched::Members { pool, outcome } => {
                let is_made = self.read_balancer(observation).await?;
                if is_made && let Some(members) = outcome {
                    observation.members.insert(pool, Reading::Read(Present::from(&members)));
                }
                return Ok(is_made);
            }
            Touched::Listener(id) => {
                let index = observation.listeners.iter().position(|listener| listener.id == id);
                match find::<Listener>(self.api(), Kind::Listener, &id).await? {
                    Some(listener) if listener.provisioning_status != ACTIVE => return Ok(false),
                    Some(listener) => match index.and_then(|index| observation.listeners.get_mut(index)) {
                        Some(known) => *known = listener,
                        None => observation.listeners.push(listener),
                    },
                    None => {
                        observation.listeners.retain(|listener| listener.id != id);
                        for pool in observation.pools.values_mut() {
                            pool.listeners.retain(|listener| listener.id != id);
                        }
                    }
                }
            }
            Touched::Pool(id) => match find::<Pool>(self.api(), Kind::Pool, &id).await? {
                Some(pool) if pool.provisioning_status != ACTIVE => return Ok(false),
                Some(pool) => drop(observation.pools.insert(id, pool)),
                None => drop(observation.pools.remove(&id)),
            },
        }
        observation.set_status(ACTIVE);
        Ok(true)
    }

    async fn read_balancer(&self, observation: &mut Observation) -> Result<bool, Error> {
        let Ownership { found: Some((known, _)), duplicates, .. } = &mut observation.ownership else {
            return Ok(false);
        };
        match find::<LoadBalancer>(self.api(), Kind::LoadBalancer, &known.id).await? {
            Some(balancer) if balancer.provisioning_status == ACTIVE => *known = balancer,
            None if !self.service.is_wanted && duplicates.is_empty() => {
                observation.ownership = Ownership::default();
                observation.forget_children();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads all that is due. It fails only if the listeners or pools cannot be listed.
    pub async fn fill(&self, observation: &mut Observation) -> Result<(), Error> {
        let mut floating_ips = std::mem::take(&mut observation.floating_ips);
        let mut groups = std::mem::take(&mut observation.security_groups);
        let vip_port = observation.balancer().and_then(|balancer| balancer.vip_port_id.clone());
        let is_being_made =
            observation.balancer().is_some_and(|found| found.provisioning_status == "PENDING_CREATE");
        let group_name = observation.names.security_group.clone();
        let read_floating_ips = async {
            if !is_being_made {
                floating_ips.fill(self.deadline, self.floating_ips(vip_port)).await;
            }
        };
        let read_groups = groups.fill(self.deadline, self.security_groups(&group_name));
        let ((), (), outcome) = join3(read_floating_ips, read_groups, self.read_children(observation)).await;
        observation.floating_ips = floating_ips;
        observation.security_groups = groups;
        outcome
    }

    /// The floating IPs that the Service names as its address.
    async fn published_ips(&self) -> Result<Vec<FloatingIp>, Failure> {
        let addresses = annotations::published_addresses(self.service);
        if addresses.is_empty() || self.service.is_ipv6 {
            return Ok(Vec::new());
        }
        let request = Kind::FloatingIp.list().with("project_id", self.api().project_id().await?);
        let mut published: Vec<FloatingIp> =
            list(self.api(), request.with_each("floating_ip_address", &addresses)).await?;
        published.retain(|ip| addresses.contains(&ip.floating_ip_address));
        Ok(published)
    }

    async fn floating_ips(&self, vip_port: Option<String>) -> Result<FloatingIps, Error> {
        let mut published = self.published_ips().await?;
        let mut attached = None;
        if let Some(port) = &vip_port {
            let is_on_vip = |ip: &FloatingIp| ip.port_id.as_ref() == Some(port);
            attached = published.iter().find(|ip| is_on_vip(ip)).cloned();
            if attached.is_none() {
                let listed: Vec<FloatingIp> =
                    list(self.api(), Kind::FloatingIp.list().with("port_id", port)).await?;
                attached = listed.into_iter().find(is_on_vip);
            }
        }
        published.retain(|ip| ip.port_id.is_none());
        Ok(FloatingIps { attached, detached: published })
    }

    async fn security_groups(&self, name: &str) -> Result<Vec<SecurityGroup>, Error> {
        let request = Kind::SecurityGroup.list().with("project_id", self.api().project_id().await?);
        let mut groups: Vec<SecurityGroup> = list(self.api(), request.with("name", name)).await?;
        groups.retain(|group| group.name == name);
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(groups)
    }

    /// Nothing is read of a load balancer that is pending, or that will be deleted whole.
    async fn read_children(&self, observation: &mut Observation) -> Result<(), Error> {
        let Some((balancer, role)) = &observation.ownership.found else { return Ok(()) };
        let is_ours_alone =
            *role == Role::Owner && !balancer.is_shared_with_another(&observation.names.balancer);
        let goes_whole = !self.service.is_wanted && is_ours_alone && self.octavia.config.cascades;
        if balancer.is_pending() || goes_whole {
            return Ok(());
        }
        if !observation.has_children {
            let id = balancer.id.clone();
            // A filter that a server passes over must not bring in another load balancer's children.
            let is_child = |parents: &[Id]| parents.iter().any(|parent| parent.id == id);
            observation.listeners =
                list(self.api(), Kind::Listener.list().with("loadbalancer_id", &id)).await?;
            observation.listeners.retain(|listener| is_child(&listener.loadbalancers));
            let pools: Vec<Pool> = list(self.api(), Kind::Pool.list().with("loadbalancer_id", &id)).await?;
            let pools = pools.into_iter().filter(|pool| is_child(&pool.loadbalancers));
            observation.pools = pools.map(|pool| (pool.id.clone(), pool)).collect();
            observation.has_children = true;
        }
        if self.service.is_wanted {
            self.read_pools(observation).await;
        }
        Ok(())
    }

    async fn read_pools(&self, observation: &mut Observation) {
        let mut due = Vec::new();
        for pool in observation.unread_pools() {
            let monitor = pool.monitor_id().filter(|&id| !observation.monitors.contains_key(id));
            let has_members = observation.members.contains_key(&pool.id);
            due.push(((!has_members).then(|| pool.id.clone()), monitor.map(str::to_owned)));
        }
        let readers = (due.len() / POOLS_FOR_EACH_READER).clamp(1, MOST_READERS);
        // The first are begun in any case, so that each plan gets further.
        let has_time = |index| index < readers || Instant::now() + TIME_FOR_A_POOL < self.deadline;
        let begun = due.into_iter().enumerate().take_while(|&(index, _)| has_time(index));
        let reads = begun.map(|(_, (pool, monitor))| self.read_pool(pool, monitor));
        let mut reads = stream::iter(reads).buffer_unordered(readers).boxed();
        while let Some((members, monitor)) = reads.next().await {
            observation.members.extend(members);
            observation.monitors.extend(monitor);
        }
    }

    /// Reads the members of this pool, and this monitor. Each comes back under its ID.
    async fn read_pool(
        &self,
        pool: Option<String>,
        monitor: Option<String>,
    ) -> (Option<(String, Reading<Present>)>, Option<(String, Reading<Option<Monitor>>)>) {
        let mut read_members = None;
        if let Some(id) = pool {
            let reading = Reading::of(self.deadline, self.members(&id)).await;
            read_members = Some((id, reading));
        }
        let mut read_monitor = None;
        if let Some(id) = monitor {
            let reading =
                Reading::of(self.deadline, async { Ok(find(self.api(), Kind::Monitor, &id).await?) }).await;
            read_monitor = Some((id, reading));
        }
        (read_members, read_monitor)
    }

    async fn members(&self, pool: &str) -> Result<Present, Error> {
        let rows = list(self.api(), requests::member_list(pool)).await?;
        Ok(Present::new(rows, &self.octavia.host_lists, self.keeps_member_rows))
    }
}
