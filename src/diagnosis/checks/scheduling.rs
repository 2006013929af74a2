//! Whether the controller's pods may run anywhere, now and on a new cluster.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Toleration};
use serde_json::json;

use super::workload::Workload;
use crate::{
    diagnosis::report::{Report, Severity::*},
    kubernetes::nodes::{Node, Taint, keys},
    text::list,
};

const CONTROL_PLANE_LABELS: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
];
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub fn is_control_plane(node: &Node) -> bool {
    CONTROL_PLANE_LABELS.iter().any(|label| node.labels.get(label).is_some())
}

pub fn check(report: &mut Report, nodes: &[Node], workloads: &[Workload]) {
    let control_planes: Vec<_> = nodes.iter().filter(|node| is_control_plane(node)).collect();
    report.fact("Nodes", format!("{}, of which {} in the control plane", nodes.len(), control_planes.len()));
    for workload in workloads {
        let selected: Vec<_> = nodes.iter().filter(|node| mismatch(workload, node).is_none()).collect();
        if selected.is_empty() && control_planes.is_empty() {
            let cause = "The control plane has no Node objects, so the controller has nowhere to run";
            let values = "--set kind=Deployment,nodeSelector=null,affinity=null";
            let fix = workload.change(&report.shell, json!({"nodeSelector": null, "affinity": null}), values);
            let detail = nodes.first().and_then(|node| mismatch(workload, node)).unwrap_or_default();
            report.finding(Problem, "no-control-plane-nodes", cause, fix).about(&workload.name, detail);
        } else if selected.is_empty() || workload.is_daemon_set {
            check_selection(report, workload, &control_planes, selected.is_empty());
        }
        check_tolerations(report, workload, &selected);
    }
}

fn check_selection(report: &mut Report, workload: &Workload, control_planes: &[&Node], selects_none: bool) {
    let terms =
        CONTROL_PLANE_LABELS.map(|key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}));
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let fix = workload.change(
        &report.shell,
        json!({"nodeSelector": null, "affinity": affinity}),
        "--set nodeSelector=null,affinity=null",
    );
    let cause = format!("{} does not select these control-plane nodes", workload.name);
    for (node, why) in control_planes.iter().filter_map(|node| Some((node, mismatch(workload, node)?))) {
        report
            .finding(if selects_none { Problem } else { Warning }, "not-selected", &cause, fix.clone())
            .about(&node.name, why);
    }
}

fn check_tolerations(report: &mut Report, workload: &Workload, selected: &[&Node]) {
    let fix = workload.change(
        &report.shell,
        json!({"tolerations": [{"operator": "Exists"}]}),
        r#"--set-json 'tolerations=[{"operator":"Exists"}]'"#,
    );
    let blockers = |taints: &[Taint]| -> Vec<String> {
        let blocking = taints.iter().filter(|taint| !is_tolerated(workload, taint));
        blocking.map(|taint| format!("{}:{}", taint.key, taint.effect)).collect()
    };
    let blocked: Vec<_> =
        selected.iter().map(|node| (node, blockers(&node.taints))).filter(|(_, b)| !b.is_empty()).collect();
    let runs_nowhere = blocked.len() == selected.len();
    // A node that is down is no fault of the workload's.
    for (node, taints) in blocked
        .iter()
        .filter(|(node, _)| runs_nowhere || (workload.is_daemon_set && !node.has_taint(UNREACHABLE)))
    {
        let cause = format!("{} does not tolerate the taints of these nodes", workload.name);
        report
            .finding(if runs_nowhere { Problem } else { Warning }, "not-tolerated", cause, fix.clone())
            .about(&node.name, list(taints));
    }

    let on_a_new_node = [(keys::UNINITIALIZED_TAINT, Some("true")), (NOT_READY, None)].map(|(key, value)| {
        Taint { key: key.into(), value: value.map(Into::into), effect: "NoSchedule".into(), time_added: None }
    });
    let latent = blockers(&on_a_new_node);
    if blocked.is_empty() && !latent.is_empty() {
        let cause =
            "The controller could not start on a new cluster, since it does not tolerate a new node's taints";
        report.finding(Warning, "not-tolerated", cause, fix.clone()).about(&workload.name, list(latent));
    }
}

/// Why the workload does not select the node, if it does not.
fn mismatch(workload: &Workload, node: &Node) -> Option<String> {
    let has =
        |key: &str| node.labels.get(key).map_or("has no such label".into(), |value| format!("has {value:?}"));
    let mut wanted = workload.pod.node_selector.iter().flatten();
    if let Some((key, value)) = wanted.find(|(key, value)| node.labels.get(key) != Some(value)) {
        return Some(format!("nodeSelector wants {key}={value:?}, and the node {}", has(key)));
    }
    let affinity = workload.pod.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    // One term that is met is enough.
    let unmet = terms.iter().map(|term| {
        let by_label = term.match_expressions.iter().flatten().find(|r| !is_met(r, node.labels.get(&r.key)));
        by_label.or_else(|| term.match_fields.iter().flatten().find(|r| !is_met(r, Some(&node.name))))
    });
    let NodeSelectorRequirement { key, operator, values } = *unmet.collect::<Option<Vec<_>>>()?.first()?;
    let values = values.as_ref().map(|values| format!(" {values:?}")).unwrap_or_default();
    Some(format!("node affinity wants {key} {operator}{values}, and the node {}", has(key)))
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let listed = requirement.values.as_deref().unwrap_or_default();
    let is_listed = listed.iter().any(|listed| Some(listed.as_str()) == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, listed.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn is_tolerated(workload: &Workload, taint: &Taint) -> bool {
    // Kubernetes adds some tolerations to every pod, and more to a DaemonSet's.
    let is_implied = match (taint.key.strip_prefix("node.kubernetes.io/"), taint.effect.as_str()) {
        (_, "PreferNoSchedule") | (Some("not-ready" | "unreachable"), "NoExecute") => true,
        (Some("disk-pressure" | "memory-pressure" | "pid-pressure" | "unschedulable"), _) => {
            workload.is_daemon_set
        }
        (Some("network-unavailable"), _) => workload.is_daemon_set && workload.pod.host_network == Some(true),
        _ => false,
    };
    let tolerates = |Toleration { key, operator, value, effect, .. }: &Toleration| {
        let covers = |ours: &Option<String>, theirs: &str| {
            ours.as_deref().is_none_or(|ours| ours.is_empty() || ours == theirs)
        };
        let has_value = value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
        covers(key, &taint.key)
            && covers(effect, &taint.effect)
            && (operator.as_deref() == Some("Exists") || has_value)
    };
    is_implied || workload.pod.tolerations.iter().flatten().any(tolerates)
}
