//! The writes to a pool's members. Each that touches an existing member reads the pool afresh first, since an
//! administrator may have changed it.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::{
    change::{MemberAction, Touched},
    draining::TrafficFields,
    members::{Host, Members, NewMember, PresentMembers},
    objects::Member,
    reading::Reading,
    requests::{self, list},
    writer::{WriteError, Writer},
};
use crate::api::Failure;

impl Writer<'_> {
    pub async fn write_members(&mut self, pool: String, action: MemberAction) -> Result<Touched, WriteError> {
        // The members stay due unless the write is known to have changed nothing.
        let Some(Reading::Read(present)) = self.observation.members.remove(&pool) else {
            return Err(WriteError::Outdated);
        };
        match self.try_members(&pool, &present, action).await {
            Ok(outcome) => Ok(Touched::Members { pool, outcome }),
            Err(error) => {
                if error.failure().is_some_and(Failure::is_rejection) {
                    self.observation.members.insert(pool, Reading::Read(present));
                }
                Err(error)
            }
        }
    }

    async fn try_members(
        &self,
        pool: &str,
        present: &PresentMembers,
        action: MemberAction,
    ) -> Result<Option<PresentMembers>, WriteError> {
        match action {
            MemberAction::Replace(members) => self.batch(pool, None, &members, true).await.map(Some),
            MemberAction::Add { members, has_existing } => {
                self.batch(pool, Some(present), &members, has_existing).await.map(Some)
            }
            MemberAction::Create { request, .. } => {
                self.send(&request).await?;
                Ok(None)
            }
            MemberAction::Update { host, wanted } => {
                let rows = self.rows(pool).await?;
                let row =
                    rows.iter().find(|row| (row.address, row.protocol_port) == (host.address, wanted.port));
                let row = row.ok_or(WriteError::Outdated)?;
                let traffic = TrafficFields::of(Some(row), host.is_draining, wanted.has_weights);
                let fields = json!({"monitor_port": wanted.monitor_port, "weight": traffic.weight.unwrap_or(1),
                    "admin_state_up": traffic.admin_state_up.unwrap_or(true),
                    "tags": traffic.tags.unwrap_or_default()});
                let request = requests::members("loadbalancer_member_update", pool, Some(&row.id));
                self.send(&request.put(&json!({"member": fields}))).await?;
                Ok(None)
            }
            MemberAction::Remove { address, port, staying } => {
                let mut rows = self.rows(pool).await?;
                let row =
                    rows.extract_if(.., |row| (row.address, row.protocol_port) == (address, port)).next();
                // Somebody may have deleted the other members since they were read, and this one may be the last.
                if !rows.iter().any(|row| staying.is_served_by(row)) {
                    return Err(WriteError::Outdated);
                }
                let row = row.ok_or(WriteError::Outdated)?;
                self.send(&requests::members("loadbalancer_member_delete", pool, Some(&row.id)).delete())
                    .await?;
                Ok(Some(PresentMembers::new(&rows, &self.octavia.host_lists)))
            }
        }
    }

    async fn rows(&self, pool: &str) -> Result<Vec<Member>, Failure> {
        list(&self.octavia.api, requests::member_list(pool)).await
    }

    /// Sends the members in addition to `others`, or with `None` in place of all.
    async fn batch(
        &self,
        pool: &str,
        others: Option<&PresentMembers>,
        members: &Members,
        has_existing: bool,
    ) -> Result<PresentMembers, WriteError> {
        let rows = if has_existing { self.rows(pool).await? } else { Vec::new() };
        let by_address: HashMap<_, _> = rows.iter().map(|row| (row.address, row)).collect();
        let member = |host: &Host| members.in_place_of(host, by_address.get(&host.address).copied());
        // OVN takes the drained members out at once, and then begins to probe the others in this order. It sends a
        // member nothing until then.
        let mut hosts: Vec<_> = members.hosts.iter().collect();
        hosts.sort_by_key(|host| host.is_draining);
        let body: Vec<_> = hosts.into_iter().map(member).collect();
        let subnets = body.iter().map(NewMember::subnet).collect();
        let mut request = requests::members("loadbalancer_members_update", pool, None)
            .put(&BTreeMap::from([("members", body)]));
        if others.is_some() {
            request = request.with("additive_only", true);
        }
        drop(rows);
        self.send(&request).await?;
        Ok(others.unwrap_or(&PresentMembers::default()).with(members, subnets, &self.octavia.host_lists))
    }
}
