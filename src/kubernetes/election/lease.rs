//! One candidate's reads and compare-and-swap writes of the Lease.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::Client;
use tokio::time::Instant;

use crate::kubernetes::client::{ApiError, Call, Collection, WriteFailures};

#[derive(Clone, Debug)]
pub struct ElectionOptions {
    pub name: String,
    pub namespace: String,
    /// How long others wait for a holder that has stopped renewing.
    pub lease_duration: Duration,
    /// How long the holder goes on working without a renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl ElectionOptions {
    pub fn leases(&self) -> Collection {
        Collection::of::<Lease>(Some(&self.namespace))
    }
}

pub struct LeaseCandidate {
    pub client: Client,
    pub write_failures: WriteFailures,
    pub options: ElectionOptions,
    pub identity: String,
    /// The record, and when it was first seen as it is. Expiry counts from then, on our own
    /// monotonic clock, because the holder's clock may be anywhere.
    pub observed: Option<(LeaseSpec, Instant)>,
    /// Since when the Lease could have been taken.
    pub free_since: Option<Instant>,
}

pub enum Attempt {
    /// The Lease is ours from `since`, which is before the write was sent.
    Held {
        since: Instant,
        lease_uid: String,
    },
    Taken {
        holder: String,
        expiry: Instant,
    },
}

impl LeaseCandidate {
    /// Takes the Lease, unless another holds it or it has been free for less than `head_start`.
    pub async fn acquire(&mut self, head_start: Duration) -> Result<Attempt, ApiError> {
        let existing = self.observe().await?;
        if let Some((spec, seen)) = &self.observed
            && let Some(holder) =
                spec.holder_identity.clone().filter(|h| !h.is_empty() && *h != self.identity)
        {
            let seconds = spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0);
            let expiry = *seen + Duration::from_secs(seconds);
            if Instant::now() < expiry {
                self.free_since = None;
                return Ok(Attempt::Taken { holder, expiry });
            }
        }
        let may_take_at = *self.free_since.get_or_insert_with(Instant::now) + head_start;
        if Instant::now() < may_take_at {
            return Ok(Attempt::Taken { holder: String::new(), expiry: may_take_at });
        }
        self.free_since = None;
        self.write(existing).await
    }

    /// Renews the Lease, unless it has stopped naming us. Another may have led meanwhile, even if it is free now.
    pub async fn renew(&mut self) -> Result<Attempt, ApiError> {
        let existing = self.observe().await?;
        let holder =
            self.observed.as_ref().and_then(|(spec, _)| spec.holder_identity.clone()).unwrap_or_default();
        if holder != self.identity {
            return Ok(Attempt::Taken { holder, expiry: Instant::now() });
        }
        self.write(existing).await
    }

    async fn observe(&mut self) -> Result<Option<Lease>, ApiError> {
        let existing = self.read().await?;
        // Deleting the Lease does not stop its holder, so the last record seen stays in force.
        if let Some(spec) = existing.as_ref().map(|lease| lease.spec.clone().unwrap_or_default())
            && self.observed.as_ref().is_none_or(|(observed, _)| *observed != spec)
        {
            self.observed = Some((spec, Instant::now()));
        }
        Ok(existing)
    }

    async fn write(&mut self, existing: Option<Lease>) -> Result<Attempt, ApiError> {
        let since = Instant::now();
        let is_new = existing.is_none();
        let mut lease = existing.unwrap_or_default();
        lease.metadata.name = Some(self.options.name.clone());
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions =
                Some(if is_new { 0 } else { spec.lease_transitions.unwrap_or(0).saturating_add(1) });
        }
        spec.renew_time = now;
        // Rounded up, or others would count the Lease as expired before we do.
        spec.lease_duration_seconds = Some(self.options.lease_duration.as_secs_f64().ceil() as i32);
        let leases = self.options.leases();
        let call = if is_new { leases.create(&lease) } else { leases.replace(&self.options.name, &lease) };
        let written = self.send(&call).await?;
        self.observed = written.spec.map(|spec| (spec, since));
        Ok(Attempt::Held { since, lease_uid: written.metadata.uid.unwrap_or_default() })
    }

    /// Empties the holder, if that is us. Returns whether it was.
    pub async fn release(&self) -> Result<bool, ApiError> {
        let Some(mut lease) = self.read().await? else { return Ok(false) };
        let Some(spec) =
            lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
        else {
            return Ok(false);
        };
        spec.holder_identity = Some(String::new());
        spec.lease_duration_seconds = Some(1);
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        let call = self.options.leases().replace(&self.options.name, &lease);
        self.send(&call).await.map(|_| true)
    }

    async fn send(&self, write: &Call) -> Result<Lease, ApiError> {
        let reply = write.send(&self.client, self.request_deadline()).await;
        reply.inspect_err(|error| self.write_failures.count(write, error))
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        self.options.leases().get(&self.options.name).find(&self.client, self.request_deadline()).await
    }

    /// The deadline of one request, which must leave time for another if it hangs.
    fn request_deadline(&self) -> Duration {
        (self.options.renew_deadline / 2).clamp(Duration::from_secs(1), Duration::from_secs(5))
    }
}
