//! Makes one write to the cloud, and brings what is known up to date with it, or marks that as due.

use std::collections::BTreeMap;

use ccm_provider::{Leadership, load_balancer::Error};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Octavia,
    change::{GroupAction, OctaviaAction, Touched},
    lookups::Lookups,
    members::PresentMembers,
    objects::{Id, Rule, SecurityGroup},
    observation::Observation,
    ownership::Role,
    reading::Reading,
    requests::{Kind, unwrapped},
};
use crate::api::{Failure, ListField, Request};

pub struct Writer<'a> {
    pub octavia: &'a Octavia,
    pub leadership: &'a dyn Leadership,
    pub observation: &'a mut Observation,
    pub lookups: &'a mut Lookups,
}

pub enum WriteError {
    /// The write rested on something that is no longer so, and was not sent.
    Outdated,
    Failed(Failure),
    /// A creation that a gateway or we gave up on. It may still be running, and no list shows it until it ends.
    Unconfirmed(Failure),
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Writer<'_> {
    /// Makes one write to Octavia, and returns what to read once the load balancer is no longer pending.
    pub async fn write_octavia(&mut self, action: OctaviaAction) -> Result<Touched, WriteError> {
        let mut status = "PENDING_UPDATE";
        let touched = match action {
            OctaviaAction::Create(new) => {
                let request = Kind::LoadBalancer.create(&BTreeMap::from([("loadbalancer", new)]));
                self.observation.ownership.found = Some((self.create(&request).await?, Role::Owner));
                self.observation.floating_ips = Reading::Due;
                self.lookups.requested_ip = Reading::Due;
                // The external network was chosen without knowing the VIP's router.
                if self.lookups.vip_subnet.get() == Some(&None) {
                    self.lookups.floating_place = Reading::Due;
                }
                status = "PENDING_CREATE";
                Touched::Balancer
            }
            OctaviaAction::Update(request) => {
                self.send(&request).await?;
                Touched::Balancer
            }
            OctaviaAction::Delete(request) | OctaviaAction::Discard(request) => {
                self.send(&request).await?;
                status = "PENDING_DELETE";
                Touched::Balancer
            }
            OctaviaAction::DeleteDuplicate(request) => {
                self.send(&request).await?;
                Touched::Anything
            }
            OctaviaAction::CreateListener(request) => {
                Touched::Listener(self.create::<Id>(&request).await?.id)
            }
            OctaviaAction::ChangeListener { id, request } => {
                self.send(&request).await?;
                Touched::Listener(id)
            }
            OctaviaAction::CreatePool { listener, request } => {
                let Id { id } = self.create(&request).await?;
                if let Some(listener) =
                    self.observation.listeners.iter_mut().find(|other| Some(&other.id) == listener.as_ref())
                {
                    listener.default_pool_id = Some(id.clone());
                }
                self.observation.members.insert(id.clone(), Reading::Read(PresentMembers::default()));
                Touched::Pool(id)
            }
            OctaviaAction::CreateMonitor { pool, request } => {
                self.send(&request).await?;
                Touched::Pool(pool)
            }
            OctaviaAction::ChangePool { id, request } => {
                if let Some(monitor) = self.observation.pools.get(&id).and_then(|pool| pool.monitor_id()) {
                    self.observation.monitors.remove(monitor);
                }
                self.send(&request).await?;
                Touched::Pool(id)
            }
            OctaviaAction::Members { pool, action } => self.write_members(pool, action).await?,
        };
        self.observation.set_status(status);
        Ok(touched)
    }

    pub async fn write_group(&mut self, action: GroupAction) -> Result<(), WriteError> {
        let is_on_a_port = matches!(action, GroupAction::SetOnPort { .. });
        let outcome = self.try_group(action).await;
        // A port's failure says nothing of the group, unless it is that the group has gone.
        let is_about_the_port =
            matches!(&outcome, Err(WriteError::Failed(failure)) if !failure.is_item_not_found);
        if outcome.is_err() && !(is_on_a_port && is_about_the_port) {
            self.observation.security_groups = Reading::Due;
            self.lookups.ports = Reading::Due;
        }
        outcome
    }

    async fn try_group(&mut self, action: GroupAction) -> Result<(), WriteError> {
        match action {
            GroupAction::Create(request) => {
                let group: SecurityGroup = self.create(&request).await?;
                self.groups()?.push(group);
            }
            GroupAction::Rename { id, name } => {
                self.send(&Kind::SecurityGroup.update(&id, &json!({"security_group": {"name": name}})))
                    .await?;
                self.groups()?.first_mut().ok_or(WriteError::Outdated)?.name = name;
            }
            GroupAction::Delete { id } => {
                self.send(&Kind::SecurityGroup.delete(&id)).await?;
                self.groups()?.retain(|group| group.id != id);
            }
            GroupAction::CreateRules(request) => {
                let rules: Vec<Rule> = self.create(&request).await?;
                let group = self.groups()?.first_mut().ok_or(WriteError::Outdated)?;
                group.security_group_rules.extend(rules);
            }
            GroupAction::DeleteRule { id } => {
                self.send(&Kind::Rule.delete(&id)).await?;
                for group in self.groups()? {
                    group.security_group_rules.retain(|rule| rule.id != id);
                }
            }
            GroupAction::SetOnPort { port, group, is_on } => {
                self.set_group(&port, &group, is_on).await?;
                if let Some(ports) = self.lookups.ports.get_mut() {
                    ports.note_written(&port, &group, is_on);
                }
            }
        }
        Ok(())
    }

    fn groups(&mut self) -> Result<&mut Vec<SecurityGroup>, WriteError> {
        self.observation.security_groups.get_mut().ok_or(WriteError::Outdated)
    }

    async fn set_group(&self, id: &str, group: &str, is_on: bool) -> Result<(), Failure> {
        let Octavia { api, write_locks, silent_ports, .. } = self.octavia;
        silent_ports.check(id)?;
        let asked = Instant::now();
        let _lock = write_locks.lock(id).await;
        silent_ports.check_since(id, asked)?;
        let edit = |groups: &mut Vec<Value>| {
            groups.retain(|other| other != group);
            if is_on {
                groups.push(group.into());
            }
        };
        let outcome = ListField::of_port(id, "security_groups").edit(api, self.leadership, &edit).await;
        silent_ports.note(id, &outcome);
        match outcome {
            // A port that is gone needs no change, but a group that is gone is a failure.
            Err(failure) if failure.is_item_not_found && !failure.to_string().contains(group) => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn send(&self, request: &Request) -> Result<(), Failure> {
        match self.octavia.api.call::<IgnoredAny>(request, &|| self.leadership.holds()).await {
            Err(failure) if request.deleted_id().is_some() && failure.is_item_not_found => Ok(()),
            result => result.map(drop),
        }
    }

    pub(super) async fn create<T: DeserializeOwned>(&self, request: &Request) -> Result<T, WriteError> {
        match self.octavia.api.call(request, &|| self.leadership.holds()).await {
            Ok(reply) => Ok(unwrapped(reply)?),
            Err(failure) if failure.is_unanswered => Err(WriteError::Unconfirmed(failure)),
            Err(failure) => Err(WriteError::Failed(failure)),
        }
    }
}

impl WriteError {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Outdated => None,
            Self::Failed(failure) | Self::Unconfirmed(failure) => Some(failure),
        }
    }

    /// The error for the controller, or `None` for a write that was only outdated.
    pub fn into_error(self) -> Option<Error> {
        match self {
            Self::Outdated => None,
            Self::Failed(failure) => Some(failure.into()),
            Self::Unconfirmed(failure) => Some(Error::Unconfirmed(failure.to_string())),
        }
    }
}
