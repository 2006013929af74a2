//! Where each kind of object is, and how to read it.

use std::collections::{BTreeMap, HashSet};

use serde::de::DeserializeOwned;

use super::objects::{SecurityGroup, Status, Subnet};
use crate::api::{Api, Failure, Request, Row, Service};

#[derive(Clone, Copy)]
pub enum Kind {
    LoadBalancer,
    Listener,
    Pool,
    Monitor,
    FloatingIp,
    SecurityGroup,
    Rule,
    Port,
    Subnet,
    Network,
    Router,
}

/// The labels in metrics for listing, reading, creating, updating and deleting.
macro_rules! labels {
    ($kind:literal) => {
        [
            concat!($kind, "_list"),
            concat!($kind, "_get"),
            concat!($kind, "_create"),
            concat!($kind, "_update"),
            concat!($kind, "_delete"),
        ]
    };
}

impl Kind {
    /// The path of the kind's collection, and its labels, which are the Go controller's.
    fn parts(self) -> (&'static str, [&'static str; 5]) {
        match self {
            Self::LoadBalancer => ("lbaas/loadbalancers", labels!("loadbalancer")),
            Self::Listener => ("lbaas/listeners", labels!("loadbalancer_listener")),
            Self::Pool => ("lbaas/pools", labels!("loadbalancer_pool")),
            Self::Monitor => ("lbaas/healthmonitors", labels!("loadbalancer_healthmonitor")),
            Self::FloatingIp => ("floatingips", labels!("floating_ip")),
            Self::SecurityGroup => ("security-groups", labels!("security_group")),
            Self::Rule => ("security-group-rules", labels!("security_group_rule")),
            Self::Port => ("ports", labels!("port")),
            Self::Subnet => ("subnets", labels!("subnet")),
            Self::Network => ("networks", labels!("network")),
            Self::Router => ("routers", labels!("router")),
        }
    }

    fn request(self, label: &'static str, rest: &[&str]) -> Request {
        let collection = self.parts().0;
        let service = if collection.starts_with("lbaas") { Service::Octavia } else { Service::Neutron };
        Request::new(label, service, &collection.split('/').chain(rest.iter().copied()).collect::<Vec<_>>())
    }

    pub fn list(self) -> Request {
        self.request(self.parts().1[0], &[])
    }

    pub fn get(self, id: &str) -> Request {
        self.request(self.parts().1[1], &[id])
    }

    pub fn create(self, body: &impl serde::Serialize) -> Request {
        self.request(self.parts().1[2], &[]).post(body)
    }

    pub fn update(self, id: &str, body: &impl serde::Serialize) -> Request {
        self.request(self.parts().1[3], &[id]).put(body)
    }

    pub fn delete(self, id: &str) -> Request {
        self.request(self.parts().1[4], &[id]).delete()
    }
}

/// A pool's members, or one of them.
pub fn members(label: &'static str, pool: &str, member: Option<&str>) -> Request {
    Kind::Pool.request(label, &[pool, "members"].into_iter().chain(member).collect::<Vec<_>>())
}

pub fn member_list(pool: &str) -> Request {
    members("loadbalancer_member_list", pool, None)
}

pub async fn list<T: Row>(api: &Api, request: Request) -> Result<Vec<T>, Failure> {
    api.list(&request, |_| false).await
}

/// Lists again if the list is empty. An emptiness that has something made, exposed or given up for gone must rest
/// on two answers.
pub async fn list_surely<T: Row>(api: &Api, request: Request) -> Result<Vec<T>, Failure> {
    let rows = list(api, request.clone()).await?;
    if rows.is_empty() { list(api, request).await } else { Ok(rows) }
}

/// Only the ID and the provisioning status of each row.
pub async fn statuses(api: &Api, request: Request) -> Result<Vec<Status>, Failure> {
    list(api, request.with_each("fields", ["id", "provisioning_status"])).await
}

/// The IDs of the rows that have this provisioning status.
pub async fn with_status(api: &Api, request: Request, status: &str) -> Result<HashSet<String>, Failure> {
    let rows = statuses(api, request.with("provisioning_status", status)).await?;
    Ok(rows.into_iter().filter(|row| row.provisioning_status == status).map(|row| row.id).collect())
}

pub async fn subnets_of(api: &Api, network: &str, ip_version: u8) -> Result<Vec<Subnet>, Failure> {
    list(api, Kind::Subnet.list().with("network_id", network).with("ip_version", ip_version)).await
}

/// The listed groups, or none from a Neutron without the extension for security groups.
pub fn or_no_groups(listed: Result<Vec<SecurityGroup>, Failure>) -> Result<Vec<SecurityGroup>, Failure> {
    match listed {
        Err(failure) if failure.is_unknown_path => Ok(Vec::new()),
        listed => listed,
    }
}

/// Reads one object. Gives `None` only where the service itself says that there is none.
pub async fn find<T: DeserializeOwned>(api: &Api, kind: Kind, id: &str) -> Result<Option<T>, Failure> {
    match api.get::<BTreeMap<String, T>>(&kind.get(id)).await {
        Ok(reply) => unwrapped(reply).map(Some),
        Err(failure) if failure.is_item_not_found => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// The object in a reply, which has a single field that is named for its kind.
pub fn unwrapped<T>(mut reply: BTreeMap<String, T>) -> Result<T, Failure> {
    reply.pop_first().map(|(_, object)| object).ok_or_else(|| "the reply is empty".to_owned().into())
}
