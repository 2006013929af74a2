//! Holds a provider to its contract. A panic, a hang or a wrong number of answers is one failed call.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use ccm_provider::{Answer, CheckError, Provider, Query, Scope, async_trait};
use futures::FutureExt;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Guarded(pub Arc<dyn Provider>);

#[async_trait]
impl Provider for Guarded {
    /// A node whose providerID the provider cannot read is left alone.
    fn instance_id(&self, provider_id: &str) -> Option<String> {
        catch_unwind(AssertUnwindSafe(|| self.0.instance_id(provider_id))).ok().flatten()
    }

    async fn lookup(&self, queries: &[Query]) -> Vec<Answer> {
        let cause = match guard(async { self.0.lookup(queries).await }).await {
            Ok(answers) if answers.len() == queries.len() => return answers,
            Ok(answers) => {
                format!("the provider gave {} answers to {} queries", answers.len(), queries.len())
            }
            Err(cause) => cause,
        };
        vec![Answer::Failed(cause); queries.len()]
    }

    fn is_throttled(&self) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.0.is_throttled())).unwrap_or_default()
    }

    async fn check(&self) -> Result<(), CheckError> {
        guard(async { self.0.check().await }).await.map_err(CheckError::Failed)?
    }

    async fn scope(&self) -> Option<Scope> {
        guard(async { self.0.scope().await }).await.ok().flatten()
    }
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
