//! The calls into a provider's load balancers.

use std::{collections::HashSet, sync::Arc, time::Duration};

use ccm_provider::{
    Provider,
    load_balancer::{
        Applied, BoxedSession, BoxedWrite, Claim, Cluster, Description, Error, Inventory, LoadBalancers,
        Plan, Service,
    },
};
use tokio::time::{Instant, sleep_until};

use super::call::{catch, guard, guard_write};
use crate::kubernetes::client::Fence;

/// The least time that a wait takes, so that a provider whose wait returns at once cannot make the controller spin.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);

pub struct GuardedLoadBalancers(Arc<dyn LoadBalancers>);

pub struct GuardedSession(BoxedSession);

impl GuardedLoadBalancers {
    /// The provider's load balancers, unless it or its config offers none.
    pub fn of(provider: &dyn Provider) -> Option<Self> {
        provider.load_balancers().map(Self)
    }

    pub fn claim(&self, service: &Service) -> Result<Claim, Error> {
        catch(|| self.0.claim(service)).map_err(Error::Failed)
    }

    pub fn open(&self) -> Result<GuardedSession, Error> {
        catch(|| self.0.clone().open()).map(GuardedSession).map_err(Error::Failed)
    }

    pub async fn inventory(&self, services: &[Arc<Service>]) -> Result<Inventory, Error> {
        guard(async { self.0.inventory(services).await }).await.map_err(Error::Failed)?
    }

    pub async fn changed_services(&self) -> Result<HashSet<String>, Error> {
        guard(async { self.0.changed_services().await }).await.map_err(Error::Failed)?
    }
}

impl GuardedSession {
    pub async fn plan(
        &mut self,
        service: &Service,
        cluster: &dyn Cluster,
    ) -> Result<Plan<BoxedWrite>, Error> {
        let plan = guard(async { self.0.plan(service, cluster).await }).await.map_err(Error::Failed)??;
        if !plan.changes.is_empty() && plan.ready_changes().is_empty() {
            return Err(Error::Failed("the provider's changes all wait for each other".into()));
        }
        Ok(plan)
    }

    /// Makes one write. The outer error is a call that was cut short, after which the session cannot be trusted.
    pub async fn apply(
        &mut self,
        write: BoxedWrite,
        fence: &Fence,
    ) -> Result<Result<Applied, Error>, String> {
        guard_write(fence, async { self.0.apply(write, fence).await }).await
    }

    pub async fn describe(&mut self) -> Result<Option<Description>, Error> {
        guard(async { self.0.describe().await }).await.map_err(Error::Failed)?
    }

    pub async fn wait(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        guard(async { self.0.wait().await }).await.map_err(Error::Failed)??;
        sleep_until(started + SHORTEST_WAIT).await;
        Ok(())
    }
}
