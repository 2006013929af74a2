//! Leftovers of built-in cloud providers.

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::Client;
use tokio::time::timeout;

use super::command_line::flag_values;
use crate::{
    diagnosis::{
        objects,
        report::{Fix, Report, Severity, Severity::*},
    },
    kubernetes::{client::DEADLINE, nodes::Node},
};

const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const ETCD_ROLE: &str = "node-role.kubernetes.io/etcd";
const API_SERVER_LOST_THE_FLAG_IN: u32 = 33;

/// Reports a node that the controller built into k3s or RKE2 initialized. Those remove a server's etcd member with
/// its Node, so a server gets no command to paste.
fn report_built_in(report: &mut Report, node: &Node, provider_id: &str) {
    let switch_off = "put `disable-cloud-controller: true` and `kubelet-arg: [cloud-provider=external]` in the cluster's config.yaml";
    if node.labels.get(ETCD_ROLE).is_some() {
        let cause = "The controller built into k3s or RKE2 initialized these etcd servers, and a providerID cannot be changed";
        let fix = format!(
            "{switch_off}. Unlike an agent's, a server's Node must not simply be deleted: that removes its etcd member, \
             which cannot rejoin with its old database. Take an etcd snapshot. Then, one at a time, join a new server \
             and wait until it is Ready, and only then drain an old one and remove it for good"
        );
        report.finding(Problem, "built-in-controller-on-etcd", cause, fix).about(&node.name, provider_id);
        return;
    }
    let cause =
        "The controller built into k3s or RKE2 initialized these nodes, and a providerID cannot be changed";
    let fix = format!(
        "{switch_off}; then, node by node, drain it, delete it and restart its service. To delete this one"
    );
    let fix = Fix::after(fix, report.shell.kubectl(&format!("delete node {}", node.name)));
    report.finding(Problem, "built-in-controller", cause, fix).about(&node.name, provider_id);
}

pub async fn check(report: &mut Report, client: &Client, nodes: &[Node]) {
    for (node, id) in nodes.iter().filter_map(|node| Some((node, node.provider_id.as_ref()?))) {
        if id.starts_with("k3s://") || id.starts_with("rke2://") {
            report_built_in(report, node, id);
        }
    }

    let pods = match objects::all::<Pod>(client, Some("kube-system")).await {
        Ok(pods) => pods,
        Err(error) => return report.skip("the control plane's flags", error),
    };
    let version = timeout(DEADLINE, client.apiserver_version()).await.ok().and_then(Result::ok);
    let cluster_minor = version.and_then(|version| minor_version(&version.git_version));
    let mut components_seen = 0;
    for pod in &pods {
        for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
            let Some(component) =
                [API_SERVER, CONTROLLER_MANAGER].into_iter().find(|&name| container.name == name)
            else {
                continue;
            };
            components_seen += 1;
            let values = flag_values(container, "--cloud-provider");
            let Some((severity, cause)) =
                finding_for(component, &values, image_minor(container).or(cluster_minor))
            else {
                continue;
            };
            let change = if component == API_SERVER {
                "remove --cloud-provider"
            } else {
                "leave one --cloud-provider=external"
            };
            let fix = format!(
                "{change}. Under kubeadm that is in /etc/kubernetes/manifests/{component}.yaml on each node, and in \
                 the ClusterConfiguration. Under RKE2 it is {component}-arg in config.yaml"
            );
            let given: Vec<_> = values.iter().map(|value| format!("--cloud-provider={value}")).collect();
            let finding =
                report.finding(severity, "control-plane-flags", format!("{component} {cause}"), fix);
            finding.about(pod.metadata.name.as_deref().unwrap_or_default(), given.join(" "));
        }
    }
    if components_seen == 0 {
        report.skip("the control plane's flags", "it does not run as pods that can be seen");
    }
}

fn finding_for(component: &str, values: &[String], minor: Option<u32>) -> Option<(Severity, &'static str)> {
    let last = values.last()?;
    Some(if component == API_SERVER && minor >= Some(API_SERVER_LOST_THE_FLAG_IN) {
        (Problem, "has no --cloud-provider flag since 1.33, and does not start with it")
    } else if values.iter().any(|value| value != last) {
        (Problem, "is given conflicting --cloud-provider flags, and only the last counts")
    } else if last != "external" && !last.is_empty() {
        (Problem, "still names a built-in cloud provider")
    } else if component == API_SERVER {
        (Warning, "needs no --cloud-provider, and from 1.33 will not start with it")
    } else if values.len() > 1 {
        (Warning, "is given --cloud-provider more than once")
    } else {
        return None;
    })
}

fn image_minor(container: &Container) -> Option<u32> {
    minor_version(container.image.as_ref()?.split('@').next()?.rsplit_once(':')?.1)
}

fn minor_version(version: &str) -> Option<u32> {
    version.trim_start_matches('v').strip_prefix("1.")?.split('.').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_judged_by_component_and_version() {
        for (component, minor, values, expected) in [
            (API_SERVER, 34, "", None),
            (API_SERVER, 33, "external", Some(Problem)),
            (API_SERVER, 32, "external", Some(Warning)),
            (API_SERVER, 30, "aws", Some(Problem)),
            (CONTROLLER_MANAGER, 34, "external", None),
            (CONTROLLER_MANAGER, 34, "external external", Some(Warning)),
            (CONTROLLER_MANAGER, 34, "aws external", Some(Problem)),
            (CONTROLLER_MANAGER, 30, "aws", Some(Problem)),
        ] {
            let values: Vec<_> = values.split_whitespace().map(str::to_owned).collect();
            assert_eq!(
                finding_for(component, &values, Some(minor)).map(|(severity, _)| severity),
                expected,
                "{component} {values:?}"
            );
        }
    }
}
