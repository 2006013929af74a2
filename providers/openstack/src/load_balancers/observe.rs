//! Reads what is due of an observation.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use ccm_provider::load_balancer::{Error, Service};
use futures::{StreamExt, future::join3, stream};
use reqwest::StatusCode;
use tokio::time::Instant;

use super::{
    Octavia, annotations,
    change::Touched,
    members::PresentMembers,
    names::{Names, PREFIX, SECURITY_GROUP_PREFIX, reserved_description},
    objects::{
        ACTIVE, DELETED, FloatingIp, Id, Listener, LoadBalancer, Monitor, Pool, SecurityGroup, Status,
    },
    observation::{FloatingIps, Observation},
    ownership::{BalancerCandidates, Ownership, Role, identify},
    reading::Reading,
    requests::{self, Kind, find, list, list_surely, or_no_groups, statuses},
};
use crate::{
    api::{Api, Failure, Row},
    identity::is_uuid,
};

/// How many pools call for one more reader. They are read side by side only where there are many, since a list of
/// members can be large.
const POOLS_FOR_EACH_READER: usize = 4;
const MOST_READERS: usize = 8;
/// With less time left than this, no further pool is begun. The rest are read for the next plan.
const TIME_FOR_A_POOL: Duration = Duration::from_secs(30);

pub struct Observer<'a> {
    pub octavia: &'a Octavia,
    pub service: &'a Service,
    /// The time by which a read has ended or failed.
    pub deadline: Instant,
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
        let is_tagged = candidates.balancers.iter().any(|balancer| has_uid_tag(balancer, &names));
        let may_need_proof = !is_tagged
            && !candidates.balancers.is_empty()
            && self.service.annotation(annotations::ID).is_none();
        let published = if may_need_proof {
            self.ips_at(annotations::published_addresses(self.service)).await?
        } else {
            Vec::new()
        };
        // A Service that is being deleted would delete what it adopts.
        let may_adopt = self.octavia.config.adopts && self.service.is_wanted;
        let ownership = identify(self.service, &names, &project, candidates, &published, may_adopt)?;

        // What was made under another --cluster-name keeps its names.
        if let Some(name) =
            ownership.found.as_ref().and_then(|(balancer, role)| self.name_on(balancer, *role, &names))
        {
            names.balancer = name;
        }
        observation.names = names;
        observation.project = project;
        observation.is_unfinished = false;
        observation.ownership = ownership;
        observation.forget_children();
        observation.floating_ips = Reading::Due;
        Ok(())
    }

    /// The name that the Service has on this load balancer, if that tells.
    fn name_on(&self, balancer: &LoadBalancer, role: Role, names: &Names) -> Option<String> {
        if role == Role::Owner {
            return if balancer.name.starts_with(PREFIX) { Some(balancer.name.clone()) } else { None };
        }
        if !balancer.has_tag(&names.guest_tag) {
            return None;
        }
        let ending = format!("_{}_{}", self.service.namespace, self.service.name);
        let fitting: Vec<_> =
            balancer.service_tags().filter(|tag| tag.ends_with(&ending) && *tag != balancer.name).collect();
        match fitting[..] {
            [tag] => Some(tag.to_owned()),
            _ => None,
        }
    }

    /// Every load balancer that could be the Service's. The usual case takes one list. That the Service has none
    /// rests on two.
    async fn candidates(&self, project: &str, names: &Names) -> Result<BalancerCandidates, Failure> {
        let in_project = || Kind::LoadBalancer.list().with("project_id", project);
        let mut all: Vec<LoadBalancer> = list(self.api(), in_project().with("name", &names.balancer)).await?;
        let mut names_another_projects = false;
        let annotated = self.service.annotation(annotations::ID);
        if let Some(id) = annotated.filter(|&id| is_uuid(id) && all.iter().all(|known| known.id != id)) {
            match find::<LoadBalancer>(self.api(), Kind::LoadBalancer, id).await {
                Ok(Some(balancer)) if balancer.project_id != project => names_another_projects = true,
                Ok(found) => all.extend(found),
                // The list has shown that these credentials may read load balancers.
                Err(failure) if failure.status == Some(StatusCode::FORBIDDEN) => {
                    names_another_projects = true
                }
                Err(failure) => return Err(failure),
            }
        }
        if !all.iter().any(|known| has_uid_tag(known, names)) {
            let tagged = in_project().with_each("tags-any", [&names.owner_tag, &names.guest_tag]);
            all.extend(list_surely::<LoadBalancer>(self.api(), tagged).await?);
            if annotated.is_none() {
                all.extend(list::<LoadBalancer>(self.api(), in_project().with("name", &names.legacy)).await?);
            }
        }
        all.retain(|known| known.project_id == project && known.provisioning_status != DELETED);
        all.sort_by(|one, other| (&one.created_at, &one.id).cmp(&(&other.created_at, &other.id)));
        all.dedup_by(|one, other| one.id == other.id);
        Ok(BalancerCandidates { balancers: all, names_another_projects })
    }

    /// Reads what a change has touched, once Octavia has ended it. Returns whether it ended well. If not, the
    /// load balancer must be found afresh.
    pub async fn read_touched(&self, observation: &mut Observation, touched: Touched) -> Result<bool, Error> {
        match touched {
            Touched::Anything => return Ok(false),
            Touched::Balancer => return self.read_balancer(observation).await,
            Touched::Members { pool, outcome } => {
                // When a batch fails, Octavia may call the load balancer `ACTIVE` while the members are still pending.
                let is_made = |member: &Status| member.provisioning_status == ACTIVE;
                let members = statuses(self.api(), requests::member_list(&pool)).await;
                if !members.is_ok_and(|members| members.iter().all(is_made)) {
                    return Ok(false);
                }
                // If another pool is still to follow, its write will show whether the load balancer has failed.
                let is_behind =
                    |other: &PresentMembers| outcome.as_ref().is_some_and(|now| now.hosts != other.hosts);
                let is_last = !observation.known_members().any(is_behind);
                observation.members.extend(outcome.map(|members| (pool, Reading::Read(members))));
                if is_last {
                    return self.read_balancer(observation).await;
                }
            }
            Touched::Listener(id) => {
                let listener = find::<Listener>(self.api(), Kind::Listener, &id).await?;
                if listener.as_ref().is_some_and(|listener| listener.provisioning_status != ACTIVE) {
                    return Ok(false);
                }
                observation.replace_listener(&id, listener);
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
        let balancer = observation.balancer().cloned();
        let is_being_made = observation.is_being_made();
        let names = observation.names.clone();
        let config = &self.octavia.config;
        let may_adopt_a_group =
            config.adopts && config.manages_security_groups && observation.role().is_some();
        let read_floating_ips = async {
            if !is_being_made {
                floating_ips.fill(self.deadline, self.floating_ips(&names, balancer.as_ref())).await;
            }
        };
        let read_groups = groups.fill(self.deadline, self.security_groups(&names, may_adopt_a_group));
        let ((), (), outcome) = join3(read_floating_ips, read_groups, self.read_children(observation)).await;
        observation.floating_ips = floating_ips;
        observation.security_groups = groups;
        outcome
    }

    /// The project's floating IPs that have these addresses.
    async fn ips_at(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<FloatingIp>, Failure> {
        addresses.retain(IpAddr::is_ipv4);
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        let request = Kind::FloatingIp.list().with("project_id", self.api().project_id().await?);
        let mut ips: Vec<FloatingIp> =
            list_surely(self.api(), request.with_each("floating_ip_address", &addresses)).await?;
        ips.retain(|ip| addresses.contains(&ip.floating_ip_address));
        Ok(ips)
    }

    /// The Service's floating IPs. They are found by its UID, by its addresses, by its VIP, and by its load
    /// balancer's reservations.
    async fn floating_ips(
        &self,
        names: &Names,
        balancer: Option<&LoadBalancer>,
    ) -> Result<FloatingIps, Error> {
        let request = Kind::FloatingIp.list().with("project_id", self.api().project_id().await?);
        let request = request.with("description", &names.floating_ip);
        let mut known: Vec<FloatingIp> = if self.service.is_wanted {
            list(self.api(), request).await?
        } else {
            list_surely(self.api(), request).await?
        };
        known.retain(|ip| ip.description == names.floating_ip);

        let is_a_vip = |address| balancer.is_some_and(|balancer| balancer.has_vip_at(address));
        let mut unseen = annotations::published_addresses(self.service);
        unseen.retain(|&address| {
            !is_a_vip(address) && known.iter().all(|ip| ip.floating_ip_address != address)
        });
        known.extend(self.ips_at(unseen).await?);

        let mut attached = None;
        if let Some(port) = balancer.and_then(LoadBalancer::main_port) {
            let is_on_vip = |ip: &FloatingIp| ip.port_id.as_deref() == Some(port);
            attached = known.iter().find(|ip| is_on_vip(ip)).cloned();
            if attached.is_none() {
                let listed: Vec<FloatingIp> =
                    list_surely(self.api(), Kind::FloatingIp.list().with("port_id", port)).await?;
                attached = listed.into_iter().find(is_on_vip);
            }
        }

        let mut reserved = balancer.map(LoadBalancer::reserved_addresses).unwrap_or_default();
        reserved.retain(|&address| known.iter().chain(&attached).all(|ip| ip.floating_ip_address != address));
        let description = reserved_description(self.service);
        known.extend(self.ips_at(reserved).await?.into_iter().filter(|ip| ip.description == description));

        known.retain(|ip| ip.port_id.is_none());
        Ok(FloatingIps { attached, detached: known })
    }

    async fn security_groups(&self, names: &Names, may_adopt: bool) -> Result<Vec<SecurityGroup>, Error> {
        let groups = self.groups_named(&names.security_group).await?;
        if groups.is_empty() && may_adopt {
            return Ok(self.earlier_group(names).await?.into_iter().collect());
        }
        Ok(groups)
    }

    /// The newest group that was made for an earlier Service of this name. The group's own name has that Service's
    /// UID.
    async fn earlier_group(&self, names: &Names) -> Result<Option<SecurityGroup>, Error> {
        let description = &names.security_group_description;
        let request = Kind::SecurityGroup.list().with("project_id", self.api().project_id().await?);
        let mut groups =
            or_no_groups(list_surely(self.api(), request.with("description", description)).await)?;
        groups.retain(|group| {
            group.description == *description && group.name.starts_with(SECURITY_GROUP_PREFIX)
        });
        Ok(groups.into_iter().max_by(|one, other| one.created_at.cmp(&other.created_at)))
    }

    async fn groups_named(&self, name: &str) -> Result<Vec<SecurityGroup>, Error> {
        let request = Kind::SecurityGroup.list().with("project_id", self.api().project_id().await?);
        let request = request.with("name", name);
        let is_absence_harmless = self.service.is_wanted && !self.octavia.config.manages_security_groups;
        let listed = if is_absence_harmless {
            list(self.api(), request).await
        } else {
            list_surely(self.api(), request).await
        };
        let mut groups = or_no_groups(listed)?;
        groups.retain(|group| group.name == name);
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(groups)
    }

    /// Reads the listeners and pools that are due, unless the load balancer is pending.
    async fn read_children(&self, observation: &mut Observation) -> Result<(), Error> {
        let Some(balancer) = observation.balancer().filter(|balancer| !balancer.is_pending()) else {
            return Ok(());
        };
        if !observation.has_children {
            // A filter that a server passes over must not bring in another load balancer's children.
            let is_child = |parents: &[Id]| parents.iter().any(|parent| parent.id == balancer.id);
            let mut listeners: Vec<Listener> =
                self.children(Kind::Listener, balancer, &balancer.listeners).await?;
            listeners.retain(|listener| is_child(&listener.loadbalancers));
            let mut pools: Vec<Pool> = self.children(Kind::Pool, balancer, &balancer.pools).await?;
            pools.retain(|pool| is_child(&pool.loadbalancers));
            observation.listeners = listeners;
            observation.pools = pools.into_iter().map(|pool| (pool.id.clone(), pool)).collect();
            observation.has_children = true;
        }
        if self.service.is_wanted {
            self.read_pools(observation).await;
        }
        Ok(())
    }

    /// A load balancer's listeners or pools. One that it names and the list lacks is asked for by its ID.
    async fn children<T: Row>(
        &self,
        kind: Kind,
        balancer: &LoadBalancer,
        named: &[Id],
    ) -> Result<Vec<T>, Failure> {
        let mut rows: Vec<T> = list(self.api(), kind.list().with("loadbalancer_id", &balancer.id)).await?;
        let listed: HashSet<_> = rows.iter().map(|row| row.id().to_owned()).collect();
        for Id { id } in named.iter().filter(|child| !listed.contains(&child.id)) {
            rows.extend(find(self.api(), kind, id).await?);
        }
        Ok(rows)
    }

    async fn read_pools(&self, observation: &mut Observation) {
        let mut due = Vec::new();
        for pool in observation.unread_pools() {
            let monitor = pool.monitor_id().filter(|&id| !observation.monitors.contains_key(id));
            let members =
                if observation.members.contains_key(&pool.id) { None } else { Some(pool.id.clone()) };
            due.push((members, monitor.map(str::to_owned)));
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
    ) -> (Option<(String, Reading<PresentMembers>)>, Option<(String, Reading<Option<Monitor>>)>) {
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

    async fn members(&self, pool: &str) -> Result<PresentMembers, Error> {
        let rows: Vec<_> = list(self.api(), requests::member_list(pool)).await?;
        Ok(PresentMembers::new(&rows, &self.octavia.host_lists))
    }
}

fn has_uid_tag(balancer: &LoadBalancer, names: &Names) -> bool {
    balancer.has_tag(&names.owner_tag) || balancer.has_tag(&names.guest_tag)
}
