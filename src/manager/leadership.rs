//! A replica's terms as leader: it campaigns, runs the controllers, and campaigns again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{fitness, replica::Replica, warnings};
use crate::{
    cli::Options,
    controllers::{Shared, Term, node::rules::Policy},
    kubernetes::{
        client::Fence,
        election::Elector,
        events::{Notice, Reason, Recorder},
        follow::follow,
    },
    metrics::GaugeGuard,
    task::spawn_scoped,
    text::printable,
};

/// How long queued Events may delay the release of the Lease, and then the end of the term.
const FLUSH_BEFORE_RELEASE: Duration = Duration::from_millis(250);
const FLUSH_AFTER_RELEASE: Duration = Duration::from_secs(5);

struct LeaderLoop<'a> {
    replica: &'a Replica,
    /// The elector, or `None` without leader election.
    elector: Option<Elector>,
    identity: String,
    policy: &'a Policy,
    /// The Warnings about the flags. They stand on the Lease throughout each term.
    warnings: &'a [Notice],
    stop: &'a CancellationToken,
    /// Whether the Lease is to be released at the end, if it should name us.
    may_release: bool,
}

enum TermEnd {
    /// The replica was told to stop or cannot work, and its writes have ended.
    Drained,
    /// The Lease was lost, perhaps with writes under way.
    Lost,
}

/// Watches nodes, and runs the controllers whenever this replica leads, until `stop`.
pub async fn operate(replica: &Replica, options: &Options, warnings: &[Notice], stop: &CancellationToken) {
    let identity = format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
    let write_failures = replica.shared.api.write_failures.clone();
    let elector = options
        .election
        .clone()
        .map(|election| Elector::new(replica.client.clone(), write_failures, election, identity.clone()));
    let leader_loop =
        LeaderLoop { replica, elector, identity, policy: &options.policy, warnings, stop, may_release: true };
    tokio::select! {
        biased;
        () = leader_loop.serve_terms() => {}
        never = spawn_scoped(follow(replica.client.clone(), replica.shared.nodes.clone())) => match never {},
    }
}

impl LeaderLoop<'_> {
    async fn serve_terms(mut self) {
        let stop = self.stop;
        while let Some(Some(term)) = stop.run_until_cancelled(self.campaign()).await {
            let delivery = deliver_events(self.replica, term.recorder.clone());
            tokio::select! {
                biased;
                () = self.serve_term(term) => {}
                never = delivery => match never {},
            }
        }
        tracing::info!("stopping");
        // A campaign that was cut short may have won.
        if self.may_release {
            self.release().await;
        }
    }

    async fn serve_term(&mut self, term: Term) {
        let recorder = term.recorder.clone();
        // Writes that were abandoned may still land, so a Lease that was lost must run out by itself.
        self.may_release = matches!(self.lead(term).await, TermEnd::Drained);
        if self.may_release {
            let _ = timeout(FLUSH_BEFORE_RELEASE, recorder.flushed()).await;
            self.release().await;
            self.may_release = !self.stop.is_cancelled();
            let _ = timeout(FLUSH_AFTER_RELEASE, recorder.flushed()).await;
        }
    }

    async fn release(&mut self) {
        if let Some(elector) = &mut self.elector {
            elector.release().await;
        }
    }

    async fn campaign(&mut self) -> Option<Term> {
        let shared = &*self.replica.shared;
        let Shared { cloud, nodes, dry_run, .. } = shared;
        let provider = cloud.provider.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
        nodes.synced().await;
        let (fence, lease) = match &mut self.elector {
            Some(elector) => {
                fitness::first_check(shared).await;
                let (fence, lease) = elector.acquire(|| fitness::wait_until_able(shared)).await;
                (fence, Some(lease))
            }
            None => (Fence::open(), None),
        };
        let recorder = Arc::new(Recorder::new(cloud.factory.name(), *dry_run));
        Some(Term { provider, fence, recorder, lease })
    }

    async fn lead(&mut self, term: Term) -> TermEnd {
        let Term { fence, recorder, lease, .. } = &term;
        let shared = &*self.replica.shared;
        let dry_run = &shared.dry_run;
        let _leading = if *dry_run { None } else { Some(GaugeGuard::new(&self.replica.leading)) };
        match lease {
            Some(lease) => {
                let message = format!("{} became leader", self.identity);
                recorder.record(lease.clone(), Notice::new(Reason::LeaderElection, message));
            }
            None if *dry_run => tracing::info!("dry run: nothing will be written, and no Lease is taken"),
            None => tracing::info!("working without leader election"),
        }

        let can_step_down = self.elector.is_some();
        let hold = async {
            match &mut self.elector {
                Some(elector) => elector.hold(fence).await,
                None => std::future::pending().await,
            }
        };
        let drain = async {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => {}
                why = fitness::reason_to_step_down(shared), if can_step_down => tracing::warn!("stepping down, since {why}"),
            }
            // Each write has a deadline, so this ends.
            fence.close().await;
        };
        tokio::select! {
            biased;
            cause = hold => {
                // Polling once shuts the fence. Writes under way are not waited for.
                fence.close().now_or_never();
                tracing::warn!("no longer the leader, and will campaign again: {}", printable(&cause));
                TermEnd::Lost
            }
            () = drain => TermEnd::Drained,
            never = run_controllers(self.replica, &term) => match never {},
            never = warnings::keep_up(shared, self.policy, self.warnings, recorder, lease.clone()) => match never {},
        }
    }
}

async fn run_controllers(replica: &Replica, term: &Term) -> Infallible {
    select_all(replica.controllers.iter().map(|controller| controller.clone().run(term.clone()))).await.0
}

async fn deliver_events(replica: &Replica, recorder: Arc<Recorder>) -> Infallible {
    let controllers = replica.controllers.clone();
    let api = replica.shared.api.clone();
    let is_busy = move || controllers.iter().any(|controller| controller.is_busy());
    spawn_scoped(async move { recorder.deliver(&api, is_busy).await }).await
}
