//! Carries decisions out. Each node has a task of its own, so that none can delay another; the
//! tasks meet in batched lookups and in a bounded number of writes.

mod batch;
mod claims;
mod lookups;
mod observer;
pub mod rules;
mod schedule;
mod worker;
mod writer;

use std::{convert::Infallible, sync::Arc};

use ccm_provider::Provider;
pub use claims::holder;
pub use lookups::{Lane, Lookups};
pub use observer::Observer;
pub use schedule::Periods;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};
use writer::Writer;

use crate::{
    cloud::Cloud,
    controllers::node::rules::Policy,
    kubernetes::{
        client::{Fence, Throttled},
        events::Recorder,
        nodes::NodeCache,
    },
    metrics::Metrics,
    serving::Watchdog,
    task::{pass_on_panic, spawn_scoped},
};

/// What outlives a term as leader.
pub struct Context {
    pub api: Arc<Throttled>,
    pub cloud: Arc<Cloud>,
    pub cache: Arc<NodeCache>,
    pub metrics: Arc<Metrics>,
    pub watchdog: Arc<Watchdog>,
    pub policy: Policy,
    pub periods: Periods,
    pub concurrency: usize,
    pub dry_run: bool,
}

/// What the workers of one term share.
struct Term {
    context: Arc<Context>,
    provider: watch::Sender<Arc<dyn Provider>>,
    observer: Observer,
    writer: Writer,
    write_permits: Semaphore,
    recorder: Arc<Recorder>,
    claims: claims::Claims,
    schedule: schedule::Schedule,
}

/// Works on every node until the future is dropped.
pub async fn run(
    context: Arc<Context>,
    provider: Arc<dyn Provider>,
    fence: Fence,
    recorder: Arc<Recorder>,
) -> Infallible {
    let Context { api, cloud, cache, metrics, concurrency, .. } = &*context;
    let (lookups, answering) = Lookups::start(cloud.clone(), cache.clone(), metrics.clone());
    let term = Arc::new(Term {
        context: context.clone(),
        provider: watch::Sender::new(provider),
        observer: Observer::new(lookups, api.clone()),
        writer: Writer { api: api.clone(), fence },
        write_permits: Semaphore::new(*concurrency),
        recorder,
        claims: claims::Claims::default(),
        schedule: schedule::Schedule::new(context.periods),
    });
    tokio::select! {
        biased;
        never = dispatch(&term) => never,
        never = answering => never,
        never = spawn_scoped(deliver_events(term.clone())) => never,
    }
}

async fn deliver_events(term: Arc<Term>) -> Infallible {
    term.recorder
        .deliver(&term.writer.api, &term.writer.fence, || term.write_permits.available_permits() == 0)
        .await
}

async fn dispatch(term: &Arc<Term>) -> Infallible {
    let Context { cache, cloud, .. } = &*term.context;
    let mut rebuilt = cloud.provider.subscribe();
    rebuilt.mark_changed();
    let mut slots = cache.subscribe();
    let mut workers = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Ok(()) = rebuilt.changed() => if let Some(provider) = cloud.current() {
                cache.index_with(provider.clone());
                term.provider.send_replace(provider);
                cache.slots().iter().for_each(|slot| slot.wake());
            },
            Some(ended) = workers.join_next() => ended.unwrap_or_else(pass_on_panic),
            Some(slot) = slots.recv() => drop(workers.spawn(worker::run(term.clone(), slot))),
        }
    }
}
