//! The cluster's instances that have stopped running. EC2 cannot list changes, so two lists are compared.

use std::{collections::HashSet, time::Duration};

use aws_sdk_ec2::types::Filter;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    ec2::Ec2,
    machine::CLUSTER_TAG_PREFIX,
    scope::{Scope, ScopeFinder},
};

const IN_TRANSITION: [&str; 2] = ["shutting-down", "stopping"];
/// The states in which an instance stays. It can pass through the others between two polls.
const AT_REST: [&str; 2] = ["stopped", "terminated"];
/// With more than this many at rest, as in a large warm pool, only those in transition are listed for a while.
const MOST_AT_REST: usize = 100;
const COUNT_AGAIN_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct ChangePoll(Mutex<LastPoll>);

#[derive(Default)]
struct LastPoll {
    /// Each instance's ID and state.
    listed: HashSet<(String, String)>,
    /// When too many were at rest.
    too_many_at: Option<Instant>,
}

impl ChangePoll {
    pub async fn poll(&self, ec2: &Ec2, scope: &ScopeFinder) -> Result<Vec<String>, String> {
        let mut last = self.0.lock().await;
        let of_cluster = match scope.scope(ec2).await? {
            Scope::Cluster(id) => {
                Filter::builder().name("tag-key").values(format!("{CLUSTER_TAG_PREFIX}{id}"))
            }
            Scope::Vpc(id) => Filter::builder().name("vpc-id").values(id),
        };
        let mut states = Vec::from(IN_TRANSITION.map(String::from));
        if last.too_many_at.is_none_or(|time| time.elapsed() >= COUNT_AGAIN_AFTER) {
            states.extend(AT_REST.map(String::from));
        }
        let in_states = Filter::builder().name("instance-state-name").set_values(Some(states));
        let filters = vec![of_cluster.build(), in_states.build()];
        let listed = ec2.first_states(filters).await.map_err(|failure| failure.to_string())?;

        if listed.iter().filter(|(_, state)| AT_REST.contains(&state.as_str())).count() > MOST_AT_REST {
            last.too_many_at = Some(Instant::now());
        }
        let ids = listed.difference(&last.listed).map(|(id, _)| id.clone()).collect();
        last.listed = listed;
        Ok(ids)
    }
}
