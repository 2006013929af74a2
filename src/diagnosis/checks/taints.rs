//! Taints that a controller set, and that none is there to lift.

use jiff::{SignedDuration, Timestamp};

use crate::{
    diagnosis::report::{Fix, Report, Severity::Problem},
    kubernetes::nodes::{Node, Ready, Selector, Taint},
};

/// Kubernetes calls a silent node `Unknown` well within this time, even allowing for a wrong clock.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(10);

/// Whether a node works again. One that was tainted early stays Ready for a while without being back.
fn is_back(node: &Node) -> bool {
    let last_heartbeat = node.last_heartbeat.as_deref().and_then(|time| time.parse::<Timestamp>().ok());
    node.ready == Ready::True
        && last_heartbeat.is_none_or(|time| Timestamp::now().duration_since(time) > LONGEST_SILENCE)
}

/// Reports the taints that are left over. Without a controller, every one of ours stays for ever. With one, a node
/// that is back should have lost it. That fails if the node has left its selector, or if it is a Go controller,
/// which lifts only the shutdown taint.
pub fn check(report: &mut Report, nodes: &[Node], selector: &Selector, is_uninstalled: bool) {
    let is_left_over = |node: &Node, taint: &Taint| {
        let is_abandoned = is_uninstalled && selector.matches(&node.labels);
        taint.is_ours() && (is_abandoned || is_back(node))
    };
    let mut left_over = Vec::new();
    for node in nodes {
        left_over
            .extend(node.taints.iter().filter(|taint| is_left_over(node, taint)).map(|taint| (node, taint)));
    }
    let removals = left_over.iter().map(|(node, Taint { key, effect, .. })| {
        report.shell.kubectl(&format!("taint node {} {key}:{effect}-", node.name))
    });
    let fix = Fix::after("remove them once the machines run", removals.collect::<Vec<_>>().join(" && "));
    for (node, taint) in left_over {
        let cause = "These nodes have taints from a shutdown that no controller will lift";
        report.finding(Problem, "leftover-taints", cause, fix.clone()).about(&node.name, &taint.key);
    }
}
