use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, RouteTable};
use ccm_provider::{
    CheckError, Leadership, async_trait,
    route::{Cluster, Permit, Route, Routes, Survey},
};

use super::{calls, survey::survey, writer::Writer};
use crate::{
    ec2::Ec2,
    failure::is_refusal,
    machine::{CLUSTER_TAG_PREFIX, LEGACY_CLUSTER_TAG},
    scope::{Scope, ScopeFinder},
};

pub struct Tables {
    pub ec2: Arc<Ec2>,
    pub scope: Arc<ScopeFinder>,
    /// `RouteTableID`.
    pub id: Option<String>,
    pub writer: Writer,
}

impl Tables {
    pub async fn read(&self) -> Result<Vec<RouteTable>, CheckError> {
        if let Some(id) = &self.id {
            let tables = self.list(Filter::builder().name("route-table-id").values(id).build()).await?;
            if tables.is_empty() {
                return Err(CheckError::Refused(format!("there is no route table {id}; check RouteTableID")));
            }
            return Ok(tables);
        }
        let unknown =
            "the cluster ID is unknown; set KubernetesClusterID or RouteTableID in the cloud config";
        let cluster = match self.scope.scope(&self.ec2).await {
            Ok(Scope::Cluster(cluster)) => cluster,
            Ok(_) => return Err(CheckError::Refused(unknown.into())),
            Err(_) => return Err(CheckError::Failed(unknown.into())),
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
            return Err(CheckError::Refused(format!(
                "no route table has the tag {key}; tag the nodes' tables, or set RouteTableID"
            )));
        }
        Ok(tables)
    }

    async fn list(&self, filter: Filter) -> Result<Vec<RouteTable>, CheckError> {
        calls::route_tables(&self.ec2, filter).await.map_err(|failure| {
            let cause = failure.to_string();
            if is_refusal(&cause) { CheckError::Refused(cause) } else { CheckError::Failed(cause) }
        })
    }
}

#[async_trait]
impl Routes for Tables {
    async fn survey(&self, cluster: &Cluster) -> Result<Survey, String> {
        let tables = self.read().await.map_err(|error| error.to_string())?;
        survey(&self.ec2, &tables, cluster).await.map_err(|failure| failure.to_string())
    }

    fn routes_per_call(&self) -> usize {
        1
    }

    async fn create(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        let mut results = Vec::new();
        for route in routes {
            let write = || calls::create_route(&self.ec2, route);
            results.push(self.writer.write(&format!("create in {}", route.table), leadership, write).await);
        }
        results
    }

    async fn delete(&self, routes: &[Route], leadership: &dyn Leadership) -> Vec<Result<(), String>> {
        let mut results = Vec::new();
        for route in routes {
            let write = || calls::delete_route(&self.ec2, route);
            results.push(self.writer.write(&format!("delete in {}", route.table), leadership, write).await);
        }
        results
    }

    async fn grant(&self, permit: &Permit, leadership: &dyn Leadership) -> Result<(), String> {
        let write = || calls::turn_check_off(&self.ec2, &permit.holder);
        self.writer.write(&permit.holder, leadership, write).await
    }
}
