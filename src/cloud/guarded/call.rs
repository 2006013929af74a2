//! The guards around one call. Each fails with the cause.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use futures::FutureExt;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(60);

/// Catches a panic in a call that returns at once.
pub fn catch<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| describe(&*panic))
}

/// Catches a panic in a call that may wait, and bounds its time. Give it an `async` block, so that making the
/// future is guarded too.
pub async fn guard<T>(call: impl Future<Output = T>) -> Result<T, String> {
    match timeout(DEADLINE, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(panic)) => Err(describe(&*panic)),
        Err(_) => Err(format!("no answer within {DEADLINE:?}")),
    }
}

/// Guards a call that writes, and stays inside the fence meanwhile. The leader does not release its Lease until
/// the call has ended.
#[cfg(any(feature = "load-balancers", feature = "routes"))]
pub async fn guard_write<T>(
    fence: &crate::kubernetes::client::Fence,
    call: impl Future<Output = T>,
) -> Result<T, String> {
    let _guard = fence.enter().await.ok_or("this replica no longer leads")?;
    guard(call).await
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("the provider panicked: {message}")
}
