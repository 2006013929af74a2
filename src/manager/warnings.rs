//! Problems with the controller itself. They go on its Lease, where they can be read without its logs.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::{
    cloud::Credentials,
    controllers::{
        Shared,
        node::{rules::Policy, why_none_is_managed},
    },
    kubernetes::events::{Notice, Reason, Recorder, StandingWarnings, Subject},
};

const PERIOD: Duration = Duration::from_secs(5);

/// Keeps the Warnings on the Lease up to date. `from_flags` stand for as long as the process runs.
pub async fn keep_up(
    shared: &Shared,
    policy: &Policy,
    from_flags: &[Notice],
    recorder: &Recorder,
    lease: Option<Subject>,
) -> Infallible {
    let mut standing = StandingWarnings::default();
    let mut problem = shared.cloud.problem.subscribe();
    let mut credentials = shared.cloud.health.credentials.subscribe();
    loop {
        let mut current = from_flags.to_vec();
        current.extend(
            problem.borrow_and_update().as_ref().map(|text| Notice::new(Reason::CloudConfigInvalid, text)),
        );
        if let Credentials::Refused(cause) = &*credentials.borrow_and_update() {
            let message = format!("The cloud cannot be used with these credentials: {cause}");
            current.push(Notice::new(Reason::CloudCredentialsRefused, message));
        }
        let refusals = shared.cloud.health.refused_settings.borrow().join("; ");
        if !refusals.is_empty() {
            current.push(Notice::new(Reason::CloudSettingsRefused, refusals));
        }
        if let Some(provider) = shared.cloud.current()
            && let Some(why) = why_none_is_managed(&shared.nodes.nodes(), policy, &*provider).await
        {
            current.push(Notice::new(Reason::NoNodesManaged, why));
        }

        standing.set(recorder, lease.as_ref(), &current);
        tokio::select! {
            biased;
            Ok(()) = problem.changed() => {}
            Ok(()) = credentials.changed() => {}
            () = sleep(PERIOD) => {}
        }
    }
}
