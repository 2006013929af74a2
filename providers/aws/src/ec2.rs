//! The three EC2 calls, within EC2's limits, with paging and a shared backoff.

use std::{
    collections::HashMap,
    error::Error,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    Client,
    config::{
        ConfigBag, Intercept, RuntimeComponents, http::HttpResponse,
        interceptors::AfterDeserializationInterceptorContextRef,
    },
    error::{BoxError, ProvideErrorMetadata, SdkError},
    operation::describe_instances::builders::DescribeInstancesFluentBuilder,
    types::Filter,
};
use ccm_provider::{Cooldown, error_chain};
use tokio::time::Instant;

use crate::{
    connect::HOP_LIMIT_ADVICE,
    machine::Machine,
    metrics::{Metrics, Operation},
};

pub const MOST_FILTER_VALUES: usize = 200;
pub const MOST_TOPOLOGY_IDS: usize = 100;
const MOST_PAGES: usize = 100;
const TRIES: usize = 4;

const INSTANCES: Operation = Operation("DescribeInstances", "describe_instance");
const ZONES: Operation = Operation("DescribeAvailabilityZones", "describe_availability_zones");
const TOPOLOGY: Operation = Operation("DescribeInstanceTopology", "describe_instance_topology");

#[derive(Clone, Debug)]
pub struct Failure {
    code: Option<String>,
    message: String,
}

impl Failure {
    /// Whether asking again is pointless until an operator acts.
    pub fn is_lasting(&self) -> bool {
        let lasting = ["UnauthorizedOperation", "AccessDenied", "UnsupportedOperation", "InvalidAction"];
        self.code.as_deref().is_some_and(|code| lasting.contains(&code))
    }

    fn is_unknown_parameter(&self) -> bool {
        self.code.as_deref() == Some("UnknownParameter")
    }

    fn endless(operation: Operation) -> Self {
        Self { code: None, message: format!("{} did not end within {MOST_PAGES} pages", operation.0) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub struct Ec2 {
    client: Client,
    cooldown: Cooldown,
    /// An EC2-compatible cloud may not know `IncludeManagedResources`.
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

    async fn all_pages(&self, request: DescribeInstancesFluentBuilder) -> Result<Vec<Machine>, Failure> {
        let (mut machines, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = self.call(INSTANCES, || request.clone().set_next_token(token.clone()).send()).await?;
            let Some(reservations) = page.reservations else {
                return Err(Failure {
                    code: None,
                    message: "DescribeInstances answered without a list".into(),
                });
            };
            machines.extend(
                reservations.into_iter().flat_map(|r| r.instances.unwrap_or_default()).map(Machine::from),
            );
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(machines);
            }
        }
        Err(Failure::endless(INSTANCES))
    }

    /// Zone IDs, by zone name.
    pub async fn zone_ids(&self) -> Result<HashMap<String, String>, Failure> {
        let reply = self.call(ZONES, || self.client.describe_availability_zones().send()).await?;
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
        let (mut layers, mut token) = (HashMap::new(), None);
        for _ in 0..MOST_PAGES {
            let page = self.call(TOPOLOGY, || request.clone().set_next_token(token.clone()).send()).await?;
            layers.extend(
                page.instances.into_iter().flatten().filter_map(|i| i.instance_id.zip(i.network_nodes)),
            );
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(layers);
            }
        }
        Err(Failure::endless(TOPOLOGY))
    }

    async fn call<T, E, F>(&self, operation: Operation, send: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + Error + 'static,
    {
        let mut tries = 0;
        loop {
            self.cooldown.wait().await;
            let started = Instant::now();
            let error = match Box::pin(send()).await {
                Ok(reply) => {
                    self.metrics.count_success(operation, started.elapsed());
                    self.cooldown.recover();
                    return Ok(reply);
                }
                Err(error) => error,
            };
            let status = error.raw_response().map(|response| response.status().as_u16());
            let is_throttled =
                status == Some(429) || matches!(error.code(), Some("RequestLimitExceeded" | "Throttling"));
            self.metrics.count_failure(operation, status, is_throttled);
            // The label calls are optional, and their faults must not slow the one that matters.
            let is_transient = operation == INSTANCES
                && (status >= Some(500)
                    || matches!(&error, SdkError::DispatchFailure(failure) if failure.is_io()));
            if is_throttled || is_transient {
                self.cooldown.slow_down(None);
                tries += 1;
                if tries < TRIES {
                    continue;
                }
            }
            let cause = match (error.code(), status) {
                (Some(code), _) => {
                    format!("{code}: {}", without_encoded_part(error.message().unwrap_or_default()))
                }
                (None, Some(status)) => format!("HTTP {status}, and not a whole reply from EC2"),
                (None, None) if lacks_credentials(&error) => {
                    format!("{}. {HOP_LIMIT_ADVICE}", error_chain(&error))
                }
                (None, None) => error_chain(&error),
            };
            return Err(Failure {
                code: error.code().map(str::to_owned),
                message: format!("{}: {cause}", operation.0),
            });
        }
    }
}

/// The SDK reads XML that stops short as a shorter list, which would pass for an absence.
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

fn lacks_credentials(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&cause| cause.source());
    causes.any(|cause| matches!(cause.downcast_ref(), Some(CredentialsError::CredentialsNotLoaded(_))))
}

fn owned(values: &[&str]) -> Vec<String> {
    values.iter().map(|&value| value.to_owned()).collect()
}

/// A denial ends in a long blob that differs each time.
fn without_encoded_part(message: &str) -> &str {
    message.split(" Encoded authorization failure message").next().unwrap_or(message)
}
