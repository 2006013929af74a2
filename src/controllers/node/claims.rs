//! Keeps two nodes from being tied to one instance.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use ccm_provider::{Answer, Provider};
use parking_lot::Mutex;

use crate::kubernetes::nodes::{Node, NodeCache};

/// The instance that a node could be tied to now, unless it is past that.
pub fn matched_instance(node: &Node, answer: &Answer, provider: &dyn Provider) -> Option<String> {
    match answer {
        Answer::Found(instance) if node.provider_id.is_none() || node.is_uninitialized() => {
            provider.instance_id(&instance.provider_id)
        }
        _ => None,
    }
}

/// Another Node whose providerID names the instance that this one matched.
pub fn holder(node: &Node, answer: &Answer, provider: &dyn Provider, cache: &NodeCache) -> Option<String> {
    // Of two waiting nodes that were given the same ID, one must be allowed to go first.
    let is_waiting_too = |other: &Node| node.provider_id.is_some() && other.is_uninitialized();
    let holders = cache.holders(&matched_instance(node, answer, provider)?);
    holders
        .iter()
        .find(|other| other.name != node.name && !is_waiting_too(other))
        .map(|other| other.name.clone())
}

/// Instances that are being written to a Node, which the cache does not show yet.
#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<HashMap<String, String>>>);

pub struct Claim {
    claims: Claims,
    pub instance_id: String,
}

impl Claims {
    /// Fails with the name of the node that came first.
    pub fn claim(&self, instance_id: String, node: &str) -> Result<Claim, String> {
        match self.0.lock().entry(instance_id.clone()) {
            Entry::Occupied(first) => Err(first.get().clone()),
            Entry::Vacant(free) => {
                free.insert(node.into());
                Ok(Claim { claims: self.clone(), instance_id })
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.0.lock().remove(&self.instance_id);
    }
}
