//! The members of a pool. Hundreds of pools have the same thousand nodes, so they share one list.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::{names::cut, objects::Member};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    pub name: String,
    pub address: IpAddr,
}

/// Sorted by name.
pub type Hosts = Arc<[Host]>;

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

/// What a pool has.
#[derive(Debug, Default)]
pub struct Present {
    pub hosts: Hosts,
    /// Each pair of port and monitor port that some member has.
    pub ports: BTreeSet<(u16, Option<u16>)>,
    /// Each subnet that some member has. `None` stands for the VIP's.
    pub subnets: BTreeSet<Option<String>>,
    /// Kept only where members are changed one at a time.
    pub rows: Vec<Member>,
}

impl Present {
    pub fn new(rows: Vec<Member>, lists: &HostLists, keeps_rows: bool) -> Self {
        let host = |row: &Member| {
            let serial_name = row.name.strip_prefix("member_").and_then(|name| name.split('_').next());
            Host { name: serial_name.unwrap_or(&row.name).to_owned(), address: row.address }
        };
        Self {
            hosts: lists.share(rows.iter().map(host).collect()),
            ports: rows.iter().map(|row| (row.protocol_port, row.monitor_port)).collect(),
            subnets: rows.iter().map(|row| row.subnet_id.clone()).collect(),
            rows: if keeps_rows { rows } else { Vec::new() },
        }
    }

    pub fn equals(&self, members: &Members) -> bool {
        self.hosts == members.hosts && self.ports.iter().all(|&ports| ports == members.ports())
    }
}

impl From<&Members> for Present {
    fn from(members: &Members) -> Self {
        Self {
            hosts: members.hosts.clone(),
            ports: [members.ports()].into(),
            subnets: [members.subnet.clone()].into(),
            rows: Vec::new(),
        }
    }
}

/// What a pool should have.
#[derive(Clone, Debug)]
pub struct Members {
    pub hosts: Hosts,
    pub port: u16,
    pub monitor_port: Option<u16>,
    /// Without one, Octavia takes the subnet of the VIP.
    pub subnet: Option<String>,
}

#[derive(Serialize)]
pub struct NewMember<'a> {
    name: String,
    address: IpAddr,
    protocol_port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitor_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<&'a str>,
}

impl Members {
    fn ports(&self) -> (u16, Option<u16>) {
        (self.port, self.monitor_port)
    }

    fn named(&self, name: String, host: &Host) -> NewMember<'_> {
        let (protocol_port, monitor_port) = self.ports();
        NewMember {
            name,
            address: host.address,
            protocol_port,
            monitor_port,
            subnet_id: self.subnet.as_deref(),
        }
    }

    /// One member by itself. The Go controller gives it a longer name where all are made that way.
    pub fn single(&self, host: &Host, is_serial: bool) -> NewMember<'_> {
        let Host { name, address } = host;
        let name =
            if is_serial { cut(format!("member_{name}_{address}_{}", self.port)) } else { name.clone() };
        self.named(name, host)
    }

    pub fn include(&self, row: &Member) -> bool {
        row.protocol_port == self.port && self.hosts.iter().any(|host| host.address == row.address)
    }
}

impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.hosts.iter().map(|host| self.named(host.name.clone(), host)))
    }
}
