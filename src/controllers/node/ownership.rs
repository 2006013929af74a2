//! Settings that fit none of the nodes. A controller with those has nothing to do, and would look healthy.

use std::sync::Arc;

use ccm_provider::{Detail, Provider};

use super::rules::{Policy, exclusion, staleness::query};
use crate::{kubernetes::nodes::Node, text::printable};

/// A message for when there are nodes and none is ours, with an example and the place that the provider looks in.
pub async fn why_none_is_managed(
    nodes: &[Arc<Node>],
    policy: &Policy,
    provider: &dyn Provider,
) -> Option<String> {
    if nodes.iter().any(|node| exclusion(node, policy, provider).is_none()) {
        return None;
    }
    let example = nodes.first()?;
    let scope =
        provider.scope().await.map(|scope| format!(". The controller looks in {}", scope.description));
    Some(format!(
        "No node is this controller's. Node {}, with the providerID {}, is not, since {}{}",
        example.name,
        example.provider_id.as_deref().unwrap_or("unset"),
        exclusion(example, policy, provider)?,
        scope.unwrap_or_default()
    ))
}

pub fn config_warnings(nodes: &[Arc<Node>], provider: &dyn Provider) -> Vec<String> {
    let mut queries = nodes.iter().map(|node| query(node, Detail::State));
    provider.config_warnings(&mut queries).iter().map(|warning| printable(warning)).collect()
}
