use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, RouteTable};
use ccm_provider::{
    Leadership, async_trait,
    route::{Cluster, Permit, Route, Routes, Survey},
};
use futures::future::join_all;

use super::{calls, survey::survey};
use crate::{
    ec2::Ec2,
    failure::{Failure, Kind},
    machine::{CLUSTER_TAG_PREFIX, LEGACY_CLUSTER_TAG},
    scope::{Scope, ScopeFinder},
};

/// EC2 takes one route in a call, and refills its allowance for such calls at about this many a second.
const WRITES_AT_ONCE: usize = 5;
const NOT_LEADING: &str = "this replica no longer leads";

pub struct Tables {
    pub ec2: Arc<Ec2>,
    pub scope: Arc<ScopeFinder>,
    /// `RouteTableID`.
    pub id: Option<String>,
}

impl Tables {
    async fn read(&self) -> Result<Vec<RouteTable>, String> {
        if let Some(id) = &self.id {
            let tables = self.list(Filter::builder().name("route-table-id").values(id).build()).await?;
            return if tables.is_empty() { Err(format!("there is no route table {id}")) } else { Ok(tables) };
        }
        let Ok(Scope::Cluster(cluster)) = self.scope.scope(&self.ec2).await else {
            return Err(
                "the cluster ID is unknown; set KubernetesClusterID or RouteTableID in the cloud config"
                    .into(),
            );
        };
        let key = format!("{CLUSTER_TAG_PREFIX}{cluster}");
        let mut tables = self
            .list(Filter::builder().name("tag-key").values(&key).values(LEGACY_CLUSTER_TAG).build())
            .await?;
        tables.retain(|table| {
            let mut tags = table.tags().iter().map(|tag| (tag.key(), tag.value()));
            tags.any(|tag| tag.0 == Some(&key) || tag == (Some(LEGACY_CLUSTER_TAG), Some(&cluster)))
        });
        if tables.is_empty() {
            return Err(format!(
                "no route table has the tag {key}; tag the nodes' tables, or set RouteTableID"
            ));
        }
        Ok(tables)
    }

    async fn list(&self, filter: Filter) -> Result<Vec<RouteTable>, String> {
        calls::route_tables(&self.ec2, filter).await.map_err(|failure| failure.to_string())
    }
}

#[async_trait]
impl Routes for Tables {
    async fn survey(&self, cluster: &Cluster) -> Result<Survey, String> {
        survey(&self.ec2, &self.read().await?, cluster).await.map_err(|failure| failure.to_string())
    }

    async fn create(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        write_each(routes, leadership, |route| calls::create_route(&self.ec2, route)).await
    }

    async fn delete(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        write_each(routes, leadership, |route| calls::delete_route(&self.ec2, route)).await
    }

    async fn grant(&self, permit: &Permit, leadership: &dyn Leadership) -> Result<(), String> {
        if !leadership.holds() {
            return Err(NOT_LEADING.into());
        }
        calls::turn_check_off(&self.ec2, &permit.holder).await.map_err(|failure| failure.to_string())
    }
}

/// Stops at a failure that the rest would share.
async fn write_each<'a, F: Future<Output = Result<(), Failure>>>(
    routes: &'a [Route],
    leadership: &dyn Leadership,
    write: impl Fn(&'a Route) -> F,
) -> Vec<Result<(), String>> {
    let mut results = Vec::new();
    for batch in routes.chunks(WRITES_AT_ONCE) {
        if !leadership.holds() {
            results.resize(routes.len(), Err(NOT_LEADING.into()));
            break;
        }
        let outcomes = join_all(batch.iter().map(&write)).await;
        results.extend(outcomes.iter().map(|outcome| outcome.clone().map_err(|failure| failure.to_string())));
        if let Some(failure) = outcomes.into_iter().filter_map(Result::err).find(is_shared) {
            results.resize(routes.len(), Err(failure.to_string()));
            break;
        }
    }
    results
}

fn is_shared(failure: &Failure) -> bool {
    matches!(failure.kind, Kind::Throttled | Kind::TimedOut)
        || failure.is_lasting()
        || failure.code.as_deref() == Some("RouteLimitExceeded")
}
