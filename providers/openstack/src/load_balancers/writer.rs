//! Makes one write to the cloud.

use std::collections::BTreeMap;

use ccm_provider::{Leadership, load_balancer::Error};
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Octavia,
    change::Write,
    requests::{self, Kind},
};
use crate::api::{Failure, ListField, Request};

pub struct Writer<'a> {
    pub octavia: &'a Octavia,
    pub leadership: &'a dyn Leadership,
}

impl Writer<'_> {
    pub async fn write(&self, write: &Write) -> Result<(), Error> {
        match write {
            Write::Plain(request) | Write::RemoveMember(request) => {
                self.send(request).await.map_err(|failure| error_of(request, failure))
            }
            Write::Create(balancer) => {
                let request = Kind::LoadBalancer.create(&BTreeMap::from([("loadbalancer", balancer)]));
                self.send(&request).await.map_err(|failure| error_of(&request, failure))
            }
            Write::SetMembers { pool, members } => {
                let request = requests::members("loadbalancer_members_update", pool, None);
                Ok(self.send(&request.put(&BTreeMap::from([("members", members)]))).await?)
            }
            Write::CreateFloatingIp(requests) => self.create_floating_ip(requests).await,
            Write::SetGroupOnPort { port, group, is_on } => Ok(self.set_group(port, group, *is_on).await?),
            Write::Discard(request) => {
                self.send(request).await?;
                Err(Error::Failed(
                    "Octavia failed to make it, so it was deleted and will be made again".into(),
                ))
            }
        }
    }

    async fn send(&self, request: &Request) -> Result<(), Failure> {
        match self.octavia.api.call::<IgnoredAny>(request, &|| self.leadership.holds()).await {
            Err(failure) if request.is_deletion() && failure.is_item_not_found => Ok(()),
            result => result.map(drop),
        }
    }

    async fn create_floating_ip(&self, requests: &[Request]) -> Result<(), Error> {
        let mut outcome = Ok(());
        for request in requests {
            match self.send(request).await {
                Ok(()) => return Ok(()),
                // Neutron has several errors for a subnet that is full.
                Err(failure)
                    if matches!(failure.status, Some(StatusCode::CONFLICT | StatusCode::BAD_REQUEST)) =>
                {
                    outcome = Err(failure.into());
                }
                Err(failure) => return Err(error_of(request, failure)),
            }
        }
        outcome
    }

    async fn set_group(&self, id: &str, group: &str, is_on: bool) -> Result<(), Failure> {
        let _turn = self.octavia.turns.take(id).await;
        let edit = |groups: &mut Vec<Value>| {
            groups.retain(|other| other != group);
            groups.extend(is_on.then(|| group.into()));
        };
        match ListField::of_port(id, "security_groups").edit(&self.octavia.api, self.leadership, &edit).await
        {
            // A port that is gone needs no change, but a group that is gone is a failure.
            Err(failure) if failure.is_item_not_found && !failure.to_string().contains(group) => Ok(()),
            outcome => outcome,
        }
    }
}

/// A creation that a gateway or we gave up on may still be running, and no list shows it until it ends.
fn error_of(request: &Request, failure: Failure) -> Error {
    let is_unanswered =
        matches!(failure.status, None | Some(StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT));
    if request.is_creation() && is_unanswered {
        Error::Unconfirmed(failure.to_string())
    } else {
        failure.into()
    }
}
