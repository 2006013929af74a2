//! One write to the cloud, as the rules decide on it.

use std::net::IpAddr;

use ccm_provider::load_balancer::{self, ChangeId};
use serde::Serialize;
use serde_json::Value;

use super::{
    members::{Host, MemberSubnet, Members, PresentMembers},
    objects::FloatingIp,
};
use crate::api::Request;

pub type Change = load_balancer::Change<Write>;
pub type Plan = load_balancer::Plan<Write>;

#[derive(Debug)]
pub struct Write {
    pub action: Action,
    /// The change's ID, if the rules know smaller steps to the same end. They take those once the cloud has
    /// rejected this write, so that one value in it does not hold up the others.
    pub divisible_as: Option<ChangeId>,
    pub repairs: Option<Repair>,
}

/// What a write sends again.
#[derive(Debug)]
pub struct Repair {
    /// The ID of the part.
    pub part: String,
    /// How often one session may send it. Any further try counts as a failure, so that they back off.
    pub most_tries: usize,
}

#[derive(Debug)]
pub enum Action {
    Octavia(OctaviaAction),
    FloatingIp(FloatingIpAction),
    Group(GroupAction),
}

/// A write to Octavia, which leaves the load balancer pending. Those with members are large, and so become requests
/// only when they are sent.
#[derive(Debug)]
pub enum OctaviaAction {
    Create(Box<NewLoadBalancer>),
    Update(Request),
    Delete(Request),
    /// Deletes a load balancer that failed as it was made. That counts as a failure, so that retries back off.
    Discard(Request),
    /// Deletes another load balancer, which was made twice.
    DeleteDuplicate(Request),
    CreateListener(Request),
    ChangeListener {
        id: String,
        request: Request,
    },
    CreatePool {
        /// The pool's listener, or `None` for a spare pool.
        listener: Option<String>,
        request: Request,
    },
    CreateMonitor {
        pool: String,
        request: Request,
    },
    /// Changes the pool or its monitor.
    ChangePool {
        id: String,
        request: Request,
    },
    Members {
        pool: String,
        action: MemberAction,
    },
}

#[derive(Debug)]
pub enum MemberAction {
    /// One batch, after which the pool has only these.
    Replace(Members),
    /// One batch that leaves the other members alone.
    Add {
        members: Members,
        /// Whether some of them are members already.
        has_existing: bool,
    },
    Create {
        request: Request,
        subnet: MemberSubnet,
    },
    Update {
        host: Host,
        wanted: Members,
    },
    /// Deletes one member, but only if a fresh list shows one of those that are to stay.
    Remove {
        address: IpAddr,
        port: u16,
        staying: Members,
    },
}

#[derive(Debug)]
pub enum FloatingIpAction {
    /// Creates a floating IP. Each request is for another subnet, and the next is tried when one is full.
    Create(Vec<Request>),
    Attach(Box<Attachment>),
    /// Updates a floating IP, but only while it is on the port that it was read on, or like then on none.
    Update {
        ip: FloatingIp,
        fields: Value,
    },
    /// Deletes a floating IP, but only if nothing has changed it since it was read.
    Delete(FloatingIp),
}

/// Puts a free floating IP on a VIP's port, which takes only one.
#[derive(Debug)]
pub struct Attachment {
    pub ip: FloatingIp,
    pub port: String,
    pub description: Option<String>,
    /// The Service's address so far. It is taken off first if it is on, and put back if the new one fails.
    pub instead_of: Option<FloatingIp>,
}

#[derive(Debug)]
pub enum GroupAction {
    Create(Request),
    Rename { id: String, name: String },
    Delete { id: String },
    CreateRules(Request),
    DeleteRule { id: String },
    SetOnPort { port: String, group: String, is_on: bool },
}

/// What must be read again once Octavia has ended a change.
#[derive(Debug)]
pub enum Touched {
    /// Everything, since the change was somebody else's.
    Anything,
    Balancer,
    Listener(String),
    Pool(String),
    /// A pool's members. `outcome` is what the pool has if the change ends well, where that is known without
    /// reading it.
    Members {
        pool: String,
        outcome: Option<PresentMembers>,
    },
}

/// Marks a change for which the rules know smaller steps.
pub fn divisible(mut change: Change) -> Change {
    change.write.divisible_as = Some(change.id.clone());
    change
}

/// Marks a change that sends the part with this ID again, since Octavia has stored it and then failed to make it.
pub fn repairing(id: &str, mut change: Change) -> Change {
    change.write.repairs = Some(Repair { part: id.to_owned(), most_tries: 1 });
    change
}

/// Marks a change that corrects the status of members. A busy OVN may overwrite that again with each late report.
pub fn correcting(id: &str, mut change: Change) -> Change {
    change.write.repairs = Some(Repair { part: format!("the status of {id}"), most_tries: 10 });
    change
}

impl From<OctaviaAction> for Write {
    fn from(action: OctaviaAction) -> Self {
        Self { action: Action::Octavia(action), divisible_as: None, repairs: None }
    }
}

impl From<FloatingIpAction> for Write {
    fn from(action: FloatingIpAction) -> Self {
        Self { action: Action::FloatingIp(action), divisible_as: None, repairs: None }
    }
}

impl From<GroupAction> for Write {
    fn from(action: GroupAction) -> Self {
        Self { action: Action::Group(action), divisible_as: None, repairs: None }
    }
}

#[derive(Debug, Serialize)]
pub struct NewLoadBalancer {
    #[serde(flatten)]
    pub fields: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<NewListener>,
}

#[derive(Debug, Serialize)]
pub struct NewListener {
    #[serde(flatten)]
    pub fields: Value,
    pub default_pool: NewPool,
}

#[derive(Debug, Serialize)]
pub struct NewPool {
    #[serde(flatten)]
    pub fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Members>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthmonitor: Option<Value>,
}
