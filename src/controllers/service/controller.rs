//! Watches Services, and gives each one's worker its turns. kube-runtime sees to it that a Service has one
//! turn at a time, and that whatever changes meanwhile leads to one more.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use ccm_provider::async_trait;
use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    runtime::{self, controller::Action, watcher},
};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{Backends, ServiceObject, backends, context::Context, metrics::ServiceMetrics, worker::Worker};
use crate::{
    controllers::{Controller, Shared, Term},
    logging::ThrottledLog,
    task::spawn_scoped,
};

const SERVICES_AT_ONCE: usize = 16;
const PAGE_SIZE: u32 = 100;
/// The server ends each watch after this time, which shows that its connection is alive.
const WATCH_SECONDS: u32 = 15;
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

pub struct ServiceController {
    shared: Arc<Shared>,
    client: Client,
    refresh: Duration,
    metrics: Arc<ServiceMetrics>,
}

struct Workers {
    context: Context,
    by_uid: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Worker>>>>,
}

impl ServiceController {
    pub fn new(shared: Arc<Shared>, client: Client, refresh: Duration, registry: &mut Registry) -> Self {
        Self { shared, client, refresh, metrics: Arc::new(ServiceMetrics::new(registry)) }
    }

    async fn lead(self: Arc<Self>, term: Term) -> Infallible {
        let Shared { nodes, .. } = &*self.shared;
        nodes.synced().await;
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        let controller = runtime::Controller::new(Api::<ServiceObject>::all(self.client.clone()), config);
        let context = Context {
            shared: self.shared.clone(),
            fence: term.fence,
            recorder: term.recorder,
            metrics: self.metrics.clone(),
            store: controller.store(),
            backends: watch::Sender::new(Arc::new(Backends::in_cache(nodes))),
            permits: Semaphore::new(SERVICES_AT_ONCE),
            refresh: self.refresh,
        };
        let wake_ups = stream::unfold(context.backends.subscribe(), async |mut backends| {
            backends.changed().await.ok().map(|()| ((), backends))
        });
        let workers = Arc::new(Workers { context, by_uid: Mutex::default() });

        let mut failure_log = ThrottledLog::default();
        let turns = controller.reconcile_all_on(wake_ups).run(
            take_turn,
            |_, never, _| match *never {},
            workers.clone(),
        );
        let turns = turns.for_each(|outcome| {
            match outcome {
                Err(runtime::controller::Error::QueueError(error)) => {
                    self.metrics.watch_failures.inc();
                    failure_log.report("cannot watch Services, and will keep trying", &error);
                }
                _ => failure_log.end_if_quiet("Services are being watched again"),
            }
            std::future::ready(())
        });
        tokio::select! {
            biased;
            never = backends::follow(nodes, &workers.context.backends) => never,
            never = follow_provider(&workers.context) => never,
            never = workers.sweep() => never,
            // The stream ends only when it is told to shut down, which it never is.
            () = turns => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Controller for ServiceController {
    async fn run(self: Arc<Self>, term: Term) -> Infallible {
        spawn_scoped(self.lead(term)).await
    }

    fn is_busy(&self) -> bool {
        false
    }

    /// Each worker keeps its own state counted.
    fn update_metrics(&self) {}
}

async fn take_turn(object: Arc<ServiceObject>, workers: Arc<Workers>) -> Result<Action, Infallible> {
    let Some(service) = &object.service else { return Ok(Action::await_change()) };
    let worker = {
        let mut by_uid = workers.by_uid.lock();
        by_uid
            .entry(service.uid.clone())
            .or_insert_with(|| Arc::new(Worker::new(object.clone()).into()))
            .clone()
    };
    let pause = worker.lock().await.take_turn(object, &workers.context).await;
    Ok(pause.map_or_else(Action::await_change, Action::requeue))
}

impl Workers {
    /// kube-runtime gives no turn to a Service that is gone.
    async fn sweep(&self) -> Infallible {
        loop {
            sleep(SWEEP_PERIOD).await;
            let live =
                HashSet::<_>::from_iter(self.context.services().iter().map(|service| service.uid.clone()));
            let gone = self.by_uid.lock().extract_if(|uid, _| !live.contains(uid)).count();
            // Another Service may be waiting for a port that one of these had.
            if gone > 0 {
                self.context.wake_all();
            }
        }
    }
}

async fn follow_provider(context: &Context) -> Infallible {
    let mut rebuilt = context.shared.cloud.provider.subscribe();
    loop {
        if context.shared.cloud.current().is_some_and(|provider| provider.load_balancers().is_none()) {
            tracing::warn!(
                "--manage-load-balancers does nothing, since the provider or its config offers none"
            );
        }
        // The cloud holds the sender, so this cannot fail.
        let _ = rebuilt.changed().await;
        context.wake_all();
    }
}
