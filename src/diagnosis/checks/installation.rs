//! Finds the DaemonSets and Deployments of cloud controller managers, and checks those that share our Lease.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Container, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{Client, core::params::ListParams};
use serde::Deserialize;
use serde_json::json;

use super::{
    command_line::flag_values,
    pods,
    scheduling::is_control_plane,
    workload::{DEFAULT_LEASE, Workload},
};
use crate::{
    cli::Options,
    diagnosis::{
        objects,
        report::{Fix, Report, Severity::*},
        shell::{CHART, quote},
    },
    kubernetes::{client::Collection, nodes::Node},
    text::list,
};

#[derive(Default)]
pub struct InstalledControllers {
    /// The workloads that run node controllers under our Lease, whether they are this program or not.
    pub ours: Vec<Workload>,
    pub others: Vec<Workload>,
}

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    replicas: Option<i32>,
    selector: LabelSelector,
    template: PodTemplateSpec,
}

pub fn lease_name(options: &Options) -> &str {
    options.election.as_ref().map_or(DEFAULT_LEASE, |election| &election.name)
}

/// Finds and checks the installed controllers. Returns `None` if they cannot be listed.
pub async fn check(report: &mut Report, client: &Client, options: &Options) -> Option<InstalledControllers> {
    let mut installed = InstalledControllers::default();
    for (kind, collection) in
        [("daemonset", Collection::of::<DaemonSet>(None)), ("deployment", Collection::of::<Deployment>(None))]
    {
        let listed = objects::list::<Object>(client, &collection, ListParams::default()).await;
        for workload in
            report.or_skip("the installed controller", listed)?.into_iter().filter_map(|o| workload(kind, o))
        {
            let controllers = workload.controllers();
            if workload.lease() != lease_name(options) || !(controllers.node || controllers.lifecycle) {
                installed.others.push(workload);
                continue;
            }
            report.fact("Controller", format!("{} in {}", workload.name, workload.namespace));
            check_flags(report, &workload);
            check_network(report, &workload);
            pods::check(report, client, &workload).await;
            installed.ours.push(workload);
        }
    }
    Some(installed)
}

fn workload(kind: &str, Object { metadata, spec }: Object) -> Option<Workload> {
    let pod = spec.template.spec?;
    Some(Workload {
        container: pod.containers.iter().find(|container| is_controller(container))?.clone(),
        is_daemon_set: kind == "daemonset",
        namespace: metadata.namespace.clone()?,
        name: format!("{kind}/{}", metadata.name.as_ref()?),
        metadata,
        selector: spec.selector,
        is_scaled_up: spec.replicas != Some(0),
        pod,
    })
}

fn is_controller(container: &Container) -> bool {
    let programs =
        [&container.command, &container.args].into_iter().filter_map(|words| words.as_ref()?.first());
    let mut names =
        programs.filter(|word| !word.starts_with('-')).chain(&container.image).chain([&container.name]);
    names.any(|name| name.contains("cloud-controller-manager") || name.contains("ccm-rs"))
}

pub fn report_missing(report: &mut Report, options: &Options, nodes: &[Node]) {
    let mode = if nodes.iter().any(is_control_plane) { "" } else { " --set kind=Deployment" };
    let config = options
        .cloud
        .config
        .as_ref()
        .map(|path| format!(" --set-file {}", quote(&format!("cloudConfigContents={}", path.display()))));
    let fix = match options.cloud.provider.as_deref().or_else(|| nodes.iter().find_map(provider_of)) {
        Some(provider @ ("aws" | "fake" | "openstack")) if provider != "openstack" || config.is_some() => {
            let values = format!(
                "--set provider={provider}{}{mode}{}",
                config.unwrap_or_default(),
                opt_in_values(options)
            );
            let install = report.shell.helm(&format!("install ccm-rs {CHART} -n kube-system {values}"));
            Fix::after(
                "build the image as docs/install.md says. Then install the chart from a clone of ccm-rs, with --set \
                 image.repository where you pushed the image",
                install,
            )
        }
        _ if mode.is_empty() => "install the chart as docs/install.md says".into(),
        _ => format!("install the chart as docs/install.md says, and add{mode}").into(),
    };
    report.finding(
        Problem,
        "not-installed",
        "No cloud controller manager is installed, and none leads from outside",
        fix,
    );
}

/// The chart's values for the load balancers and routes that these options switch on.
fn opt_in_values(options: &Options) -> String {
    let mut values = String::new();
    if let Some(name) = &options.cloud.load_balancer_cluster {
        values += &format!(
            " --set loadBalancers.enabled=true --set-literal {}",
            quote(&format!("cluster.name={name}"))
        );
    }
    if options.manages_routes() {
        let ranges: Vec<_> = options.cluster_cidrs.iter().map(ToString::to_string).collect();
        values +=
            &format!(" --set routes.enabled=true --set-literal routes.clusterCIDR={}", ranges.join(","));
    }
    values
}

fn provider_of(node: &Node) -> Option<&str> {
    let (scheme, _) = node.provider_id.as_ref()?.split_once("://")?;
    Some(if scheme == "kind" { "fake" } else { scheme })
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
    let fix =
        "leave one --cloud-provider, which names the cloud. With Helm, look in the value extraArgs or args";
    report.finding(severity, "controller-flags", cause, fix).about(&workload.name, list(values));
}

fn check_network(report: &mut Report, workload: &Workload) {
    let is_on_host = workload.pod.host_network == Some(true);
    if !is_on_host {
        let cause = "The controller needs the pod network, which on a new cluster waits for the controller";
        let fix = workload.change(&report.shell, json!({"hostNetwork": true}), "");
        report.finding(Warning, "pod-network", cause, fix).about(&workload.name, "hostNetwork is off");
    }
    // On the host's network, plain ClusterFirst falls back to the node's resolver.
    let policy = workload.pod.dns_policy.as_deref().unwrap_or("ClusterFirst");
    if policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && !is_on_host) {
        let cause = "The controller needs cluster DNS, which on a new cluster waits for the controller";
        let fix = workload.change(&report.shell, json!({"dnsPolicy": "Default"}), "--set dnsPolicy=Default");
        report
            .finding(Warning, "cluster-dns", cause, fix)
            .about(&workload.name, format!("dnsPolicy is {policy}"));
    }
}
