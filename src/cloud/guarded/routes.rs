//! The calls into a provider's routes.

use std::sync::Arc;

use ccm_provider::{
    Provider,
    route::{Cluster, Permit, Route, Routes, Survey},
};

use super::call::{catch, guard, guard_write};
use crate::kubernetes::client::Fence;

#[derive(Clone)]
pub struct GuardedRoutes(Arc<dyn Routes>);

impl GuardedRoutes {
    /// The provider's routes, unless it has none.
    pub fn of(provider: &dyn Provider) -> Option<Self> {
        provider.routes().map(Self)
    }

    pub fn routes_per_call(&self) -> usize {
        catch(|| self.0.routes_per_call()).unwrap_or(1).max(1)
    }

    pub async fn survey(&self, cluster: &Cluster) -> Result<Survey, String> {
        guard(async { self.0.survey(cluster).await }).await?
    }

    /// Returns a result for each route.
    pub async fn create(&self, routes: &[Route], fence: &Fence) -> Vec<Result<(), String>> {
        one_for_each(routes, guard_write(fence, async { self.0.create(routes, fence).await }).await)
    }

    /// Returns a result for each route.
    pub async fn delete(&self, routes: &[Route], fence: &Fence) -> Vec<Result<(), String>> {
        one_for_each(routes, guard_write(fence, async { self.0.delete(routes, fence).await }).await)
    }

    pub async fn grant(&self, permit: &Permit, fence: &Fence) -> Result<(), String> {
        guard_write(fence, async { self.0.grant(permit, fence).await }).await?
    }

    pub async fn revoke(&self, permit: &Permit, fence: &Fence) -> Result<(), String> {
        guard_write(fence, async { self.0.revoke(permit, fence).await }).await?
    }
}

fn one_for_each(
    routes: &[Route],
    outcome: Result<Vec<Result<(), String>>, String>,
) -> Vec<Result<(), String>> {
    let mut results = outcome.unwrap_or_else(|cause| vec![Err(cause); routes.len()]);
    results.resize(routes.len(), Err("the provider gave no result".into()));
    results
}
