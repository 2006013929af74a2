//! The checks for a provider that has [`Provider::changed_instances`].

use std::sync::Arc;

use ccm_provider::Provider;

use crate::{Cloud, Machine};

/// Runs every check. The cloud may give the same provider each time, or a new one as after a changed config.
pub async fn run(cloud: &mut dyn Cloud) {
    let stopped = cloud.launch([10, 0, 0, 1].into()).await;
    let terminated = cloud.launch([10, 0, 0, 2].into()).await;
    assert!(poll(cloud).await.1.len() <= 2, "an instance is named twice");

    cloud.stop(&stopped).await;
    expect_once(cloud, &stopped).await;
    cloud.terminate(&terminated).await;
    expect_once(cloud, &terminated).await;

    cloud.break_down().await;
    let outcome = cloud.provider().await.changed_instances().await;
    assert!(outcome.is_err(), "a failure passes for {outcome:?}");
}

async fn poll(cloud: &mut dyn Cloud) -> (Arc<dyn Provider>, Vec<String>) {
    let provider = cloud.provider().await;
    let outcome = provider.changed_instances().await;
    (provider, outcome.unwrap_or_else(|cause| panic!("the poll failed: {cause}")))
}

/// Expects the poll to name this machine once. One that is named at every poll would be looked up at every poll.
async fn expect_once(cloud: &mut dyn Cloud, machine: &Machine) {
    let (provider, named) = poll(cloud).await;
    let id = provider.instance_id(&machine.provider_id);
    assert!(id.is_some_and(|id| named.contains(&id)), "{machine:?} is not among {named:?}");
    assert_eq!(provider.changed_instances().await, Ok(Vec::new()), "nothing has changed since");
}
