//! The members of a pool. Hundreds of pools have the same thousand nodes, so they share one list.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::{
    draining::{TrafficFields, is_draining},
    families::ByFamily,
    member_health::PoolHealth,
    names::cut,
    objects::{ERROR, Member, is_pending},
};

/// The most bytes that we put into a request. Octavia refuses more than 114,688, and the rest is for what an
/// administrator has set on members.
pub const MOST_REQUEST_BYTES: usize = 100_000;
/// The most that a member takes in a request, beside its name.
const MEMBER_BYTES: usize = 135;
const EXTRA_IPV6_BYTES: usize = 24;
const EXTRA_DRAINING_BYTES: usize = 60;

/// A node as a member of a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    pub name: String,
    pub address: IpAddr,
    /// Whether the member gets no new connection.
    pub is_draining: bool,
}

impl Host {
    pub fn request_bytes(&self) -> usize {
        let mut bytes = MEMBER_BYTES + self.name.len();
        if self.address.is_ipv6() {
            bytes += EXTRA_IPV6_BYTES;
        }
        if self.is_draining {
            bytes += EXTRA_DRAINING_BYTES;
        }
        bytes
    }
}

/// A pool's hosts, sorted by name, and then IPv4 first.
pub type Hosts = Arc<[Host]>;

/// Each distinct list of hosts, once, for the pools to share.
#[derive(Default)]
pub struct HostLists(Mutex<HashSet<Hosts>>);

impl HostLists {
    pub fn share(&self, mut hosts: Vec<Host>) -> Hosts {
        hosts.sort();
        let mut lists = self.0.lock();
        if let Some(known) = lists.get(hosts.as_slice()) {
            return known.clone();
        }
        lists.retain(|list| Arc::strong_count(list) > 1);
        let hosts = Hosts::from(hosts);
        lists.insert(hosts.clone());
        hosts
    }
}

/// A member's port and its monitor port.
pub type Ports = (u16, Option<u16>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberSubnet {
    /// The family of the member's address.
    pub is_ipv6: bool,
    /// The subnet's ID. `None` stands for the VIP's.
    pub id: Option<String>,
}

/// The members that a pool has.
#[derive(Clone, Debug, Default)]
pub struct PresentMembers {
    pub hosts: Hosts,
    pub ports: BTreeMap<Ports, Hosts>,
    /// Each subnet that some member has.
    pub subnets: BTreeSet<MemberSubnet>,
    /// The members in `ERROR`.
    pub failed: Hosts,
    /// The members that are switched on, and `OFFLINE` all the same.
    pub offline: Hosts,
    /// The members that are switched off, and not `OFFLINE`.
    pub left_online: Hosts,
    pub is_pending: bool,
    /// The members' health, or `None` where they have been written since they were read.
    pub health: Option<Box<PoolHealth>>,
}

impl PresentMembers {
    pub fn new(rows: &[Member], lists: &HostLists) -> Self {
        let host = |row: &Member| {
            let serial_name = row.name.strip_prefix("member_").and_then(|name| name.split('_').next());
            let name = serial_name.unwrap_or(&row.name).to_owned();
            Host { name, address: row.address, is_draining: is_draining(row) }
        };
        let subnet =
            |row: &Member| MemberSubnet { is_ipv6: row.address.is_ipv6(), id: row.subnet_id.clone() };
        let failed = rows.iter().filter(|row| row.provisioning_status == ERROR);
        let is_offline = |row: &Member| row.operating_status == "OFFLINE";
        let is_switched_off = |row: &Member| row.admin_state_up == Some(false);
        let offline = rows.iter().filter(|row| is_offline(row) && !is_switched_off(row));
        let left_online = rows.iter().filter(|row| is_switched_off(row) && !is_offline(row));
        Self {
            offline: lists.share(offline.map(host).collect()),
            left_online: lists.share(left_online.map(host).collect()),
            subnets: rows.iter().map(subnet).collect(),
            failed: lists.share(failed.map(host).collect()),
            health: Some(Box::new(PoolHealth::of(rows))),
            is_pending: rows.iter().any(|row| is_pending(&row.provisioning_status)),
            ..Self::of(rows.iter().map(|row| ((row.protocol_port, row.monitor_port), host(row))), lists)
        }
    }

    fn of(members: impl Iterator<Item = (Ports, Host)>, lists: &HostLists) -> Self {
        let mut by_ports = BTreeMap::<_, Vec<_>>::new();
        for (ports, host) in members {
            by_ports.entry(ports).or_default().push(host);
        }
        Self {
            hosts: lists.share(by_ports.values().flatten().cloned().collect()),
            ports: by_ports.into_iter().map(|(ports, hosts)| (ports, lists.share(hosts))).collect(),
            ..Self::default()
        }
    }

    pub fn each(&self) -> impl Iterator<Item = (Ports, &Host)> {
        self.ports.iter().flat_map(|(&ports, hosts)| hosts.iter().map(move |host| (ports, host)))
    }

    /// What the pool has once these members have been added or updated, and that has ended well.
    pub fn with(&self, sent: &Members, subnets: BTreeSet<MemberSubnet>, lists: &HostLists) -> Self {
        let addresses: HashSet<_> = sent.hosts.iter().map(|host| host.address).collect();
        let others =
            self.each().filter(|&((port, _), host)| port != sent.port || !addresses.contains(&host.address));
        let all = others.chain(sent.hosts.iter().map(|host| (sent.ports(), host)));
        let unsent = |hosts: &[Host]| {
            lists.share(hosts.iter().filter(|host| !addresses.contains(&host.address)).cloned().collect())
        };
        Self {
            offline: unsent(&self.offline),
            left_online: unsent(&self.left_online),
            subnets: self.subnets.iter().cloned().chain(subnets).collect(),
            failed: unsent(&self.failed),
            ..Self::of(all.map(|(ports, host)| (ports, host.clone())), lists)
        }
    }

    /// Notes the members that have lost their monitor. They count as offline, since OVN's mark on them does not always
    /// reach Octavia.
    pub fn note_lost_monitor(&mut self, hosts: &[Host], lists: &HostLists) {
        let is_offline = |host: &&Host| hosts.contains(host) || self.offline.contains(host);
        self.offline = lists.share(self.hosts.iter().filter(is_offline).cloned().collect());
    }

    pub fn equals(&self, members: &Members) -> bool {
        self.failed.is_empty()
            && self.hosts == members.hosts
            && self.ports.keys().all(|&ports| ports == members.ports())
    }
}

/// The members that a pool should have.
#[derive(Clone, Debug)]
pub struct Members {
    pub hosts: Hosts,
    pub port: u16,
    pub monitor_port: Option<u16>,
    /// The members' subnet in each family. Without one, Octavia takes the subnet of the VIP.
    pub subnets: ByFamily<Option<String>>,
    /// Which of those subnets the existing members in a batch get too.
    pub moves_to: Option<String>,
    /// Whether a weight of 0 drains a member.
    pub has_weights: bool,
}

#[derive(Serialize)]
pub struct NewMember<'a> {
    name: String,
    address: IpAddr,
    protocol_port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitor_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitor_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<bool>,
    #[serde(flatten)]
    traffic: TrafficFields,
}

impl NewMember<'_> {
    pub fn subnet(&self) -> MemberSubnet {
        MemberSubnet { is_ipv6: self.address.is_ipv6(), id: self.subnet_id.map(str::to_owned) }
    }
}

impl Members {
    pub fn ports(&self) -> Ports {
        (self.port, self.monitor_port)
    }

    /// Each subnet that one of these would get as a new member.
    pub fn used_subnets(&self) -> BTreeSet<MemberSubnet> {
        let families: BTreeSet<_> = self.hosts.iter().map(|host| host.address.is_ipv6()).collect();
        let subnet = |is_ipv6| MemberSubnet { is_ipv6, id: self.subnets.get(is_ipv6).clone() };
        families.into_iter().map(subnet).collect()
    }

    fn named(&self, name: String, host: &Host) -> NewMember<'_> {
        NewMember {
            name,
            address: host.address,
            protocol_port: self.port,
            monitor_port: self.monitor_port,
            monitor_address: None,
            subnet_id: self.subnets.get(host.address.is_ipv6()).as_deref(),
            backup: None,
            traffic: TrafficFields::of(None, host.is_draining, self.has_weights),
        }
    }

    /// A member in a batch, for a node that has this row now. A batch overwrites the row's subnet and resets what an
    /// administrator has set on it.
    pub fn in_place_of<'a>(&'a self, host: &Host, row: Option<&'a Member>) -> NewMember<'a> {
        let mut member = self.named(host.name.clone(), host);
        if let Some(row) = row {
            member.monitor_address = row.monitor_address;
            if self.moves_to.is_none() || self.moves_to.as_deref() != member.subnet_id {
                member.subnet_id = row.subnet_id.as_deref();
            }
            member.backup = row.backup.filter(|&is_backup| is_backup);
            member.traffic = TrafficFields::of(Some(row), host.is_draining, self.has_weights);
        }
        member
    }

    /// One member by itself. The Go controller gives it a longer name where all are made that way.
    pub fn single(&self, host: &Host, is_serial: bool) -> NewMember<'_> {
        let Host { name, address, .. } = host;
        let name =
            if is_serial { cut(format!("member_{name}_{address}_{}", self.port)) } else { name.clone() };
        self.named(name, host)
    }

    /// Whether this row is one of these members, and takes new connections.
    pub fn is_served_by(&self, row: &Member) -> bool {
        let is_one =
            row.protocol_port == self.port && self.hosts.iter().any(|host| host.address == row.address);
        is_one && !is_draining(row)
    }
}

impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.hosts.iter().map(|host| self.named(host.name.clone(), host)))
    }
}
