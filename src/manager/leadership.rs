//! A replica's terms as leader: it campaigns, runs the controllers, and campaigns again.

use std::{convert::Infallible, sync::Arc};

use futures::{FutureExt, future::select_all};
use tokio_util::sync::CancellationToken;

use super::replica::Replica;
use crate::{
    cli::Options,
    cloud::Cloud,
    controllers::{Shared, Term},
    kubernetes::{
        client::Fence,
        election::Elector,
        events::{Notice, Reason, Recorder, Subject},
        nodes,
    },
    metrics::Counted,
    task::spawn_scoped,
    text::printable,
};

struct Candidacy<'a> {
    replica: &'a Replica,
    /// `None` without leader election.
    elector: Option<Elector>,
    identity: String,
    /// To be put on the Lease at the start of each term.
    warnings: &'a [Notice],
    stop: &'a CancellationToken,
}

#[derive(PartialEq)]
enum Ending {
    /// The replica was told to stop, and its writes have ended.
    Drained,
    /// The Lease was lost, perhaps with writes under way.
    Lost,
}

/// Watches nodes, and runs the controllers whenever this replica leads, until `stop`.
pub async fn operate(replica: &Replica, options: &Options, warnings: &[Notice], stop: &CancellationToken) {
    let identity = format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
    let elector = options
        .election
        .clone()
        .map(|election| Elector::new(replica.client.clone(), election, identity.clone()));
    let candidacy = Candidacy { replica, elector, identity, warnings, stop };
    tokio::select! {
        biased;
        () = candidacy.serve_terms() => {}
        never = spawn_scoped(nodes::follow(replica.client.clone(), replica.shared.nodes.clone())) => match never {},
    }
}

impl Candidacy<'_> {
    async fn serve_terms(mut self) {
        let mut last_ending = Ending::Drained;
        let stop = self.stop;
        while let Some(Some((term, lease))) = stop.run_until_cancelled(self.campaign()).await {
            last_ending = self.lead(term, lease).await;
        }
        tracing::info!("stopping");
        // Writes that were abandoned may still land, so a Lease that was lost must run out by itself.
        if let Some(elector) = self.elector.filter(|_| last_ending == Ending::Drained) {
            elector.release().await;
        }
    }

    /// Returns the term, and the Lease if there is one.
    async fn campaign(&mut self) -> Option<(Term, Option<Subject>)> {
        let Shared { cloud, nodes, dry_run, .. } = &*self.replica.shared;
        // A replica that cannot work must not keep the Lease from one that can.
        let provider = cloud.provider.subscribe().wait_for(Option::is_some).await.ok()?.clone()?;
        nodes.synced().await;
        let (fence, lease) = match &mut self.elector {
            Some(elector) => {
                let (fence, lease) = elector.acquire().await;
                (fence, Some(lease))
            }
            None => (Fence::open(), None),
        };
        let recorder = Arc::new(Recorder::new(cloud.factory.name(), *dry_run));
        Some((Term { provider, fence, recorder }, lease))
    }

    async fn lead(&mut self, term: Term, lease: Option<Subject>) -> Ending {
        let Term { fence, recorder, .. } = &term;
        let Shared { cloud, dry_run, .. } = &*self.replica.shared;
        let _leading = (!dry_run).then(|| Counted::new(&self.replica.leading));
        match &lease {
            Some(lease) => {
                let message = format!("{} became leader", self.identity);
                recorder.record(lease.clone(), Notice::new(Reason::LeaderElection, message));
            }
            None if *dry_run => tracing::info!("dry run: nothing will be written, and no Lease is taken"),
            None => tracing::info!("working without leader election"),
        }

        let hold = async {
            match &mut self.elector {
                Some(elector) => elector.hold(fence).await,
                None => std::future::pending().await,
            }
        };
        let drain = async {
            self.stop.cancelled().await;
            // Each write has a deadline, so this ends.
            fence.close().await;
        };
        tokio::select! {
            biased;
            cause = hold => {
                // Polling once shuts the fence. Writes under way are not waited for.
                fence.close().now_or_never();
                tracing::warn!("no longer the leader, and will campaign again: {}", printable(&cause));
                Ending::Lost
            }
            () = drain => Ending::Drained,
            never = run_controllers(self.replica, &term) => match never {},
            never = warn_on_lease(self.warnings, cloud, recorder, lease) => match never {},
        }
    }
}

async fn run_controllers(replica: &Replica, term: &Term) -> Infallible {
    let (controllers, api) = (replica.controllers.clone(), replica.shared.api.clone());
    let (recorder, fence) = (term.recorder.clone(), term.fence.clone());
    let deliver_events = async move {
        recorder.deliver(&api, &fence, || controllers.iter().any(|controller| controller.is_busy())).await
    };
    let mut running: Vec<_> =
        replica.controllers.iter().map(|controller| controller.clone().run(term.clone())).collect();
    running.push(spawn_scoped(deliver_events).boxed());
    select_all(running).await.0
}

/// Problems with the controller itself go on its Lease, where they can be read without its logs.
async fn warn_on_lease(
    warnings: &[Notice],
    cloud: &Cloud,
    recorder: &Recorder,
    lease: Option<Subject>,
) -> Infallible {
    if let Some(lease) = lease {
        for warning in warnings {
            recorder.queue(lease.clone(), warning.clone());
        }
        let mut problem = cloud.problem.subscribe();
        problem.mark_changed();
        while problem.changed().await.is_ok() {
            if let Some(problem) = &*problem.borrow() {
                recorder.queue(lease.clone(), Notice::new(Reason::CloudConfigInvalid, problem));
            }
        }
    }
    std::future::pending().await
}
