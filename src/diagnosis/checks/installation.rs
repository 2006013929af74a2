//! Finds the controller's DaemonSet or Deployment, and checks its pods.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Container, Pod, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{Client, core::params::ListParams};
use serde::Deserialize;

use super::{command_line::flag_values, scheduling::is_control_plane, workload::Workload};
use crate::{
    cli::Options,
    diagnosis::{
        objects,
        report::{Report, Severity::*},
    },
    kubernetes::{client::Collection, nodes::Node},
    text::list,
};

const DEFAULT_LEASE: &str = "cloud-controller-manager";

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    selector: LabelSelector,
    template: PodTemplateSpec,
}

/// `None` if they cannot be listed.
pub async fn find(report: &mut Report, client: &Client, options: &Options) -> Option<Vec<Workload>> {
    let lease = options.election.as_ref().map_or(DEFAULT_LEASE, |election| &election.name);
    let mut workloads = Vec::new();
    for (kind, collection) in
        [("daemonset", Collection::of::<DaemonSet>(None)), ("deployment", Collection::of::<Deployment>(None))]
    {
        let listed = objects::list::<Object>(client, &collection, ListParams::default()).await;
        for Object { metadata, spec } in report.or_skip("the installed controller", listed)? {
            let (name, pod) = (metadata.name.unwrap_or_default(), spec.template.spec.unwrap_or_default());
            let Some(container) =
                pod.containers.iter().find(|container| is_controller(container, lease)).cloned()
            else {
                continue;
            };
            let namespace = metadata.namespace.unwrap_or_default();
            let workload = Workload {
                is_daemon_set: kind == "daemonset",
                namespace,
                name: format!("{kind}/{name}"),
                pod,
                container,
            };
            report.fact("Controller", format!("{} in {}", workload.name, workload.namespace));
            check_flags(report, &workload);
            check_network(report, &workload);
            check_exits(report, client, &workload, spec.selector).await;
            workloads.push(workload);
        }
    }
    Some(workloads)
}

/// One that runs beside ours, under another Lease, is not ours to judge.
fn is_controller(container: &Container, lease: &str) -> bool {
    let programs =
        [&container.command, &container.args].into_iter().filter_map(|words| words.as_ref()?.first());
    let mut names =
        programs.filter(|word| !word.starts_with('-')).chain(&container.image).chain([&container.name]);
    names.any(|name| name.contains("cloud-controller-manager") || name.contains("ccm-rs"))
        && flag_values(container, "--leader-elect-resource-name").last().map_or(DEFAULT_LEASE, String::as_str)
            == lease
}

pub fn report_missing(report: &mut Report, nodes: &[Node]) {
    let mode = if nodes.iter().any(is_control_plane) { "" } else { " --set kind=Deployment" };
    let install =
        "helm install ccm-rs manifests/helm/cloud-controller-manager -n kube-system --set provider=PROVIDER";
    report.finding(
        Problem,
        "not-installed",
        "No cloud controller manager is installed, and none leads from outside",
        format!("{install}{mode}"),
    );
}

fn check_flags(report: &mut Report, workload: &Workload) {
    let values = flag_values(&workload.container, "--cloud-provider");
    let (severity, cause) = match values.as_slice() {
        [.., last] if last == "external" => {
            (Problem, "The controller has --cloud-provider=external, which belongs on the kubelet")
        }
        [_, _, ..] => {
            (Warning, "The controller is given --cloud-provider more than once, and only the last counts")
        }
        _ => return,
    };
    let fix = format!(
        "leave one --cloud-provider that names the cloud: kubectl -n {} edit {}",
        workload.namespace, workload.name
    );
    report.finding(severity, "controller-flags", cause, fix).about(&workload.name, list(values));
}

fn check_network(report: &mut Report, workload: &Workload) {
    let is_on_host = workload.pod.host_network == Some(true);
    if !is_on_host {
        let cause = "The controller needs the pod network, which on a new cluster waits for the controller";
        let fix = workload.patch(serde_json::json!({"hostNetwork": true}));
        report.finding(Warning, "pod-network", cause, fix).about(&workload.name, "hostNetwork is off");
    }
    // On the host's network, plain ClusterFirst falls back to the node's resolver.
    let policy = workload.pod.dns_policy.as_deref().unwrap_or("ClusterFirst");
    if policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && !is_on_host) {
        let cause = "The controller needs cluster DNS, which on a new cluster waits for the controller";
        let fix = workload.patch(serde_json::json!({"dnsPolicy": "Default"}));
        report
            .finding(Warning, "cluster-dns", cause, fix)
            .about(&workload.name, format!("dnsPolicy is {policy}"));
    }
}

async fn check_exits(report: &mut Report, client: &Client, workload: &Workload, selector: LabelSelector) {
    let labels: Vec<_> =
        selector.match_labels.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
    if labels.is_empty() {
        return report.skip("the controller's pods", "its selector has no plain labels");
    }
    let pods = Collection::of::<Pod>(Some(&workload.namespace));
    let pods = objects::list::<Pod>(client, &pods, ListParams::default().labels(&labels.join(","))).await;
    for pod in report.or_skip("the controller's pods", pods).unwrap_or_default() {
        for status in pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()) {
            let state = status.state.clone().unwrap_or_default();
            let waiting =
                state.waiting.filter(|waiting| waiting.reason.as_deref() != Some("ContainerCreating"));
            let exit =
                state.terminated.or_else(|| waiting.as_ref().and(status.last_state.clone()?.terminated));
            let detail = match (exit, waiting) {
                (Some(exit), _) if exit.exit_code != 0 => exit.message.or(exit.reason),
                (_, Some(waiting)) => waiting.message.or(waiting.reason),
                _ => None,
            };
            if let Some((name, detail)) = pod.metadata.name.as_ref().zip(detail) {
                let fix = format!(
                    "correct what is named above; for more, kubectl -n {} describe pod {name}",
                    workload.namespace
                );
                report
                    .finding(Problem, "pod-failing", "The controller's pods do not run", fix)
                    .about(name, detail.trim());
            }
        }
    }
}
