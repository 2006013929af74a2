//! The work on one Service's load balancer.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Applied, Backend, Description, Error, Plan, Service};
use crate::Leadership;

const POLL_PERIOD: Duration = Duration::from_secs(2);

/// The work on one Service's load balancer.
///
/// A session may remember what it has read, and must then read again what a write has touched, whether or not
/// the write succeeded. The Service changes only as the session's own plans say. The controller opens a new
/// session when anybody else edits it, when a read fails, and at each refresh, which is how drift is found.
#[async_trait]
pub trait Session: Send {
    /// All that [`apply`](Self::apply) needs to know of a change.
    type Write: Send + Sync + 'static;

    /// Says what should change, and writes nothing. For a Service that is not [wanted](Service::is_wanted),
    /// a [settled](Plan::is_settled) plan means that nothing of its own is left in the cloud.
    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan<Self::Write>, Error>;

    /// Makes one change of the last plan, with a write that is never repeated. A new plan follows.
    async fn apply(&mut self, write: Self::Write, leadership: &dyn Leadership) -> Result<Applied, Error>;

    /// Returns when what the last plan called [pending](Plan::pending) may have ended, and within 30 s. The
    /// future may be dropped. The default waits for 2 s.
    async fn wait(&mut self) -> Result<(), Error> {
        tokio::time::sleep(POLL_PERIOD).await;
        Ok(())
    }

    /// The load balancer that the last plan found, if any, for `explain`.
    async fn describe(&mut self) -> Result<Option<Description>, Error> {
        Ok(None)
    }
}

/// What a plan may depend on, beside its Service.
pub trait Cluster: Send + Sync {
    /// The nodes that may get traffic, by name.
    fn backends(&self) -> &[Backend];

    /// The nodes that run, and should get no new connection: those that are being removed, and those with the label
    /// that kubeadm gives control planes. A node whose machine is off is in neither list.
    fn excluded_nodes(&self) -> &[Backend];

    /// Every Service that wants a load balancer or may still have one.
    fn services(&self) -> Vec<Arc<Service>>;
}

/// A session of any provider. [`boxed`] makes one.
pub type BoxedSession = Box<dyn Session<Write = BoxedWrite>>;

/// A write of any provider.
#[derive(Debug)]
pub struct BoxedWrite(Box<dyn Any + Send + Sync>);

/// Hides the type of a session's writes, so that one controller can drive every provider.
pub fn boxed(session: impl Session + 'static) -> BoxedSession {
    Box::new(WithBoxedWrites(session))
}

struct WithBoxedWrites<S>(S);

#[async_trait]
impl<S: Session> Session for WithBoxedWrites<S> {
    type Write = BoxedWrite;

    async fn plan(&mut self, service: &Service, cluster: &dyn Cluster) -> Result<Plan<BoxedWrite>, Error> {
        let plan = self.0.plan(service, cluster).await?;
        Ok(plan.map_writes(|write| BoxedWrite(Box::new(write))))
    }

    async fn apply(&mut self, write: BoxedWrite, leadership: &dyn Leadership) -> Result<Applied, Error> {
        let write =
            write.0.downcast().map_err(|_| Error::Failed("the write is another provider's".into()))?;
        self.0.apply(*write, leadership).await
    }

    async fn wait(&mut self) -> Result<(), Error> {
        self.0.wait().await
    }

    async fn describe(&mut self) -> Result<Option<Description>, Error> {
        self.0.describe().await
    }
}
