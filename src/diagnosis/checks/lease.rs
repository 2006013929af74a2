//! Whether anyone leads, and what the leader says of itself.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Client;
use tokio::time::{Instant, sleep};

use crate::{
    cli::{Options, RouteRequest},
    diagnosis::report::{Report, Severity::*},
    kubernetes::{
        client::{ApiError, DEADLINE},
        election::ElectionOptions,
        events::{Notice, Reason},
    },
};

const LONGEST_WAIT_SECONDS: i32 = 150;

/// Checks the Lease, and returns whether there is a leader, if that can be known.
pub async fn check(report: &mut Report, client: &Client, options: &Options) -> Option<bool> {
    let Some(election) = &options.election else {
        report.skip("the Lease", "leader election is off");
        return None;
    };
    let name = format!("{}/{}", election.namespace, election.name);
    let observed = observe(client, election).await;
    let detail = match report.or_skip("the Lease", observed)? {
        (Some(holder), true) => {
            report.fact("Leader", format!("{holder}, which is renewing the Lease {name}"));
            return Some(true);
        }
        (Some(holder), false) => format!("{holder} holds it, but has stopped renewing it"),
        (None, _) => "nobody holds it".into(),
    };
    let fix = "get the controller's pods running, starting with any other findings";
    report
        .finding(Problem, "no-leader", "No controller is working on nodes", fix)
        .about(format!("Lease {name}"), detail);
    Some(false)
}

pub fn report_warnings(report: &mut Report, warnings: &[Notice]) {
    for Notice { reason, message, .. } in warnings {
        let (kind, cause, fix) = match reason {
            Reason::CloudConfigInvalid => (
                "config-not-in-use",
                "The controller is keeping its old cloud config, and a pod that restarts would lose it",
                "correct the cloud config; the controller picks the change up by itself",
            ),
            Reason::CloudCredentialsRefused => (
                "credentials-refused",
                "The cloud refuses the controller's credentials",
                "correct them, or their permissions; the controller picks a changed config up by itself",
            ),
            Reason::CloudSettingsRefused => (
                "settings-refused",
                "The cloud refuses the settings for load balancers or routes, and a replica that has them is not ready",
                "correct the key or grant the right that is named; the controller notices within a minute",
            ),
            Reason::NoNodesManaged => (
                "no-nodes-managed",
                "The controller has nothing to do",
                "point it at the cloud and the region that the nodes run in, and check --node-selector",
            ),
            Reason::RoutesNotCreated => {
                ("routes-not-created", RouteRequest::ClusterCidr.consequence(), RouteRequest::REMEDY)
            }
            Reason::FailedToSyncRoutes => (
                "routes-failing",
                "The routes cannot be kept up to date",
                "look its message up in docs/troubleshooting.md, under \"A node has no route\"",
            ),
            Reason::ForeignRoutesKept => (
                "foreign-routes",
                "Routes into the pod range lead to something that is not our node, and are kept",
                "find out what each serves, since a node that gets one of these ranges gets no route",
            ),
            // The Warning about controllers that are not run stands wherever --controllers has its default, and
            // matters only if a Service goes unserved.
            _ => {
                report.fact("Note", format!("{reason:?}: {message}"));
                continue;
            }
        };
        let severity = if *reason == Reason::ForeignRoutesKept { Warning } else { Problem };
        report.finding(severity, kind, cause, fix).about(format!("{reason:?}"), message);
    }
}

/// The holder, and whether it renews. That is seen by waiting, since this machine's clock may be wrong.
async fn observe(client: &Client, election: &ElectionOptions) -> Result<(Option<String>, bool), ApiError> {
    let read = async || -> Result<LeaseSpec, ApiError> {
        let lease: Option<Lease> = election.leases().get(&election.name).find(client, DEADLINE).await?;
        Ok(lease.and_then(|lease| lease.spec).unwrap_or_default())
    };
    let first = read().await?;
    let seconds = first.lease_duration_seconds.unwrap_or(0).clamp(0, LONGEST_WAIT_SECONDS).unsigned_abs();
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let mut latest = first.clone();
    while latest == first && Instant::now() < deadline {
        sleep(Duration::from_millis(250)).await;
        latest = read().await?;
    }
    Ok((latest.holder_identity.clone().filter(|holder| !holder.is_empty()), latest != first))
}
