//! Holds a provider to its contract. A panic, a hang or a wrong number of answers is one failed call.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use ccm_provider::{
    Answer, CheckError, Provider, Query, Scope, async_trait, load_balancer::LoadBalancers, route::Routes,
};
use futures::FutureExt;
use tokio::time::timeout;

use super::health::Health;

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Guarded {
    pub provider: Arc<dyn Provider>,
    pub health: Arc<Health>,
}

#[async_trait]
impl Provider for Guarded {
    /// A node whose providerID the provider cannot read is left alone.
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        catch_unwind(AssertUnwindSafe(|| self.provider.instance_id(provider_id))).ok().flatten()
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

    fn is_throttled(&self) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.provider.is_throttled())).unwrap_or_default()
    }

    async fn check(&self) -> Result<(), CheckError> {
        check(&*self.provider).await
    }

    async fn scope(&self) -> Option<Scope> {
        guard(async { self.provider.scope().await }).await.ok().flatten()
    }

    fn config_warnings(&self, nodes: &mut dyn Iterator<Item = Query>) -> Vec<String> {
        catch_unwind(AssertUnwindSafe(|| self.provider.config_warnings(nodes))).unwrap_or_default()
    }

    /// The Service controller guards each call that it makes into these.
    fn load_balancers(&self) -> Option<Arc<dyn LoadBalancers>> {
        catch_unwind(AssertUnwindSafe(|| self.provider.load_balancers())).ok().flatten()
    }

    /// The route controller guards each call that it makes into these.
    fn routes(&self) -> Option<Arc<dyn Routes>> {
        catch_unwind(AssertUnwindSafe(|| self.provider.routes())).ok().flatten()
    }
}

pub async fn check(provider: &dyn Provider) -> Result<(), CheckError> {
    guard(async { provider.check().await }).await.map_err(CheckError::Failed)?
}

/// Fails with the cause if a call into a provider panics or does not end.
pub async fn guard<T>(call: impl Future<Output = T>) -> Result<T, String> {
    match timeout(DEADLINE, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(panic)) => Err(format!("the provider panicked: {}", message_of(&*panic))),
        Err(_) => Err(format!("no answer within {DEADLINE:?}")),
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
