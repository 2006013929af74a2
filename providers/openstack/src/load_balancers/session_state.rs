//! What a session knows of the cloud. It is kept between steps, and only what a write touched is read again.

use std::collections::{HashMap, HashSet};

use ccm_provider::{
    Leadership,
    load_balancer::{ChangeId, Error, Service},
};
use tokio::time::Instant;

use super::{
    Octavia,
    capabilities::{ApiVersion, Capabilities, Feature},
    change::{Action, MemberAction, OctaviaAction, Repair, Touched},
    history::ServiceHistory,
    lookups::Lookups,
    members::{Host, Hosts},
    names::Names,
    objects::{ACTIVE, ERROR, LoadBalancer},
    observation::Observation,
    observe::Observer,
    pending::{self, ExpectedOutcome, Pending},
    requests::{Kind, find},
    rules,
    wanted::Wanted,
    write_locks::WriteCount,
    writer::{WriteError, Writer},
};

/// How many monitored pools are read after each change. A new node is one change for each pool, so without a limit
/// the reads would grow with the square of the ports.
const MOST_POOLS_READ_AGAIN: usize = 8;

pub struct SessionState {
    pub uid: String,
    version: ApiVersion,
    /// What the Service asks for, or `None` if it wants no load balancer.
    pub wanted: Option<Wanted>,
    pub observation: Observation,
    pub lookups: Lookups,
    /// The nodes that should be members, as of the last plan.
    pub hosts: Hosts,
    /// The observation includes all our writes to the load balancer up to this point. `None` if the load
    /// balancer must be found afresh.
    pub as_of: Option<WriteCount>,
    /// The change that Octavia is making to the load balancer.
    pub pending: Option<Pending>,
    /// The outcome of the last write, where the load balancer's status does not say when that is there.
    expected: Option<ExpectedOutcome>,
    /// How often each part has been sent again, by its ID.
    repairs: HashMap<String, usize>,
    /// The changes that the cloud has rejected whole, and that are now made in smaller steps.
    pub rejected: HashSet<ChangeId>,
}

impl SessionState {
    pub async fn new(octavia: &Octavia, service: &Service) -> Self {
        let mut rejected = HashSet::new();
        if octavia.histories.edit(&service.uid, |history| history.was_creation_rejected) {
            rejected.insert(rules::creation_id());
        }
        Self {
            uid: service.uid.clone(),
            version: ApiVersion::find(&octavia.api, &octavia.version).await,
            wanted: if service.is_wanted { Some(Wanted::read(service, &octavia.config)) } else { None },
            observation: Observation::new(Names::of(service, &octavia.config.cluster)),
            lookups: Lookups::default(),
            hosts: Hosts::default(),
            as_of: None,
            pending: None,
            expected: None,
            repairs: HashMap::new(),
            rejected,
        }
    }

    pub fn capabilities(&self, octavia: &Octavia) -> Capabilities {
        Capabilities::of(self.observation.balancer(), octavia.config.provider.as_deref(), self.version)
    }

    pub async fn observe(
        &mut self,
        octavia: &Octavia,
        service: &Service,
        deadline: Instant,
    ) -> Result<(), Error> {
        let observer = Observer { octavia, service, deadline };
        if let Some(ended) = self.pending.take_if(|pending| pending.has_ended) {
            self.observation.forget_pending_parts();
            if let Some(expected) = &self.expected {
                expected.forget(&mut self.observation);
            }
            if !self.capabilities(octavia).has(Feature::LastingMemberState) {
                self.forget_member_statuses(octavia, &ended.touched);
            }
            // Who else is on a load balancer decides what a cleanup deletes next.
            let is_enough = (service.is_wanted || matches!(ended.touched, Touched::Balancer))
                && self.capabilities(octavia).has(Feature::FinalStatus);
            if let Some(as_of) = self.as_of.take()
                && is_enough
                && observer.read_touched(&mut self.observation, ended.touched).await?
            {
                self.as_of = Some(as_of);
            }
        }
        // Another Service on the load balancer may have changed who is on it, or its address.
        if let Some(balancer) = self.observation.balancer()
            && self.pending.is_none()
        {
            self.as_of.take_if(|as_of| octavia.write_locks.was_written_since(&balancer.id, *as_of));
        }
        if self.as_of.is_none() {
            let as_of = octavia.write_locks.now();
            observer.find_balancer(&mut self.observation).await?;
            self.as_of = Some(as_of);
            self.pending =
                if self.observation.is_pending() { Some(Pending::new(Touched::Anything)) } else { None };
        }
        observer.fill(&mut self.observation).await?;
        if !self.observation.is_pending() {
            octavia.histories.edit(&service.uid, |history| self.heed_parts(octavia, history));
        }
        Ok(())
    }

    /// Makes due the members whose status a monitor may have overwritten. The change that has ended has put every
    /// wrong status into effect. More can come later, so the next health poll has all of them read once more.
    fn forget_member_statuses(&mut self, octavia: &Octavia, touched: &Touched) {
        let monitored = self.observation.own_pools().filter(|pool| pool.monitor_id().is_some());
        let mut pools: Vec<_> = monitored.take(MOST_POOLS_READ_AGAIN).map(|pool| pool.id.clone()).collect();
        if !pools.is_empty() {
            octavia.health_poll.include_next_time(&self.uid);
        }
        // Its monitor may have come or gone.
        if let Touched::Pool(id) = touched {
            pools.push(id.clone());
        }
        // A pool that is being deleted is still listed for some steps, and could be gone when its members are read.
        if let Some(expected) = &self.expected {
            pools.retain(|pool| !expected.is_deletion_of(pool));
        }
        for pool in pools {
            self.observation.members.remove(&pool);
        }
    }

    /// Takes in the parts that have failed or are unfinished, on a load balancer that is not pending itself.
    fn heed_parts(&mut self, octavia: &Octavia, history: &mut ServiceHistory) {
        if !self.capabilities(octavia).has(Feature::MonitorUpdateStatus) {
            self.observation.note_listeners_left_pending();
        }
        let observation = &mut self.observation;
        let mut failed = HashSet::new();
        for listener in &mut observation.listeners {
            if listener.provisioning_status == ERROR || history.failed_listeners.contains(&listener.id) {
                listener.provisioning_status = ERROR.into();
                failed.insert(listener.id.clone());
            }
        }
        history.failed_listeners = failed;
        history.lost_monitor.retain(|pool, hosts| !hosts.is_empty() && observation.pools.contains_key(pool));
        for (pool, reading) in &mut observation.members {
            if let Some(present) = reading.get_mut()
                && let Some(hosts) = history.lost_monitor.get(pool)
            {
                present.note_lost_monitor(hosts, &octavia.host_lists);
            }
        }
        history.was_creation_rejected &= self.wanted.is_some() && observation.floating_ip().is_none();

        let is_active = observation.balancer().is_some_and(|balancer| balancer.provisioning_status == ACTIVE);
        let unfinished = pending::unfinished(observation, self.expected.as_ref(), history);
        self.pending = if is_active { unfinished } else { None };
        observation.is_unfinished = self.pending.is_some();
        if observation.is_unfinished {
            observation.set_status("PENDING_UPDATE");
        } else {
            self.expected = None;
        }
    }

    /// Notes that a part was sent again, and returns whether it had a try left.
    pub fn note_repair(&mut self, octavia: &Octavia, repair: Repair) -> bool {
        octavia.histories.edit(&self.uid, |history| history.failed_listeners.remove(&repair.part));
        let count = self.repairs.entry(repair.part).or_default();
        *count += 1;
        *count <= repair.most_tries
    }

    pub async fn write(
        &mut self,
        octavia: &Octavia,
        action: Action,
        leadership: &dyn Leadership,
    ) -> Result<(), WriteError> {
        if let Action::Octavia(action) = &action
            && !self.capabilities(octavia).has(Feature::ParallelFirstProbes)
        {
            octavia.first_probe_writes.wait_for_other_writes(&octavia.api, action, &self.observation).await;
        }
        // A security group is one Service's own, but other Services may be writing to its load balancer.
        let mut lock = None;
        if let Some(balancer) = self.observation.balancer()
            && !matches!(action, Action::Group(_))
        {
            let lock = lock.insert(octavia.write_locks.lock(&balancer.id).await);
            if self.as_of.is_none_or(|as_of| lock.was_written_since(as_of)) {
                self.as_of = None;
                return Err(WriteError::Outdated);
            }
            lock.note_write();
        }
        let is_status_final = self.capabilities(octavia).has(Feature::FinalStatus);
        let lost_monitor = octavia.histories.edit(&self.uid, |history| history.lost_monitor.clone());
        let marking = match &action {
            Action::Octavia(action) => self.track_lost_monitors(octavia, action),
            _ => None,
        };
        let mut writer =
            Writer { octavia, leadership, observation: &mut self.observation, lookups: &mut self.lookups };
        let outcome = match action {
            Action::Octavia(action) => {
                let deletion = ExpectedOutcome::deletion(&action);
                writer.write_octavia(action).await.map(|touched| {
                    if !is_status_final {
                        self.expected = marking.or(deletion).or(ExpectedOutcome::members(&touched));
                    }
                    self.pending = Some(Pending::new(touched));
                })
            }
            Action::FloatingIp(action) => writer.write_floating_ip(action).await,
            Action::Group(action) => writer.write_group(action).await,
        };
        if outcome.is_err() {
            octavia.histories.edit(&self.uid, |history| history.lost_monitor.extend(lost_monitor));
        }
        if let Some(lock) = &mut lock {
            self.as_of = Some(lock.note_write());
        }
        outcome
    }

    /// Keeps [`ServiceHistory::lost_monitor`] in step with a write that is about to be made. Returns what to
    /// wait for, if it leaves members offline.
    fn track_lost_monitors(&self, octavia: &Octavia, action: &OctaviaAction) -> Option<ExpectedOutcome> {
        match action {
            OctaviaAction::ChangePool { id, request }
                if !self.capabilities(octavia).has(Feature::MonitorDeletion) =>
            {
                let pools = &self.observation.pools;
                let pool = pools.get(id)?;
                let monitor = pool.monitor_id()?;
                let has_another =
                    pools.values().any(|other| other.id != pool.id && other.protocol == pool.protocol);
                if request.deleted_id() != Some(monitor) || !has_another {
                    return None;
                }
                let hosts = self.observation.members_of(pool)?.hosts.to_vec();
                octavia.histories.edit(&self.uid, |history| history.lost_monitor.insert(id.clone(), hosts));
                Some(ExpectedOutcome::marking(monitor.to_owned()))
            }
            OctaviaAction::Members { pool, action } => {
                let is_sent = |host: &Host| match action {
                    MemberAction::Replace(members) | MemberAction::Add { members, .. } => {
                        members.hosts.iter().any(|sent| sent.address == host.address)
                    }
                    MemberAction::Update { host: updated, .. } => updated.address == host.address,
                    MemberAction::Remove { address, .. } => *address == host.address,
                    MemberAction::Create { .. } => false,
                };
                octavia.histories.edit(&self.uid, |history| {
                    history.lost_monitor.get_mut(pool)?.retain(|host| !is_sent(host));
                    None
                })
            }
            _ => None,
        }
    }

    /// Whether a conflict came of somebody else's change, which is no failure of ours.
    pub async fn has_become_busy(&self, octavia: &Octavia) -> bool {
        let Some(known) = self.observation.balancer() else { return false };
        let found = find::<LoadBalancer>(&octavia.api, Kind::LoadBalancer, &known.id).await;
        found.is_ok_and(|found| found.is_some_and(|balancer| balancer.provisioning_status != ACTIVE))
    }
}
