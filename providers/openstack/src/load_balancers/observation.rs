//! What the cloud has for one Service, as far as it has been read.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
};

use super::{
    members::PresentMembers,
    names::Names,
    objects::{
        ACTIVE, FloatingIp, Id, Listener, LoadBalancer, Monitor, Pool, SecurityGroup, is_pending,
        is_switched_on,
    },
    ownership::{Ownership, Role},
    reading::Reading,
};

#[derive(Debug)]
pub struct Observation {
    pub names: Names,
    /// The project that the credentials are for.
    pub project: String,
    pub ownership: Ownership,
    /// Whether the listeners and pools have been read since the load balancer was.
    pub has_children: bool,
    /// Whether Octavia calls the load balancer `ACTIVE`, and it counts as pending since a change of a part has not ended.
    pub is_unfinished: bool,
    /// All of the load balancer's listeners.
    pub listeners: Vec<Listener>,
    /// All of the load balancer's pools, by ID.
    pub pools: BTreeMap<String, Pool>,
    /// The members, by the ID of their pool. They and the monitors are read only for this Service's pools, and not
    /// for a deletion.
    pub members: BTreeMap<String, Reading<PresentMembers>>,
    /// The monitors, by ID. `None` is one that has gone.
    pub monitors: BTreeMap<String, Reading<Option<Monitor>>>,
    pub floating_ips: Reading<FloatingIps>,
    /// The Service's security groups. There is more than one only if a creation was repeated.
    pub security_groups: Reading<Vec<SecurityGroup>>,
}

#[derive(Debug, Default)]
pub struct FloatingIps {
    /// The floating IP on the load balancer's VIP.
    pub attached: Option<FloatingIp>,
    /// The floating IPs that the Service has published or reserved, or that were made for it, and that are now on
    /// no port.
    pub detached: Vec<FloatingIp>,
}

impl Observation {
    pub fn new(names: Names) -> Self {
        Self {
            names,
            project: String::new(),
            ownership: Ownership::default(),
            has_children: false,
            is_unfinished: false,
            listeners: Vec::new(),
            pools: BTreeMap::new(),
            members: BTreeMap::new(),
            monitors: BTreeMap::new(),
            floating_ips: Reading::Due,
            security_groups: Reading::Due,
        }
    }

    pub fn balancer(&self) -> Option<&LoadBalancer> {
        self.ownership.found.as_ref().map(|(balancer, _)| balancer)
    }

    pub fn role(&self) -> Option<Role> {
        self.ownership.found.as_ref().map(|&(_, role)| role)
    }

    pub fn is_pending(&self) -> bool {
        self.balancer().is_some_and(LoadBalancer::is_pending)
    }

    /// What Octavia is busy with, in words.
    pub fn describe_pending(&self) -> Option<String> {
        let LoadBalancer { id, provisioning_status, .. } =
            self.balancer().filter(|balancer| balancer.is_pending())?;
        if !self.is_unfinished {
            return Some(format!("the load balancer {id} is {provisioning_status}"));
        }
        Some(match self.listeners.iter().find(|listener| is_pending(&listener.provisioning_status)) {
            Some(listener) => format!("the listener {} is {}", listener.id, listener.provisioning_status),
            None => format!("a part of the load balancer {id} is still being changed"),
        })
    }

    pub fn is_being_made(&self) -> bool {
        self.balancer().is_some_and(|balancer| balancer.provisioning_status == "PENDING_CREATE")
    }

    pub fn set_status(&mut self, status: &str) {
        if let Some((balancer, _)) = &mut self.ownership.found {
            status.clone_into(&mut balancer.provisioning_status);
        }
    }

    /// Marks the monitored listeners that are `PENDING_UPDATE`, so that no change waits for them.
    pub fn note_listeners_left_pending(&mut self) {
        for listener in &mut self.listeners {
            let pool = listener.default_pool_id.as_ref().and_then(|id| self.pools.get(id));
            let has_a_monitor = pool.is_some_and(|pool| pool.monitor_id().is_some());
            if has_a_monitor && listener.provisioning_status == "PENDING_UPDATE" {
                listener.provisioning_status = ACTIVE.into();
                listener.is_left_pending = true;
            }
        }
    }

    pub fn forget_children(&mut self) {
        self.has_children = false;
        self.listeners.clear();
        self.pools.clear();
    }

    /// The ID and the provisioning status of the load balancer, and of each listener, pool and monitor.
    pub fn statuses(&self) -> impl Iterator<Item = (&str, &str)> {
        let balancer = self.balancer().map(|balancer| (&balancer.id, &balancer.provisioning_status));
        let listeners = self.listeners.iter().map(|listener| (&listener.id, &listener.provisioning_status));
        let pools = self.pools.values().map(|pool| (&pool.id, &pool.provisioning_status));
        let monitors = self.pools.values().filter_map(|pool| self.monitor_of(pool).flatten());
        let monitors = monitors.map(|monitor| (&monitor.id, &monitor.provisioning_status));
        let all = balancer.into_iter().chain(listeners).chain(pools).chain(monitors);
        all.map(|(id, status)| (id.as_str(), status.as_str()))
    }

    /// Makes due the members and monitors that were pending when they were read.
    pub fn forget_pending_parts(&mut self) {
        self.members.retain(|_, members| !members.get().is_some_and(|members| members.is_pending));
        self.monitors.retain(|_, monitor| {
            let monitor = monitor.get().and_then(Option::as_ref);
            !monitor.is_some_and(|monitor| is_pending(&monitor.provisioning_status))
        });
    }

    /// The floating IP on the VIP, or `None` if there is none or it could not be read.
    pub fn floating_ip(&self) -> Option<&FloatingIp> {
        self.floating_ips.get()?.attached.as_ref()
    }

    /// Puts in a listener as it is now, or with `None` takes it out. Its pools follow.
    pub fn replace_listener(&mut self, id: &str, new: Option<Listener>) {
        let old = self.listeners.extract_if(.., |listener| listener.id == id).next();
        let old_pool = old.and_then(|listener| listener.default_pool_id);
        for pool in self.pools.values_mut() {
            if new.is_none() || old_pool.as_ref() == Some(&pool.id) {
                pool.listeners.retain(|listener| listener.id != id);
            }
            if new.as_ref().is_some_and(|listener| listener.default_pool_id.as_ref() == Some(&pool.id)) {
                pool.listeners.push(Id { id: id.to_owned() });
            }
        }
        self.listeners.extend(new);
    }

    /// Whether a listener is this Service's. Early Go controllers tagged none, so its name counts too. One that was
    /// added by hand has neither.
    pub fn owns(&self, listener: &Listener) -> bool {
        let names = &self.names;
        if listener.tags.contains(&names.balancer) || listener.tags.contains(&names.owner_tag) {
            return true;
        }
        !listener.has_a_services_tag() && names.is_child("listener", &listener.name)
    }

    /// This Service's listeners that are for one of its ports, now or earlier.
    pub fn own_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(|listener| self.owns(listener) && listener.name != self.names.trial())
    }

    /// This Service's listeners that are switched off, and only show that Octavia takes their settings.
    pub fn trial_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(|listener| self.owns(listener) && listener.name == self.names.trial())
    }

    /// The listeners that are no Service's.
    pub fn listeners_by_hand(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(|listener| !self.owns(listener) && !listener.has_a_services_tag())
    }

    pub fn own_pools(&self) -> impl Iterator<Item = &Pool> {
        self.own_listeners().filter_map(|listener| self.pool_of(listener))
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.get(listener.default_pool_id.as_ref()?)
    }

    /// Whether the pool, its listener and the load balancer are all switched on.
    pub fn is_switched_on(&self, pool: &Pool) -> bool {
        let mut listeners =
            self.listeners.iter().filter(|listener| listener.default_pool_id.as_ref() == Some(&pool.id));
        pool.admin_state_up != Some(false)
            && listeners.any(|listener| is_switched_on(&listener.settings))
            && self.balancer().is_some_and(|balancer| balancer.admin_state_up != Some(false))
    }

    /// A pool's members, or `None` if they have not been read.
    pub fn members_of(&self, pool: &Pool) -> Option<&PresentMembers> {
        self.members.get(&pool.id)?.get()
    }

    /// The members of each of this Service's pools that has been read.
    pub fn known_members(&self) -> impl Iterator<Item = &PresentMembers> {
        self.own_pools().filter_map(|pool| self.members_of(pool))
    }

    /// The address of each member that has been read, in a spare pool too.
    pub fn member_addresses(&self) -> HashSet<IpAddr> {
        let pools = self.own_pools().chain(self.spare_pools());
        let hosts = pools.filter_map(|pool| self.members_of(pool)).flat_map(|members| members.hosts.iter());
        hosts.map(|host| host.address).collect()
    }

    /// Whether the load balancer is at rest, and the members of all of this Service's pools have been read.
    pub fn knows_all_members(&self) -> bool {
        let is_read = self.has_children || self.balancer().is_none();
        is_read && !self.is_pending() && self.own_pools().all(|pool| self.members_of(pool).is_some())
    }

    /// A pool's monitor, if any. The outer `None` means that this is not known.
    pub fn monitor_of(&self, pool: &Pool) -> Option<Option<&Monitor>> {
        match pool.monitor_id() {
            Some(id) => self.monitors.get(id)?.get().map(Option::as_ref),
            None => Some(None),
        }
    }

    /// This Service's pools whose members or monitor are due to be read.
    pub fn unread_pools(&self) -> impl Iterator<Item = &Pool> {
        self.own_pools().chain(self.spare_pools()).filter(|pool| {
            let is_monitor_due = pool.monitor_id().is_some_and(|id| !self.monitors.contains_key(id));
            is_monitor_due || !self.members.contains_key(&pool.id)
        })
    }

    /// This Service's pools that no listener uses: one that is to replace another, or one that has been replaced.
    pub fn spare_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools
            .values()
            .filter(|pool| pool.listeners.is_empty() && self.names.is_child("pool", &pool.name))
    }

    pub fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        for pool in self.own_pools().chain(self.spare_pools()) {
            if let Some(members) = self.members.get(&pool.id) {
                failures.extend(members.failure(&format!("the members of {}", pool.name)));
            }
            if let Some(monitor) = pool.monitor_id().and_then(|id| self.monitors.get(id)) {
                failures.extend(monitor.failure(&format!("the monitor of {}", pool.name)));
            }
        }
        failures.extend(self.floating_ips.failure("the floating IPs"));
        failures.extend(self.security_groups.failure("the security group"));
        failures
    }
}
