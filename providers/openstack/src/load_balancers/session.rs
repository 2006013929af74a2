//! The work on one Service. What was read is kept between steps, so a change of nodes costs only its writes.

use std::{collections::HashSet, sync::Arc};

use ccm_provider::{
    Leadership, async_trait,
    load_balancer::{Backend, Cluster, Error, Plan, Service, Session},
};
use tokio::time::Instant;

use super::{
    Octavia,
    change::{Change, Write},
    lookups::{Inquiry, Lookups},
    members::{Host, Hosts},
    objects::{ACTIVE, LoadBalancer},
    observation::{Observation, observe},
    requests::{Kind, find},
    rules::{self, Decision, Facts},
    turns::Moment,
    wanted::Wanted,
    writer::Writer,
};

pub struct OctaviaSession {
    octavia: Arc<Octavia>,
    known: Option<Known>,
    next_change: Option<Change>,
    /// The Service's load balancer, for as long as Octavia is changing it.
    pending: Option<Pending>,
}

struct Known {
    observation: Observation,
    lookups: Lookups,
    /// Up to then, it takes in every write that this process has made to the load balancer.
    as_of: Moment,
}

struct Pending {
    id: String,
    status: String,
    since: Instant,
    has_ended: bool,
}

impl Pending {
    fn new(id: &str, status: &str) -> Self {
        Self { id: id.into(), status: status.into(), since: Instant::now(), has_ended: false }
    }

    fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        plan.pending = Some(format!("the load balancer {} is {}", self.id, self.status));
        plan
    }
}

impl OctaviaSession {
    pub fn new(octavia: Arc<Octavia>) -> Self {
        Self { octavia, known: None, next_change: None, pending: None }
    }

    /// What is known stays true only if the write that it took in has ended well.
    async fn check_ending(&mut self, id: &str) -> Result<(), Error> {
        if self.known.is_some() {
            let balancer: Option<LoadBalancer> = find(&self.octavia.api, Kind::LoadBalancer, id).await?;
            if balancer.is_none_or(|balancer| balancer.provisioning_status != ACTIVE) {
                self.known = None;
            }
        }
        Ok(())
    }

    async fn known(&mut self, service: &Service) -> Result<Known, Error> {
        if let Some(known) = self.known.take() {
            return Ok(known);
        }
        let as_of = self.octavia.turns.now();
        Ok(Known { observation: observe(&self.octavia, service).await?, lookups: Lookups::default(), as_of })
    }

    /// A node that has lost its address for a moment keeps the one that its members have.
    fn hosts(&self, service: &Service, backends: &[&Backend], observation: &Observation) -> Hosts {
        let last_address = |name: &str| {
            let mut present = observation.pools.iter().flat_map(|pool| pool.members.hosts.iter());
            present.find(|host| host.name == name).map(|host| host.address)
        };
        let (mut hosts, mut taken) = (Vec::new(), HashSet::new());
        for backend in backends {
            let address = backend.ip_for(service).or_else(|| last_address(&backend.name));
            // Octavia refuses a list that has an address twice.
            if let Some(address) = address.filter(|&address| taken.insert(address)) {
                hosts.push(Host { name: backend.name.clone(), address });
            }
        }
        self.octavia.host_lists.share(hosts)
    }

    /// Brings what is known up to date with a write, or forgets it.
    fn take_in(&mut self, write: &Write, mut known: Known) {
        match write {
            Write::SetMembers { pool, members } => {
                for observed in
                    known.observation.pools.iter_mut().filter(|observed| observed.pool.id == *pool)
                {
                    observed.members = members.into();
                }
                self.pending =
                    known.observation.balancer().map(|found| Pending::new(&found.id, "PENDING_UPDATE"));
            }
            Write::SetGroupOnPort { port, is_on: true, .. } => {
                known.lookups.ports.lacking.retain(|id| id != port)
            }
            Write::SetGroupOnPort { port, group, is_on: false } => {
                known.lookups.ports.surplus.retain(|(id, other)| (id, other) != (port, group));
            }
            _ => return,
        }
        self.known = Some(known);
    }
}

#[async_trait]
impl Session for OctaviaSession {
    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan, Error> {
        self.next_change = None;
        let octavia = self.octavia.clone();
        let wanted = if service.is_wanted { Some(Wanted::read(service, &octavia.config)?) } else { None };
        if let Some(ended) = self.pending.take_if(|pending| pending.has_ended) {
            self.check_ending(&ended.id).await?;
        }
        if let Some(pending) = &self.pending {
            return Ok(pending.plan());
        }
        let is_remembered = self.known.is_some();
        let known = self.known(service).await?;
        if let Some(balancer) = known.observation.balancer().filter(|balancer| balancer.is_pending()) {
            return Ok(self.pending.insert(Pending::new(&balancer.id, &balancer.provisioning_status)).plan());
        }

        let is_selected = |backend: &&Backend| wanted.as_ref().is_some_and(|wanted| wanted.selects(backend));
        let backends = &Vec::from_iter(cluster.backends().iter().filter(is_selected));
        let hosts = &self.hosts(service, backends, &known.observation);
        let Known { observation, lookups, .. } = self.known.insert(known);
        if let Some(wanted) = &wanted {
            rules::check(service, wanted, &octavia.config, observation)?;
        }
        Inquiry { octavia: &octavia, service, observation, backends, hosts }
            .fill(lookups, wanted.as_ref())
            .await?;

        let facts = Facts { service, config: &octavia.config, observation, lookups, hosts };
        let Decision { mut plan, changes } = match &wanted {
            Some(wanted) => rules::ensure(facts, wanted)?,
            None => rules::clean_up(facts)?,
        };
        // Somebody may have deleted the other members since they were read, and this one may be the last.
        if is_remembered && matches!(changes.first(), Some(Change { write: Write::RemoveMember(_), .. })) {
            self.known = None;
            return self.plan(service, cluster).await;
        }
        plan.changes = changes.iter().map(|change| change.summary.clone()).collect();
        self.next_change = changes.into_iter().next();
        Ok(plan)
    }

    async fn apply(&mut self, leadership: &dyn Leadership) -> Result<bool, Error> {
        let (Some(change), Some(mut known)) = (self.next_change.take(), self.known.take()) else {
            return Ok(false);
        };
        let octavia = self.octavia.clone();
        let writer = Writer { octavia: &octavia, leadership };
        match known.observation.balancer() {
            Some(balancer) => {
                let mut turn = octavia.turns.take(&balancer.id).await;
                if turn.was_written_since(known.as_of) {
                    return Ok(false);
                }
                turn.note_write();
                let outcome = writer.write(&change.write).await;
                known.as_of = turn.note_write();
                outcome?;
            }
            None => writer.write(&change.write).await?,
        }
        self.take_in(&change.write, known);
        Ok(true)
    }

    async fn wait(&mut self) -> Result<(), Error> {
        if let Some(Pending { id, status, since, has_ended }) = &mut self.pending {
            *has_ended = self.octavia.poller.has_left(&self.octavia.api, id, status, *since).await?;
        }
        Ok(())
    }
}
