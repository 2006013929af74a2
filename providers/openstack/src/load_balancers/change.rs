//! One write to the cloud, as the rules decide on it.

use serde::Serialize;
use serde_json::Value;

use super::members::Members;
use crate::api::Request;

#[derive(Debug)]
pub struct Change {
    /// A phrase that starts with a verb.
    pub summary: String,
    pub write: Write,
}

#[derive(Debug)]
pub enum Write {
    Plain(Request),
    /// This and the next are large, so they become requests only when they are sent.
    Create(Box<NewLoadBalancer>),
    SetMembers {
        pool: String,
        members: Members,
    },
    /// It relies on the pool's other members, so they must have just been read.
    RemoveMember(Request),
    /// Each request is for another subnet, and the next is tried when one is full.
    CreateFloatingIp(Vec<Request>),
    SetGroupOnPort {
        port: String,
        group: String,
        is_on: bool,
    },
    /// Deletes a load balancer that failed as it was made. That counts as a failure, so that retries back off.
    Discard(Request),
}

impl Change {
    pub fn new(summary: impl Into<String>, write: impl Into<Write>) -> Self {
        Self { summary: summary.into(), write: write.into() }
    }
}

impl From<Request> for Write {
    fn from(request: Request) -> Self {
        Self::Plain(request)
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
    pub members: Members,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthmonitor: Option<Value>,
}
