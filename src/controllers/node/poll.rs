//! Asks the cloud what has changed, and has those nodes looked up at once. No write rests on the poll alone.

use std::{convert::Infallible, time::Duration};

use ccm_provider::Backoff;
use tokio::time::{Instant, sleep, sleep_until};

use super::context::Context;
use crate::{kubernetes::follow::Cache, logging::ThrottledLog};

const LONGEST_PAUSE: Duration = Duration::from_secs(120);

pub async fn run(context: &Context, period: Duration) -> Infallible {
    let nodes = &context.shared.nodes;
    let mut backoff = Backoff::new(period.saturating_mul(2), LONGEST_PAUSE.max(period));
    let mut failure_log = ThrottledLog::default();
    loop {
        let started = Instant::now();
        let provider = context.provider.borrow().clone();
        if provider.is_throttled() {
            sleep(backoff.next_delay()).await;
            continue;
        }
        match provider.changed_instances().await {
            Ok(instance_ids) => {
                backoff.reset();
                failure_log.end_if_quiet("the poll for changes works again");
                context.changed_nodes.clear_if_more_than(nodes.len());
                for node in instance_ids.iter().flat_map(|instance_id| nodes.holders(instance_id)) {
                    context.changed_nodes.add(&node);
                    nodes.wake_watchers_of(&node.name);
                }
            }
            Err(cause) => {
                context.metrics.poll_failures.inc();
                failure_log.report("cannot poll for changes, so a dead machine is noticed later", &cause);
                sleep(backoff.next_delay()).await;
            }
        }
        sleep_until(started + period).await;
    }
}
