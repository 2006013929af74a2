//! The work on one Service. What was read is kept between steps, and only what a write touched is read again.

use std::{collections::HashSet, sync::Arc, time::Duration};

use ccm_provider::{
    Leadership, async_trait,
    load_balancer::{Applied, Backend, ChangeId, Cluster, Error, Service, Session},
};
use reqwest::StatusCode;
use tokio::time::Instant;

use super::{
    Octavia,
    change::{Action, OctaviaAction, Plan, Touched, Write},
    lookups::{Inquiry, Lookups},
    members::{Host, Hosts},
    names::Names,
    objects::{ACTIVE, LoadBalancer},
    observation::Observation,
    observe::Observer,
    requests::{Kind, find},
    rules::{self, Facts},
    turns::Moment,
    wanted::Wanted,
    writer::{WriteError, Writer},
};
use crate::api::Failure;

/// A plan has a minute. A read that hangs fails before that, and so costs only its own part.
const TIME_FOR_READING: Duration = Duration::from_secs(50);

pub struct OctaviaSession {
    octavia: Arc<Octavia>,
    /// `None` before the first plan.
    known: Option<Known>,
}

struct Known {
    /// `None` for a Service that wants no load balancer.
    wanted: Option<Wanted>,
    observation: Observation,
    lookups: Lookups,
    /// The observation includes all our writes to the load balancer up to this point. `None` if the load
    /// balancer must be found afresh.
    as_of: Option<Moment>,
    /// The change that Octavia is making to the load balancer.
    pending: Option<Pending>,
    /// The changes that the cloud has rejected whole, and that are now made in smaller steps.
    rejected: HashSet<ChangeId>,
}

struct Pending {
    touched: Touched,
    since: Instant,
    has_ended: bool,
}

impl Pending {
    fn new(touched: Touched) -> Self {
        Self { touched, since: Instant::now(), has_ended: false }
    }
}

impl OctaviaSession {
    pub fn new(octavia: Arc<Octavia>) -> Self {
        Self { octavia, known: None }
    }
}

#[async_trait]
impl Session for OctaviaSession {
    type Write = Write;

    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan, Error> {
        let octavia = &*self.octavia;
        let deadline = Instant::now() + TIME_FOR_READING;
        let known = self.known.get_or_insert_with(|| Known::new(octavia, service));
        known.observe(octavia, service, deadline).await?;

        let Known { wanted, observation, lookups, rejected, .. } = known;
        let is_selected = |backend: &&Backend| wanted.as_ref().is_some_and(|wanted| wanted.selects(backend));
        let backends: Vec<_> = cluster.backends().iter().filter(is_selected).collect();
        let hosts = &hosts(octavia, service, &backends, observation);
        let inquiry = Inquiry { octavia, service, observation, backends: &backends, hosts, deadline };
        inquiry.fill(lookups, wanted.as_ref(), cluster.backends().len()).await;

        let facts =
            Facts { service, cluster, config: &octavia.config, observation, lookups, hosts, rejected };
        let mut plan = match wanted {
            Some(wanted) => rules::ensure(facts, wanted),
            None => rules::clean_up(facts),
        };
        plan.failures.extend(observation.failures());
        plan.failures.extend(lookups.failures());
        if let Some(LoadBalancer { id, provisioning_status, .. }) = observation.balancer() {
            if observation.is_pending() {
                plan.pending = Some(format!("the load balancer {id} is {provisioning_status}"));
            } else if service.is_wanted && observation.unread_pools().next().is_some() {
                plan.pending = Some(format!("the pools of the load balancer {id} are still being read"));
            }
        }
        Ok(plan)
    }

    async fn apply(&mut self, write: Write, leadership: &dyn Leadership) -> Result<Applied, Error> {
        let Some(known) = &mut self.known else { return Ok(Applied::PlanOutdated) };
        let is_discarded = matches!(write.action, Action::Octavia(OctaviaAction::Discard(_)));
        let is_to_octavia = matches!(write.action, Action::Octavia(_));
        let error = match known.write(&self.octavia, write.action, leadership).await {
            Ok(()) if is_discarded => {
                return Err(Error::Failed(
                    "Octavia failed to make it, so it was deleted and will be made again".into(),
                ));
            }
            Ok(()) => return Ok(Applied::Made),
            Err(error) => error,
        };

        let is_conflict = error.failure().is_some_and(|failure| failure.status == Some(StatusCode::CONFLICT));
        let is_rejected = error.failure().is_some_and(Failure::is_rejection);
        // A cleanup goes by fresh reads alone, since another Service may have joined during a backoff.
        if (is_to_octavia && !is_rejected) || known.wanted.is_none() {
            known.as_of = None;
        }
        if is_to_octavia && is_conflict && known.has_become_busy(&self.octavia).await {
            return Ok(Applied::PlanOutdated);
        }
        // Neutron's word for a full quota is a conflict.
        if let Some(id) = write.divisible_as
            && (is_rejected || is_conflict)
        {
            known.rejected.insert(id);
            return Ok(Applied::PlanOutdated);
        }
        error.into_error().map_or(Ok(Applied::PlanOutdated), Err)
    }

    async fn wait(&mut self) -> Result<(), Error> {
        if let Some(Known { observation, pending: Some(pending), .. }) = &mut self.known
            && let Some(LoadBalancer { id, provisioning_status, .. }) = observation.balancer()
        {
            let Octavia { poller, api, .. } = &*self.octavia;
            pending.has_ended = poller.has_left(api, id, provisioning_status, pending.since).await?;
        }
        Ok(())
    }
}

impl Known {
    fn new(octavia: &Octavia, service: &Service) -> Self {
        Self {
            wanted: service.is_wanted.then(|| Wanted::read(service, &octavia.config)),
            observation: Observation::new(Names::of(service, &octavia.config.cluster)),
            lookups: Lookups::default(),
            as_of: None,
            pending: None,
            rejected: HashSet::new(),
        }
    }

    async fn observe(
        &mut self,
        octavia: &Octavia,
        service: &Service,
        deadline: Instant,
    ) -> Result<(), Error> {
        let keeps_member_rows = octavia.config.is_serial || !self.rejected.is_empty();
        let observer = Observer { octavia, service, deadline, keeps_member_rows };
        if let Some(ended) = self.pending.take_if(|pending| pending.has_ended)
            && let Some(as_of) = self.as_of.take()
        {
            // Who else is on a load balancer decides what a cleanup deletes next.
            let is_enough = service.is_wanted || matches!(ended.touched, Touched::Balancer);
            if is_enough && observer.read_touched(&mut self.observation, ended.touched).await? {
                self.as_of = Some(as_of);
            }
        }
        // Another Service on the load balancer may have changed who is on it, or its address.
        if let Some(balancer) = self.observation.balancer()
            && self.pending.is_none()
        {
            self.as_of.take_if(|as_of| octavia.turns.was_written_since(&balancer.id, *as_of));
        }
        if self.as_of.is_none() {
            let as_of = octavia.turns.now();
            observer.find_balancer(&mut self.observation).await?;
            self.as_of = Some(as_of);
            self.pending = self.observation.is_pending().then(|| Pending::new(Touched::Anything));
        }
        observer.fill(&mut self.observation).await
    }

    async fn write(
        &mut self,
        octavia: &Octavia,
        action: Action,
        leadership: &dyn Leadership,
    ) -> Result<(), WriteError> {
        // A security group is one Service's own, but other Services may be writing to its load balancer.
        let mut turn = None;
        if let Some(balancer) = self.observation.balancer()
            && !matches!(action, Action::Group(_))
        {
            let turn = turn.insert(octavia.turns.take(&balancer.id).await);
            if self.as_of.is_none_or(|as_of| turn.was_written_since(as_of)) {
                self.as_of = None;
                return Err(WriteError::Outdated);
            }
            turn.note_write();
        }
        let mut writer =
            Writer { octavia, leadership, observation: &mut self.observation, lookups: &mut self.lookups };
        let outcome = match action {
            Action::Octavia(action) => {
                writer.write_octavia(action).await.map(|touched| self.pending = Some(Pending::new(touched)))
            }
            Action::FloatingIp(action) => writer.write_floating_ip(action).await,
            Action::Group(action) => writer.write_group(action).await,
        };
        if let Some(turn) = &mut turn {
            self.as_of = Some(turn.note_write());
        }
        outcome
    }

    /// Whether a conflict came of somebody else's change, which is no failure of ours.
    async fn has_become_busy(&self, octavia: &Octavia) -> bool {
        let Some(known) = self.observation.balancer() else { return false };
        let found = find::<LoadBalancer>(&octavia.api, Kind::LoadBalancer, &known.id).await;
        found.is_ok_and(|found| found.is_some_and(|balancer| balancer.provisioning_status != ACTIVE))
    }
}

/// A node that has lost its address for a moment keeps the one that its members have.
fn hosts(octavia: &Octavia, service: &Service, backends: &[&Backend], observation: &Observation) -> Hosts {
    let last_address = |name: &str| {
        let mut present = observation.known_members().flat_map(|members| members.hosts.iter());
        present.find(|host| host.name == name).map(|host| host.address)
    };
    let mut hosts = Vec::new();
    let mut taken = HashSet::new();
    for backend in backends {
        let address = backend.ip_for(service).or_else(|| last_address(&backend.name));
        // Octavia refuses a list that has an address twice.
        if let Some(address) = address.filter(|&address| taken.insert(address)) {
            hosts.push(Host { name: backend.name.clone(), address });
        }
    }
    octavia.host_lists.share(hosts)
}
