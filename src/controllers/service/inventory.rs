//! Asks the cloud whose its load balancers are, since a user can edit away every sign of one on a Service.

use std::convert::Infallible;

use tokio::time::timeout;

use super::{attempts::LONGEST_RETRY, context::Context};
use crate::{cloud::GuardedLoadBalancers, logging::ThrottledLog};

/// Takes an inventory at the start of a term, with each new config, and once in each refresh period.
pub async fn follow(context: &Context) -> Infallible {
    context.cache.synced().await;
    let mut rebuilt = context.shared.cloud.provider.subscribe();
    let mut failure_log = ThrottledLog::default();
    loop {
        let provider = rebuilt.borrow_and_update().clone();
        let mut pause = context.refresh;
        if let Some(load_balancers) = provider.as_deref().and_then(GuardedLoadBalancers::of) {
            match load_balancers.inventory(&context.cache.all_services()).await {
                Ok(inventory) => {
                    failure_log.end("the load balancers in the cloud can be listed");
                    context.cache.note_in_the_cloud(&inventory.service_uids);
                    context.metrics.set_orphans(inventory.orphans.len());
                }
                Err(error) => {
                    failure_log.report("cannot list the load balancers in the cloud", &error);
                    pause = pause.min(LONGEST_RETRY);
                }
            }
        }
        let _ = timeout(pause, rebuilt.changed()).await;
    }
}
