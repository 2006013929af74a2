//! Why the controller's pods are missing, do not start, or are not ready.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Namespace, Pod, Secret};
use kube::{Client, ResourceExt, core::params::ListParams};
use serde::de::IgnoredAny;

use super::workload::Workload;
use crate::{
    diagnosis::{
        objects,
        report::{Fix, Report, Severity::*},
    },
    kubernetes::client::{Collection, DEADLINE},
};

const ENFORCED_LEVEL: &str = "pod-security.kubernetes.io/enforce";
/// A pod younger than this may simply be starting.
const STARTING_SECONDS: i64 = 30;

pub async fn check(report: &mut Report, client: &Client, workload: &Workload) {
    check_secrets(report, client, workload).await;
    let labels = workload.selector.match_labels.iter().flatten();
    let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    if labels.is_empty() {
        return report.skip("the controller's pods", "its selector has no plain labels");
    }
    let pods = Collection::of::<Pod>(Some(&workload.namespace));
    let pods = objects::list::<Pod>(client, &pods, ListParams::default().labels(&labels.join(","))).await;
    let Some(pods) = report.or_skip("the controller's pods", pods) else { return };
    let events = Collection::of::<Event>(Some(&workload.namespace));
    let events = objects::list::<Event>(client, &events, ListParams::default().fields("type=Warning")).await;
    let events = report.or_skip("the Events of the controller's pods", events).unwrap_or_default();

    if pods.is_empty() && workload.is_scaled_up {
        check_creation(report, client, workload, &events).await;
    }
    for pod in &pods {
        let statuses: Vec<_> =
            pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).collect();
        let is_pending = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending");
        let is_mount = |event: &&Event| {
            event.reason.as_deref() == Some("FailedMount") && event.involved_object.uid == pod.metadata.uid
        };
        let mount_failure = if is_pending {
            events.iter().find(is_mount).and_then(|event| event.message.clone())
        } else {
            None
        };
        let describe =
            report.shell.kubectl(&format!("-n {} describe pod {}", workload.namespace, pod.name_any()));
        if let Some(detail) = statuses.iter().find_map(|status| failure_of(status)).or(mount_failure) {
            let fix = format!("correct what is named above; `{describe}` shows more");
            report
                .finding(Problem, "pod-failing", "The controller's pods do not run", fix)
                .about(pod.name_any(), detail.trim());
        } else if statuses.iter().any(|status| has_long_been_unready(status)) {
            let logs = report.shell.kubectl(&format!("-n {} logs {}", workload.namespace, pod.name_any()));
            let fix = format!(
                "`{logs}` says whether it waits for the API server, for RBAC or for credentials that the cloud accepts"
            );
            report
                .finding(Problem, "pod-not-ready", "The controller's pods run, but are not ready", fix)
                .about(pod.name_any(), "");
        }
    }
}

fn failure_of(status: &ContainerStatus) -> Option<String> {
    let state = status.state.clone()?;
    let waiting = state.waiting.filter(|waiting| waiting.reason.as_deref() != Some("ContainerCreating"));
    let exit = state.terminated.or_else(|| waiting.as_ref().and(status.last_state.clone()?.terminated));
    match (exit, waiting) {
        (Some(exit), _) if exit.exit_code != 0 => exit.message.or(exit.reason),
        (_, Some(waiting)) => waiting.message.or(waiting.reason),
        _ => None,
    }
}

fn has_long_been_unready(status: &ContainerStatus) -> bool {
    let started = status.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref());
    !status.ready
        && started
            .is_some_and(|started| Timestamp::now().duration_since(started.0).as_secs() > STARTING_SECONDS)
}

/// Reports the Secrets that the pods wait for. Where Secrets may not be read, the pods' Events name a missing one
/// instead.
async fn check_secrets(report: &mut Report, client: &Client, workload: &Workload) {
    let sources = workload.pod.volumes.iter().flatten().filter_map(|volume| volume.secret.as_ref());
    for name in sources
        .filter(|source| source.optional != Some(true))
        .filter_map(|source| source.secret_name.as_ref())
    {
        let call = Collection::of::<Secret>(Some(&workload.namespace)).get(name);
        if let Ok(None) = call.find::<IgnoredAny>(client, DEADLINE).await {
            let fix = "create it, with the cloud config under the key cloud.conf, or name another. In this project's chart that is secret.name";
            report
                .finding(
                    Problem,
                    "missing-secret",
                    "The controller's pods wait for a Secret that does not exist",
                    fix,
                )
                .about(format!("{}/{name}", workload.namespace), &workload.name);
        }
    }
}

async fn check_creation(report: &mut Report, client: &Client, workload: &Workload, events: &[Event]) {
    let namespace =
        Collection::of::<Namespace>(None).get(&workload.namespace).send::<Namespace>(client, DEADLINE).await;
    let namespace = report.or_skip("Pod Security", namespace).unwrap_or_default();
    let level = namespace.labels().get(ENFORCED_LEVEL).filter(|level| *level != "privileged");
    if workload.pod.host_network == Some(true)
        && let Some(level) = level
    {
        let label = format!("label namespace {} {ENFORCED_LEVEL}=privileged --overwrite", workload.namespace);
        let fix = Fix::after(
            "move it to a namespace that allows that, or allow it for every pod in this one",
            report.shell.kubectl(&label),
        );
        let cause = "Pod Security refuses the controller's pods, since they use the host's network";
        return report
            .finding(Problem, "pod-security", cause, fix)
            .about(&workload.namespace, format!("enforces {level}"));
    }

    // A Deployment's pods are made by a ReplicaSet, whose name begins with the Deployment's.
    let name = workload.metadata.name.as_deref().unwrap_or_default();
    let is_about_it =
        |event: &&Event| match (event.involved_object.kind.as_deref(), &event.involved_object.name) {
            (Some("ReplicaSet"), Some(other)) => {
                other.rsplit_once('-').is_some_and(|(owner, _)| owner == name)
            }
            (_, other) => other.as_deref() == Some(name),
        };
    let failures =
        events.iter().filter(|event| event.reason.as_deref() == Some("FailedCreate")).filter(is_about_it);
    if let Some(latest) = failures.max_by_key(|event| event.last_timestamp.clone()) {
        report
            .finding(
                Problem,
                "pod-refused",
                "The API server refuses the controller's pods",
                "correct what is named above",
            )
            .about(&workload.name, latest.message.as_deref().unwrap_or_default());
    }
}
