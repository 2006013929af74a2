//! Whether a replica is fit to lead. One that is not must not keep the Lease from one that is.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::{cloud::Credentials, controllers::Shared};

/// A leader that has not seen nodes for this long gives way.
const BLIND_LIMIT: Duration = Duration::from_secs(15);
/// The longest wait for the cloud to say whether it accepts the credentials.
const FIRST_CHECK_WAIT: Duration = Duration::from_secs(5);
/// How long a replica with refused credentials leaves a free Lease to the others. It still leads if no other does,
/// to say why on the nodes and the Lease.
const HEAD_START: Duration = Duration::from_secs(10);
const TERM_WHEN_REFUSED: Duration = Duration::from_secs(60);

pub async fn first_check(shared: &Shared) {
    let mut credentials = shared.cloud.health.credentials.subscribe();
    let _ = timeout(FIRST_CHECK_WAIT, credentials.wait_for(|known| *known != Credentials::Unchecked)).await;
}

/// Waits until this replica can see nodes, and returns how long it leaves a free Lease to the others.
pub async fn wait_until_able(shared: &Shared) -> Duration {
    shared.nodes.synced().await;
    if shared.cloud.health.are_refused() { HEAD_START } else { Duration::ZERO }
}

/// Returns once a leader should step down, and says why.
pub async fn reason_to_step_down(shared: &Shared) -> String {
    let refused = async {
        if shared.cloud.health.are_refused() {
            sleep(TERM_WHEN_REFUSED).await;
        }
        shared.cloud.health.refusal().await;
    };
    tokio::select! {
        biased;
        () = shared.nodes.unsynced_for(BLIND_LIMIT) => format!("nodes could not be watched for {BLIND_LIMIT:?}"),
        () = refused => "the cloud refuses this replica's credentials, and may accept another's".into(),
    }
}
