//! The EC2 calls about instances, within EC2's limits, with paging and a shared backoff.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_sdk_ec2::{
    Client,
    config::{
        ConfigBag, Intercept, RuntimeComponents, http::HttpResponse,
        interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
    operation::describe_instances::builders::DescribeInstancesFluentBuilder,
    types::{Filter, Instance},
};
use ccm_provider::Cooldown;
use tokio::time::{Instant, sleep};

use crate::{
    failure::{Failure, Kind, status_of},
    machine::Machine,
    metrics::{INSTANCES, Metrics, Operation, TOPOLOGY, ZONES},
};

pub const MOST_FILTER_VALUES: usize = 200;
pub const MOST_TOPOLOGY_IDS: usize = 100;
const MOST_PAGES: usize = 100;
const MOST_INSTANCES: usize = 10_000;
const TRIES_WHEN_THROTTLED: usize = 4;
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(250);

/// The tokens of one list, which must end.
#[derive(Default)]
pub struct Paging {
    pub token: Option<String>,
    seen: HashSet<String>,
}

impl Paging {
    /// Whether there is another page.
    pub fn advance(
        &mut self,
        operation: Operation,
        token: Option<String>,
        instances: usize,
    ) -> Result<bool, Failure> {
        let Some(token) = token.filter(|token| !token.is_empty()) else { return Ok(false) };
        if !self.seen.insert(token.clone()) {
            return Err(Failure::new(format!("{} gave the same page token twice", operation.0)));
        }
        if self.seen.len() >= MOST_PAGES || instances >= MOST_INSTANCES {
            let limit = format!("{MOST_PAGES} pages or {MOST_INSTANCES} instances");
            return Err(Failure::new(format!("{} did not end within the limit of {limit}", operation.0)));
        }
        self.token = Some(token);
        Ok(true)
    }
}

pub struct Ec2 {
    pub client: Client,
    cooldown: Cooldown,
    /// Whether the cloud knows `IncludeManagedResources`, which an EC2-compatible one may not.
    knows_managed_resources: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Ec2 {
    pub fn new(client: Client, metrics: Arc<Metrics>) -> Self {
        let client = Client::from_conf(client.config().to_builder().interceptor(WholeReply).build());
        Self { client, cooldown: Cooldown::default(), knows_managed_resources: true.into(), metrics }
    }

    /// Every instance that has one of these values, or a failure: a list that broke off proves nothing.
    ///
    /// IDs go through a filter too. As `InstanceId`, one unknown ID would fail the whole call.
    pub async fn instances(&self, filter: &str, values: &[&str]) -> Result<Vec<Machine>, Failure> {
        let filter = Filter::builder().name(filter).set_values(Some(owned(values))).build();
        let request = self.client.describe_instances().filters(filter).max_results(1000);
        if self.knows_managed_resources.load(Ordering::Relaxed) {
            // An account can hide the instances that a service manages, which would pass for an absence.
            match self.all_pages(request.clone().include_managed_resources(true)).await {
                Err(failure) if failure.is_unknown_parameter() => {
                    self.knows_managed_resources.store(false, Ordering::Relaxed)
                }
                listed => return listed,
            }
        }
        self.all_pages(request).await
    }

    /// Fetches instances by ID, for when a zone is disrupted. EC2 then fails every call but those that name only
    /// instances elsewhere.
    pub async fn instances_by_id(&self, ids: &[&str]) -> Result<Vec<Machine>, Failure> {
        self.all_pages(self.client.describe_instances().set_instance_ids(Some(owned(ids)))).await
    }

    /// The IDs and states on the first page of a list. It is tried once, since it will soon be asked for again.
    pub async fn first_states(&self, filters: Vec<Filter>) -> Result<HashSet<(String, String)>, Failure> {
        let request = self.client.describe_instances().set_filters(Some(filters)).max_results(1000);
        let page = self.call(INSTANCES, request.send()).await?;
        let instances = page.reservations().iter().flat_map(|reservation| reservation.instances());
        let id_and_state = |instance: &Instance| {
            Some((instance.instance_id()?.to_owned(), instance.state()?.name()?.as_str().to_owned()))
        };
        Ok(instances.filter_map(id_and_state).collect())
    }

    pub fn is_throttled(&self) -> bool {
        self.cooldown.is_recent()
    }

    async fn all_pages(&self, request: DescribeInstancesFluentBuilder) -> Result<Vec<Machine>, Failure> {
        let mut machines = Vec::new();
        let mut paging = Paging::default();
        loop {
            let page = self
                .call_with_retries(|| request.clone().set_next_token(paging.token.clone()).send())
                .await?;
            let Some(reservations) = page.reservations else {
                return Err(Failure::new("DescribeInstances answered without a list".into()));
            };
            machines.extend(
                reservations.into_iter().flat_map(|r| r.instances.unwrap_or_default()).map(Machine::from),
            );
            if !paging.advance(INSTANCES, page.next_token, machines.len())? {
                return Ok(machines);
            }
        }
    }

    /// Zone IDs, by zone name.
    pub async fn zone_ids(&self) -> Result<HashMap<String, String>, Failure> {
        let reply = self.call(ZONES, self.client.describe_availability_zones().send()).await?;
        Ok(reply
            .availability_zones
            .into_iter()
            .flatten()
            .filter_map(|zone| zone.zone_name.zip(zone.zone_id))
            .collect())
    }

    /// Network nodes from the top layer down, by instance ID.
    pub async fn topology(&self, ids: &[&str]) -> Result<HashMap<String, Vec<String>>, Failure> {
        let request = self.client.describe_instance_topology().set_instance_ids(Some(owned(ids)));
        let mut layers = HashMap::new();
        let mut paging = Paging::default();
        loop {
            let page =
                self.call(TOPOLOGY, request.clone().set_next_token(paging.token.clone()).send()).await?;
            layers.extend(
                page.instances.into_iter().flatten().filter_map(|i| i.instance_id.zip(i.network_nodes)),
            );
            if !paging.advance(TOPOLOGY, page.next_token, layers.len())? {
                return Ok(layers);
            }
        }
    }

    /// Makes a DescribeInstances call, with retries. The other calls are optional, and their faults must not slow
    /// this one.
    async fn call_with_retries<T, E, F>(&self, send: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + Error + 'static,
    {
        let mut tries = 0;
        let mut has_had_an_error = false;
        loop {
            self.cooldown.wait().await;
            let failure = match self.call(INSTANCES, send()).await {
                Err(failure) => failure,
                reply => {
                    self.cooldown.recover();
                    return reply;
                }
            };
            tries += 1;
            match failure.kind {
                Kind::Throttled => self.cooldown.slow_down(None),
                // One zone can cause this, so it slows no other call.
                Kind::Transient if !has_had_an_error => {
                    has_had_an_error = true;
                    sleep(PAUSE_AFTER_AN_ERROR).await;
                }
                _ => return Err(failure),
            }
            if tries >= TRIES_WHEN_THROTTLED {
                return Err(failure);
            }
        }
    }

    pub async fn call<T, E>(
        &self,
        operation: Operation,
        sending: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let started = Instant::now();
        match Box::pin(sending).await {
            Ok(reply) => {
                self.metrics.count_success(operation, started.elapsed());
                Ok(reply)
            }
            Err(error) => {
                let failure = Failure::of(operation, &error);
                self.metrics.count_failure(operation, status_of(&error), failure.kind == Kind::Throttled);
                Err(failure)
            }
        }
    }
}

/// Fails a reply that is cut short. The SDK reads such XML as a shorter list, which would pass for an absence.
#[derive(Debug)]
struct WholeReply;

impl Intercept for WholeReply {
    fn name(&self) -> &'static str {
        "WholeReply"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        let is_whole =
            response.body().bytes().is_some_and(|body| body.trim_ascii_end().ends_with(b"Response>"));
        if is_whole || !response.status().is_success() {
            Ok(())
        } else {
            Err("the reply is cut short".into())
        }
    }
}

fn owned(values: &[&str]) -> Vec<String> {
    values.iter().map(|&value| value.to_owned()).collect()
}
