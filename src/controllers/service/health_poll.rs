//! Asks the cloud whose load balancers have gone down or come back, so that this need not wait for a refresh.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use super::context::Context;
use crate::{cloud::GuardedLoadBalancers, logging::ThrottledLog};

const PERIOD: Duration = Duration::from_secs(30);

pub async fn follow(context: &Context) -> Infallible {
    let mut failure_log = ThrottledLog::default();
    loop {
        sleep(PERIOD).await;
        if context.cache.services().is_empty() {
            continue;
        }
        let provider = context.shared.cloud.current();
        let Some(load_balancers) = provider.as_deref().and_then(GuardedLoadBalancers::of) else { continue };
        match load_balancers.changed_services().await {
            Ok(uids) => {
                failure_log.end("the health of the load balancers can be polled");
                context.cache.note_changed_in_cloud(&uids);
            }
            Err(error) => failure_log.report("cannot poll the health of the load balancers", &error),
        }
    }
}
