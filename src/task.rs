//! Tasks that cannot fail in silence, or hold up the others.

use std::{
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    thread,
};

use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
    task::JoinError,
};
use tokio_util::task::AbortOnDropHandle;

/// The most threads that read files, since those that hang cannot be ended.
const MOST_THREADS: usize = 64;

/// Runs busy work as a task, so that its wake-ups poll nothing else. Dropping the future ends it.
pub async fn spawn_scoped(work: impl Future<Output = Infallible> + Send + 'static) -> Infallible {
    let Err(error) = AbortOnDropHandle::new(tokio::spawn(work)).await;
    pass_on_panic(error);
    std::future::pending().await
}

/// Ends the process if a task panicked. Without the task, some nodes would be stuck and nothing would say so.
pub fn pass_on_panic(error: JoinError) {
    if let Ok(panic) = error.try_into_panic() {
        resume_unwind(panic);
    }
}

/// Runs work that reads files, which can hang for ever on a pipe or a dead mount. It gets a thread of its
/// own, since a runtime that shuts down waits for those of `spawn_blocking`.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static THREADS: Semaphore = Semaphore::const_new(MOST_THREADS);
    let permit = THREADS.acquire().await;
    let runtime = Handle::current();
    let (sender, receiver) = oneshot::channel();
    thread::spawn(move || {
        let _held = (permit, runtime.enter());
        let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
    });
    match receiver.await {
        Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
        Err(_) => std::future::pending().await,
    }
}
