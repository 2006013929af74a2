//! The work on one Service, step by step.

use std::{sync::Arc, time::Duration};

use ccm_provider::{
    Leadership, async_trait,
    load_balancer::{Applied, Cluster, Description, Error, Service, Session},
};
use jiff::Timestamp;
use reqwest::StatusCode;
use tokio::time::Instant;

use super::{
    Octavia,
    change::{Action, OctaviaAction, Plan, Write},
    description,
    hosts::HostChooser,
    lookups::LookupContext,
    objects::LoadBalancer,
    reading::Reading,
    rules::{self, Facts},
    session_state::SessionState,
    wanted::Wanted,
};
use crate::api::Failure;

/// How long a plan may read. It has a minute, so a read that hangs fails before that, and costs only its own part.
const TIME_FOR_READING: Duration = Duration::from_secs(50);

pub struct OctaviaSession {
    octavia: Arc<Octavia>,
    /// What has been read, or `None` before the first plan.
    state: Option<SessionState>,
}

impl OctaviaSession {
    pub fn new(octavia: Arc<Octavia>) -> Self {
        Self { octavia, state: None }
    }
}

#[async_trait]
impl Session for OctaviaSession {
    type Write = Write;

    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan, Error> {
        let octavia = &*self.octavia;
        let deadline = Instant::now() + TIME_FOR_READING;
        let state = match &mut self.state {
            Some(state) => state,
            None => self.state.insert(SessionState::new(octavia, service).await),
        };
        state.observe(octavia, service, deadline).await?;
        state.choose_families(octavia, service, cluster);
        state.look_up(octavia, service, cluster, deadline).await;
        // Only the lookups show which families a new load balancer can have.
        if state.choose_families(octavia, service, cluster) {
            state.look_up(octavia, service, cluster, deadline).await;
        }

        let facts = state.facts(octavia, service, cluster);
        let SessionState { wanted, observation, lookups, .. } = &*state;
        let mut plan = match wanted {
            Some(wanted) => rules::ensure(facts, wanted),
            None => rules::clean_up(facts),
        };
        if rules::has_a_new_monitor(facts) {
            octavia.health_poll.include_next_time(&service.uid);
        }
        plan.failures.extend(observation.failures());
        plan.failures.extend(lookups.failures());
        if let Some(LoadBalancer { id, .. }) = observation.balancer() {
            if observation.is_pending() {
                plan.pending = observation.describe_pending();
            } else if service.is_wanted && observation.unread_pools().next().is_some() {
                plan.pending = Some(format!("the pools of the load balancer {id} are still being read"));
            }
        }
        Ok(plan)
    }

    async fn apply(&mut self, write: Write, leadership: &dyn Leadership) -> Result<Applied, Error> {
        let Some(state) = &mut self.state else { return Ok(Applied::PlanOutdated) };
        let is_discarded = matches!(write.action, Action::Octavia(OctaviaAction::Discard(_)));
        let is_creation = matches!(write.action, Action::Octavia(OctaviaAction::Create(_)));
        let is_to_octavia = matches!(write.action, Action::Octavia(_));
        let error = match state.write(&self.octavia, write.action, leadership).await {
            Ok(()) if is_discarded => {
                return Err(Error::Failed(
                    "Octavia failed to make it, so it was deleted and will be made again".into(),
                ));
            }
            Ok(()) if write.repairs.is_some_and(|repair| !state.note_repair(&self.octavia, repair)) => {
                return Err(Error::Failed("Octavia keeps failing to make it. It was sent once more".into()));
            }
            Ok(()) => return Ok(Applied::Made),
            Err(error) => error,
        };

        let is_conflict = error.failure().is_some_and(|failure| failure.status == Some(StatusCode::CONFLICT));
        let is_rejected = error.failure().is_some_and(Failure::is_rejection);
        // A cleanup goes by fresh reads alone, since another Service may have joined during a backoff.
        if (is_to_octavia && !is_rejected) || state.wanted.is_none() {
            state.as_of = None;
        }
        if is_to_octavia && is_conflict && state.has_become_busy(&self.octavia).await {
            return Ok(Applied::PlanOutdated);
        }
        // Neutron's word for a full quota is a conflict.
        if let Some(id) = write.divisible_as
            && (is_rejected || is_conflict)
        {
            if id == rules::creation_id() {
                self.octavia.histories.edit(&state.uid, |history| history.was_creation_rejected = true);
            }
            state.rejected.insert(id);
            return Ok(Applied::PlanOutdated);
        }
        if is_creation {
            // A provider may lack what the API has. If a creation with one VIP fails too, the second was not the cause.
            let is_unsupported = error.failure().is_some_and(|failure| {
                matches!(failure.status, Some(StatusCode::BAD_REQUEST | StatusCode::NOT_IMPLEMENTED))
            });
            let second = std::mem::take(&mut state.lookups.second_vip_subnet);
            if is_unsupported && second.get().is_some() {
                state.lookups.second_vip_subnet = Reading::Refused("Octavia rejects a second VIP".into());
                return Ok(Applied::PlanOutdated);
            }
        }
        error.into_error().map_or(Ok(Applied::PlanOutdated), Err)
    }

    async fn wait(&mut self) -> Result<(), Error> {
        if let Some(SessionState { observation, pending: Some(pending), .. }) = &mut self.state
            && let Some(LoadBalancer { id, provisioning_status, .. }) = observation.balancer()
        {
            let Octavia { poller, api, .. } = &*self.octavia;
            pending.has_ended = poller.has_left(api, id, provisioning_status, pending.since).await?;
        }
        Ok(())
    }

    async fn describe(&mut self) -> Result<Option<Description>, Error> {
        let Some(state) = &self.state else { return Ok(None) };
        Ok(description::describe(&self.octavia.api, &state.observation).await?)
    }
}

impl SessionState {
    fn facts<'a>(
        &'a self,
        octavia: &'a Octavia,
        service: &'a Service,
        cluster: &'a dyn Cluster,
    ) -> Facts<'a> {
        let Self { observation, lookups, hosts, rejected, .. } = self;
        let capabilities = self.capabilities(octavia);
        Facts {
            service,
            cluster,
            config: &octavia.config,
            observation,
            lookups,
            hosts,
            rejected,
            capabilities,
            now: Timestamp::now().as_second(),
        }
    }

    /// Reads the Service again if it is served in other families than were assumed, and returns whether it is.
    fn choose_families(&mut self, octavia: &Octavia, service: &Service, cluster: &dyn Cluster) -> bool {
        let Some(wanted) = &self.wanted else { return false };
        let families = rules::served_families(self.facts(octavia, service, cluster), wanted);
        let has_changed = families != wanted.families;
        if has_changed {
            self.wanted = Some(Wanted::read_for(service, &octavia.config, families));
        }
        has_changed
    }

    /// Chooses the hosts, and reads what the plan needs to know beside the load balancer.
    async fn look_up(
        &mut self,
        octavia: &Octavia,
        service: &Service,
        cluster: &dyn Cluster,
        deadline: Instant,
    ) {
        let capabilities = self.capabilities(octavia);
        let Self { wanted, observation, lookups, hosts, .. } = self;
        let mut backends = Vec::new();
        if let Some(wanted) = wanted {
            let named_subnet = match &wanted.networks.member_subnet {
                Some(id) => Some(lookups.read_subnet(&octavia.api, deadline, id).await),
                None => None,
            };
            let chooser = HostChooser { service, wanted, observation, named_subnet, last_hosts: hosts };
            let (chosen, nodes) = chooser.choose(cluster);
            *hosts = octavia.host_lists.share(chosen);
            backends = nodes;
        }
        let context = LookupContext {
            octavia,
            service,
            observation,
            backends: &backends,
            hosts,
            deadline,
            capabilities,
        };
        context.fill(lookups, wanted.as_ref(), cluster.backends().len()).await;
    }
}
