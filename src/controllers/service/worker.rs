//! One Service's turns. Each makes at most one change to the cloud, so the next starts from the newest
//! Service and the newest nodes.

use std::{sync::Arc, time::Duration};

use ccm_provider::{
    Backoff,
    load_balancer::{Claim, Error, LoadBalancers, Plan, Service, Session},
};
use k8s_openapi::api::core::v1;
use tokio::time::Instant;

use super::{
    ServiceObject,
    backends::View,
    context::Context,
    progress::Progress,
    rules::{self, Edit},
};
use crate::{
    cloud::guard,
    kubernetes::{
        client::{ApiError, Collection},
        events::Reason,
        follow::is_older,
    },
    text::printable,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A creation that got no answer has ended by then, one way or the other.
const UNCONFIRMED_PAUSE: Duration = Duration::from_secs(60);
/// The watch brings the newer Service sooner than this, unless it lags.
const CONFLICT_PAUSE: Duration = Duration::from_secs(1);

pub struct Worker {
    /// The newest version, from the watch or from the reply to a write.
    object: Arc<ServiceObject>,
    open: Option<OpenSession>,
    backoff: Backoff,
    /// After a failure. A change of the Service or the config ends this wait, and one of the nodes does not.
    retry_at: Option<Instant>,
    /// After a creation that got no answer. Nothing ends this wait.
    held_until: Option<Instant>,
    provider: Option<Arc<dyn ccm_provider::Provider>>,
    progress: Progress,
    last_dry_run: Vec<String>,
}

struct OpenSession {
    session: Box<dyn Session>,
    expires: Instant,
}

/// Why a turn ended early.
enum Interruption {
    Cloud(Error),
    Api(ApiError),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Cloud(error)
    }
}

impl Worker {
    pub fn new(object: Arc<ServiceObject>) -> Self {
        Self {
            progress: Progress::new(object.as_subject()),
            object,
            open: None,
            backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            retry_at: None,
            held_until: None,
            provider: None,
            last_dry_run: Vec::new(),
        }
    }

    /// Returns how soon the next turn is due, if one is due before the next change.
    pub async fn take_turn(&mut self, watched: Arc<ServiceObject>, context: &Context) -> Option<Duration> {
        self.take_in(watched, context);
        let service = self.object.service.clone()?;
        let Some(load_balancers) = self.provider.as_ref()?.load_balancers() else {
            self.progress.leave(context);
            return None;
        };
        let resume_at = self.retry_at.max(self.held_until).filter(|&time| time > Instant::now());
        if let Some(time) = resume_at {
            return Some(time - Instant::now());
        }

        let outcome = match load_balancers.claim(&service) {
            Claim::Ours => self.serve(&service, load_balancers, context).await.map(Some),
            Claim::ServedBy(other) => self.release(&service, other, context).await.map(|()| None),
            _ => {
                self.progress.leave(context);
                Ok(None)
            }
        };
        outcome.unwrap_or_else(|interruption| self.recover(&service, interruption, context))
    }

    /// What was read is dropped when the Service or the provider changes.
    fn take_in(&mut self, watched: Arc<ServiceObject>, context: &Context) {
        let mut has_changed = false;
        if !is_older(watched.resource_version(), self.object.resource_version()) {
            has_changed = watched.service != self.object.service;
            self.object = watched;
        }
        let provider = context.shared.cloud.current();
        has_changed |=
            !provider.as_ref().zip(self.provider.as_ref()).is_some_and(|(new, old)| Arc::ptr_eq(new, old));
        self.provider = provider;
        if has_changed {
            (self.open, self.retry_at) = (None, None);
        }
    }

    async fn serve(
        &mut self,
        service: &Service,
        load_balancers: Arc<dyn LoadBalancers>,
        context: &Context,
    ) -> Result<Duration, Interruption> {
        let permit = context.permits.acquire().await;
        let mut open =
            self.open.take().filter(|open| Instant::now() < open.expires).unwrap_or_else(|| OpenSession {
                session: load_balancers.open(),
                // The jitter spreads the refreshes of Services that were first read together.
                expires: Instant::now() + context.refresh.mul_f64(0.9 - fastrand::f64() * 0.3),
            });
        let backends = context.backends.borrow().clone();
        let view = View { backends: &backends, services: &|| context.services() };
        let plan = match guarded(open.session.plan(service, &view)).await {
            Ok(plan) => plan,
            Err(refusal @ Error::Refused(_)) => {
                // The cure may be in the cloud, where no watch sees it.
                self.progress.failed(service, &refusal, context);
                open.expires = open.expires.min(Instant::now() + LONGEST_RETRY);
                return Ok(self.rest(open));
            }
            Err(error) => return Err(error.into()),
        };

        let edit = rules::edit(service, &plan);
        if context.shared.dry_run {
            self.log_dry_run(service, &edit, &plan);
            return Ok(self.rest(open));
        }
        if !plan.is_settled() || edit.finalizer.is_some() {
            self.progress.begin(service, context);
        }
        self.write(&edit, context).await?;

        if let Some(what) = &plan.pending {
            drop((permit, backends));
            self.progress.waiting(service, what, context);
            guarded(open.session.wait()).await?;
            // Nothing can drift while the cloud is busy, and a new session would not know how long it has been.
            open.expires = open.expires.max(Instant::now() + Duration::from_secs(1));
        } else if let Some(change) = plan.changes.first() {
            self.progress.check_repeats(change)?;
            let _pass = context.fence.pass().await.ok_or(Interruption::Api(ApiError::NotLeader))?;
            if guarded(open.session.apply(&context.fence))
                .await
                .map_err(|error| while_trying(change, error))?
            {
                self.progress.made(service, change, context);
            }
        } else {
            self.backoff.reset();
            self.progress.settled(service, &plan, context);
            return Ok(self.rest(open));
        }
        self.open = Some(open);
        Ok(Duration::ZERO)
    }

    /// Keeps the session, and returns the time until it expires.
    fn rest(&mut self, open: OpenSession) -> Duration {
        self.open.insert(open).expires.saturating_duration_since(Instant::now())
    }

    async fn release(
        &mut self,
        service: &Service,
        other: &str,
        context: &Context,
    ) -> Result<(), Interruption> {
        self.progress.leave(context);
        let edit = rules::release(service);
        if context.shared.dry_run {
            self.log_dry_run(service, &edit, &Plan::default());
        } else if edit != Edit::default() {
            self.write(&edit, context).await?;
            let message = format!("Removed the Go controller's finalizer, since {other} serves this Service");
            self.progress.record(Reason::ReleasedLoadBalancer, &message, context);
        }
        Ok(())
    }

    /// A Service gets its finalizer before its address, and loses them in the other order.
    async fn write(&mut self, edit: &Edit, context: &Context) -> Result<(), Interruption> {
        let is_last = edit.finalizer == Some(false);
        for is_status in [is_last, !is_last] {
            let metadata = &self.object.metadata;
            let services = Collection::of::<v1::Service>(metadata.namespace.as_deref());
            let name = metadata.name.as_deref().unwrap_or_default();
            let call = if is_status {
                edit.status_patch(&self.object).map(|patch| services.patch_status(name, &patch))
            } else {
                edit.metadata_patch(&self.object).map(|patch| services.patch(name, &patch))
            };
            if let Some(call) = call {
                let written = context.shared.api.write(&call, &context.fence, None).await;
                self.object = Arc::new(written.map_err(Interruption::Api)?);
            }
        }
        Ok(())
    }

    /// The session is gone by now, so a write whose reply was lost is followed by a read.
    fn recover(
        &mut self,
        service: &Service,
        interruption: Interruption,
        context: &Context,
    ) -> Option<Duration> {
        let error = match interruption {
            Interruption::Api(error) if error.is_not_found() => return None,
            Interruption::Api(error) if error.is_conflict() || matches!(error, ApiError::NotLeader) => {
                self.retry_at = Some(Instant::now() + CONFLICT_PAUSE);
                return Some(CONFLICT_PAUSE);
            }
            Interruption::Api(error) => Error::Failed(format!("cannot write to the Service: {error}")),
            Interruption::Cloud(error) => error,
        };
        if matches!(error, Error::Unconfirmed(_)) {
            self.held_until = Some(Instant::now() + UNCONFIRMED_PAUSE);
        }
        self.progress.failed(service, &error, context);
        let pause = self.backoff.next_delay();
        self.retry_at = Some(Instant::now() + pause);
        Some(pause)
    }

    fn log_dry_run(&mut self, service: &Service, edit: &Edit, plan: &Plan) {
        let changes = [edit.describe(), plan.changes.clone()].concat();
        if changes != self.last_dry_run && !changes.is_empty() {
            tracing::info!(%service, "dry run: would {}", printable(&changes.join("; ")));
        }
        self.last_dry_run = changes;
    }
}

pub async fn guarded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    guard(call).await.map_err(Error::Failed)?
}

fn while_trying(change: &str, error: Error) -> Error {
    let message = format!("cannot {change}: {error}");
    if matches!(error, Error::Unconfirmed(_)) { Error::Unconfirmed(message) } else { Error::Failed(message) }
}
