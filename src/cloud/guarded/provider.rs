//! The calls about nodes. A wrong number of answers is one failed call too.

use std::sync::Arc;

use ccm_provider::{
    Answer, CheckError, Provider, Query, Scope, async_trait, load_balancer::LoadBalancers, route::Routes,
};

use super::call::{catch, guard};
use crate::cloud::health::Health;

/// A provider whose calls cannot panic or hang, and whose answers count towards [`Health`].
pub struct GuardedProvider {
    pub provider: Arc<dyn Provider>,
    pub health: Arc<Health>,
}

#[async_trait]
impl Provider for GuardedProvider {
    /// A node whose providerID the provider cannot read is left alone.
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        catch(|| self.provider.instance_id(provider_id)).ok().flatten()
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let fail_all = |cause| vec![Answer::Failed(cause); queries.len()];
        let answers = match guard(async { self.provider.lookup(queries).await }).await {
            Ok(answers) if answers.len() == queries.len() => answers,
            Ok(answers) => {
                fail_all(format!("the provider gave {} answers to {} queries", answers.len(), queries.len()))
            }
            Err(cause) => fail_all(cause),
        };
        self.health.note_answers(&answers);
        answers
    }

    async fn changed_instances(&self) -> Result<Vec<String>, String> {
        guard(async { self.provider.changed_instances().await }).await?
    }

    fn is_throttled(&self) -> bool {
        catch(|| self.provider.is_throttled()).unwrap_or_default()
    }

    async fn check(&self) -> Result<(), CheckError> {
        check(&*self.provider).await
    }

    /// `SettingsCheck` guards this call.
    async fn check_settings(&self) -> Vec<CheckError> {
        self.provider.check_settings().await
    }

    async fn scope(&self) -> Option<Scope> {
        guard(async { self.provider.scope().await }).await.ok().flatten()
    }

    fn config_warnings(&self, nodes: &mut dyn Iterator<Item = Query>) -> Vec<String> {
        catch(|| self.provider.config_warnings(nodes)).unwrap_or_default()
    }

    /// `GuardedLoadBalancers` makes the calls into these.
    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        catch(|| self.provider.load_balancers()).ok().flatten()
    }

    /// `GuardedRoutes` makes the calls into these.
    fn routes(&self) -> Option<Arc<dyn Routes>> {
        catch(|| self.provider.routes()).ok().flatten()
    }
}

pub async fn check(provider: &dyn Provider) -> Result<(), CheckError> {
    guard(async { provider.check().await }).await.map_err(CheckError::Failed)?
}
