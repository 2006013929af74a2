//! Finds the ports whose security groups must change. The others are not kept, since there can be thousands.

use std::{collections::HashSet, net::IpAddr};

use ccm_provider::load_balancer::{Backend, Error};

use super::{
    Octavia,
    members::Hosts,
    objects::{Id, Port, SecurityGroup},
    requests::Kind,
};
use crate::{
    api::{Api, Failure},
    identity::is_uuid,
    ports::list_by,
};

const FIELDS: [&str; 3] = ["id", "fixed_ips", "port_security_enabled"];
/// The size of a page of ports with their groups. A port names a group for each Service, and so takes 20 KiB where
/// there are 500.
pub const PAGE_SIZE_WITH_GROUPS: usize = 100;
const PAGE_SIZE: usize = 1000;
const NO_GROUP: &str = "00000000-0000-4000-8000-000000000000";

#[derive(Debug, Default)]
pub struct GroupPorts {
    pub lacking: Vec<String>,
    /// Each port with the group that must come off it.
    pub surplus: Vec<(String, String)>,
    /// Members' addresses on ports that no security group can guard.
    pub unguarded: Vec<IpAddr>,
    read_for: Hosts,
    /// How many of those had no providerID, and so no port that could be found.
    without_provider_id: usize,
}

pub struct PortFinder<'a> {
    pub octavia: &'a Octavia,
    pub groups: &'a [SecurityGroup],
    /// Whether the first group belongs on the members' ports. Any other belongs on none.
    pub is_group_wanted: bool,
    pub backends: &'a [&'a Backend],
    pub hosts: &'a Hosts,
    pub cluster_size: usize,
}

impl GroupPorts {
    pub fn note_written(&mut self, port: &str, group: &str, is_on: bool) {
        if is_on {
            self.lacking.retain(|id| id != port);
        } else {
            self.surplus.retain(|(id, other)| id != port || other != group);
        }
    }
}

impl PortFinder<'_> {
    pub fn is_current(&self, known: &GroupPorts) -> bool {
        known.read_for == *self.hosts && known.without_provider_id == self.without_provider_id()
    }

    fn without_provider_id(&self) -> usize {
        self.backends.iter().filter(|node| node.provider_id.is_none()).count()
    }

    /// Finds the ports to change. Where nodes have only joined since the last time, only their ports are read.
    pub async fn find(&self, last: Option<GroupPorts>) -> Result<GroupPorts, Error> {
        let addresses: HashSet<IpAddr> = self.hosts.iter().map(|host| host.address).collect();
        let have_only_joined = |last: &GroupPorts| {
            let is_complete =
                !last.read_for.is_empty() && last.surplus.is_empty() && last.without_provider_id == 0;
            is_complete && last.read_for.iter().all(|host| addresses.contains(&host.address))
        };
        let (mut found, covered) = match last.filter(have_only_joined) {
            Some(last) => {
                let covered = last.read_for.iter().map(|host| host.address).collect();
                (last, covered)
            }
            None => self.read_groups(&addresses).await?,
        };
        found.read_for = self.hosts.clone();
        found.without_provider_id = self.without_provider_id();
        if !self.is_group_wanted {
            return Ok(found);
        }

        let is_uncovered =
            |node: &&Backend| node.ips.iter().any(|ip| addresses.contains(ip) && !covered.contains(ip));
        let uncovered: Vec<_> = self.backends.iter().copied().filter(is_uncovered).collect();
        for port in ports_of(&self.octavia.api, &uncovered).await? {
            let ips: Vec<_> = port.ips().filter(|ip| addresses.contains(ip)).collect();
            if port.port_security_enabled == Some(false) {
                found.unguarded.extend(ips);
            } else if !ips.is_empty() {
                found.lacking.push(port.id);
            }
        }
        Ok(found)
    }

    /// Returns the ports that should lose a group, and the members' addresses that have theirs.
    async fn read_groups(
        &self,
        addresses: &HashSet<IpAddr>,
    ) -> Result<(GroupPorts, HashSet<IpAddr>), Failure> {
        let mut found = GroupPorts::default();
        let mut covered = HashSet::new();
        for (index, group) in self.groups.iter().enumerate() {
            for port in self.ports_in(&group.id).await? {
                let ips: Vec<_> = port.ips().filter(|ip| addresses.contains(ip)).collect();
                // With no node to send to, the members stay, and so does their group.
                let is_a_members = !ips.is_empty() || addresses.is_empty();
                if self.is_group_wanted && index == 0 && is_a_members {
                    covered.extend(ips);
                } else {
                    found.surplus.push((port.id, group.id.clone()));
                }
            }
        }
        Ok((found, covered))
    }

    /// The ports that have this group. A Neutron plugin may pass over the filter, so each port's groups are
    /// checked, unless that is costly and the filter is known to work.
    async fn ports_in(&self, group: &str) -> Result<Vec<Port>, Failure> {
        let api = &self.octavia.api;
        let request = Kind::Port.list().with("security_groups", group).with_each("fields", FIELDS);
        if self.cluster_size > PAGE_SIZE_WITH_GROUPS && self.is_filter_heeded().await? {
            return api.list(&request.with("limit", PAGE_SIZE), |_| false).await;
        }
        let request = request.with("fields", "security_groups").with("limit", PAGE_SIZE_WITH_GROUPS);
        let keep = |mut port: Port| {
            let groups = std::mem::take(&mut port.security_groups);
            if groups.iter().any(|other| other == group) { Some(port) } else { None }
        };
        Ok(api.list_mapped(&request, keep, |_| false).await?.into_iter().flatten().collect())
    }

    async fn is_filter_heeded(&self) -> Result<bool, Failure> {
        let ask = || async {
            let request =
                Kind::Port.list().with("security_groups", NO_GROUP).with("fields", "id").with("limit", 1);
            Ok(self.octavia.api.list::<Id>(&request, |_| true).await?.is_empty())
        };
        self.octavia.heeds_group_filter.get_or_try_init(ask).await.copied()
    }
}

/// The ports of these nodes' servers, without their security groups.
pub async fn ports_of(api: &Api, nodes: &[&Backend]) -> Result<Vec<Port>, Failure> {
    ports_with(api, nodes, &FIELDS).await
}

pub async fn ports_with(api: &Api, nodes: &[&Backend], fields: &[&str]) -> Result<Vec<Port>, Failure> {
    let last_segments = nodes.iter().filter_map(|node| node.provider_id.as_deref()?.rsplit('/').next());
    let servers: Vec<_> = last_segments.filter(|id| is_uuid(id)).map(str::to_ascii_lowercase).collect();
    let request = Kind::Port.list().with_each("fields", fields);
    list_by(api, &request, "device_id", servers.iter().map(String::as_str).collect()).await
}
