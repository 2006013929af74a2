//! Tasks that cannot fail in silence.

use std::convert::Infallible;

use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// Runs busy work as a task, so that its wake-ups poll nothing else. Dropping the future ends it.
pub async fn spawn_scoped(work: impl Future<Output = Infallible> + Send + 'static) -> Infallible {
    let Err(error) = AbortOnDropHandle::new(tokio::spawn(work)).await;
    pass_on_panic(error);
    std::future::pending().await
}

/// Ends the process if a task panicked. Without the task, some nodes would be stuck and nothing would say so.
pub fn pass_on_panic(error: JoinError) {
    if let Ok(panic) = error.try_into_panic() {
        std::panic::resume_unwind(panic);
    }
}
