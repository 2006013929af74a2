//! Makes one write to the cloud.

use std::collections::BTreeMap;

use ccm_provider::load_balancer::{Error, Leadership};
use reqwest::StatusCode;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Octavia,
    change::Write,
    objects::Port,
    requests::{self, Kind, find},
};
use crate::api::{Failure, Request};

/// A port changes seldom, so one that keeps changing under us is a fault.
const TRIES_ON_A_PORT: usize = 3;

pub struct Writer<'a> {
    pub octavia: &'a Octavia,
    pub leadership: &'a dyn Leadership,
}

impl Writer<'_> {
    pub async fn write(&self, write: &Write) -> Result<(), Error> {
        match write {
            Write::Plain(request) => self.send(request).await.map_err(|failure| error_of(request, failure)),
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

    /// The port's whole list of groups is written, so it is read just before, and guarded by its revision.
    async fn set_group(&self, id: &str, group: &str, is_on: bool) -> Result<(), Failure> {
        let _turn = self.octavia.turns.take(id).await;
        let mut outcome = Ok(());
        for _ in 0..TRIES_ON_A_PORT {
            let Some(port) = find::<Port>(&self.octavia.api, Kind::Port, id).await? else { return Ok(()) };
            let mut groups = port.security_groups;
            groups.retain(|other| other != group);
            groups.extend(is_on.then(|| group.to_owned()));
            let request = Kind::Port.update(id, &json!({"port": {"security_groups": groups}}));
            outcome = self.send(&request.at_revision(port.revision_number)).await;
            if !outcome.as_ref().is_err_and(|failure| failure.status == Some(StatusCode::PRECONDITION_FAILED))
            {
                break;
            }
        }
        outcome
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
